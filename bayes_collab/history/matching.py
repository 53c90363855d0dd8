"""Which rows of an export, among those with a date or an id, are calls that are already held.

Two rows are one call if they are to the same person and agree on everything that both of them
state: the date, the clock to the coarser precision, the arm, the attempt and the call id. Rows are
paired one to one, so equal rows within an export stay separate calls. Ids are set aside where the
exports show that they start again.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pyarrow as pa

from bayes_collab.data.arrays import is_known, values, with_columns
from bayes_collab.data.calls import Database, new_table_name
from bayes_collab.data.kept import SEPARATOR
from bayes_collab.errors import InputError
from bayes_collab.history.segments import SEGMENT, Segment
from bayes_collab.history.view import SLOT_LABEL, View

# Rows with one id that start within this many seconds are legs of one call.
LEG_SECONDS = 600
# Undated ids start again if this many, and this share, of those seen before were on other calls.
_FEWEST_REUSED, _SHARE_REUSED = 5, 0.05
# More of a day's outcomes than this do not change, so pairs that say so were made by chance.
_FEWEST_DISAGREEING, _SHARE_DISAGREEING = 3, 0.05

# `date` is 0 for none, 1 for unsure and 2 for sure. `clock` is 0, 1 for minutes, 2 for seconds.
_DERIVED = f"""*,
    CASE WHEN day IS NULL THEN 0 WHEN day = other_day THEN 2 ELSE 1 END AS date,
    CASE WHEN second_of_day IS NULL THEN 0 ELSE 1 + has_seconds::INTEGER END AS clock,
    day::BIGINT * 86400 + coalesce(second_of_day, 0) AS moment,
    CASE WHEN second_of_day IS NULL OR NOT regexp_matches(arm, '{SLOT_LABEL}') THEN arm END AS named
"""
_STATED = (
    "date, clock, call_id NOT NULL, attempt NOT NULL, named NOT NULL, coalesce(utc_offset, -1)"
)
# Among equal rows, those with equal outcomes pair first, so that no change is made up.
_OUTCOMES: tuple[list[str], ...] = (
    ["reward", "coalesce(engaged, -1)", "coalesce(unreachable, -1)"],
    ["reward"],
    [],
)
_RowFilter = Callable[[pa.Table], np.ndarray]


def _differ(one: str, other: str) -> str:
    columns = ("reward", "engaged", "unreachable")
    return f"coalesce({' OR '.join(f'{one}.{c} != {other}.{c}' for c in columns)}, false)"


def _no_rows() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclass
class Matches:
    """Rows are given by their `row`."""

    merged: np.ndarray = field(default_factory=_no_rows)  # rows that repeat one in their export
    rows: np.ndarray = field(default_factory=_no_rows)  # rows that repeat a held call,
    calls: np.ndarray = field(default_factory=_no_rows)  # and that call
    corrections: pa.Table = field(default_factory=SEGMENT.empty_table)
    changed: int = 0  # how many of the corrections are to an outcome
    ids_restart: bool = False  # so the ids of undated rows identify nothing


@dataclass(frozen=True)
class _Shape:
    """What a row states."""

    date: int
    clock: int
    has_id: bool
    has_attempt: bool
    has_arm: bool
    utc_offset: int


def could_overlap(new: Segment, held: Segment) -> bool:
    ours, theirs = new.contents, held.contents
    if (ours.undated_with_ids and theirs.with_ids) or (ours.with_ids and theirs.undated_with_ids):
        return True
    if not (first := ours.span()) or not (second := theirs.span()):
        return False
    if (gap := max(first[0] - second[1], second[0] - first[1])) != 1:
        return gap < 1
    # A call's second leg, or a change of time zone, can cross midnight.
    return bool(ours.with_ids and theirs.with_ids) or (_has_offsets(new) and _has_offsets(held))


def _has_offsets(segment: Segment) -> bool:
    return any(is_known(batch["utc_offset"]).any() for batch in segment.batches(["utc_offset"]))


def match(db: Database, new: Segment, held: Sequence[Segment], view: View) -> Matches:
    """`held` are the segments that `could_overlap` with the new one."""
    schema = new_table_name("matching")
    db.execute(f"CREATE SCHEMA {schema}")
    with db.cursor() as cursor:
        cursor.execute(f"USE {schema}")
        matches = _Matcher(cursor, new, held, view).run()
    db.execute(f"DROP SCHEMA {schema} CASCADE")
    return matches


class _Matcher:
    """Works on the tables `fresh`, `held` and `pairs`."""

    def __init__(self, db: Database, new: Segment, held: Sequence[Segment], view: View) -> None:
        self.db, self.new, self.held, self.view = db, new, held, view

    def run(self) -> Matches:
        has_legs = self._repeats_an_id()
        if has_legs or self.held:
            wanted = None if self.new.contents.with_ids else self._is_near_held
            self._load("fresh", [self.new], "day NOT NULL OR call_id NOT NULL", wanted)
        matches = Matches(self._merge_legs() if has_legs else _no_rows())
        if not self.held:
            return matches
        self._load("entries", self.held, "true", self._could_match)
        self.db.execute("""
            CREATE VIEW held AS FROM entries e
            ANTI JOIN (FROM entries WHERE weight < 0) old USING (call, version);
            CREATE TABLE pairs (row BIGINT, call BIGINT, rule VARCHAR)
        """)
        self._pair("same", use_ids=True)
        if self.new.contents.with_ids:
            matches.ids_restart = self._unpair_undated_if_ids_restart()
            self._pair_renumbered()
            self._pair_legs()
        self._unpair_halves_of_a_day()
        pairs = self.db.execute("SELECT row, call FROM pairs").fetchnumpy()
        matches.rows, matches.calls = np.asarray(pairs["row"]), np.asarray(pairs["call"])
        if len(matches.rows):
            has_new = self.new.contents.rows > len(matches.merged) + len(matches.rows)
            matches.corrections, matches.changed = self._corrections(has_new)
        return matches

    def _repeats_an_id(self) -> bool:
        """False if no user and id come twice. Far quicker than looking for them."""
        hashes = [np.zeros(0, np.uint64)]
        for batch in self.new.batches(["user", "call_id"]) if self.new.contents.with_ids else ():
            rows = self.db.from_arrow(batch).filter("call_id IS NOT NULL")
            hashes.append(np.asarray(rows.project("hash(user, call_id) AS h").fetchnumpy()["h"]))
        return not np.diff(np.sort(np.concatenate(hashes))).all()

    def _is_near_held(self, batch: pa.Table) -> np.ndarray:
        days = self.view.days(batch)
        return np.any([_is_near(days, segment) for segment in self.held], axis=0)

    def _could_match(self, batch: pa.Table) -> np.ndarray:
        """The held entries that are near the new export's days, or that only an id can place."""
        contents, days = self.new.contents, self.view.days(batch)
        is_unplaced = np.isnan(days[0]) | bool(contents.undated_with_ids)
        by_id = is_unplaced & is_known(batch["call_id"]) & bool(contents.with_ids)
        return (_is_near(days, self.new) | by_id) & (values(batch["weight"]) != 0)

    def _load(
        self, table: str, segments: Iterable[Segment], where: str, wanted: _RowFilter | None = None
    ) -> None:
        for number, batch in enumerate(self._placed(segments, wanted)):
            self.db.register("batch", batch)
            start = f"INSERT INTO {table}" if number else f"CREATE OR REPLACE TABLE {table} AS"
            self.db.execute(f"{start} SELECT {_DERIVED} FROM batch WHERE {where}")
            self.db.unregister("batch")

    def _placed(self, segments: Iterable[Segment], wanted: _RowFilter | None) -> Iterator[pa.Table]:
        for segment in segments:
            export_end = (segment.contents.span(self.view.date_order) or (None, None))[1]
            for batch in segment.batches():
                batch = batch.filter(wanted(batch)) if wanted else batch
                day, other = (pa.array(d, pa.int32(), np.isnan(d)) for d in self.view.days(batch))
                end = pa.repeat(pa.scalar(export_end, pa.int32()), len(batch))
                slot = self.view.arm_positions(batch)
                yield with_columns(batch, day=day, other_day=other, slot=slot, export_end=end)

    def _one(self, query: str) -> int:
        return self.db.execute(query).fetchall()[0][0]

    def _merge_legs(self) -> np.ndarray:
        """Of an export's rows for one call, keep the one with the best outcome."""
        self.db.execute(f"""
            CREATE TABLE merged AS
            WITH shared AS (
                SELECT *, coalesce(attempt, 1) AS try,
                    CASE WHEN date > 0 AND clock > 0 THEN named ELSE slot::VARCHAR END AS place
                FROM fresh SEMI JOIN (
                    SELECT user, call_id FROM fresh GROUP BY ALL HAVING count(*) > 1
                ) USING (user, call_id)
            ), gaps AS (
                SELECT *, coalesce(moment, second_of_day) AS start, start - lag(start) OVER (
                    PARTITION BY user, call_id, try, place ORDER BY start, row) AS gap
                FROM shared
            ), numbered AS (
                SELECT *, count(*) FILTER (gap > {LEG_SECONDS}) OVER (
                    PARTITION BY user, call_id, try, place ORDER BY start, row) AS nth
                FROM gaps
            )
            SELECT row FROM numbered QUALIFY row_number() OVER (
                PARTITION BY user, call_id, try, place, nth
                ORDER BY reward DESC, engaged DESC, unreachable, start, row) > 1;
            DELETE FROM fresh WHERE row IN (FROM merged)
        """)
        return np.asarray(self.db.execute("FROM merged").fetchnumpy()["row"])

    def _pair(self, rule: str, *, use_ids: bool) -> None:
        """Every shape of row against every shape of call, those with the most in common first."""
        shapes = (
            [_Shape(*row) for row in self.db.execute(query).fetchall()]
            for query in (
                f"SELECT DISTINCT {_STATED} FROM {_open(table)} ORDER BY ALL"
                for table in ("fresh", "held")
            )
        )
        passes = [(keys, (a, b)) for a, b in product(*shapes) for keys in _keys(a, b, use_ids)]
        passes.sort(key=lambda each: -len(each[0]))
        for keys, (ours, theirs) in passes:
            for outcome in _OUTCOMES:
                if not self._pair_on([*keys, *outcome], ours, theirs, rule):
                    break

    def _pair_on(self, keys: list[str], ours: _Shape, theirs: _Shape, rule: str) -> bool:
        """Pair the nth row with these keys to the nth such call. False if either side is empty."""
        sides = [
            f"{_open(table)} WHERE ({_STATED}) = {tuple(vars(shape).values())}"
            for table, shape in (("fresh", ours), ("held", theirs))
        ]
        if not all(self._one(f"SELECT count(*) FROM {side}") for side in sides):
            return False
        names = ", ".join(f"key{number}" for number in range(len(keys)))
        listed = ", ".join(f"{key} AS key{number}" for number, key in enumerate(keys))
        self.db.execute(f"""
            INSERT INTO pairs
            WITH n AS (SELECT row, {listed} FROM {sides[0]}),
                h AS (SELECT call, {listed} FROM {sides[1]})
            SELECT row, call, '{rule}' FROM (
                SELECT *, row_number() OVER (PARTITION BY {names} ORDER BY row) AS nth
                FROM n SEMI JOIN h USING ({names})
            ) JOIN (
                SELECT *, row_number() OVER (PARTITION BY {names} ORDER BY call) AS nth
                FROM h SEMI JOIN n USING ({names})
            ) USING ({names}, nth)
        """)
        return True

    def _uses_of_ids(self) -> str:
        """SQL for every row, held or new, that has one of the new export's ids."""
        self._load("uses", self.held, "call_id IN (SELECT call_id FROM fresh)")
        return "(FROM uses UNION ALL FROM fresh WHERE call_id NOT NULL)"

    def _unpair_undated_if_ids_restart(self) -> bool:
        if not any(each.contents.undated_with_ids for each in (self.new, *self.held)):
            return False
        [(seen, reused)] = self.db.execute(f"""
            SELECT count(*), count(*) FILTER (is_reused) FROM (
                SELECT min(user) != max(user) OR min(slot) != max(slot) AS is_reused
                FROM {self._uses_of_ids()}
                SEMI JOIN (SELECT call_id FROM fresh GROUP BY ALL HAVING count(*) = 1)
                    USING (call_id)
                GROUP BY call_id, coalesce(attempt, 1) HAVING count(*) > 1)
        """).fetchall()
        if reused < max(_FEWEST_REUSED, _SHARE_REUSED * seen):
            return False
        self.db.execute("""
            DELETE FROM pairs WHERE row IN (SELECT row FROM fresh WHERE date = 0)
                OR call IN (SELECT call FROM held WHERE date = 0)
        """)
        return True

    def _pair_renumbered(self) -> None:
        """Rows that differ only in id are one call, if ids are reused or the second is the same."""
        self._pair("renumbered", use_ids=False)
        doubtful = """
            SELECT p.row FROM pairs p JOIN fresh n USING (row) JOIN held h ON h.call = p.call
            WHERE rule = 'renumbered'
                AND NOT (n.clock = 2 AND h.clock = 2 AND n.second_of_day % 60 != 0)
        """
        if self._one(f"SELECT count(*) FROM ({doubtful})") and not self._one(f"""
            SELECT count(*) FROM (
                SELECT 1 FROM {self._uses_of_ids()} GROUP BY call_id, coalesce(attempt, 1)
                HAVING min(user) != max(user) OR max(moment) - min(moment) > {LEG_SECONDS}
                    OR (min(clock) = 0 AND min(slot) != max(slot)))
        """):
            self.db.execute(f"DELETE FROM pairs WHERE row IN ({doubtful})")

    def _pair_legs(self) -> None:
        self.db.execute(f"""
            INSERT INTO pairs
            SELECT min(row), call, 'leg' FROM (
                SELECT n.row, min(h.call) AS call
                FROM (FROM {_open("fresh")}) n JOIN (FROM {_open("held")}) h
                    ON n.user = h.user AND n.call_id = h.call_id
                    AND abs(n.moment - h.moment) <= {LEG_SECONDS}
                WHERE n.clock > 0 AND h.clock > 0
                    AND coalesce(n.attempt = h.attempt, true) AND coalesce(n.named = h.named, true)
                GROUP BY n.row)
            GROUP BY call
        """)

    def _unpair_halves_of_a_day(self) -> None:
        """Exports with no clock that are cut in the middle of a day pair calls by chance.

        It shows in that each has calls of that day which the other lacks, and outcomes disagree.
        """
        self.db.execute(f"""
            DELETE FROM pairs WHERE row IN (
                SELECT p.row FROM pairs p JOIN fresh n USING (row) JOIN held h ON h.call = p.call
                WHERE least(n.clock, h.clock) = 0 AND (n.attempt IS NULL OR h.attempt IS NULL)
                    AND NOT coalesce(n.call_id = h.call_id, false)
                    AND n.day IN (SELECT day FROM {_open("fresh")})
                    AND n.day IN (SELECT day FROM {_open("held")})
                WINDOW daily AS (PARTITION BY n.day)
                QUALIFY count(*) FILTER (n.reward != h.reward) OVER daily
                    >= greatest({_FEWEST_DISAGREEING}, {_SHARE_DISAGREEING} * count(*) OVER daily))
        """)

    def _corrections(self, has_new: bool) -> tuple[pa.Table, int]:
        """What the repeated rows add to their calls: an outcome, or what was not yet stated."""
        joined = "pairs p JOIN fresh n USING (row) JOIN held h ON h.call = p.call"
        self.db.execute(f"""
            CREATE TABLE disputed AS SELECT p.row, p.call FROM {joined} WHERE {_differ("n", "h")}
        """)
        if self._one(f"""
            SELECT count(*) FROM {joined} WHERE p.row IN (SELECT row FROM disputed)
                AND n.date + h.date = 3 AND (n.call_id IS NULL OR h.call_id IS NULL)
        """):
            raise InputError(
                "some of these calls may repeat earlier ones, depending on whether dates such as "
                "03/04/2026 have the day or the month first. Give --date-order: dmy or mdy"
            )
        is_current = "p.row IN (SELECT row FROM disputed)"
        if has_new:  # an export that ends earlier and fills a gap is an older one, come late
            is_current += " AND coalesce(n.export_end >= h.export_end, true)"
        elif self._one("SELECT count(*) FROM disputed"):  # it may be an old file, sent again
            self._load("reported", self.held, "call IN (SELECT call FROM disputed)")
            is_current += f""" AND p.row NOT IN (
                SELECT d.row FROM disputed d JOIN fresh f USING (row)
                JOIN reported r ON r.call = d.call WHERE NOT {_differ("f", "r")})"""
        self.db.execute(f"""
            UPDATE pairs SET rule = 'later' WHERE rule != 'leg'
                AND row IN (SELECT p.row FROM {joined} WHERE {is_current})
        """)
        rank = "({0}.reward, coalesce({0}.engaged, 0), -coalesce({0}.unreachable, 0), -{0}.moment)"
        fields = f"coalesce(len(string_split({{}}.kept, chr({ord(SEPARATOR)}))), 0)"
        revised = {name: f"coalesce(h.{name}, n.{name})" for name in ("attempt", "call_id")}
        revised |= {
            "reward": "if(wins, n.reward, h.reward)",
            "propensity": "coalesce(h.propensity, n.propensity)",
            "kept": f"if({fields.format('n')} > {fields.format('h')}, n.kept, h.kept)",
            "unsure_time": "if(retimed, n.unsure_time, h.unsure_time)",
        }
        for name in ("time", "second_of_day", "has_seconds", "utc_offset"):
            revised[name] = f"if(retimed, n.{name}, h.{name})"
        for name in ("engaged", "unreachable"):
            revised[name] = f"""CASE
                WHEN n.reward != h.reward THEN if(wins, n.{name}, h.{name})
                WHEN wins THEN coalesce(n.{name}, h.{name}) ELSE coalesce(h.{name}, n.{name}) END"""
        self.db.execute(f"""
            CREATE TABLE revised AS SELECT * FROM (
                SELECT h.call,
                    if(rule = 'leg', {rank.format("n")} > {rank.format("h")},
                        rule = 'later') AS wins,
                    wins AND {_differ("n", "h")} AS is_changed,
                    if(rule = 'leg', wins, n.date >= h.date AND n.clock >= h.clock AND (
                        n.date + n.clock > h.date + h.clock
                        OR coalesce(n.moment != h.moment AND n.date = 2 AND n.utc_offset != 0
                            AND n.utc_offset != h.utc_offset, false))) AS retimed,
                    {", ".join(f"{value} AS new_{name}" for name, value in revised.items())},
                    {" OR ".join(f"new_{c} IS DISTINCT FROM h.{c}" for c in revised)} AS is_revised
                FROM {joined}) WHERE is_revised
        """)
        old = {"row": "NULL::BIGINT", "weight": "-1"}
        new = old | {"weight": "1", "version": "version + 1"} | {c: f"new_{c}" for c in revised}
        halves = (
            f"SELECT {', '.join(f'{half.get(name, name)} AS {name}' for name in SEGMENT.names)} "
            "FROM held JOIN revised USING (call)"
            for half in (old, new)
        )
        query = f"FROM ({' UNION ALL '.join(halves)}) ORDER BY call, version"
        corrections = pa.table(self.db.sql(query)).cast(SEGMENT)
        return corrections, self._one("SELECT count(*) FROM revised WHERE is_changed")


def _is_near(days: tuple[np.ndarray, np.ndarray], segment: Segment) -> np.ndarray:
    """Whether either reading of each date is within a day of the segment's."""
    first, last = segment.contents.span() or (np.nan, np.nan)
    return np.any([(day >= first - 1) & (day <= last + 1) for day in days], axis=0)


def _open(table: str) -> str:
    """SQL for the rows of `fresh`, or the calls of `held`, that are not yet paired."""
    key = "row" if table == "fresh" else "call"
    return f"{table} ANTI JOIN (SELECT {key} FROM pairs) USING ({key})"


def _keys(ours: _Shape, theirs: _Shape, use_ids: bool) -> Iterator[list[str]]:
    """Each way in which rows of these two shapes can be one call, as SQL that must be equal."""
    date, clock = min(ours.date, theirs.date), min(ours.clock, theirs.clock)
    has_ids = ours.has_id and theirs.has_id
    if not (date or (has_ids and use_ids)) or not (use_ids or has_ids):
        return
    keys = ["user", *["call_id"] * (has_ids and use_ids)]
    keys += ["attempt"] * (ours.has_attempt and theirs.has_attempt)
    keys += ["named"] * (ours.has_arm and theirs.has_arm) if clock else ["slot"]
    keys += ["second_of_day % 60"] * (clock == 2)
    minute = ["second_of_day // 60"] * (clock > 0)
    offsets = {ours.utc_offset, theirs.utc_offset}
    if date and clock and len(offsets) == 2 and -1 not in offsets:
        yield [*keys, "(moment - utc_offset) // 60", "true"]  # as long as the next, so it is first
    yield [*keys, *minute, *["day"] * (date > 0)]
    if date == 1 and ours.date != theirs.date:
        yield [*keys, *minute, "other_day"]


def applied(matches: Matches, new: Segment) -> Segment:
    """The new segment with its repeats marked, and its corrections after them."""
    if not len(matches.merged) and not len(matches.rows):
        return new
    order = np.argsort(matches.rows)
    rows, calls = np.append(matches.rows[order], -1), np.append(matches.calls[order], -1)

    def marked(batch: pa.Table) -> pa.Table:
        row = values(batch["row"])
        at = np.searchsorted(rows[:-1], row)
        is_repeat = rows[at] == row
        call = np.where(is_repeat, calls[at], values(batch["call"]))
        batch = with_columns(batch, call=call, weight=(~is_repeat).astype(np.int8))
        return batch.filter(~np.isin(row, matches.merged))

    batches = (b for part in (map(marked, new.batches()), [matches.corrections]) for b in part)
    return Segment.of(new.source, batches, matches.changed)
