"""Compiling dominates the tests' time, so workers and subprocesses share one cache of code."""

import os
from pathlib import Path

import pytest

_CACHE = Path(__file__).parents[1] / ".jax_cache"

os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_CACHE))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")  # compiles sooner
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a new file, and give its path."""

    def write(content, name=None):
        path = tmp_path / (name or f"file{len(list(tmp_path.iterdir()))}.csv")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def small_batches(monkeypatch):
    """Make a file of a few dozen rows span several batches."""
    monkeypatch.setattr("bayes_collab.io.table.BATCH_CELLS", 100)
