"""The flags of several machines."""

import pytest
from click.testing import CliRunner

import bayes_collab as bc
from bayes_collab.cli.main import main
from bayes_collab.samplers.joining import ProcessGroup
from tests.storage.programme import calls

COMMAND = "from bayes_collab.cli.main import main; main()"
# The same, but it dies when warm-up is over.
DOOMED = f"""
import os, signal
from bayes_collab.samplers.runner import Run
Run.sample = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
{COMMAND}
"""


@pytest.fixture(autouse=True)
def exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls(1).to_csv("week1.csv", index=False)


def alone(arguments):
    return CliRunner().invoke(main, f"plan {arguments}", catch_exceptions=False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--processes 2", "need all of"),
        ("--own-users --coordinator 127.0.0.1 --processes 2 --process-id 0", "HOST:PORT"),
        ("--coordinator 127.0.0.1:9 --processes 2 --process-id 0", "--own-users"),
        ("--own-users --coordinator 127.0.0.1:9 --processes 2 --process-id 2", "--process-id"),
    ],
)
def test_an_incomplete_team_is_refused(flags, message):
    result = alone(f"week1.csv {flags}")
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("team", "message"),
    [
        (("0.0.0.0:9", 2, 0), "would listen everywhere"),
        (("127.0.0.1:9", 2, 1, "::"), "would listen everywhere"),
        (("leader.invalid:9", 2, 1), "--listen"),
    ],
)
def test_a_team_listens_only_at_a_named_address(team, message):
    """Making a group only checks it. Nothing is opened until `join`."""
    with pytest.raises(bc.InputError, match=message):
        ProcessGroup(*team)
