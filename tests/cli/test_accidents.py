"""A wrong folder, a lost file, a locked file, and a machine that is short of something."""

import errno
import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import bayes_collab as bc
from tests.storage.programme import command, everything_in, tree
from tests.workflow.weeks import IDS, export, plan, planned, refusal, roster


@pytest.fixture(autouse=True)
def first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return plan(f"{export('2026-02-23')} --forget M0")


def test_a_new_state_is_announced_and_replaces_no_plan(first):
    assert ["new state in state" in each for each in first["warnings"]] == [True]
    assert "--state may be mistyped" in refusal(f"{export('2026-03-02')} --state stat")
    assert plan("2026-03-02.csv")["warnings"] == []


def test_a_state_that_has_lost_its_manifest_is_left_as_it_is():
    policy = bc.load("state")
    for name in ("state/manifest.json", "state/state.lock", "plan.csv"):
        Path(name).unlink()
    before = tree()
    assert "manifest.json is missing" in refusal("2026-02-23.csv")
    assert "manifest.json is missing" in command("state --state state --drop 1", 2).stderr
    for action in (bc.load, policy.save):
        with pytest.raises(bc.InputError, match="is missing"):
            action("state")
    assert tree() == before


def test_a_kill_at_any_step_of_the_first_save_can_be_run_again(monkeypatch):
    policy, numbers, replace = bc.load("state"), count(), os.replace

    def copying(*paths):
        shutil.copytree("new", f"killed/{next(numbers)}")
        replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copying)
        policy.save("new")
    assert next(numbers) > 4
    for folder in Path("killed").iterdir():
        policy.save(folder)
        assert len(tree(folder)) == len(tree("new"))
        assert bc.load(folder).counts.users.tolist() == IDS[1:]


def test_files_that_cannot_be_removed_do_not_hide_that_the_save_happened(monkeypatch):
    unlink = os.unlink

    def in_use(path, **options):
        if Path(path).parent.name == "files":
            raise PermissionError(errno.EACCES, "The file is in use")
        unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", in_use)
        for user in ("M1", "M2"):
            (warning,) = plan(f"--forget {user}")["warnings"]
            assert "was saved, but" in warning and user not in planned()
    assert "\n0,M2\n" in everything_in("state")
    assert plan()["warnings"] == []
    assert "\n0,M2\n" not in everything_in("state")


def in_jax(*_, **__):
    import jax.numpy as jnp

    jnp.zeros(2**50, jnp.int8).block_until_ready()


def in_duckdb(*_, **__):
    config = {"memory_limit": "1MB", "temp_directory": ""}
    duckdb.connect(config=config).execute("SELECT list(i) FROM range(10000000) t(i)").fetchall()


def in_mapping(*_, **__):
    raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))


@pytest.mark.parametrize(
    "allocate",
    [
        lambda *_, **__: np.empty(2**60, np.int8),
        lambda *_, **__: pa.allocate_buffer(2**60),
        in_jax,
        in_duckdb,
        in_mapping,
    ],
    ids=["numpy", "arrow", "jax", "duckdb", "mmap"],
)
def test_running_out_of_memory_gives_one_true_message(allocate, monkeypatch):
    log = export("2026-03-02")
    for step in ("pyarrow.memory_map", "bayes_collab.workflow.weekly.round_for"):
        with monkeypatch.context() as patch:
            patch.setattr(step, allocate)
            (line,) = refusal(f"{log} --quiet").splitlines()
        assert "ran out of memory" in line and line.endswith("Nothing was changed")
    monkeypatch.setattr("bayes_collab.workflow.weekly.write_plan", allocate)
    assert "The state was saved" in command(f"plan {log} --state state", 2).stderr


@pytest.mark.parametrize("header", ["=note", "+a", "a;b", 'say "hi"', "'@x", "x" * 990])
@pytest.mark.parametrize("out", ["plan.csv", "plan.parquet"])
def test_a_plan_with_odd_headers_is_still_known_for_ours(header, out):
    roster(**{header: 1})
    options = ["--roster", "roster.csv", "--carry", header, "--user-header", "-id", "--out", out]
    for _ in range(2):
        assert f"Wrote {out}" in command(["plan", "--state", "state", *options]).stdout


@pytest.mark.slow
def test_a_home_that_cannot_be_written_costs_only_the_cache():
    home = {"HOME": str(Path("plan.csv/home").resolve()), "PYTHONPATH": os.pathsep.join(sys.path)}
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "JAX_COMP", "MPLC"))}
    script = (
        "import bayes_collab.inference.gate, bayes_collab.reports.page;"
        "from bayes_collab.samplers.disk_cache import use_disk_cache; use_disk_cache()"
    )
    subprocess.run([sys.executable, "-c", script], env=kept | home, check=True)
