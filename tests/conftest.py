"""Compiling dominates the tests' time, so workers and subprocesses share one cache of code."""

import os
from pathlib import Path

_CACHE = Path(__file__).parents[1] / ".jax_cache"

os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_CACHE))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")  # compiles sooner
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
