"""The control group's plan, and the one plan that holds both groups."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import Id, located, positions
from bayes_collab.errors import InputError
from bayes_collab.evaluation.pilots.design import CONTROL, TREATMENT
from bayes_collab.history import CallHistory
from bayes_collab.planning.calendar import Calendar
from bayes_collab.planning.plan import Plan
from bayes_collab.planning.planner import make_plan
from bayes_collab.planning.request import Request
from bayes_collab.planning.rule import dialled_after, pickup_by_attempt
from bayes_collab.planning.scores import Scorer, Scores
from bayes_collab.policies.shrinkage import shrunk_scorer


def groups_of(
    request: Request, is_control: NDArray[np.bool_], history: CallHistory
) -> tuple[Request, Request]:
    """The requests of the treated and of the controls, each with its share of every limit."""
    try:
        parts = [request.part(~is_control), request.part(is_control)]
    except InputError as error:
        raise InputError(
            "each group of a pilot gets its share of every limit, rounded down, and one group's "
            f"is too small. For that group alone, {error}"
        ) from None
    if request.calendar is not None:
        # Judged by both groups' pick-up, the one that answers less would overspend on retries.
        ordered, pooled = history.ordered(), request.pickup_by_attempt
        for number, part in enumerate(parts):
            calls = ordered.take(located(history.counts.users, part.users))
            own = pickup_by_attempt(calls, history.last_day, request.calendar)
            parts[number] = replace(part, pickup_by_attempt=np.where(np.isnan(own), pooled, own))
    return parts[0], replace(parts[1], is_dead=None)  # the usual practice goes on retrying


def control_plan(
    request: Request,
    slots: Sequence[Id],
    counts: Counts,
    rng: np.random.Generator,
    whole: Request,
) -> Plan:
    """Calls in these slots, in turn and round again, or in random ones if none is given.

    Whoever may not take the slot gets another of them or, failing that, a random one. `counts` fill
    the column `expected`, and have no say in the slots. `request` is a part of the `whole`.

    Raises:
        InputError: If the slots have no room for the calls.
    """
    turns = request.calendar.filling_order if request.calendar else np.arange(request.attempts)
    is_listed = request.arms.isin(slots)
    wanted = np.tile(is_listed.astype(np.float32), (request.attempts + 1, 1))
    if slots:
        columns = positions(request.arms, pd.Index(slots), "arm")
        wanted[np.arange(request.attempts), columns[turns % len(slots)]] = 2
    estimates = shrunk_scorer(counts, request.users, rng)

    def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
        return Scores(wanted[failed.sum(axis=1)][None], estimates.score(rows, failed, rng).expected)

    # A limit would push calls out of the slots, so it is checked afterwards instead.
    free = _without_limits(request, whole, is_listed)
    plan = make_plan(free, Scorer(score, CONTROL, estimates.block, repeats=bool(slots)), rng).rows
    if slots and len(plan):
        arm = request.arms.get_indexer(plan["arm"])
        _require_room(plan, arm, request, len(request.users) / len(whole.users), is_listed)
        return Plan(plan, warnings=_account_for(plan[~is_listed[arm]], free, is_listed))
    return Plan(plan)


def _without_limits(request: Request, whole: Request, is_listed: NDArray[np.bool_]) -> Request:
    """Those slots are open again too, if the group's share of their limit rounded down to 0."""
    if (own := request.calendar) and whole.calendar:
        lines = np.where(is_listed, np.inf, own.lines)
        return replace(request, calendar=whole.calendar.limited(own.budget, lines))
    if request.limits is None:
        return request
    allowed = request.allowed | (is_listed & (request.limits == 0))
    limits = np.where(is_listed, len(request.users), request.limits)
    return replace(request, allowed=allowed, limits=limits)


def _require_room(
    plan: pd.DataFrame, arm: np.ndarray, request: Request, share: float, is_listed: np.ndarray
) -> None:
    arms, calendar = request.arms, request.calendar
    if calendar is not None and calendar.has_lines:
        flag, room = "--lines", calendar.lines
        needs = _lines_needed(plan, arm, calendar, request.pickup_by_attempt)
    elif request.limits is not None:
        flag, room = "--capacity", request.limits
        attempts = arm.reshape(-1, request.attempts).T
        needs = np.max([np.bincount(each, minlength=len(arms)) for each in attempts], axis=0)
    else:
        return
    if (is_short := is_listed & (needs > room)).any():
        enough = np.ceil(needs / share - 1e-9).astype(int)
        each = ",".join(f"{arms[at]}={enough[at]}" for at in np.flatnonzero(is_short))
        raise InputError(
            f"the control group's calls do not fit in --control-slots, since it has {share:.0%} of "
            f"the people and so of each slot's {flag[2:]}. {flag} {enough[is_short].max()} would "
            f"do, or {each} for those slots alone. Or give --control-slots random"
        )


def _lines_needed(
    plan: pd.DataFrame, arm: np.ndarray, calendar: Calendar, pickup: np.ndarray
) -> np.ndarray:
    """In each slot on its busiest day, to keep within the risk of overflow."""
    attempt, shape = plan["attempt"].to_numpy(), calendar.is_open.shape
    chance = dialled_after(pickup)[attempt - 1]
    cell = np.ravel_multi_index((plan["date"].cat.codes.to_numpy(), arm), shape)
    # A person's calls in one slot stand together, and each is dialled only if the last one was.
    is_first = (attempt == 1) | (np.diff(cell, prepend=-1) != 0)
    run = is_first.cumsum() - 1
    before = np.arange(len(run)) - np.flatnonzero(is_first)[run]
    variances = (2 * before + 1 - np.bincount(run, chance)[run]) * chance
    calls, mean, variance = (
        np.bincount(cell, weights, np.prod(shape)).reshape(shape)
        for weights in (None, chance, variances)
    )
    busy = np.ceil(mean + calendar.margin * np.sqrt(variance.clip(0)) - 1e-6)
    return np.minimum(calls, busy).max(axis=0)


def _account_for(
    elsewhere: pd.DataFrame, request: Request, is_listed: np.ndarray
) -> tuple[str, ...]:
    """Only a person's own allowed slots may take a call out of the control group's."""
    if not len(elsewhere):
        return ()
    assert request.allowed is not None  # with nothing closed, every call gets its slot
    rows = located(request.asked, pd.Index(elsewhere["user"]))
    if (is_free := request.allowed[rows][:, is_listed].all(axis=1)).any():
        raise InputError(
            f"--control-slots has no room for all the calls of {elsewhere['date'][is_free].min()}. "
            "Its slots have passed, are closed on that day, or cannot hold its attempts. Add a "
            "slot, give a later --start, or lower --least-gap"
        )
    return (
        f"{len(elsewhere):,} call(s) of the control group are outside --control-slots, because "
        f"{elsewhere['user'].nunique():,} user(s) may not be called in those slots",
    )


def both_groups(treated: Plan, control: Plan, is_control: NDArray[np.bool_]) -> Plan:
    """One plan, with a column `group`, whose people stand in the order of `is_control`."""
    parts = treated.rows, control.rows
    places = np.flatnonzero(~is_control), np.flatnonzero(is_control)
    sources = [name for part in parts for name in part["source"].cat.categories]
    plan = pd.concat(
        [part.assign(source=part["source"].cat.set_categories(sources)) for part in parts],
        ignore_index=True,
    )
    person = [
        own[(part["attempt"] == 1).cumsum() - 1] for own, part in zip(places, parts, strict=True)
    ]
    codes = np.repeat(np.arange(2, dtype=np.int8), [len(part) for part in parts])
    plan["group"] = pd.Categorical.from_codes(codes, [TREATMENT, CONTROL])
    rows = plan.take(np.concatenate(person).argsort(kind="stable")).reset_index(drop=True)
    return Plan(rows, treated.posterior_sds, treated.warnings + control.warnings)
