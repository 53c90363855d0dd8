"""The second step of the weekly job: bringing the policy up to date."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pandas as pd

from bayes_collab.data.counts import Counts
from bayes_collab.errors import InputError
from bayes_collab.io.cells import plain
from bayes_collab.io.roster import numbers_if_all, read_roster_columns, without_gaps
from bayes_collab.policies.registry import POLICIES
from bayes_collab.policies.savable import SavablePolicy
from bayes_collab.storage.state import State
from bayes_collab.workflow.forgetting import Departures, forget_leavers, readmitted
from bayes_collab.workflow.importing import Imported
from bayes_collab.workflow.job import Job
from bayes_collab.workflow.timing import Timing, timing_for


@dataclass(frozen=True)
class Observed:
    state: State
    is_same_round: bool  # nothing is new since the latest plan, so this one takes its place
    is_unchanged: bool  # nor has any count or setting, though people may have been forgotten
    timing: Timing
    departures: Departures
    readmitted: int


def observe(job: Job, saved: State | None, imported: Imported) -> Observed:
    """Give the policy the new history, settings and arms, and forget whoever is leaving."""
    history, before = imported.history, saved and _settings(saved)
    state = saved or State(POLICIES[job.kind].load()(history.counts.arms))
    policy, programme = state.policy, state.programme
    latest = programme.rounds[-1] if programme.rounds else {}
    timing, returning = timing_for(job, latest, imported), readmitted(job, saved)
    tables = zip_longest(policy.counts.tables, history.counts.tables)
    has_same_data = all(np.array_equal(*both) for both in tables)
    policy.observe(history)
    policy.reconfigure(**job.settings)
    job.arms.apply(policy)
    policy.retire_arms([arm for arm in imported.old_slots if arm not in job.arms.offered])
    programme.reading = imported.remembered
    has_same_data &= not _update_covariates(job, state) or timing.is_running
    is_same_round = programme.checkpoint is not None and not imported.has_new_calls
    if timing.start and latest.get("start"):  # that plan may have been dialled, and its export late
        is_same_round &= str(timing.start) <= latest["start"]
    is_unchanged = has_same_data and before == _settings(state)
    is_unchanged &= job.seed in (None, programme.seed)
    is_unchanged &= not latest.get("is_outdated")

    departures = forget_leavers(job, state)
    state.erase_forgotten()
    if programme.checkpoint is not None and not policy.checkpoint().arrays:
        # The policy has dropped its chains, as holding forgotten users or another model's sites.
        programme.checkpoint = programme.checkpoint._replace(arrays={})
    is_unchanged &= is_same_round
    return Observed(state, is_same_round, is_unchanged, timing, departures, returning)


def start_round(job: Job, observed: Observed) -> None:
    """Go back to the start of a round that is being made again, and note where this one starts."""
    policy, programme = observed.state.policy, observed.state.programme
    if observed.is_same_round and programme.checkpoint is not None:
        policy.rewind(programme.checkpoint)
    if job.seed not in (None, programme.seed):
        policy.reseed(job.seed or 0)
        programme.seed = job.seed
    programme.checkpoint = policy.checkpoint()


def require_text_ids(policy: SavablePolicy) -> None:
    ids = (policy.counts.arms, policy.counts.users)
    if any(len(each) and each.inferred_type != "string" for each in ids):
        raise InputError(
            "the saved state has integer ids, and those in files are text, so 7 and '7' would be "
            "two people. Use this state from Python, or build one with ids as strings"
        )


def _update_covariates(job: Job, state: State) -> bool:
    """Take the named columns, or else those of last time, from the roster. True if any changed."""
    policy, before = state.policy, state.policy.covariates
    # Whether each is a category, by name.
    kinds = {} if before is None else {name: x.dtype != float for name, x in before.items()}
    if job.covariates is not None:
        given = {
            name: is_category or kinds.get(name, False)
            for name, is_category in job.covariates.items()
        }
        if given != kinds:
            policy.covariates = None
            if given and not job.roster:
                raise InputError("--covariates needs a --roster that has those columns")
        kinds = given
    if kinds and job.roster:
        user, rules = state.programme.reading.get("user"), policy.history.rules
        named = None if job.covariates is None else list(kinds)
        cells = read_roster_columns(job.roster, named, user=user, rules=rules)
        # A later roster may lack a column, whose last values then stand.
        headers = {plain(header): header for header in cells}
        found = {}
        for name, is_category in kinds.items():
            if plain(name) in headers:
                text = without_gaps(cells[headers[plain(name)]])
                found[name] = text if is_category else numbers_if_all(text)
        if found:
            policy.update(Counts.empty(policy.counts.arms), covariates=pd.DataFrame(found))
    after = policy.covariates
    return after is not before and (after is None or not after.equals(before))


def _settings(state: State) -> list[object]:
    """Whatever a plan depends on, other than the calls and the week's limits."""
    return [state.policy.settings(), state.policy.arms]
