"""Call logs as a DataFrame, or as counts."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_collab.data.arrays import values, with_columns
from bayes_collab.data.calls import Database, connect
from bayes_collab.data.counts import Counts, add_calls
from bayes_collab.data.days import last_sound_day
from bayes_collab.data.ids import TEXT, in_natural_order
from bayes_collab.data.kept import unpacked
from bayes_collab.data.limits import require_size
from bayes_collab.data.people import require_no_near_match
from bayes_collab.errors import InputError
from bayes_collab.history import CallHistory
from bayes_collab.io.date_order import Earlier
from bayes_collab.io.exports import Export, read_export, require_one_kind_of_arm
from bayes_collab.io.importing import add_export
from bayes_collab.io.options import ReadOptions
from bayes_collab.io.summary import Summary
from bayes_collab.io.table import FilePath

Paths = FilePath | Iterable[FilePath]

_TYPES = {"user": TEXT, "arm": TEXT, "reward": "int64"}
_OPTIONAL_TYPES = {
    "time": "datetime64[us]",
    "engaged": "Int8",
    "propensity": "float64",
    "attempt": "Int64",
    "call_id": TEXT,
    "unreachable": "Int8",
}


def read_log(
    paths: Paths,
    *,
    user: str | None = None,
    arm: str | None = None,
    reward: str | None = None,
    time: str | None = None,
    call_id: str | None = None,
    engaged: str | None = None,
    seconds_heard: str | None = None,
    attempt: str | None = None,
    propensity: str | None = None,
    keep: str | Sequence[str] | None = None,
    message_length: float | str | None = None,
    statuses: Mapping[str, str] | None = None,
    timezone: str | None = None,
    file_timezone: str | None = None,
    slot_edges: str | Sequence[float | str] | None = None,
    split_weekend: bool = False,
    weekend: str | None = None,
    date_order: str | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    last_days: int | None = None,
    country_code: int | str | None = None,
    similar_ids: str | None = None,
    skip_bad_rows: bool = False,
    sheet: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read one call log or several: CSV, TSV, .gz, Parquet or xlsx. A call counts once.

    Args:
        user, arm, reward, time, call_id, engaged, seconds_heard, attempt, propensity: Column
            names, where the usual ones do not settle it. "" uses no column, so `arm=""` takes
            slots from the times.
        keep: Further columns that a formula may use, such as `["agent"]`. One that is known only
            after the call, such as its duration, is refused or warned of.
        message_length: Seconds, or their column. Hearing more than 25% of it is engagement.
        statuses: What the log's own words mean: "answered", "unanswered", "unreachable" or
            "not placed".
        timezone: Where the people called live. Slots from UTC or epoch times need it.
        file_timezone: The zone of the times that name none, if it is not the people's.
        slot_edges: Such as `[8, 12, "16:30", 20]`. By default, seven equal slots from 8 to 20.
        split_weekend: Give Saturday and Sunday their own slots.
        weekend: Give these days their own slots instead, such as "fri-sat".
        date_order: "dmy", "mdy" or "year-first", for dates such as 03/04/26.
        since, until: The first and last local day, or time, to keep.
        last_days: Keep this many days, ending with the day of the newest call.
        country_code: Such as 91, which makes 09876543210 and +919876543210 one person.
        similar_ids: Whether ids such as Ab1 and ab1 are the "same" person or "different" ones.
        skip_bad_rows: Leave out and count the rows that cannot be read.
        sheet, encoding: A workbook's sheet, and a text file's encoding.

    Returns:
        A row a call, with `user` and `arm` as text and `reward` as 0 or 1. It has `time` (the
        local clock), `engaged`, `propensity`, `attempt`, `call_id` and `unreachable` where a file
        has them, and then the kept columns. `log.attrs["summary"]` says what was read, and
        `log.attrs["left_out"]` counts rows by reason.

    Example:
        log = read_log("calls.csv", statuses={"PM": "answered"}, timezone="Asia/Kolkata")
    """
    options = ReadOptions(**{name: value for name, value in locals().items() if name != "paths"})
    with connect() as db:
        log, summary = _log_of(_read_all(db, paths, options), options)
    # For the caller, and for `update` if they hand the log to a policy. They are plain values,
    # because pandas copies attrs and writes them to Parquet as JSON.
    log.attrs = {
        "summary": str(summary),
        "left_out": summary.left_out,
        "id_rules": asdict(options.id_rules),
    }
    return log


def read_for_fitting(
    paths: Paths, wants_order: bool, **options: Any
) -> tuple[pd.DataFrame | Counts, str]:
    """The log if its order is wanted and it has one, or else its counts. Also what was read."""
    reading = ReadOptions(**options)
    with connect() as db:
        exports = _read_all(db, paths, reading)
        if wants_order and any({"time", "attempt", "kept"} & each.columns for each in exports):
            log, summary = _log_of(exports, reading)
            return log, str(summary)
        return _counted(exports, reading)


def _log_of(exports: list[Export], options: ReadOptions) -> tuple[pd.DataFrame, Summary]:
    found = frozenset().union(*(export.columns for export in exports))
    types = _TYPES | {name: kind for name, kind in _OPTIONAL_TYPES.items() if name in found}
    if _has_no_repeats(exports):
        log, users, arms = _frame_of(exports[0], [*types, *found & {"kept"}], options)
    else:
        history = _history_of(exports, options)
        log, arms = history.calls(), len(history.counts.arms)
        users = int(history.counts.trials.any(axis=1).sum())
    require_size(users, arms)
    log = log.reindex(columns=list(dict.fromkeys([*types, *options.kept]))).astype(types)
    return log, _summary(exports, users, arms, log["reward"].sum())


def _counted(exports: list[Export], options: ReadOptions) -> tuple[Counts, str]:
    """In bounded memory. Slots from times are all arms, used or not."""
    is_plain = _has_no_repeats(exports)
    counts = _counts_of(exports[0], options) if is_plain else _history_of(exports, options).counts
    if not (is_called := counts.trials.any(axis=1)).all():
        counts = Counts(
            counts.users[is_called], counts.arms, *(t[is_called] for t in counts.tables)
        )
    is_arm = counts.trials.any(axis=0) | (exports[0].slots is not None)
    if not (arms := in_natural_order(counts.arms[is_arm])).equals(counts.arms):
        counts = counts.for_arms(arms)
    summary = _summary(exports, len(counts.users), len(counts.arms), counts.successes.sum())
    return counts, str(summary)


def _has_no_repeats(exports: list[Export]) -> bool:
    """Whether every row is a call to count. Doing without a history then halves the work."""
    export, *others = exports
    if others or "call_id" not in export.columns:
        return not others
    query = f"SELECT hash(call_id, user) AS key FROM {export.table} WHERE call_id IS NOT NULL"
    return bool(np.diff(np.sort(export.db.execute(query).fetchnumpy()["key"])).all())


def _ids_of(export: Export, options: ReadOptions) -> tuple[pd.Index, pd.Index]:
    """The users and arms among which `_in_slots` gives positions."""
    require_no_near_match(users := export.users, options.id_rules, source=str(export.path))
    arms = export.slots.labels if export.slots else export.ids["arm"].to_pylist()
    return users, pd.Index(arms, dtype=TEXT, name="arm")


def _in_slots(export: Export, columns: list[str]) -> Iterator[pa.Table]:
    """The export's calls that are in a slot, with `user` and `arm` as positions."""
    if export.slots is None:
        for batch in export.calls(columns):
            yield with_columns(batch, arm=batch["arm"].chunk(0).indices)
        return
    timing = {"second_of_day", "time"} if export.slots.split_weekend else {"second_of_day"}
    for batch in export.calls(list({*columns, *timing} - {"arm"})):
        dates = values(batch["time"]) if export.slots.split_weekend else np.zeros(0)
        arm = export.slots.codes(values(batch["second_of_day"]), dates)
        batch = with_columns(batch, arm=arm).select(columns)
        if outside := int((arm < 0).sum()):
            export.summary.left_out["outside every slot"] += outside
            export.summary.counted -= outside
        yield batch.filter(arm >= 0) if outside else batch


def _frame_of(
    export: Export, columns: list[str], options: ReadOptions
) -> tuple[pd.DataFrame, int, int]:
    """The calls, and how many users and arms they have."""
    users, arms = _ids_of(export, options)
    if not (batches := list(_in_slots(export, columns))):
        return pd.DataFrame(columns=columns), 0, len(arms) if export.slots else 0
    table, used = pa.concat_tables(batches), {}
    for name, ids in (("user", users), ("arm", arms)):
        used[name] = np.full(len(ids), name == "arm" and export.slots is not None)
        for codes in table[name].chunks:
            used[name][codes.to_numpy()] = True
        table = with_columns(table, **{name: pa.array(ids).take(table[name])})
    kept = unpacked(table["kept"]) if "kept" in columns else {}
    table = table.select([name for name in columns if name != "kept"])
    log = table.to_pandas(types_mapper={pa.string(): TEXT, pa.large_string(): TEXT}.get)
    log[list(kept)] = pd.DataFrame(kept)
    return log, int(used["user"].sum()), int(used["arm"].sum())


def _counts_of(export: Export, options: ReadOptions) -> Counts:
    users, arms = _ids_of(export, options)
    require_size(len(users), len(arms))
    has_engaged = "engaged" in export.columns
    tables = [np.zeros((len(users), len(arms)), np.int32) for _ in range(4 if has_engaged else 2)]
    for batch in _in_slots(export, [*_TYPES, *["engaged"] * has_engaged]):
        cells = values(batch["user"]).astype(np.int64) * len(arms) + values(batch["arm"])
        engaged = values(batch["engaged"]) if has_engaged else None
        add_calls(tables, cells, values(batch["reward"]) == 1, engaged)
    return Counts(users, arms, *tables)


def _history_of(exports: list[Export], options: ReadOptions) -> CallHistory:
    history = CallHistory([], rules=options.id_rules, slots=exports[0].slots)
    for export in exports:
        try:
            add_export(history, export)
        except InputError as error:  # only the weekly job has that flag
            fix = str(error).replace("give --no-overlap", "join the files into one")
            raise InputError(fix) from None
    return history


def _summary(exports: list[Export], users: int, arms: int, answered: int) -> Summary:
    return Summary(tuple(export.summary for export in exports), users, arms, int(answered))


def _read_all(db: Database, paths: Paths, options: ReadOptions) -> list[Export]:
    is_one = isinstance(paths, str | bytes | os.PathLike | pd.DataFrame)
    listed: list[Any] = list(paths) if isinstance(paths, Iterable) and not is_one else [paths]
    if not listed:
        raise InputError("no log file was given")
    exports: list[Export] = []
    for path in listed:
        order = next((each.date_order for each in exports if each.date_order), None)
        exports.append(read_export(db, path, options, Earlier(order)))
    require_one_kind_of_arm(exports)
    return exports if options.last_days is None else _recent(db, exports, options.last_days)


def _recent(db: Database, exports: list[Export], days: int) -> list[Export]:
    """Without the calls before the last `days` days, which end with the day of the newest call."""
    times = " UNION ALL ".join(f"SELECT time FROM {export.table}" for export in exports)
    query = f"SELECT time::DATE - DATE '1970-01-01', count(*) FROM ({times}) GROUP BY ALL"
    last_day = last_sound_day(dict(db.execute(query).fetchall())) or 0
    return [export.since(last_day - days + 1) for export in exports]
