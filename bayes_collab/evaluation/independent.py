"""A simulator whose calls succeed independently, each with its user's and arm's true chance."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from bayes_collab.errors import InputError, require_one_of, require_whole
from bayes_collab.evaluation.loop import Arguments, chosen_arms
from bayes_collab.evaluation.problems import Problem
from bayes_collab.evaluation.resume import Measures
from bayes_collab.planning.calendar import MAX_ATTEMPTS

_DROP_OFF_WEEKS, _LOW_IN_A_ROW, _LOW_IN_ALL = 16, 6, 9


class IndependentCalls:
    """One run, with the settings of `simulate`. A seed has a coin per user, round and attempt."""

    def __init__(
        self,
        problem: Problem,
        seed: int,
        rounds: int,
        attempts: int,
        cohorts: Mapping[int, int],
        goal: str,
    ) -> None:
        require_whole("rounds", rounds, 1)
        require_whole("attempts", attempts, 1, MAX_ATTEMPTS)
        require_one_of("goal", goal, ("pickup", "engagement"))
        if (truth := problem.pickup if goal == "pickup" else problem.engagement) is None:
            raise InputError("the goal is engagement, but the problem has no engagement matrix")
        self.arms, self.rounds = list(problem.arms), rounds
        self._problem, self._truth, self._attempts = problem, truth, attempts
        self._first_rounds = _first_rounds(len(truth), rounds, cohorts)
        self._coins = [np.random.default_rng([seed, stream]) for stream in (1, 3)]
        # Rounds x users, and 0 before a user joins.
        kinds = {"regret": "f", "attempts": "f", "calls": "b", "reached": "?", "listened": "?"}
        self._trace = {name: np.zeros((rounds, len(truth)), kind) for name, kind in kinds.items()}

    def request(self, now: int) -> Arguments:
        # An outsider's policy need not know of attempts.
        retries = {"attempts": self._attempts} if self._attempts > 1 else {}
        return {"users": np.flatnonzero(self._first_rounds <= now), **retries}

    def respond(self, now: int, request: Arguments, plan: pd.DataFrame) -> pd.DataFrame:
        users, truth, problem, trace = request["users"], self._truth, self._problem, self._trace
        chosen = chosen_arms(request, plan, pd.Index(self.arms))
        coins = self._coins[0].random((len(truth), 1))
        if self._attempts > 1:
            coins = np.hstack([coins, self._coins[1].random((len(truth), MAX_ATTEMPTS - 1))])
        coins, chances = coins[users, : self._attempts], truth[users[:, None], chosen]
        is_success = coins < chances
        is_placed = is_success.cumsum(axis=1) - is_success == 0

        rows, flips = np.flatnonzero(is_placed), coins[is_placed]
        cells = rows // self._attempts, chosen[is_placed]
        log = {"user": cells[0], "arm": plan["arm"].array[rows]}
        log["reward"] = (flips < problem.pickup[cells]).astype(np.int8)
        if problem.engagement is not None:
            log["engaged"] = (flips < problem.engagement[cells]).astype(np.int8)
        if "propensity" in plan:
            log["propensity"] = plan["propensity"].to_numpy()[rows]

        trace["regret"][now, users] = truth[users].max(axis=1) - chances[:, 0]
        trace["attempts"][now, users] = expected_attempts(chances)
        trace["calls"][now, users] = is_placed.sum(axis=1)
        trace["reached"][now, users] = is_success.any(axis=1)
        trace["listened"][now, log["user"][log.get("engaged", log["reward"]) == 1]] = True
        return pd.DataFrame(log)

    def measures(self) -> Measures:
        """For all users, each bucket of best probability, and late joiners, where any exist."""
        best, first_rounds, trace = self._truth.max(axis=1), self._first_rounds, self._trace
        groups = {
            "all": np.ones(len(best), bool),
            "low": best < 0.2,
            "middle": (best >= 0.2) & (best <= 0.8),
            "high": best > 0.8,
            "late": first_rounds > 0,
        }
        is_followed = first_rounds + _DROP_OFF_WEEKS <= self.rounds
        weeks = first_rounds[is_followed] + np.arange(_DROP_OFF_WEEKS)[:, None]
        has_dropped = drops_off(~trace["listened"][weeks, np.flatnonzero(is_followed)])

        measures = Measures([], [])
        for group, members in groups.items():
            if not members.any():
                continue
            curve = trace["regret"][:, members].sum(axis=1, dtype=float).cumsum()
            values = {"regret": curve[-1]}
            for metric in ("attempts", "calls", "reached"):
                total = trace[metric][:, members].sum(dtype=float)
                values[metric] = total / (self.rounds - first_rounds[members]).sum()
            if members[is_followed].any():
                values["drop_offs"] = has_dropped[members[is_followed]].mean()
            measures.totals.extend((metric, group, float(x)) for metric, x in values.items())
            if group in ("all", "late"):
                measures.curves.extend((group, at, y) for at, y in enumerate(curve.tolist(), 1))
        return measures


def expected_attempts(chances: np.ndarray) -> np.ndarray:
    """The mean number of calls until one succeeds or nine are made. A shorter plan starts over."""
    failures = 1 - chances[:, np.arange(MAX_ATTEMPTS - 1) % chances.shape[1]]
    return 1 + failures.cumprod(axis=1).sum(axis=1)


def drops_off(is_low: np.ndarray) -> np.ndarray:
    """Per column of 16 weeks: whether 6 in a row were low, or 9 in all."""
    in_a_row = sliding_window_view(is_low, _LOW_IN_A_ROW, axis=0).all(axis=-1).any(axis=0)
    return in_a_row | (is_low.sum(axis=0) >= _LOW_IN_ALL)


def _first_rounds(users: int, rounds: int, cohorts: Mapping[int, int]) -> np.ndarray:
    """Each user's first round, from 0, in rising order."""
    for start, size in cohorts.items():
        require_whole("the rounds before a cohort joins", start, 1, rounds - 1)
        require_whole("a cohort's size", size, 1)
    if (late := sum(cohorts.values())) >= users:
        raise InputError(f"{late} of {users} users join late, which leaves none to start")
    starts, sizes = zip((0, users - late), *sorted(cohorts.items()), strict=True)
    return np.repeat(starts, sizes)
