"""Checking where results will go before the slow work starts."""

from collections.abc import Iterable
from pathlib import Path

from bayes_collab.errors import InputError

TABLE_SUFFIXES = (".csv", ".parquet")


def require_output(path: Path | None, suffixes: tuple[str, ...], inputs: Iterable[str]) -> None:
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    if not path.resolve().parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    if any(path.resolve() == Path(given).resolve() for given in inputs):
        raise InputError(f"cannot write {path}: it is also an input")
