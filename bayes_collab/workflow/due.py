"""`due`: results in, and this slot's calls out to the dialler, each of them once."""

import shutil
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_collab.data.ids import TEXT, located
from bayes_collab.data.ordered import DAY
from bayes_collab.errors import InputError, having, notify
from bayes_collab.evaluation.pilots.design import CONTROL, TREATMENT
from bayes_collab.history.outages import evidence_of_outage
from bayes_collab.io.diallers import FORMATS, Calls, e164
from bayes_collab.io.outbox import Outbox, digest, waiting_parts
from bayes_collab.io.roster_details import phone_column
from bayes_collab.storage import folder
from bayes_collab.storage.folder import Record
from bayes_collab.storage.state import SavedState, read_state, write_state
from bayes_collab.workflow import outcomes
from bayes_collab.workflow.choosing_now import spent, wanted_calls, within_limits
from bayes_collab.workflow.handed import handed
from bayes_collab.workflow.importing import import_exports
from bayes_collab.workflow.job import Job
from bayes_collab.workflow.limits import for_dialler
from bayes_collab.workflow.so_far import SoFar
from bayes_collab.workflow.timing import local_now, zone_of

_SURE = 12.0  # evidence of an outage, as a log likelihood ratio
_SAME_RUN = 10  # minutes within which a run with no time given repeats the last one
_COLUMNS = {"user": TEXT, "attempt": "i2", "arm": TEXT, "expected": "f4", "propensity": "f8"}
_COLUMNS |= {"source": TEXT, "number": TEXT, "at": "i4", "time": "i4", "run": "i4", "part": "i4"}


@dataclass(frozen=True, kw_only=True)
class Order:
    """The options of `bayes-collab due`, which describes them."""

    results: Sequence[str]
    state: Path
    at: datetime | None
    format: str
    out: Path
    list_id: int
    as_planned: bool
    reading: Record


def hand_over(order: Order) -> Record:
    """Returns what was done, as values that name no user."""
    layout = FORMATS[order.format]
    with folder.locked(order.state):
        state = read_state(order.state)
        programme, outbox = state.programme, Outbox(order.out, layout, order.state)
        records = [each["due"] for each in programme.rounds if "due" in each]
        outbox.require_replaceable({x for record in records for x in record["lists"]})
        unsent = _take_back_unsent(state)
        read, new_results = _import_results(order, state, records)
        now, record = _moment(order, state)
        run, is_repeat = _run_number(order, now, record, has_news=bool(new_results))
        new = _new_calls(order, now, run) if unsent or not is_repeat else _no_calls()
        again = _still_to_dial(now, run) if layout.suffixes else _no_calls()
        listed = pd.concat([again, new], ignore_index=True)
        new["part"] = np.arange(len(again), len(listed)) // layout.rows_a_file
        facts = _facts(now, len(new)) | {"calls": len(listed), "is_repeat": is_repeat}
        if new_results:
            _notify_of_failure(now)
        try:
            lists = outbox.fill(_for_dialler(order, now, listed))
            record["lists"] = sorted({*record["lists"], *lists})
            record["results"] += read
            _record_calls(now, record, new, outbox.folder)
        except BaseException:
            shutil.rmtree(outbox.folder, ignore_errors=True)
            raise
        write_state(order.state, state)
        with having("The same command again hands over the calls that are left"):
            files = outbox.deliver()
        for path in unsent:
            shutil.rmtree(path, ignore_errors=True)
    return facts | {"new_results": new_results, "files": files if layout.suffixes else [order.out]}


def _run_number(order: Order, now: SoFar, record: Record, has_news: bool) -> tuple[int, bool]:
    """Within the round, and whether it repeats a run of that time.

    It does not if it names other files, and they hold new results.
    """
    names = zlib.crc32(repr(sorted(order.results)).encode())
    earlier = [number for number, minute in enumerate(record["runs"]) if minute == now.now]
    same = [number for number in earlier if record["names"][number] == names]
    if same or (earlier and not has_news):
        return (same or earlier)[-1], True
    record["runs"].append(now.now)
    record["names"].append(names)
    return len(record["runs"]) - 1, False


def _still_to_dial(now: SoFar, run: int) -> pd.DataFrame:
    """Of a run's calls, those that have no result."""
    is_waiting = np.append(now.is_pending & ~now.is_reached, False)[now.handed_people]
    own = now.handed[is_waiting].drop_duplicates("user", keep="last")
    return own[(own["at"] == now.now) & (own["run"] == run)]


def _no_calls() -> pd.DataFrame:
    return pd.DataFrame(columns=list(_COLUMNS)).astype(_COLUMNS)


def _take_back_unsent(state: SavedState) -> list[Path]:
    """Calls that a killed run recorded, but that never left its outbox. Returns any such outbox."""
    programme, found = state.programme, []
    for position, each in enumerate(programme.rounds):
        if (outbox := each.get("due", {}).pop("outbox", None)) and (
            parts := waiting_parts(Path(outbox))
        ):
            calls = handed(programme, [position])
            assert calls is not None
            is_unsent = calls["part"].isin(parts)
            programme.set_table(f"handed-{position + 1}", calls[~is_unsent])
            each["due"]["calls"] -= int(is_unsent.sum())
            found.append(Path(outbox))
    return found


def _import_results(
    order: Order, state: SavedState, records: list[Record]
) -> tuple[list[str], int]:
    """Returns the digests of the files that were not read before, and how many calls were new."""
    history, policy, programme = state
    seen = {each for record in records for each in record["results"]}
    if absent := [path for path in order.results if not Path(path).is_file()]:
        raise InputError(f"cannot read {absent[0]}: there is no such file")
    files = {digest(path): str(path) for path in map(Path, order.results) if path.stat().st_size}
    logs = [path for key, path in files.items() if key not in seen]
    if not logs and not order.reading:
        return [], 0
    # A slot of late retries is always unlike a whole week.
    job = Job(
        logs=logs, out=order.out, kind=policy.kind, reading=order.reading, accept_unusual=True
    )
    held, imported = history.exports_added, import_exports(job, state)
    for segment in history.segments:
        if segment.source.number > held and segment.contents.undated:
            raise InputError(
                f"{segment.source.name}: {segment.contents.undated:,} call(s) have no date, so "
                "they cannot be told from last week's. Results need each call's time"
            )
    policy.observe(history)
    programme.reading = imported.remembered
    return sorted(files.keys() - seen), imported.summary.counted if imported.summary else 0


def _moment(order: Order, state: SavedState) -> tuple[SoFar, Record]:
    """With the round's record of `due`."""
    history, _, programme = state
    zone, rounds = zone_of(programme.reading.get("timezone"), history), programme.rounds
    if not programme.latest.get("start"):
        raise InputError(
            "`due` needs a plan on the calendar, and the state's latest has none. "
            "Run `plan` with --start and --schedule first"
        )
    at = order.at or local_now(zone)
    at = at.astimezone(zone).replace(tzinfo=None) if at.tzinfo and zone else at.replace(tzinfo=None)
    begun = [n for n, each in enumerate(rounds) if each.get("start") and each["start"] <= str(at)]
    position, minute = max(begun, default=len(rounds) - 1), int(np.datetime64(at, "m").astype(int))
    record = rounds[position].setdefault(
        "due", {"runs": [], "names": [], "results": [], "lists": [], "calls": 0}
    )
    week = next(each for each in outcomes.in_weeks(history, rounds) if position in each)
    calls = handed(programme, week)
    calls = _no_calls() if calls is None else calls
    last = int(calls["at"].max()) if len(calls) else 0
    if order.at is None and 0 <= minute - last < _SAME_RUN:
        minute = last
    if minute < last and minute not in record["runs"]:
        raise InputError(
            f"calls were handed over at {_clock(last)}, which is after {_clock(minute)}. Check --at"
        )
    return SoFar(state, position, week, calls, minute), record


def _new_calls(order: Order, now: SoFar, run: int) -> pd.DataFrame:
    if (
        now.today == len(now.calendar.dates)
        and now.now // DAY >= now.calendar.midnights[0] // DAY + 7
    ):
        notify(f"the latest plan ended on {now.calendar.dates[-1]}. Run `plan` for a new week")
    if not now.is_now.any() or not len(now.people):
        return _no_calls()
    calls = wanted_calls(now, as_planned=order.as_planned).reset_index(drop=True)
    calls["user"] = now.people[calls["person"]]
    calls["number"] = _numbers(now, calls["user"], are_needed=order.format != "csv")
    if order.format != "csv":
        calls = calls.dropna(subset="number").drop_duplicates("number")
    calls = within_limits(now, calls)
    calls["attempt"], calls["at"], calls["part"] = now.calls[calls["person"]] + 1, now.now, -1
    calls["arm"] = now.arms[calls["slot"] % len(now.arms)]
    calls["time"] = np.maximum(now.now, now.now // DAY * DAY + calls["minute"].to_numpy(int))
    return calls.assign(run=run)[list(_COLUMNS)].astype(_COLUMNS)


def _numbers(now: SoFar, users: pd.Series, *, are_needed: bool = True) -> pd.Series:
    """From the carried column of phone numbers, or else the ids."""
    written, carried = users, now.limits.carried
    if carried is not None and (name := phone_column(carried)):
        rows = located(carried.index, pd.Index(users))
        written = pd.Series(carried[name].array.take(rows, allow_fill=True), users.index)
    elif not are_needed:  # results will name the id, or a spelling of it
        return pd.Series(np.nan, users.index, TEXT)
    numbers = e164(written, now.state.history.rules.country_code)
    if are_needed and (is_bad := numbers.isna()).any():
        fault = (
            f"{is_bad.sum():,} call(s), such as that to {users[is_bad].iloc[0]!r}, have no phone "
            "number with a calling code. Give --country-code for numbers that lack one, or give "
            "`plan` the roster with --carry and its column of numbers"
        )
        if is_bad.all() and not now.handed["number"].notna().any():
            raise InputError(fault)
        notify(f"{fault}. They are left out")
    return numbers


def _for_dialler(order: Order, now: SoFar, calls: pd.DataFrame) -> Calls:
    limits, moments = now.limits, calls["time"].to_numpy()
    codes, minutes = pd.factorize(moments)
    clocks = pd.Index([_clock(minute) for minute in minutes], dtype=TEXT)
    plan = calls[["user", "attempt", "arm"]].assign(
        date=clocks.str[:10][codes], time=clocks.str[11:][codes]
    )
    plan = plan.join(calls[["expected", "propensity", "source"]])
    if "group" in now.plan:
        plan["group"] = np.where(calls["source"] == CONTROL, CONTROL, TREATMENT)
    whole, numbers = for_dialler(plan, limits), calls["number"]
    carried = whole.drop(columns=plan.columns)
    if order.format != "csv" and numbers.isna().any():  # a run is repeated in another format
        numbers = _numbers(now, calls["user"]).dropna().drop_duplicates()
    rows = calls.index if order.format == "csv" else numbers.index
    if limits.carried is not None and (name := phone_column(limits.carried)):
        carried = carried.drop(columns=name)
    delays = (moments - now.now)[rows]
    return Calls(
        whole.loc[rows], numbers, carried.loc[rows], delays, limits.user_header, order.list_id
    )


def _record_calls(now: SoFar, record: Record, new: pd.DataFrame, outbox: Path) -> None:
    if len(new):
        programme = now.state.programme
        earlier = now.handed if len(now.week) == 1 else handed(programme, [now.position])
        calls = new if earlier is None else pd.concat([earlier.assign(part=-1), new])
        programme.set_table(f"handed-{now.position + 1}", calls.astype(_COLUMNS))
        record |= {"outbox": str(outbox), "calls": record["calls"] + len(new)}
        record["numbers"] = bool(calls["number"].notna().any())


def _facts(now: SoFar, new: int) -> Record:
    everyone, opened = np.ones(len(now.people), bool), now.is_now.any(axis=0)
    is_late = now.is_pending & ~now.is_reached & (now.last_call < now.now - DAY)
    if is_late.any():
        notify(
            f"{is_late.sum():,} call(s) were handed over more than a day ago, and have no result. "
            "Those people are not called again this week until it comes"
        )
    return {
        "at": _clock(now.now),
        "slots": now.arms[opened].tolist(),
        "people": len(now.people),
        "reached": int(now.is_reached.sum()),
        "awaiting_results": int((now.is_pending & ~now.is_reached).sum()),
        "week_calls": (spent(now, everyone) if len(everyone) else 0) + new,
        "budget": now.calendar.budget,
    }


def _notify_of_failure(now: SoFar) -> None:
    """If far fewer of the last list's calls were answered than the model expected."""
    at, people = now.handed["at"].to_numpy(), now.handed_people
    is_told = np.append(~now.is_pending, False)[people]
    if is_told.any():
        own = is_told & (at == (last := at[is_told].max()))
        expected, answered = now.handed["expected"][own].sum(), now.is_reached[people[own]].sum()
        if evidence_of_outage(answered, expected) > _SURE:
            notify(
                f"only {answered:,} of the {own.sum():,} calls of {_clock(last)} were answered, "
                f"where about {expected:,.0f} were expected. Check the network and the dialler, "
                "as an outage uses up the budget"
            )


def _clock(minute: int) -> str:
    return str(np.datetime64(int(minute), "m")).replace("T", " ")
