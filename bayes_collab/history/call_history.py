"""Every call of a programme, each of them once, and who its people are."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import wraps
from typing import NamedTuple, ParamSpec, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_collab.cores import in_order
from bayes_collab.data.arrays import values, with_columns
from bayes_collab.data.calls import Database, connect
from bayes_collab.data.counts import Counts, factorized
from bayes_collab.data.covariates import checked, only, updated
from bayes_collab.data.days import first_far_day, named
from bayes_collab.data.ids import Id, as_distinct_ids, as_ids, in_natural_order, joined
from bayes_collab.data.kept import own_columns
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import DAY, OrderedCalls
from bayes_collab.data.people import DEFAULT_RULES, IdRules
from bayes_collab.data.slots import Slots
from bayes_collab.errors import InputError, notify
from bayes_collab.history import frames, matching, overlap, standing
from bayes_collab.history.do_not_call import DoNotCall
from bayes_collab.history.old_ledger import OldLedger
from bayes_collab.history.ordering import Ordering
from bayes_collab.history.segments import FACTS, Segment, Source, export_numbers, last_day
from bayes_collab.history.users import distinct_people, find
from bayes_collab.history.view import PLACING, Outage, View, is_slot_label
from bayes_collab.progress import stage


class Added(NamedTuple):
    """What became of an export's rows."""

    new: int  # new calls that are in a slot,
    answered: int  # how many of those were answered,
    users: np.ndarray  # and their users' rows in `counts`
    outside: int  # new calls that are kept, but are in no slot
    repeated: int
    barred: int  # calls to people on the do-not-call list
    changed: int  # repeats that changed their call's outcome


_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _all_or_nothing(method: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Put the history's attributes back if the method raises."""

    @wraps(method)
    def guarded(*args: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        before = vars(history := args[0]).copy()
        try:
            return method(*args, **options)
        except BaseException:
            vars(history).update(before)
            raise

    return guarded


class CallHistory:
    """Every call so far, people's covariates, and who is not to be called again.

    Calls are kept in `segments`, one for each export. Those known only as counts are kept in
    `balance`. Attributes are replaced and never changed in place, so `copy.copy` gives a history
    of its own, and a method that raises has changed nothing.

    Args:
        arms: The arms, to which the labels of `slots` are added.
        rules: Which ids are one person.
        slots: The slots of calls that have a clock and no arm.

    Example:
        >>> history = CallHistory(["am", "pm"])
        >>> log = pd.DataFrame({"user": ["ann"], "arm": "pm", "reward": 1, "call_id": "c1"})
        >>> len(history.add(log)), len(history.add(log)), history.counts.trials.tolist()
        (1, 0, [[0, 1]])
    """

    def __init__(
        self, arms: Iterable[Id], *, rules: IdRules = DEFAULT_RULES, slots: Slots | None = None
    ) -> None:
        self.counts = self.balance = Counts.empty(as_distinct_ids(arms, "arm"))
        self.segments: tuple[Segment, ...] = ()
        self.ordering: Ordering | None = None  # what `ordered` found, until calls are read anew
        self.exports_added = 0  # so the number of a dropped export is never used again
        self.covariates: pd.DataFrame | None = None  # the latest values, by user
        self.do_not_call = DoNotCall()
        self.old_ledger: OldLedger | None = None
        self.rules, self.slots = rules, slots
        self.date_order: str | None = None
        self.last_days: int | None = None
        self.outages: tuple[Outage, ...] = ()
        self.add_arms(slots.labels if slots else [])

    @property
    def view(self) -> View:
        """How calls become `counts`, whose users stand in order of first appearance."""
        first_day = self.last_days and (self.last_day or 0) - self.last_days + 1
        return View(self.counts.arms, self.slots, self.date_order, first_day, self.outages)

    @property
    def last_day(self) -> int | None:
        """The programme's "now", since 1970: the day of its newest call, leaving out stray dates.

        None if no call has a date, or if that depends on the order of day and month.
        """
        return last_day(self.segments, self.date_order)

    def newest_call(self) -> np.datetime64 | None:
        """Its local minute, or its midnight if it has no clock. A stray date is ignored."""
        if (day := self.last_day) is None:
            return None
        minutes = self.ordered().minute
        newest = minutes.max(initial=day * DAY, where=minutes < (day + 1) * DAY)
        return np.datetime64(int(newest), "m")

    def add(self, log: pd.DataFrame | Counts, keep: Sequence[str] = ()) -> pd.DataFrame | Counts:
        """Add a log, all or nothing, and return the part of it that was new.

        A row with a `time` or a `call_id` counts once. Any other row, and any `Counts`, always
        counts. Of its further columns, only those in `keep` are held.
        """
        batch = Counts.of(log, self.counts.arms)
        if isinstance(log, pd.DataFrame) and len(log):
            kept = own_columns(log, (name for name in keep if name not in standing.COLUMNS))
            if kept is not None or frames.is_identified(log) or ("attempt" in log and keep):
                return self._add_frame(log, kept)
        if len(self.do_not_call) and (is_barred := self.is_barred(batch.users)).any():
            barred = batch.users[is_barred]
            batch = batch.without_users(barred)
            log = batch if isinstance(log, Counts) else log[~log["user"].isin(barred)]
        if len(batch.users):
            self._add_counts(batch)
        return log

    @_all_or_nothing
    def add_export(
        self,
        name: str,
        ids: pd.Index,
        calls: Iterable[pa.Table],
        *,
        db: Database | None = None,
        written: Iterable[pa.Table] = (),
        known_rows: int = 0,
        no_overlap: bool = False,
    ) -> Added:
        """Add an export's calls, with any arms that are new. Similar ids are an error.

        Args:
            name: What to call the export.
            ids: Its users, each of them once.
            calls: Batches of `CALLS` in order, whose `user` is a position in `ids`, or -1 for
                someone who was forgotten.
            db: A database to match them in.
            written: The same rows' `row` and `WRITTEN`, which only an `old_ledger` reads.
            known_rows: How many leading rows were one of the old ledger's files.
            no_overlap: Count rows that only look like an overlap, instead of stopping.
        """
        numbers, users = self._numbered(ids, strict=True)
        numbers, barred = np.append(numbers, -1), 0

        def facts(batch: pa.Table) -> pa.Table:
            nonlocal barred
            user = numbers[values(batch["user"])]
            batch = with_columns(batch, user=user, in_balance=pa.repeat(False, len(batch)))
            barred += (count := int((user < 0).sum()))
            return batch.filter(user >= 0) if count else batch

        new = Segment.of_new_calls(self._source(name), map(facts, calls))
        self.add_arms(self._arms_of(new))
        allowed = new.contents.rows
        if self.old_ledger is not None and allowed:
            cells = pa.concat_tables(written)
            new, users = self._beside_old_ledger(new, users, cells, known_rows, no_overlap)
        new = self._append(new, users, db, may_stop=not no_overlap)
        counted = outside = answered = 0
        is_called = np.zeros(len(users), bool)
        for batch in _new_calls(new, [*PLACING, "user", "reward"]):
            inside = self.view.arm_positions(batch) >= 0
            placed = batch if inside.all() else batch.select(["user", "reward"]).filter(inside)
            counted, outside = counted + len(placed), outside + len(batch) - len(placed)
            answered += int(np.count_nonzero(values(placed["reward"])))
            is_called[values(placed["user"])] = True
        return Added(
            new=counted,
            answered=answered,
            users=np.flatnonzero(is_called),
            outside=outside,
            repeated=allowed - counted - outside,
            barred=barred,
            changed=new.contents.changed,
        )

    def calls(self) -> pd.DataFrame:
        """The calls inside the slots and the window, in the order in which they first came.

        Returns:
            The columns `user`, `arm`, `reward`, `time`, `attempt`, `call_id`, `unreachable`,
            `engaged`, `propensity` and `export`, the number of the export that first held the
            call, and then any kept columns. Calls that are known only as counts are left out.
        """
        return standing.as_frame(self.segments, self.view, self.counts.users)

    def ordered(self) -> OrderedCalls:
        """Each user's calls that have a date or an attempt number, in the rows of `counts`."""
        ordering = self.ordering or Ordering(OrderedCalls.none(0), 0)
        self.ordering = ordering.updated(self.segments, self.view, len(self.counts.users))
        return self.ordering.calls

    def observations(
        self, goal: str, *, in_order: bool, columns: Sequence[str] = ()
    ) -> Observations:
        """All that a model may see. The calls are put in order only for one that reads them so."""
        seen = Observations.of(self.counts, goal, self.current_covariates())
        if set(columns) - {*(() if self.covariates is None else self.covariates), "user", "arm"}:
            calls = OrderedCalls.of_log(self.calls(), seen.users, seen.arms, columns)
            return replace(seen, ordered=calls)
        return replace(seen, ordered=self.ordered()) if in_order else seen

    @_all_or_nothing
    def add_arms(self, arms: Iterable[Id]) -> None:
        """Put those of `arms` that are new after the present ones."""
        added, known = as_distinct_ids(arms, "arm"), self.counts.arms
        if len(new := added[~added.isin(known)]):
            self.set_arms(joined(known, new))
            if self.segments and any(map(is_slot_label, new)):  # held calls may be in them
                self._recount()

    def set_arms(self, arms: pd.Index) -> None:
        """Have exactly these arms, in this order. Any other must have no calls."""
        is_shared = self.balance is self.counts
        if not arms[: len(self.counts.arms)].equals(self.counts.arms):
            self.ordering = None
        self.counts = self.counts.for_arms(arms)
        self.balance = self.counts if is_shared else self.balance.for_arms(arms)

    @_all_or_nothing
    def reslot(self, slots: Slots) -> None:
        """Put every call whose arm came from its clock into these slots.

        An old slot stays among the arms only if it has calls whose clock is not known.
        """
        old = self.counts.arms
        needed = set(self.balance.arms[self.balance.trials.any(axis=0)])
        for segment in self.segments:
            for batch in segment.batches(["arm", "second_of_day"]):
                needed |= set(
                    batch["arm"].filter(batch["second_of_day"].is_null()).unique().to_pylist()
                )
        kept = [arm for arm in old if arm in needed or not is_slot_label(arm)]
        self.slots = slots
        self.set_arms(as_ids(dict.fromkeys([*slots.labels, *kept]), "arm"))
        self._recount()

    def window(self, last_days: int | None) -> None:
        """Count only the calls of this many days, ending with the newest call's, or all of them."""
        self._change_view("last_days", last_days)

    def leave_out(self, outages: Iterable[Outage]) -> None:
        """Have these outages, in place of those held."""
        self._change_view("outages", tuple(outages))

    def settle_dates(self, date_order: str | None) -> None:
        """Read in this order the held dates that could have had the day or the month first."""
        self._change_view("date_order", date_order)

    @_all_or_nothing
    def join_spellings(self, rules: IdRules) -> None:
        """Take on these rules, and merge the users who are one person under them."""
        numbers, users = distinct_people(self.counts.users, rules)
        if len(users) < len(numbers):
            people = numbers[find(self.balance.users, self.counts.users, rules)]
            self.balance = self.balance.renamed(users[people])
            self.counts = self.counts.renamed(users[numbers])
            self._replay([], _renumbered(self.segments, numbers))
        self.rules = rules

    @_all_or_nothing
    def drop(self, number: int) -> None:
        """Take the export with this number back out, as if it had never been added."""
        numbers = (export_numbers(self.segments, each.calls) for each in self.outages)
        left = [
            replace(x, calls=x.calls[n != number])
            for x, n in zip(self.outages, numbers, strict=True)
        ]
        self.outages = tuple(each for each in left if len(each.calls))
        self._replay(
            [segment for segment in self.segments if segment.source.number < number],
            [segment for segment in self.segments if segment.source.number > number],
        )
        has_calls = self.counts.users.isin(self.balance.users)
        for segment in self.segments:
            for batch in segment.batches(["user"]):
                has_calls[values(batch["user"])] = True
        self._erase(~has_calls)

    @_all_or_nothing
    def forget(self, users: Iterable[Id]) -> None:
        """Erase these users' calls and covariates, and put them on the do-not-call list."""
        ids, known = as_ids(users, "user").unique(), self.counts.users
        if not len(ids):
            return
        found = find(ids, known, self.rules, strict=True)
        listed = joined(known[found[found >= 0]], ids[found < 0])
        # An earlier release may have kept two spellings of one person apart.
        self._erase(np.isin(np.arange(len(known)), found) | (find(known, listed, self.rules) >= 0))
        self.do_not_call = self.do_not_call.plus(listed, self.rules)
        self.covariates = self.current_covariates()

    def readmit(self, users: Iterable[Id]) -> None:
        """Take these users off the do-not-call list."""
        if len(ids := as_ids(users, "user")) and len(self.do_not_call):
            self.do_not_call = self.do_not_call.minus(ids, self.rules)

    def is_barred(self, users: Iterable[Id]) -> np.ndarray:
        """Whether each of these users is on the do-not-call list."""
        ids = as_ids(users, "user")
        is_barred = np.zeros(len(ids), bool)
        if len(self.do_not_call):
            is_new = find(ids, self.counts.users, self.rules) < 0
            is_barred[is_new] = self.do_not_call.holds(ids[is_new], self.rules)
        return is_barred

    def known_as(self, users: pd.Index) -> pd.Index:
        """Each user as `counts` spells them, and a stranger as given."""
        known = self.counts.users
        found = find(users, known, self.rules)
        if known[found[found >= 0]].equals(users[found >= 0]):
            return users
        return joined(known, users)[np.where(found < 0, len(known) + np.arange(len(users)), found)]

    def known_once_each(self, users: pd.Index, where: str = "") -> pd.Index:
        """As `known_as`, but two spellings of one person are an error."""
        known = self.known_as(users)
        if known is not users and not known.is_unique:
            first, second = users[known == known[known.duplicated()][0]].tolist()[:2]
            raise InputError(f"users {first!r} and {second!r}{where} are one person, listed twice")
        return known

    def current_covariates(self) -> pd.DataFrame | None:
        """Those held, now that newcomers may have been called, or users forgotten."""
        if (table := self.covariates) is None:
            return None
        ids = self.known_as(table.index)
        is_kept = ~(ids.duplicated(keep="last") | self.is_barred(table.index))
        return only(table.set_axis(ids), is_kept)

    def covariates_after(
        self, newer: pd.DataFrame | None, *, replacing: bool = False
    ) -> pd.DataFrame | None:
        """What to assign to `covariates`, for these values to join or replace those held."""
        if newer is None:
            return None if replacing else self.covariates
        newer = checked(newer)
        newer = only(newer, ~self.is_barred(newer.index))
        newer = newer.set_axis(self.known_once_each(newer.index, " in covariates"))
        return updated(None if replacing else self.current_covariates(), newer)

    def _numbered(
        self, ids: pd.Index, *, strict: bool, rules: IdRules | None = None
    ) -> tuple[np.ndarray, pd.Index]:
        """Each distinct id's row, or -1 if it is barred, and the users with any newcomers."""
        rules, known = rules or self.rules, self.counts.users
        numbers = find(ids, known, rules, strict=strict)
        if (numbers >= 0).all():
            return numbers, known
        new = np.flatnonzero(numbers < 0)
        new = new[~self.do_not_call.holds(ids[new], rules)]
        person, newcomers = distinct_people(ids[new], rules, strict=strict)
        numbers[new] = len(known) + person
        return numbers, joined(known, newcomers)

    def _add_counts(self, batch: Counts) -> None:
        total, known = self.counts + batch, len(self.counts.users)
        if len(total.users) > known and batch.users.dtype.kind not in "iu":
            numbers, users = self._numbered(batch.users, strict=False)
            if len(users) < len(total.users):  # some newcomers are only new spellings
                batch = batch.renamed(users[numbers])
                total = self.counts + batch
        self.balance = total if self.balance is self.counts else self.balance + batch
        self.counts = total if self.last_days is None else self.counts.for_users(total.users)

    @_all_or_nothing
    def _add_frame(self, log: pd.DataFrame, kept: pd.DataFrame | None) -> pd.DataFrame:
        codes, ids = factorized(log["user"], "user")
        stated = log.attrs.get("id_rules")  # a log from files is held to the rules of files
        rules = IdRules(**stated) if stated and any(stated.values()) else self.rules
        strict = stated is not None and self.counts.users.inferred_type == "string"
        numbers, users = self._numbered(ids, strict=strict, rules=rules)
        facts = frames.facts_of(log, numbers[codes], kept)
        source = replace(self._source("update"), always_counts=True)
        new = Segment.of_new_calls(source, [facts.filter(numbers[codes] >= 0)])
        spans = [(day, day) for day in new.calls_by_day[None]]
        known = max((day for each in self.segments for day in each.contents.days), default=None)
        if stated is None and (far := first_far_day(spans, known)):  # a reader has checked its own
            raise InputError(f"calls are dated {named(far)}, which is over a year in the future")
        if self.old_ledger is not None and new.contents.rows:
            new, users = self._beside_old_ledger(
                new, users, frames.as_written(log, facts), 0, False
            )
        new = self._append(new, users, None, may_stop=True)
        rows = [values(batch["row"]) for batch in _new_calls(new, ["row"])]
        return log.iloc[np.concatenate([np.zeros(0, int), *rows])]

    def _arms_of(self, new: Segment) -> pd.Index:
        """The arms that the segment's calls are in, or at least any that are new."""
        labels = pd.Index(self.slots.labels if self.slots else [])
        by_clock = None if labels.isin(self.counts.arms).all() else replace(self.view, arms=labels)
        arms = set()
        for batch in new.batches(PLACING if by_clock else ["arm"]):
            arms.update(batch["arm"].unique().to_pylist())
            if by_clock and batch["arm"].null_count:
                slots = pd.unique(by_clock.arm_positions(batch.filter(batch["arm"].is_null())))
                arms.update(labels[slots[slots >= 0]])
        return in_natural_order(as_ids(arms - {None}, "arm"))

    def _source(self, name: str) -> Source:
        ends = (each.source.first_call + each.contents.last_row + 1 for each in self.segments)
        taken = (int(each.calls[-1]) + 1 for each in self.outages)  # even by calls since erased
        return Source(self.exports_added + 1, name, max([0, *ends, *taken]))

    def _beside_old_ledger(
        self, new: Segment, users: pd.Index, written: pa.Table, known_rows: int, no_overlap: bool
    ) -> tuple[Segment, pd.Index]:
        """Mark what the balance holds, and leave out the people whom the old state forgot."""
        assert self.old_ledger is not None
        if no_overlap:
            written = with_columns(written, written_call_id=pa.nulls(len(written), pa.string()))
        new = self.old_ledger.marked(
            new, written, known_rows, self.balance.for_users(users), self.view
        )
        kept = np.arange(len(users)) < len(self.counts.users)
        for batch in new.batches(["user"]):
            kept[values(batch["user"])] = True
        return new.renumbered(_positions_among(kept)), users[kept]

    def _append(
        self, new: Segment, users: pd.Index, db: Database | None, may_stop: bool
    ) -> Segment:
        """Keep and count an export, unless it is an earlier one again."""
        if not new.contents.rows:
            return new
        new = _matched(new, self.segments, self.view, db, may_stop)
        if _is_sent_again(new, self.segments):
            return new
        first_day = self.view.first_day
        self.segments, self.exports_added = (*self.segments, new), new.source.number
        self.counts = self.counts.extended(users)
        if self.view.first_day == first_day:
            self.counts = self.view.counted(self.counts, [new])
        else:
            self._recount()
        self._name_strays(new)
        return new

    def _name_strays(self, new: Segment) -> None:
        """A file's reader has named those that stand apart from the file's own dates."""
        days, last = sorted(new.calls_by_day[self.date_order]), self.last_day
        strays = [day for day in days if last is not None and day > last]
        if strays and (strays == days or new.source.always_counts):
            notify(
                f"{new.source.name}: a few calls are dated {named(strays[0])}, apart from the "
                "rest, which may be a slip. They count, but do not move the latest day"
            )

    def _replay(self, kept: list[Segment], again: list[Segment]) -> None:
        """Match the exports in `again` afresh, after those that are `kept`."""
        for segment in again:
            new = Segment.of_new_calls(segment.source, segment.own_batches(FACTS.names))
            kept.append(_matched(new, kept, self.view, None, may_stop=False))
        self.segments = tuple(kept)
        self._recount()

    def _erase(self, is_erased: np.ndarray) -> None:
        if is_erased.any():
            users, numbers = self.counts.users[is_erased], _positions_among(~is_erased)
            held, self.ordering = self.ordering and self.ordering.without(is_erased), None
            segments = _renumbered(self.segments, numbers)
            if held:
                left = sum(segment.contents.rows > 0 for segment in segments[: held.segments])
                self.ordering = held._replace(segments=left)
            is_shared, first_day = self.balance is self.counts, self.view.first_day
            self.segments = tuple(segment for segment in segments if segment.contents.rows)
            self.counts = self.counts.without_users(users)
            self.balance = self.counts if is_shared else self.balance.without_users(users)
            if self.view.first_day != first_day:
                self._recount()

    @_all_or_nothing
    def _change_view(self, attribute: str, value: object) -> None:
        if getattr(self, attribute) != value:
            setattr(self, attribute, value)
            self._recount()

    def _recount(self) -> None:
        self.ordering = None
        start = self.balance if self.last_days is None else Counts.empty(self.counts.arms)
        self.counts = self.view.counted(start.for_users(self.counts.users), self.segments)


def _renumbered(segments: Sequence[Segment], numbers: np.ndarray) -> list[Segment]:
    done = []
    with stage("rewriting calls", sum(each.contents.rows for each in segments), "call") as bar:
        for segment in in_order(lambda each: each.renumbered(numbers), segments):
            done.append(segment)
            bar.update(segment.contents.rows)
    return done


def _matched(
    new: Segment, held: Iterable[Segment], view: View, db: Database | None, may_stop: bool
) -> Segment:
    """`new`, with the calls that are already held marked as repeats."""
    near = [segment for segment in held if matching.could_overlap(new, segment)]
    matches = matching.Matches()
    if near or new.contents.with_ids:
        with nullcontext(db) if db else connect() as database:
            matches = matching.match(database, new, near, view)
    contents = new.contents
    undated = contents.undated - (0 if matches.ids_restart else contents.undated_with_ids)
    if undated or contents.days != contents.days_month_first:
        rows, calls = overlap.repeated_rows(
            new, held, view, with_ids=matches.ids_restart, may_stop=may_stop
        )
        is_open = ~np.isin(rows, np.append(matches.rows, matches.merged))
        matches.rows = np.append(matches.rows, rows[is_open])
        matches.calls = np.append(matches.calls, calls[is_open])
    return matching.applied(matches, new)


def _is_sent_again(new: Segment, held: Iterable[Segment]) -> bool:
    """Whether it adds nothing, and has exactly the calls of an earlier export."""

    def calls(segment: Segment) -> np.ndarray:
        return np.sort(np.concatenate([values(b["call"]) for b in segment.own_batches(["call"])]))

    def rows(segment: Segment) -> pa.Table:
        return pa.concat_tables(segment.own_batches()).select(FACTS.names).drop_columns("row")

    if new.contents.new or new.has_corrections:
        return False
    alike = (segment for segment in held if segment.contents.rows == new.contents.rows)
    # Equal rows may have been paired with other exports' calls, so compare the rows as well.
    return any(
        np.array_equal(calls(segment), calls(new)) or rows(segment).equals(rows(new))
        for segment in alike
    )


def _new_calls(segment: Segment, columns: list[str]) -> Iterator[pa.Table]:
    for batch in segment.own_batches([*columns, "weight", "in_balance"]):
        is_new = (values(batch["weight"]) == 1) & ~values(batch["in_balance"])
        yield batch if is_new.all() else batch.filter(is_new)


def _positions_among(kept: np.ndarray) -> np.ndarray:
    return np.where(kept, np.cumsum(kept) - 1, -1)
