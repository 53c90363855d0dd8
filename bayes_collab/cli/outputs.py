"""Where results go, which is checked before the slow work starts."""

import csv
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from bayes_collab.errors import InputError
from bayes_collab.io.atomic import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLE_SUFFIXES = (".csv", ".parquet")
PAGE_SUFFIXES = (".html", ".htm")
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_PLAN_COLUMNS = {"user", "attempt", "arm", "expected", "propensity", "source"}
_OPTIONAL_PLAN_COLUMNS = {"date", "time", "group"}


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


def write_plot(figure: "Figure", path: Path, *, private: bool = False) -> None:
    with replacing(path, private=private) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)


def require_free_names(names: Sequence[str]) -> None:
    """For the plan's further columns."""
    taken = _PLAN_COLUMNS | _OPTIONAL_PLAN_COLUMNS
    for name in names:
        if not name.strip() or name in taken:
            raise InputError(f"the plan cannot have a further column called {name!r}")
        taken = taken | {name}


def require_plan_or_nothing(
    path: Path, user_headers: Sequence[str | None], carried: Sequence[str], new_state: Path | None
) -> None:
    """A plan may replace an earlier plan, but not an export, nor a plan with outcomes filled in.

    Nor may a `new_state` replace one, as it lacks the do-not-call list of the state that made it.
    """
    if not path.is_file() or not path.stat().st_size:
        return
    headers = (
        {"user" if name in user_headers else name for name in header} - {*carried, ""}
        for header in _headers(path)
    )
    if not any(_PLAN_COLUMNS <= x <= _PLAN_COLUMNS | _OPTIONAL_PLAN_COLUMNS for x in headers):
        no_state = f" {new_state} holds no state, so check --state." if new_state else ""
        raise InputError(
            f"cannot write {path}: it exists and is not a plan.{no_state} Give --out another name, "
            "or delete the file if it is not needed"
        )
    if new_state:
        raise InputError(
            f"{new_state} holds no state, but {path} holds a plan, so --state may be mistyped. To "
            "begin a new programme, delete that plan or give --out another name"
        )


def _headers(path: Path) -> Iterator[list[str]]:
    """The file's header, under each separator that a spreadsheet may have saved it with."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from bayes_collab.io.cells import unescaped

    with suppress(ValueError, csv.Error):
        if path.suffix.lower() == ".parquet":
            yield pq.read_schema(path).names
            return
        for separator in ",;\t":
            with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                header = next(csv.reader(file, delimiter=separator), [])
            yield unescaped(pa.array(header, pa.string())).to_pylist()
