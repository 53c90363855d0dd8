"""Users' rates under the dated model: exact, given each draw of the shared sites.

A user's theta is the long-run chance that a first attempt is answered, as things stand at the end
of the log. So it counts the time that their phone is off, but not whether it is off now.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from threading import local

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from bayes_collab.data.covariates import Covariates
from bayes_collab.data.observations import Observations
from bayes_collab.data.recent import DAY, WEEK, CallTable, Outcome
from bayes_collab.models.classes.likelihood import Classes, DeclaresClasses
from bayes_collab.models.classes.rates import ClassRates
from bayes_collab.models.classes.tally import Tally, tally_blocks
from bayes_collab.models.dated.belief import DatedBelief
from bayes_collab.models.dated.likelihood import KIND_SHARES, Dynamics, filtered, given_other_cells
from bayes_collab.models.dated.sequences import Period, Sequences, merged, recent_table
from bayes_collab.models.draws import Draws
from bayes_collab.models.outlook import ALL, Outlook, Picked
from bayes_collab.models.rates import (
    DrawNumbers,
    Failures,
    PerDraw,
    Rates,
    log_choose,
    spaced,
)

_OUTLOOK_DRAWS = 8
_FEWEST_DRAWS, _MOST_DRAWS, _USER_DRAWS = 8, 128, 2**16  # the last is for all users together
_FILTERED_USERS = 256  # at a time, so that one compiled shape serves
_BLOCK_USER_DRAWS, _MOST_USERS = 2**14, 2048


class DatedRates(ClassRates):
    def __init__(
        self, model: DeclaresClasses, observations: Observations, draws: Draws, period: Period
    ) -> None:
        super().__init__(model, observations, draws)
        self._period = period
        sites = draws.generated.shared
        self.dynamics = Dynamics(*(self.of_shared(sites[name]) for name in Dynamics._fields))
        self._level = np.asarray(self.dynamics.level(0.0, (period.end - period.start) / WEEK))
        self._long_run = (self._level * ((1 - self.dynamics.off_by_kind) @ KIND_SHARES))[:, None]
        users = max(1, len(observations.users))
        self._count = int(np.clip(_USER_DRAWS // users, _FEWEST_DRAWS, _MOST_DRAWS))
        self._latest = local()  # to each thread

    @property
    def block(self) -> int:
        return min(_MOST_USERS, _BLOCK_USER_DRAWS // self._used)

    @cached_property
    def _used(self) -> int:
        if self._count > _FEWEST_DRAWS:
            return self._count
        return self._draws_needed(lambda *x: DatedBelief(self._outlook(*x)), self._count)

    def outlook(self, users: pd.Index, minute: int, draws: Picked = ALL) -> Outlook:
        """See `LooksAhead`."""
        outlook = self._outlook(users, spaced(self.total, _OUTLOOK_DRAWS)[draws], minute)
        return outlook if self.observations.outcomes == 1 else _of_pick_up(outlook)

    def belief(  # type: ignore[override]
        self, users: pd.Index, failed: Failures | None = None, *, turn: int = 0
    ) -> DatedBelief:
        """The times of `failed` are not known. They are taken to be hours apart, on one day."""
        # Each retry of a plan asks about the same users again.
        latest = getattr(self._latest, "asked", None)
        if latest is None or latest[1] != turn or not latest[0].equals(users):
            outlook = self._outlook(users, spaced(self.total, self._used, turn))
            self._latest.asked = latest = users, turn, outlook
        return DatedBelief(latest[2], failed)

    def theta(self, users: pd.Index, draws: DrawNumbers, rng: np.random.Generator) -> PerDraw:
        distinct, picks = np.unique(draws, return_inverse=True)
        parts = [
            DatedBelief(self._outlook(users[rows], distinct)).drawn(picks[:, None], rng)
            for rows in self.blocks(len(users), len(draws))
        ]
        return np.concatenate(parts, axis=1)

    def theta_draws(self, count: int) -> DrawNumbers:
        """Few of them are distinct, since each costs a pass over the calls."""
        draws = self.spread(min(count, _MOST_DRAWS))
        return np.tile(draws, -(-count // len(draws)))

    def membership(
        self, users: pd.Index, draws: DrawNumbers
    ) -> Float[np.ndarray, "draws users classes"]:
        outlook = self._outlook(users, draws)
        return (outlook.on + outlook.off).sum(axis=2)

    def log_likelihood(self, users: pd.Index, draws: DrawNumbers) -> PerDraw:
        own = _without_statuses(self.observations.for_users(users))
        calls = Sequences.of(*recent_table(own), self._period)
        return self._each_draw(_given_other_cells, users, calls, draws) + log_choose(own)

    def cell_theta(self, users: pd.Index, draws: DrawNumbers, rng: np.random.Generator) -> PerDraw:
        """The mean chance of a cell's recent calls, each given the calls before it."""

        def means(own: Observations) -> PerDraw:
            calls = Sequences.of(*recent_table(_without_statuses(own)), self._period)
            theta = self.theta(own.users, draws, rng)
            is_in_cell = calls.arm[..., None] == np.arange(theta.shape[2])
            weights = is_in_cell * calls.outcome.sum(axis=2, keepdims=True)
            chances = self._each_draw(_chances, own.users, calls, draws)
            totals = np.einsum("duc,uca->dua", chances, weights)
            return np.divide(totals, weights.sum(axis=1), out=theta, where=weights.any(axis=1))

        return self._by_block(users, draws, means)

    def newcomer_means(
        self, covariates: Covariates, draws: DrawNumbers
    ) -> Float[np.ndarray, "draws columns"]:
        return self._long_run[draws] * super().newcomer_means(covariates, draws)

    def population_means(self) -> Float[np.ndarray, "draws columns"]:
        return self._long_run * super().population_means()

    def predict(self, users: pd.Index, calls: CallTable) -> Float[np.ndarray, "users calls"]:
        """Calls take their places among the fitted ones. With no times, each is a first attempt."""
        if not np.array_equal(calls.present, calls.minute > 0):
            return Rates.predict(self, users, calls)
        table, trials, successes = recent_table(self.observations.for_users(users))
        table, places = merged(table, calls)
        return np.take_along_axis(self._mean_chances(users, table, trials, successes), places, 1)

    def recent_chances(self, users: pd.Index) -> tuple[CallTable, Float[np.ndarray, "users calls"]]:
        """See `LooksAhead`."""
        table, trials, successes = recent_table(self.observations.for_users(users))
        return table, self._mean_chances(users, table, trials, successes)

    def _mean_chances(
        self, users: pd.Index, table: CallTable, trials: np.ndarray, successes: np.ndarray
    ) -> Float[np.ndarray, "users calls"]:
        calls = Sequences.of(table, trials, successes, self._period)
        return self._each_draw(_chances, users, calls, spaced(self.total, self._count)).mean(axis=0)

    def _joint_block(self, draws: int) -> int:
        return max(_FILTERED_USERS, _BLOCK_USER_DRAWS // draws)

    def _outlook(self, users: pd.Index, draws: DrawNumbers, minute: int | None = None) -> Outlook:
        """With no `minute`, a phone is off with its long-run chance."""
        table, trials, successes = recent_table(self.observations.for_users(users))
        sequences = Sequences.of(table, trials, successes, self._period)
        states = self._each_draw(_states, users, sequences, draws)
        on, off = np.moveaxis(states.reshape(len(draws), len(users), 2, len(KIND_SHARES), -1), 2, 0)
        classes, dynamics = self.classes.take(draws), self._dynamics_of(draws)
        days = np.full(len(users), np.inf, np.float32)
        weeks_unreached = np.zeros(len(users))
        if minute is not None:
            days[:] = (minute - table.minute.max(axis=1)).clip(0) / DAY
            answers = np.where(table.outcome == Outcome.ANSWERED, table.minute, -1).max(axis=1)
            since = np.maximum(answers, table.minute[:, 0])
            weeks_unreached = table.present[:, 0] * (minute - since).clip(0) / WEEK
        off_share = np.asarray(dynamics.off_by_kind, np.float32)
        redrawn = -np.expm1(-days / dynamics.spell_days[:, None])[..., None, None]
        switched_off = redrawn * (off_share[:, None, :, None] * (on + off) - off)

        assert classes.concentration is not None
        kappa, level = classes.concentration[:, None, None], self._level[draws, None, None]
        trials, successes = sequences.own_at_end.weighted(dynamics.habit_fading[:, None, None])
        evidence = kappa + trials
        return Outlook(
            on=on - switched_off,
            off=off + switched_off,
            base=level * successes / evidence,
            slope=level * kappa / evidence,
            evidence=evidence,
            rates=classes.rates,
            level=self._level[draws],
            off_share=off_share,
            spell_days=dynamics.spell_days,
            miss_drop=dynamics.miss_drop,
            busy_hours=dynamics.busy_hours,
            weeks_unreached=weeks_unreached,
        )

    def _dynamics_of(self, draws: DrawNumbers) -> Dynamics:
        return Dynamics(*(site[draws] for site in self.dynamics))

    def _each_draw(
        self,
        function: Callable[[Classes, Dynamics, Sequences, Tally], Array],
        users: pd.Index,
        calls: Sequences,
        draws: DrawNumbers,
    ) -> np.ndarray:
        """Draws x users x whatever the function gives for a user."""
        parts, own = [], self.classes_of(users, draws)
        points = [
            (logs.T, rates, kappa, self._dynamics_of(draw))
            for logs, rates, kappa, draw in zip(*own, draws, strict=True)  # type: ignore[arg-type]
        ]
        for start in range(0, len(users), _FILTERED_USERS):
            rows: slice | np.ndarray = slice(start, stop := start + _FILTERED_USERS)
            if stop > len(users):
                rows = np.arange(start, stop) % len(users)
            block = jax.tree.map(itemgetter(rows), calls)
            tally = tally_blocks(*(counts[None].astype(np.int32) for counts in block[-2:]))
            inputs = block, jax.tree.map(itemgetter(0), tally)
            found = [
                function(Classes(logs[rows] if logs.ndim > 1 else logs, *rest), dynamics, *inputs)
                for logs, *rest, dynamics in points
            ]
            parts.append(np.stack(found)[:, : len(users) - start])
        return np.concatenate(parts, axis=1)


@jax.jit
def _states(classes: Classes, dynamics: Dynamics, calls: Sequences, tally: Tally) -> Array:
    return jax.numpy.hstack(filtered(classes, dynamics, calls, tally).state)


@jax.jit
def _chances(classes: Classes, dynamics: Dynamics, calls: Sequences, tally: Tally) -> Array:
    return filtered(classes, dynamics, calls, tally).chances


@jax.jit
def _given_other_cells(classes: Classes, dynamics: Dynamics, calls: Sequences, _: Tally) -> Array:
    return given_other_cells(classes, dynamics, calls)


def _without_statuses(own: Observations) -> Observations:
    """So that what is predicted is what other models predict: answers alone."""
    if own.recent is None:
        return own
    outcome = np.where(own.recent.outcome == Outcome.ANSWERED, Outcome.ANSWERED, Outcome.MISSED)
    return replace(own, recent=replace(own.recent, outcome=outcome))


def _of_pick_up(outlook: Outlook) -> Outlook:
    """From columns of pick-up and of engagement, to the first and what an answer is worth."""
    weights = (outlook.on + outlook.off).sum(axis=2)
    means = outlook.base + outlook.slope * (weights @ outlook.rates)
    answers, engaged = np.split(means.mean(axis=0), 2, axis=1)
    all_answers, all_engaged = np.split(outlook.rates, 2, axis=2)
    arms = slice(answers.shape[1])
    names = ("base", "slope", "evidence", "rates")
    return outlook._replace(
        **{name: getattr(outlook, name)[..., arms] for name in names},
        answer_worth=np.minimum(engaged / answers, 1) * (all_answers.sum() / all_engaged.sum()),
    )
