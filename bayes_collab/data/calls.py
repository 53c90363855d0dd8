"""The columns of a table of calls, and the embedded database that such tables live in."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb
import pyarrow as pa

from bayes_collab.data.limits import within_memory
from bayes_collab.data.scratch import scratch_folder

Database = duckdb.DuckDBPyConnection

CALLS = pa.schema(
    [
        ("row", pa.int64()),  # rises through the file
        ("user", pa.int32()),  # a position among the users of the export, or of the history
        ("time", pa.timestamp("us")),  # the local clock; null without a full date
        ("second_of_day", pa.int32()),  # known even if day and month are not; null without a clock
        ("has_seconds", pa.bool_()),  # false for 09:00, true for 09:00:00
        ("utc_offset", pa.int32()),  # seconds that `time` is ahead of UTC; null if not known
        ("unsure_time", pa.timestamp("us")),  # read day first, where the order is unknown
        ("arm", pa.string()),  # null where slots come from the times
        ("attempt", pa.int32()),
        ("call_id", pa.string()),  # 17 for 17.0
        ("reward", pa.int8()),
        ("unreachable", pa.int8()),  # null if the file does not say
        ("engaged", pa.int8()),
        ("propensity", pa.float64()),
        ("kept", pa.string()),  # the call's own columns, as `data/kept.py` packs them
    ]
)

_MEMORY_LIMIT = 1_500_000_000  # bytes, beyond which the database spills to disk


@contextmanager
def connect() -> Iterator[Database]:
    """An empty database that downloads nothing, and spills to a private temporary folder.

    Example:
        >>> with connect() as db:
        ...     db.execute("SELECT ? + 1", [1]).fetchone()
        (2,)
    """
    with scratch_folder() as folder:
        config: dict = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": folder,
            "memory_limit": f"{_MEMORY_LIMIT}B",
        }
        with suppress(ImportError):  # Windows has no such cap
            import resource

            cap = resource.getrlimit(resource.RLIMIT_AS)[0]
            if 0 < cap < 8 * _MEMORY_LIMIT:  # each thread reserves address space of its own
                config |= {"memory_limit": f"{cap // 8}B", "threads": 1}
        with within_memory(duckdb.OutOfMemoryException), duckdb.connect(config=config) as db:
            # In a notebook without ipywidgets there can be no bar, and DuckDB refuses the setting.
            with suppress(duckdb.InvalidInputException):
                db.execute("SET enable_progress_bar = false")
            yield db


def new_table_name(stem: str) -> str:
    """A name that no other table in the database has."""
    return f"{stem}_{secrets.token_hex(6)}"
