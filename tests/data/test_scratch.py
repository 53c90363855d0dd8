"""What the database spills to disk does not outlive its run."""

import os
import signal
import subprocess
import sys
import tempfile

import pytest

from bayes_collab.data.calls import connect

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")
SPILLING = """
from bayes_collab.data.calls import connect
with connect() as db:
    db.execute("SET memory_limit = '20MB'; SET threads = 1")
    db.execute("CREATE TEMP TABLE calls AS SELECT hash(range) FROM range(5_000_000)")
    print("spilt", flush=True)
    db.execute("SELECT max(hash(range)) FROM range(100_000_000_000)")
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_stopped_run_leaves_no_spill(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (other := tmp_path / "bayes-collab-state").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    arguments = [sys.executable, "-c", SPILLING]
    with subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE) as run:
        try:
            assert run.stdout.readline() == b"spilt\n"
            with connect():  # a second run leaves a live one's files alone
                assert list(tmp_path.rglob("duckdb_temp*"))
            run.send_signal(number := getattr(signal, name))
            assert run.wait(60) == -number
        finally:
            run.kill()
    if name == "SIGKILL":
        with connect():
            pass
    assert list(tmp_path.iterdir()) == [other]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
