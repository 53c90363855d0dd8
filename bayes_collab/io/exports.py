"""From one export of a call log to its valid calls."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_collab.data.arrays import first_positions, is_distinct
from bayes_collab.data.calls import CALLS, Database, new_table_name
from bayes_collab.data.days import named
from bayes_collab.data.ids import TEXT
from bayes_collab.data.kept import unpacked
from bayes_collab.data.limits import MAX_FIELD_LENGTH
from bayes_collab.data.people import person_keys
from bayes_collab.data.slots import Slots
from bayes_collab.errors import InputError
from bayes_collab.io import cells, leaks, outcomes, times
from bayes_collab.io.clocks import SECOND
from bayes_collab.io.date_order import Earlier
from bayes_collab.io.layout import Layout, resemblance
from bayes_collab.io.loading import MOST_VALUES, LoadedCells
from bayes_collab.io.options import ReadOptions, option
from bayes_collab.io.pasted import require_one_copy
from bayes_collab.io.row_checks import RowChecks, present
from bayes_collab.io.summary import FileSummary
from bayes_collab.io.table import FilePath, open_table
from bayes_collab.progress import stage

_WRITTEN = pa.schema(
    {f"written_{role}": pa.string() for role in ("user", "arm", "call_id", "time")}
    | {"written_instant": pa.int64()}
)
_VIEW = pa.unify_schemas([CALLS, _WRITTEN])
_ROWS_AT_ONCE, _ROWS_FOR_LEAKS = 1_000_000, 200_000
_SHARE_OF_INBOUND_MISSES = 0.02


@dataclass(frozen=True)
class Export:
    """One file, read into the temporary view `table`, in which users and arms are codes."""

    db: Database
    table: str
    parts: tuple[str, ...]  # the tables behind the view
    path: Path
    summary: FileSummary
    slots: Slots | None  # None if the file has an arm column
    columns: frozenset[str]  # those that the file gives; the others are null
    ids: dict[str, pa.Array]  # the user, and the arm, of each code
    rows: range  # in the file. The view counts them from 0, so that the database can seek them
    has_every_code: bool  # no row was left out, and each person has one code
    date_order: str | None  # in which dates such as 03/04/2026 were read, if it has any

    @property
    def users(self) -> pd.Index:
        """Each person who was called, in order of first appearance."""
        return pd.Index(pd.array(self.ids["user"].take(self._called), TEXT), name="user")

    def calls(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """The calls in the file's order. `user` is a position in `users`."""
        position = np.zeros(len(self.ids["user"]), np.int32)
        position[self._called] = np.arange(len(self._called))
        for batch in self._batches([name for name in columns if name in self.columns]):
            found = dict(zip(batch.column_names, batch.columns, strict=True))
            if "row" in columns:
                found["row"] = pc.add(found["row"], self.rows.start)
            if "user" in found and not self.has_every_code:
                found["user"] = position[found["user"].to_numpy()]
            if "arm" in found:
                codes = found["arm"].combine_chunks()
                found["arm"] = pa.DictionaryArray.from_arrays(codes, self.ids["arm"], safe=False)
            for name in set(columns) - self.columns:
                found[name] = pa.nulls(len(batch), _VIEW.field(name).type)
            yield pa.table({name: found[name] for name in columns})

    @property
    def first_date(self) -> str:
        """Empty unless every call has a sure one."""
        query = f"SELECT if(count(time) = count(*), min(time)::DATE::TEXT, NULL) FROM {self.table}"
        return ("time" in self.columns and self.db.execute(query).fetchall()[0][0]) or ""

    def since(self, day: int) -> "Export":
        """Without the calls before this day, which the summary then counts as left out."""
        recent = f"FROM {self.table} WHERE time >= DATE '{named(day)}'"
        (count,) = self.db.execute(f"SELECT count(*) {recent}").fetchall()[0]
        self.summary.left_out += Counter({times.OUTSIDE_DATES: self.summary.counted - count})
        self.summary.counted = count
        self.db.execute(f"CREATE TEMP VIEW {(name := new_table_name('export'))} AS {recent}")
        return replace(self, table=name, has_every_code=False)

    def drop(self) -> None:
        """Free the room that the calls take in the database."""
        self.db.execute(f"DROP VIEW {self.table}")
        for name in self.parts:
            self.db.execute(f"DROP TABLE {name}")

    @cached_property
    def _called(self) -> np.ndarray:
        """The codes of `users`."""
        is_seen = np.zeros(len(self.ids["user"]), bool)
        if self.has_every_code:
            return np.arange(len(is_seen))
        parts = [np.zeros(0, np.int32)]
        for batch in self._batches(["user"]):
            codes = batch["user"].to_numpy()
            parts.append(pd.unique(codes[~is_seen[codes]]))
            is_seen[parts[-1]] = True
        return np.concatenate(parts)

    def _batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """A range of rows at a time, since sorting them all would spill to disk."""
        query = f"SELECT {', '.join({'row', *columns})} FROM {self.table}"
        with stage(f"counting {self.path.name}", len(self.rows), "row") as bar:
            for start in range(0, len(self.rows), _ROWS_AT_ONCE):
                where = f"row >= {start} AND row < {start + _ROWS_AT_ONCE}"
                batch = pa.table(self.db.sql(f"{query} WHERE {where}"))
                if len(batch):
                    is_in_order = (np.diff(batch["row"].to_numpy()) > 0).all()
                    yield batch if is_in_order else batch.sort_by("row")
                bar.update(min(_ROWS_AT_ONCE, len(self.rows) - start))


def read_export(
    db: Database,
    path: FilePath,
    options: ReadOptions,
    earlier: Earlier = Earlier(),  # noqa: B008
    *,
    as_written: bool = False,
    no_overlap: bool = False,
) -> Export:
    """Read one file, with the columns of `CALLS` and a row for each call placed.

    Calls outside every slot stay in. So do repeated rows, and calls before `last_days`.

    Args:
        earlier: What earlier exports have shown of the dates.
        no_overlap: Count rows that look as if they were pasted in twice, instead of stopping.
        as_written: Add the cells that a state of format 1 hashed, as `written_user`,
            `written_arm`, `written_call_id`, `written_time` (for a date such as 03/04/2026)
            and `written_instant` (for other dates, in seconds since 1970).
    """
    score = partial(resemblance, options=options)
    table = open_table(path, score, sheet=options.sheet, encoding=options.encoding)
    layout = Layout(table, options)
    told = {at for role, at in layout.columns.items() if cells.plain(role) in leaks.OUTCOME_ROLES}
    for name, at in layout.kept.items():
        leaks.require_known_before(name, is_outcome=at in told)
    has_time = "time" in layout.columns
    rows = RowChecks(db, LoadedCells(db, table, layout, as_written))
    found = {"row": "row"} | outcomes.read_outcomes(rows, options)
    found["user"], users = _read_users(rows, options)
    ids = {"user": users}
    if rows.has("arm"):
        found["arm"], ids["arm"] = _read_arms(rows)
    timing, order = times.read_times(rows, options, earlier) if has_time else ({}, None)
    found |= timing | outcomes.read_engagement(rows, options) | _read_details(rows)
    found |= _as_written(rows, options) if as_written else {}
    if has_time:
        times.tally_dates(rows, options, earlier)
    else:
        rows.tally()
    rows.settle(skip_bad_rows=options.skip_bad_rows)
    outcomes.require_both_outcomes(rows)
    query = rows.passing(_VIEW.set(_VIEW.get_field_index("arm"), pa.field("arm", "int32")), found)
    if cells.plain(layout.name("call_id")) == layout.vendor.get("legs"):
        query = _without_legs(rows, query)
    db.execute(f"CREATE TEMP VIEW {(calls := new_table_name('export'))} AS {query}")
    if not no_overlap:
        require_one_copy(rows, calls)
    if layout.kept:
        _warn_of_leaks(rows, calls)
    slots = None if rows.has("arm") else options.slots
    if slots is not None:
        rows.summary.notes.append(f"Slots, from the times: {', '.join(slots.labels)}.")
    return Export(
        db,
        calls,
        tuple(rows.tables),
        table.path,
        rows.summary,
        slots,
        frozenset(found),
        ids,
        range(layout.first_row, layout.first_row + rows.cells.count),
        has_every_code=rows.summary.counted == rows.cells.count and found["user"] == "user_code",
        date_order=order,
    )


def require_one_kind_of_arm(exports: Sequence[Export]) -> None:
    by_kind = {export.slots is None: export.path for export in exports}
    if len(by_kind) > 1:
        raise InputError(
            f"{by_kind[True]} has an arm column and {by_kind[False]} has none, so their slots "
            f"would not match. Pass '' to {option('arm')} to take all slots from the times"
        )


def _warn_of_leaks(rows: RowChecks, calls: str) -> None:
    step = 1 + rows.cells.count // _ROWS_FOR_LEAKS
    sample = pa.table(rows.db.sql(f"SELECT kept, reward FROM {calls} WHERE hash(row) % {step} = 0"))
    for name, column in unpacked(sample["kept"]).items():
        leaks.warn_if_leaking(name, column, sample["reward"].to_numpy() == 1)
    rows.summary.notes.append(f"Kept: {', '.join(map(repr, rows.layout.kept))}.")


def _checked_ids(rows: RowChecks, role: str) -> pa.Array:
    """The id that each code spells. A row whose cell cannot be an id is a bad row."""
    text = rows.cells.values[role]
    if len(text) and all(re.fullmatch(r"\d+\.0", cell) for cell in text[:500].to_pylist()):
        rows.summary.warn(f"the {role}s end in .0, as if a program took them for decimals")
    rows.refuse(f"{role}_code IS NULL", role, cells.ID_FAULTS[0])
    if (is_bad := (faults := cells.id_faults(text)) >= 0).any():
        _join_codes(rows, role, is_bad, f"{role}_fault", faults)
        for number, problem in enumerate(cells.ID_FAULTS):
            rows.refuse(f"{role}_fault = {number}", role, problem)
    return text if rows.table.form == "Parquet" else cells.unescaped(text)


def _join_codes(
    rows: RowChecks, role: str, chosen: np.ndarray, column: str, values: np.ndarray
) -> None:
    """Add a column that has `values` for the `chosen` codes, and is null for the many others."""
    codes = np.flatnonzero(chosen).astype(np.int32)
    rows.join(f"{role}_code", pa.array(codes), **{column: pa.array(values[codes])})


def _read_users(rows: RowChecks, options: ReadOptions) -> tuple[str, pa.Array]:
    """SQL for one code a person, and the id of each code."""
    column, nobody = cells.plain(rows.layout.name("user")), rows.layout.vendor.get("not_people")
    if nobody and column == "dst":
        _leave_out_extensions(rows, nobody)
    ids = (
        _numbers_in_channels(rows) if nobody and column == "channel" else _checked_ids(rows, "user")
    )
    keys = person_keys(ids, options.id_rules).cast(ids.type)
    if keys.equals(rows.cells.values["user"]) or is_distinct(keys):
        return "user_code", ids
    first = first_positions(keys, keys).astype(np.int32)
    _join_codes(rows, "user", first != np.arange(len(keys)), "first_code", first)
    return "coalesce(first_code, user_code)", _one_spelling_each(ids, keys)


def _marked_users(rows: RowChecks, pattern: str, column: str) -> str:
    """Add a column that is true where the user's cell matches, and otherwise null."""
    is_marked = np.asarray(pc.match_substring_regex(rows.cells.values["user"], pattern))
    _join_codes(rows, "user", is_marked, column, is_marked)
    return column


def _leave_out_extensions(rows: RowChecks, nobody: str) -> None:
    """Asterisk's `dst` is an extension, which the missed call of a call file never reaches."""
    is_nobody = _marked_users(rows, f"^({nobody})$", "is_nobody")
    is_start = _marked_users(rows, "^(s|start|failed)$", "is_start")
    is_missed = "is_placed AND NOT is_answered"
    share = f"count(*) FILTER ({is_start}) > {_SHARE_OF_INBOUND_MISSES} * count(*)"
    query = f"SELECT {share} FROM {rows.checked} WHERE {is_missed} AND fault IS NULL"
    rows.ask(
        f"{is_start} AND {is_missed} AND {rows.db.execute(query).fetchall()[0][0]}",
        "user",
        "names nobody, as Asterisk logs the missed call of a call file, and leaving such rows out "
        f"would overstate the answer rate. Name the column of numbers with {option('user')}"
        ", such as channel, accountcode or userfield. If these are inbound calls, remove them",
    )
    rows.leave_out(is_nobody, "'dst' is not a person")


def _numbers_in_channels(rows: RowChecks) -> pa.Array:
    """As in Local/9876543210@out-0001;1 or DAHDI/i1/9876543210-1."""
    rows.leave_out(_marked_users(rows, ";2$", "is_far_half"), "another leg of the same call")
    number, names = r"^.*?/(\+?\d{4,15})(@.*|-[0-9a-f]+)?$", rows.cells.values["user"]
    has_number = _marked_users(rows, number, "has_number")
    rows.refuse(f"{has_number} IS NULL", "user", "has no phone number in it")
    return pc.replace_substring_regex(names, number, r"\1")


def _one_spelling_each(ids: pa.Array, keys: pa.Array) -> pa.Array:
    """Give each person's ids the spelling that dials best: with a plus sign, and then shortest."""
    ranks = pa.table({"plus": pc.starts_with(ids, "+"), "size": pc.binary_length(ids), "id": ids})
    order = pc.sort_indices(
        ranks, [("plus", "descending"), ("size", "ascending"), ("id", "ascending")]
    )
    return ids.take(order).take(pc.index_in(keys, keys.take(order)))


def _read_arms(rows: RowChecks) -> tuple[str, pa.Array]:
    """SQL for one code an arm, and the id of each code."""
    ids = _checked_ids(rows, "arm")
    composed = [normalize("NFC", arm) for arm in ids.to_pylist()]
    if len(set(composed)) < len(composed):
        ids = pa.array(composed, ids.type)
    for first, arm in cells.look_alikes(sorted(ids.to_pylist())):
        rows.summary.warn(f"arms {first!r} and {arm!r} look alike, but count as two")
    coded = ids.dictionary_encode()
    rows.look_up("arm_code", arm=coded.indices)
    return "arm", coded.dictionary


def _read_details(rows: RowChecks) -> dict[str, str]:
    found = {"kept": "kept"} if rows.layout.kept else {}
    if rows.has("call_id"):
        _, too_long, rounded, _ = cells.ID_FAULTS
        rows.refuse(f"strlen(call_id_cell) > {MAX_FIELD_LENGTH}", "call_id", too_long)
        is_rounded = rf"regexp_full_match(call_id_cell, '{cells.ROUNDED}')"
        rows.refuse(f"if(contains(call_id_cell, '+'), {is_rounded}, false)", "call_id", rounded)
        whole = r"regexp_replace(call_id_cell, '^(\d+)\.0$', '\1')"
        found["call_id"] = present("call_id_cell")
        if cells.plain(rows.layout.name("call_id")) != "uniqueid":  # whose .0 is a sequence number
            found["call_id"] = f"if(call_id_cell LIKE '%.0', {whole}, {found['call_id']})"
    if rows.has("attempt"):
        rows.interpret("attempt", cells.number)
        found["attempt"] = "if(attempt_value % 1 = 0, try_cast(attempt_value AS INTEGER), NULL)"
    if rows.has("propensity"):  # nearly all different, so Python reads only what SQL cannot
        number = "try_cast(propensity_cell AS DOUBLE)"
        odd = f"SELECT DISTINCT propensity_cell FROM {rows.cells.name} WHERE {number} IS NULL"
        texts = pa.table(rows.db.sql(odd).limit(MOST_VALUES + 1))[0].drop_null().combine_chunks()
        if len(texts) >= MOST_VALUES:
            raise rows.cells.too_many("propensity", texts[0].as_py())
        numbers = pa.array(map(cells.number, texts.to_pylist()), pa.float64(), from_pandas=True)
        rows.join("propensity_cell", texts, propensity_value=numbers)
        rows.define(chance=f"coalesce({number}, propensity_value)")
        found["propensity"] = "if(chance BETWEEN 0 AND 1, chance, NULL)"
        is_wrong = f"{found['propensity']} IS NULL AND {present('propensity_cell')} IS NOT NULL"
        rows.refuse(is_wrong, "propensity", "is not a probability")
    return found


def _as_written(rows: RowChecks, options: ReadOptions) -> dict[str, str]:
    # Format 1 took a column called uuid for the call id only when told to.
    knew_id = options.call_id or cells.plain(rows.layout.name("call_id")) != "uuid"
    roles = ("user", "arm", "call_id") if knew_id else ("user", "arm")
    found = {f"written_{role}": f"{role}_cell" for role in roles if rows.has(role)}
    if rows.has("time"):
        instant = f"(stamp - coalesce(written_offset, 0)) // {SECOND}"
        found["written_time"] = "if(has_order, time_cell, NULL)"
        found["written_instant"] = f"if(has_order, NULL, {instant})"
    return found


def _without_legs(rows: RowChecks, query: str) -> str:
    """Keep one row of each call: the leg that got furthest."""
    rows.tables.append(legs := new_table_name("legs"))
    (count,) = rows.db.execute(
        f"""CREATE TEMP TABLE {legs} AS SELECT row FROM ({query}) WHERE call_id IS NOT NULL
            QUALIFY row_number() OVER (PARTITION BY call_id, user, attempt
                ORDER BY reward DESC, engaged DESC, unreachable, time, row) > 1"""
    ).fetchall()[0]
    if count:
        rows.summary.left_out["another leg of the same call"] += count
        rows.summary.counted -= count
    return f"FROM ({query}) ANTI JOIN {legs} USING (row)"
