"""From the history to observations: bringing the policy up to date."""

from dataclasses import dataclass

from bayes_collab.errors import notify
from bayes_collab.history.outages import new_outages, with_late_calls
from bayes_collab.history.view import Outage
from bayes_collab.policies.registry import POLICIES
from bayes_collab.storage.programme import Programme
from bayes_collab.storage.state import SavedState
from bayes_collab.workflow.importing import Imported
from bayes_collab.workflow.job import Job
from bayes_collab.workflow.rosters import roster_columns
from bayes_collab.workflow.timing import Timing, timing_for


@dataclass(frozen=True)
class Observed:
    imported: Imported
    state: SavedState
    is_first: bool  # there was no saved state
    is_same_round: bool  # nothing is new since the latest plan, so this one takes its place
    is_unchanged: bool  # nor has any count or setting, though people may have been forgotten
    timing: Timing
    outages: list[Outage]  # those that this run found, or found more calls of


def observe(job: Job, saved: SavedState | None, imported: Imported) -> Observed:
    """Give the policy the new history, settings and arms."""
    history = imported.history
    policy = saved.policy if saved else POLICIES[job.kind].load()(history.counts.arms)
    programme = saved.programme if saved else Programme()
    before, latest = (policy.settings(), policy.arms), programme.latest
    timing = timing_for(job, latest, imported)
    programme.reading = imported.remembered
    state = SavedState(history, policy, programme)
    is_same_round = programme.checkpoint is not None and not imported.has_new_calls
    if timing.start and latest.get("start"):  # that plan may have been dialled, and its export late
        is_same_round &= str(timing.start) <= latest["start"]
    is_screened = is_same_round and not job.by and not latest.get("is_outdated")
    outages = [] if is_screened or timing.is_running else _screened(job, state)
    policy.observe(history)
    policy.reconfigure(**job.settings)
    job.arms.apply(policy)
    policy.retire_arms([arm for arm in imported.old_slots if arm not in job.arms.offered])

    is_changed = (
        imported.has_other_counts
        or bool(outages)
        or (imported.has_other_covariates and not timing.is_running)
        or before != (policy.settings(), policy.arms)
        or job.seed not in (None, programme.seed)
        or latest.get("is_outdated")
    )

    if len(leavers := imported.departures.users):
        policy.discard(leavers)
    programme.erase_forgotten(history)
    if not policy.checkpoint().arrays:  # its chains held forgotten users or another model's sites
        programme.drop_chains()
    is_unchanged = is_same_round and not is_changed
    return Observed(imported, state, not saved, is_same_round, is_unchanged, timing, outages)


def _screened(job: Job, state: SavedState) -> list[Outage]:
    """Take any new outages out of the calls that count, and any late results of known ones."""
    history, known = state.history, state.history.outages
    if history.last_day is None:
        return []
    groups = roster_columns(state, job.roster, job.by, history.counts.users)
    history.leave_out([with_late_calls(each, history, groups) for each in known])
    history.leave_out([*history.outages, *new_outages(history, groups)])
    found = {number: x for number, x in enumerate(history.outages, 1) if x not in known}
    for number, outage in found.items():
        undo = f" If they really went that way, run `state --dismiss-outage {number}`"
        notify(f"there was {outage}. Those calls are not learnt from.{undo * bool(job.state)}")
    return list(found.values())
