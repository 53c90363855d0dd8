"""Checking where results will go before the slow work starts."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bayes_collab.errors import InputError

TABLE_SUFFIXES = (".csv", ".parquet")


def require_output(
    path: Path | None, suffixes: tuple[str, ...], inputs: Iterable[str | Path]
) -> None:
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    if not (folder := path.resolve().parent).is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: the folder {path.parent} is read-only")
    for given in inputs:
        with suppress(OSError):  # one of the two does not exist
            if path.samefile(given):
                raise InputError(f"cannot write {path}: it is also an input")
