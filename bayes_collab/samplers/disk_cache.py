"""Keeping compiled code between processes, in JAX's own cache.

JAX finds an entry by a hash of the whole program, constants included, and of the compiler and the
processor. So a changed model is compiled again.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from platformdirs import user_cache_path

_FOLDER = "jax_compilation_cache_dir"
_MOST_BYTES = "jax_compilation_cache_max_size"
_LEAST_SECONDS = "jax_persistent_cache_min_compile_time_secs"
_JAX_DEFAULTS = {_FOLDER: None, _MOST_BYTES: -1, _LEAST_SECONDS: 1.0}
_lock = RLock()


def use_disk_cache() -> None:
    """For the rest of the process, which only a command should ask for."""
    _apply(_settings())


@contextmanager
def disk_cache() -> Iterator[None]:
    """For what is compiled inside. JAX's settings are then put back."""
    with _lock:
        settings = _settings()
        _apply(settings)
        try:
            yield
        finally:
            _apply({name: _JAX_DEFAULTS[name] for name in settings})


def _settings() -> dict[str, Any]:
    """Only those that the user has left alone."""
    wanted: dict[str, Any] = {_LEAST_SECONDS: 0.1}
    is_enabled = jax.config.values["jax_enable_compilation_cache"]
    if is_enabled and _is_unset(_FOLDER) and (folder := _private_folder()):
        wanted |= {_FOLDER: str(folder), _MOST_BYTES: 2**28}
    return {name: value for name, value in wanted.items() if _is_unset(name)}


def _is_unset(name: str) -> bool:
    return jax.config.values[name] == _JAX_DEFAULTS[name] and name.upper() not in os.environ


def _apply(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    if _FOLDER in settings:
        reset_cache()  # JAX reads the folder's name only once


def _private_folder() -> Path | None:
    """What it holds gets run, and may hold a model's data, so it must be this user's alone."""
    try:
        folder = user_cache_path("bayes-collab", appauthor=False) / "compiled"
        for part in (folder.parent, folder):
            part.mkdir(mode=0o700, parents=True, exist_ok=True)
            if hasattr(os, "geteuid") and part.stat().st_uid != os.geteuid():
                return None
        if hasattr(os, "geteuid") and folder.stat().st_mode & 0o077:
            return None
    except (OSError, RuntimeError):  # such as no home folder
        return None
    return folder if os.access(folder, os.W_OK) else None
