"""The first step of the weekly job: from exports to the history of calls."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pandas as pd

from bayes_collab.data.calls import connect
from bayes_collab.data.ids import as_ids, in_natural_order
from bayes_collab.data.strangers import notify_of_strangers
from bayes_collab.errors import InputError
from bayes_collab.history import Added, CallHistory
from bayes_collab.history.segments import Segment
from bayes_collab.history.view import is_slot_label
from bayes_collab.io.date_order import Earlier
from bayes_collab.io.exports import Export, read_export, require_one_kind_of_arm
from bayes_collab.io.importing import add_export
from bayes_collab.io.options import ReadOptions, updated
from bayes_collab.io.summary import Summary
from bayes_collab.storage.folder import Record
from bayes_collab.storage.programme import Programme
from bayes_collab.storage.state import SavedState
from bayes_collab.workflow.forgetting import Departures, forget_leavers
from bayes_collab.workflow.handed import by_person
from bayes_collab.workflow.job import Job, typed_ids
from bayes_collab.workflow.outcomes import is_finished
from bayes_collab.workflow.rosters import is_same_table, roster_covariates

# These describe particular files, and would do harm to next week's.
_NOT_REMEMBERED = ("since", "until", "skip_bad_rows", "sheet", "encoding")
# An export is unusual if its odds of an answer differ this much, and chance cannot explain it.
_UNUSUAL_ODDS_RATIO, _UNUSUAL_STANDARD_ERRORS, _FEWEST_CALLS = 4, 6, 200


@dataclass(frozen=True)
class Imported:
    history: CallHistory
    options: ReadOptions
    summary: Summary | None  # None if there was no export
    has_new_calls: bool  # so a new week has begun
    has_other_counts: bool  # than the saved history, before anyone was forgotten
    has_other_covariates: bool
    departures: Departures
    readmitted: int  # how many came off the do-not-call list
    old_slots: list[str]  # arms that new slots have replaced, and that only undated counts are in

    @property
    def remembered(self) -> Record:
        return {k: v for k, v in self.options.to_plain().items() if k not in _NOT_REMEMBERED}


def import_exports(job: Job, saved: SavedState | None) -> Imported:
    """Bring the history up to date, in memory, with this run's exports, covariates and erasures."""
    if not (saved or job.logs or job.roster):
        raise InputError("give a call log, a --roster, or a --state that has been saved")
    if not job.logs and (idle := [name for name in ("since", "until") if job.reading.get(name)]):
        raise InputError(
            f"--{idle[0]} picks rows from the exports given, and there is none. To plan from "
            "recent calls alone, give --last-days"
        )
    history = saved.history if saved else CallHistory([])
    programme = saved.programme if saved else Programme()
    require_text_ids(history)
    options = ReadOptions(**updated(programme.reading, job.reading))
    held, returning = copy(history), typed_ids(job.readmit)
    old_slots = _read_anew(history, options, job.reading)
    history.readmit(returning)
    summary, is_new = _add_exports(job, options, history, programme, has_arms=bool(saved))
    is_new = is_new or _follows_due(job, held, programme)
    history.covariates = roster_covariates(job, history, options.user)
    tables = zip_longest(held.counts.tables, history.counts.tables)
    has_other_counts = not all(np.array_equal(*both) for both in tables)
    has_other_counts |= not held.counts.arms.equals(history.counts.arms)
    has_other_covariates = not is_same_table(held.covariates, history.covariates)

    is_listed = held.is_barred(returning)
    notify_of_strangers("--readmit", returning[~is_listed], "Only those who were forgotten need it")
    departures = forget_leavers(job, history, programme, options.user)
    return Imported(
        history,
        options,
        summary,
        is_new,
        has_other_counts,
        has_other_covariates,
        departures,
        int(is_listed.sum()),
        old_slots,
    )


def require_text_ids(history: CallHistory) -> None:
    ids = (history.counts.arms, history.counts.users)
    if any(len(each) and each.inferred_type != "string" for each in ids):
        raise InputError(
            "the saved state has integer ids, and those in files are text, so 7 and '7' would be "
            "two people. Use this state from Python, or build one with ids as strings"
        )


def _follows_due(job: Job, history: CallHistory, programme: Programme) -> bool:
    """Whether the results that `due` has taken make this run a new week's, as an export would."""
    if not any("due" in each for each in programme.rounds[-2:]):
        return False
    later = (x for x in history.segments if x.source.number > programme.latest["exports"])
    if not any(segment.contents.new for segment in later):
        return False
    is_over = is_finished(programme.latest, history.last_day)
    if job.is_amendment:
        return is_over and bool(job.logs)
    return is_over or bool(job.logs)


def _add_exports(
    job: Job, options: ReadOptions, history: CallHistory, programme: Programme, *, has_arms: bool
) -> tuple[Summary | None, bool]:
    """Returns what was read, and whether any call was new."""
    known_arms = None
    if has_arms or job.arms.listed is not None:
        history.add_arms(job.arms.offered)
        known_arms = [*history.counts.arms, *job.arms.retired]
    exports: list[Export] = []
    results: list[Added] = []
    with connect() as db:
        for path in job.logs:
            earlier = Earlier(history.date_order, history.last_day, job.accept_unusual)
            is_old = history.old_ledger is not None
            export = read_export(
                db, path, options, earlier, as_written=is_old, no_overlap=job.no_overlap
            )
            exports.append(export)
            require_one_kind_of_arm(exports)
            if export.slots is not None and history.slots is None:
                history.slots = export.slots
            before = copy(history)
            renamed = by_person(history, programme, export)
            results.append(add_export(history, export, no_overlap=job.no_overlap, renamed=renamed))
            _require_known_arms(export, history.counts.arms, known_arms)
            for segment in history.segments[len(before.segments) :]:
                _require_usual(export, segment, before, job.accept_unusual)
    if known_arms is None:
        labels = history.slots.labels if history.slots else []
        history.set_arms(in_natural_order(as_ids({*history.counts.arms, *labels}, "arm")))
        history.add_arms(job.arms.offered)
    if not len(history.counts.arms):
        raise InputError("the logs have no calls, so name the slots with --arms")
    history.window(options.last_days)
    return _summary(exports, results, history), any(added.new for added in results)


def _read_anew(
    history: CallHistory, options: ReadOptions, given: Mapping[str, object]
) -> list[str]:
    """Apply changed options to the calls already held. Returns the old slots that remain."""
    # Even under the same rules, an earlier release may have kept two spellings apart.
    has_rules = given.keys() & {"country_code", "similar_ids"}
    history.join_spellings(options.id_rules if has_rules else history.rules)
    if options.date_order in ("dmy", "mdy"):
        history.settle_dates(options.date_order)
    if options.last_days is None:
        history.window(None)
    if not given.keys() & {"slot_edges", "split_weekend", "weekend"}:
        return []
    labels = options.slots.labels
    if history.slots is not None:
        is_changed = history.slots.labels != labels
    else:
        is_changed = any(is_slot_label(arm) and arm not in labels for arm in history.counts.arms)
    if not is_changed:
        return []
    history.reslot(options.slots)
    return [arm for arm in history.counts.arms if is_slot_label(arm) and arm not in labels]


def _require_known_arms(export: Export, arms: pd.Index, known: list[str] | None) -> None:
    if known is not None and len(strange := arms[~arms.isin(known)]):
        raise InputError(
            f"{export.path} has calls in arm {strange[0]!r}, which is not among "
            f"{', '.join(known[:15])}{', ...' if len(known) > 15 else ''}. Check the slot options, "
            "or name it with --add-arm to offer it or --retire-arm only to learn from it"
        )


def _require_usual(export: Export, new: Segment, before: CallHistory, is_accepted: bool) -> None:
    """Stop at an export that looks like a fault of the dialler's, or of the export's."""
    if is_accepted or not (new.contents.new or new.contents.changed):
        return
    held = [segment.contents for segment in before.segments]
    earlier = [(int(before.balance.trials.sum()), int(before.balance.successes.sum()))]
    earlier += [(contents.rows, contents.answered) for contents in held]
    overall = (sum(calls for calls, _ in earlier), sum(answered for _, answered in earlier))
    # Being like the latest export is enough, so a lasting change needs accepting only once.
    usual = [overall, *[each for each in earlier if each[0] >= _FEWEST_CALLS][-1:]]
    calls, answered = new.contents.rows, new.contents.answered
    if all(_differs((calls, answered), each) for each in usual):
        raise InputError(
            f"{export.path}: {answered / calls:.1%} of its {calls:,} calls were answered, against "
            f"{overall[1] / overall[0]:.1%} before. Check for a fault in the dialler or the "
            "export. If the calls really went that way, give --accept-unusual"
        )


def _differs(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Of two pairs of calls and answers."""
    (calls, answered), (other_calls, other_answered) = first, second
    if min(calls, other_calls) < _FEWEST_CALLS:
        return False
    odds, other_odds = ((yes + 0.5) / (total - yes + 0.5) for total, yes in (first, second))
    pooled = (answered + other_answered) / (calls + other_calls)
    error = math.sqrt(pooled * (1 - pooled) * (1 / calls + 1 / other_calls))
    return (
        max(odds / other_odds, other_odds / odds) > _UNUSUAL_ODDS_RATIO
        and abs(answered / calls - other_answered / other_calls) > _UNUSUAL_STANDARD_ERRORS * error
    )


def _summary(exports: list[Export], results: list[Added], history: CallHistory) -> Summary | None:
    if not exports:
        return None
    users = int(np.count_nonzero(np.bincount(np.concatenate([added.users for added in results]))))
    answered = sum(added.answered for added in results)
    return Summary(
        tuple(each.summary for each in exports), users, len(history.counts.arms), answered
    )
