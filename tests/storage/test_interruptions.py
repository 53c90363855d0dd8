"""A kill, or a full disk, at every step of a commit that migrates, appends and erases."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

import bayes_collab as bc
from bayes_collab.storage.state import read_state, write_state
from tests.history.exports import cells
from tests.storage.programme import USERS, calls, command, everything_in, tree

FIXTURES = Path(__file__).parent / "fixtures"
STEPS = ("fsync", "replace", "unlink")  # after each, the disk looks different to a later run
COMMAND = f"plan week2.csv --state state --add-arm late --forget {USERS[0]} --attempts 3"
KILLED_BEFORE_A_RENAME = """
import os, signal, sys
from bayes_collab.cli.main import main
replace = os.replace
def fatal(draft, target):
    if str(target).endswith(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(draft, target)
os.replace = fatal
main(sys.argv[2:])
"""


@pytest.fixture(autouse=True)
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[1, 2], ids="format {}".format)
def change(request):
    """A state in memory that is one week on from the folder's, and has lost a user."""
    shutil.copytree(FIXTURES / "real-v1", "state")
    if request.param == 2:
        policy = bc.load("state")
        policy.update(calls(5, 2).query("arm != 'night'"))
        policy.save("state")
    state = read_state("state")
    state.policy.update(calls(6, 2).query("arm != 'night'"))
    state.policy.forget([USERS[0]])
    return state


def held(folder):
    policy = bc.load(folder)
    return cells(policy.counts), policy.history.calls().to_csv()


def test_a_kill_at_any_step_leaves_the_old_state_or_the_new(change, monkeypatch):
    """A copy of the folder, taken between two steps, is what a kill there would have left."""
    old, numbers = held("state"), count()

    def copying(step):
        def run(*arguments, **options):
            shutil.copytree("state", f"killed/{next(numbers):03d}")
            return step(*arguments, **options)

        return run

    with monkeypatch.context() as patch:
        for name in STEPS:
            patch.setattr(os, name, copying(getattr(os, name)))
        write_state("state", change)
    new, folders = held("state"), sorted(Path("killed").iterdir())
    found = [held(folder) for folder in folders]
    before = found.count(old)
    assert found == [old] * before + [new] * (len(found) - before)
    assert min(before, len(found) - before) > 2
    for folder in folders:
        policy = bc.load(folder)
        policy.forget([USERS[0]])
        policy.save(folder)
        assert USERS[0] not in everything_in(folder)
        assert not list(folder.rglob("*.part"))


def test_a_full_disk_at_any_file_changes_nothing(change, monkeypatch):
    Path("state/files").mkdir(exist_ok=True)
    before, fsync = tree("state"), os.fsync
    for room in count():
        written = count()

        def filling(descriptor, room=room, written=written):
            if not os.path.isdir(descriptor) and next(written) >= room:  # noqa: PTH112
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        monkeypatch.setattr(os, "fsync", filling)
        try:
            write_state("state", change)
        except OSError:
            assert tree("state") == before
        else:
            break
    assert room > 4
    assert held("state")[0] == cells(change.policy.counts)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "name", "status"),
    [
        (KILLED_BEFORE_A_RENAME, "manifest.json", -signal.SIGKILL),
        (KILLED_BEFORE_A_RENAME, "plan.csv", -signal.SIGKILL),
        (
            "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024));"
            "from bayes_collab.cli.main import main; main(sys.argv[2:])",
            "",
            2,
        ),
    ],
    ids=["killed before the commit", "killed after it", "no room"],
)
def test_a_rerun_of_the_real_command_gives_the_undisturbed_plan(script, name, status):
    for week in (1, 2):
        calls(week).to_csv(f"week{week}.csv", index=False)
    command("plan week1.csv --policy real --state state")
    old = Path("plan.csv").read_bytes()
    shutil.copytree("state", "undisturbed")
    command(f"{COMMAND} --state undisturbed --out undisturbed.csv")
    program = [sys.executable, "-c", script, name, *COMMAND.split()]
    result = subprocess.run(program, capture_output=True, text=True, check=False)
    assert (result.returncode, Path("plan.csv").read_bytes()) == (status, old), result.stderr
    if status == 2:
        assert "cannot write state: File too large. Nothing was changed" in result.stderr
    command(COMMAND)
    assert Path("plan.csv").read_bytes() == Path("undisturbed.csv").read_bytes()
    assert held("state") == held("undisturbed")
    assert not list(Path().rglob("*.part"))
