"""The notebooks under tutorials/ run, and show what their text says they show."""

import re
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "tutorials"
REAL_LOG = FOLDER.parents[1] / "shared/data/covidaffect_log.csv"

SHOWN = {
    "1-a-first-plan": ["gate: passed", "passed: True", "delivered by the plan"],
    "2-your-own-model": ["gate: passed", "check passed: True", "Gibbs needs", "must record"],
    "3-eliciting-a-prior": ["met     25% of people", "conflicts with"],
    "4-a-fit-that-fails": ["gate: FAILED", "gate: passed", "separate modes", "fallback"],
    "5-thompson-against-real-bandit": ["week 12", "gate_passed"],
    "6-a-hierarchical-logit": ["gate: passed", "new urban: call at 08h", "new rural: call at 19h"],
    "7-running-a-pilot": ["are enough", "Last week", "delivered more messages", "missed in a row"],
    "8-your-own-sampler": ["gate: passed", "Barker: 0.0", "stock NUTS: 0.0"],
    "9-a-question-in-a-formula": ["leak the outcome", "passed (approximate", "voice predicts best"],
}


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def text(notebook):
    return "\n".join(each.get("text") or each["data"]["text/plain"] for each in outputs(notebook))


def pictures(notebook):
    return sum("image/png" in each.get("data", {}) for each in outputs(notebook))


def test_every_notebook_is_tested_and_listed():
    assert sorted(path.stem for path in FOLDER.glob("*.ipynb")) == list(SHOWN)
    assert all(f"({name}.ipynb)" in (FOLDER / "README.md").read_text() for name in SHOWN)


@pytest.mark.parametrize("name", SHOWN)
def test_it_is_kept_with_its_plots_and_no_noise(name):
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", 4)
    assert pictures(notebook)
    assert not any(each.get("name") == "stderr" or "ename" in each for each in outputs(notebook))


@pytest.mark.slow
@pytest.mark.parametrize("name", SHOWN)
def test_it_runs(name, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # so that plots are shown inline
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", 4)
    client = NotebookClient(notebook, timeout=None, resources={"metadata": {"path": FOLDER}})
    # ipykernel's own specification runs this interpreter; one installed as "python3" might not.
    client.km = client.create_kernel_manager()
    client.km.kernel_spec.argv[0] = sys.executable
    client.execute()
    assert pictures(notebook)
    for phrase in SHOWN[name]:
        assert phrase in text(notebook)
    if name == "4-a-fit-that-fails" and REAL_LOG.exists():
        failures = dict(re.findall(r"rank (\d): (\d+) of 12 seeds fail", text(notebook)))
        assert int(failures["5"]) > int(failures["4"])
