"""The control group's plan, and the one plan that holds both groups."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayes_collab.data.counts import Counts
from bayes_collab.data.history import CallHistory
from bayes_collab.data.ids import Id, located, positions
from bayes_collab.data.recent import RECENT_CALLS
from bayes_collab.errors import InputError
from bayes_collab.evaluation.pilots.design import CONTROL, TREATMENT
from bayes_collab.policies.planning.plan import make_plan
from bayes_collab.policies.planning.request import Request
from bayes_collab.policies.planning.rule import pickup_by_attempt
from bayes_collab.policies.planning.scores import Scorer, Scores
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
        recent, pooled = history.recent(RECENT_CALLS), request.pickup_by_attempt
        for number, part in enumerate(parts):
            own = pickup_by_attempt(
                recent.take(located(history.counts.users, part.users)), request.calendar
            )
            parts[number] = replace(
                part, pickup_by_attempt=np.where(np.isnan(own), np.asarray(pooled), own)
            )
    return parts[0], parts[1]


def control_plan(
    request: Request, slots: Sequence[Id], counts: Counts, rng: np.random.Generator
) -> pd.DataFrame:
    """Calls in these slots, in turn and round again, or in random ones if none is given.

    Whoever may not or cannot take the slot gets a random one that is open. `counts` fill the
    column `expected`, and have no say in the slots.
    """
    turns = np.arange(request.attempts)
    if request.calendar is not None:  # it fills every day's first attempt before any second one
        days = request.calendar.attempt_days
        turns = np.argsort(turns - np.searchsorted(days, days), kind="stable")
    wanted = np.zeros((request.attempts + 1, len(request.arms)), np.float32)
    if slots:
        columns = positions(request.arms, pd.Index(slots), "arm")
        wanted[np.arange(request.attempts), columns[turns % len(slots)]] = 1
    estimates = shrunk_scorer(counts, request.users, rng)

    def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
        return Scores(wanted[failed.sum(axis=1)][None], estimates.score(rows, failed, rng).expected)

    return make_plan(request, Scorer(score, CONTROL, estimates.block, repeats=bool(slots)), rng)


def both_groups(
    treated: pd.DataFrame, control: pd.DataFrame, is_control: NDArray[np.bool_]
) -> pd.DataFrame:
    """One plan, with a column `group`, whose people stand in the order of `is_control`."""
    parts, places = (treated, control), (np.flatnonzero(~is_control), np.flatnonzero(is_control))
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
    plan.attrs = treated.attrs
    return plan.take(np.concatenate(person).argsort(kind="stable")).reset_index(drop=True)
