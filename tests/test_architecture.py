"""The architecture page's new model and sampler, added to a copy of the package as it says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODEL_FILE = '[model]\nkind = "additive"\nuser_sd = 2\n[sampler]\nkind = "hmc"\nnum_steps = 32\n'
USE = """
from click.testing import CliRunner
import bayes_collab as bc
from bayes_collab.cli.fit_options import fit_keywords
from bayes_collab.cli.main import main

shown = CliRunner().invoke(main, "plan --help").output
assert "additive" in shown and "hmc" in shown, shown
flags = fit_keywords({"model": "additive", "sampler": "hmc", "draws": 7})
bc.ThompsonSampling(["am", "pm"], **bc.load_model("model.toml")).save("state")
saved = bc.load("state").settings()
print(flags["model"], flags["sampler"], saved["model"], saved["sampler"], sep="\\n")
try:
    type(flags["model"])(user_sd=0)
except bc.InputError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    copy = tmp_path_factory.mktemp("extended")
    for folder in ("bayes_collab", "tests"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", copy)
    page = (ROOT / "docs/architecture.md").read_text()
    blocks = re.findall(r"```\w+\n# (bayes_collab/\S+)\n(.*?)```", page, re.DOTALL)
    assert len(blocks) == 4
    for name, code in blocks:
        path = copy / name
        if path.name == "registry.py":
            code = path.read_text().replace("Registry(\n", f"Registry(\n{code}")
        path.parent.mkdir(exist_ok=True)
        (path.parent / "__init__.py").touch()
        path.write_text(code)
    (copy / "model.toml").write_text(MODEL_FILE)

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=copy,
            env=os.environ | {"PYTHONPATH": str(copy)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_they_have_flags_model_file_keys_and_a_saved_form(python):
    assert python("-c", USE).splitlines() == [
        "Additive(user_sd=1.0)",
        "HMC(chains=4, warmup=200, draws=7, num_steps=16)",
        "Additive(user_sd=2.0)",
        "HMC(chains=4, warmup=200, draws=200, num_steps=32)",
        "user_sd must be greater than 0, not 0",
    ]


@pytest.mark.slow
def test_they_pass_the_conformance_tests(python):
    chosen = "(additive and (nuts or hmc)) or (cluster and hmc)"
    printed = python("-m", "pytest", "-v", "tests/samplers/test_conformance.py", "-k", chosen)
    for pair in ("additive-nuts", "additive-hmc", "cluster-hmc"):
        assert f"test_means_and_spreads_match_brute_force[{pair}] PASSED" in printed
