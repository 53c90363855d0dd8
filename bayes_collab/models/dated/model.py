"""The model of dated calls: routines and reachability, and how one call bears on the next."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Annotated, Any

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jaxtyping import Float, Int
from pydantic import Field, PositiveInt
from scipy.special import ndtri

from bayes_collab.data.observations import Observations
from bayes_collab.data.recent import RECENT_CALLS, Outcome
from bayes_collab.errors import InputError, require_number, require_one_of
from bayes_collab.models.anchor import Anchor
from bayes_collab.models.blocks import BLOCK_USERS, Layout
from bayes_collab.models.classes.likelihood import Classes, ClassPulls
from bayes_collab.models.classes.model import NO_CELLS, in_rows
from bayes_collab.models.classes.rates import ClassRates
from bayes_collab.models.classes.tally import Tally
from bayes_collab.models.classes.target import ClassTarget
from bayes_collab.models.covariates import Design
from bayes_collab.models.dated.intervals import Interval, beta_within, log_normal_within
from bayes_collab.models.dated.likelihood import Dynamics, log_likelihood
from bayes_collab.models.dated.rates import DatedRates
from bayes_collab.models.dated.sequences import (
    STRETCH,
    Period,
    Sequences,
    first_in_period,
    followed_first,
)
from bayes_collab.models.dated.target import DatedTarget
from bayes_collab.models.draws import Draws
from bayes_collab.models.hierarchical.model import HierarchicalMixture
from bayes_collab.models.priors import PositivePair, Rank
from bayes_collab.models.protocol import CountTable
from bayes_collab.models.sites import USER_PLATE
from bayes_collab.models.target import Cells

_LOG_NORMAL = ("spell_days", "busy_hours", "weekly_change", "older_odds", "older_kappa")
_BETA = tuple(name for name in Dynamics._fields if name not in (*_LOG_NORMAL, "trend"))


@dataclass(frozen=True)
class DatedMixture(HierarchicalMixture):
    """HierarchicalMixture for calls that depend on each other. It reads a log's `time`.

    A user's phone is on or off, and a phone that is off never answers. While it is on, a call is
    answered at the user's rate for that arm, scaled by the trend, and pulled towards the last
    call's outcome if that was a short time ago. Now and then a user changes class.

    Each argument from `off_share` on is the prior of the shared site of that name. The others are
    as in HierarchicalMixture, which this model becomes if no call has a date.

    Args:
        fitted_calls: The shared sites are fitted on up to so many recent calls of each user in
            order, and on the counts of older ones. A user's own rates follow their last 64.
        followed_users: A sampler's steps follow that order for about so many users. The others
            inform the shared sites by their counts, which costs far less.
        off_share: About the share of the time that phones are off. A Beta's two parameters.
        off_spread: How far that gathers in a third of the phones, from 0 to 1. A Beta.
        spell_days: The mean time after which a phone's state is drawn again. A log-normal's
            median, and the sd of its log.
        unreachable_if_off: The chance that a call to a phone that is off is logged as
            unreachable. A Beta.
        unreachable_ratio: The same for a missed call to a phone that is on, as a share of that
            chance. A Beta.
        miss_drop: The share of its chance that a call loses straight after a miss. A Beta.
        answer_lift: The share of its chance of a miss that it loses straight after an answer.
            A Beta.
        busy_hours: The time in which both of those fade by a factor of e. A log-normal.
        habit_fading: The share of a call's weight, in that user's rate for its arm, that fades as
            more calls are made there. A Beta.
        weekly_change: The weekly rate at which users take a new class. A log-normal.
        trend: The weekly change in everyone's rates, in percent. The sd of a normal around 0.
        older_odds: Older calls are known only by their counts, which are Beta-Binomial around the
            class's rates. This scales the odds of those rates. A log-normal.
        older_off: How much of a phone's time off lowers those rates. A Beta.
        older_kappa: The concentration of that Beta-Binomial. A log-normal.

    Example:
        >>> DatedMixture(spell_days=(10, 0.3)).description
        'DatedMixture of rank 6'
    """

    rank: Rank = 6
    _: KW_ONLY
    hard_to_reach: PositivePair | None = (0.2, 0.4)
    fitted_calls: Annotated[int, Field(ge=STRETCH, le=RECENT_CALLS, multiple_of=STRETCH)] = 16
    followed_users: PositiveInt = 1024
    off_share: PositivePair = (2.0, 10.0)
    off_spread: PositivePair = (2.0, 2.0)
    spell_days: PositivePair = (4.0, 0.8)
    unreachable_if_off: PositivePair = (4.0, 2.0)
    unreachable_ratio: PositivePair = (2.0, 4.0)
    miss_drop: PositivePair = (2.0, 4.0)
    answer_lift: PositivePair = (2.0, 4.0)
    busy_hours: PositivePair = (3.0, 1.0)
    habit_fading: PositivePair = (1.5, 2.0)
    weekly_change: PositivePair = (0.01, 1.0)
    trend: Annotated[float, Field(gt=0)] = 1.5
    older_odds: PositivePair = (1.0, 0.3)
    older_off: PositivePair = (2.0, 2.0)
    older_kappa: PositivePair = (20.0, 1.0)

    dated: bool = field(default=True, init=False, repr=False)

    def __call__(  # type: ignore[override]
        self,
        trials: CountTable,
        successes: CountTable | None = None,
        covariates: Design | None = None,
        calls: Sequences | None = None,
        tally: Tally | None = None,
    ) -> tuple[Classes, Dynamics]:
        users, arms = np.shape(trials)
        classes, dynamics = self.classes(arms), self.dynamics()
        if (offsets := self.sample_offsets(covariates)) is not None:
            classes = classes.shifted(offsets)
        with numpyro.plate(USER_PLATE, users):
            if calls is not None:
                numpyro.factor("calls", log_likelihood(classes, dynamics, calls, tally)[0])
            else:
                numpyro.sample("successes", ClassPulls(trials, classes), obs=successes)
        return classes, dynamics

    def believing(self, *, sure: float = 0.9, **intervals: Interval) -> "DatedMixture":
        """This model with priors that hold what is believed about spells, retries and change.

        Args:
            sure: The chance that each interval holds the truth. Its tails are equal.
            intervals: The low and the high end for any of the sites from `off_share` on. The prior
                of `trend` is centred on 0, so it takes the interval's further end both ways.

        Example:
            >>> model = DatedMixture().believing(off_share=(0.1, 0.3), spell_days=(4, 16))
            >>> round(model.spell_days[0])
            8
        """
        require_number("sure", sure, 0.5, 0.99)
        priors: dict[str, Any] = {}
        for name, ends in intervals.items():
            require_one_of("a site", name, Dynamics._fields)
            if not isinstance(ends, tuple | list) or len(ends) != 2:
                raise InputError(f"{name} takes an interval, (low, high), not {ends!r}")
            least, most = -100 if name == "trend" else 1e-6, 1 - 1e-6 if name in _BETA else 1e6
            require_number(f"the low end of {name}", ends[0], least, most)
            require_number(f"the high end of {name}", ends[1], least, most)
            if ends[0] >= ends[1]:
                raise InputError(f"the low end of {name} must be below its high end")
            if name == "trend":
                priors[name] = max(map(abs, ends)) / ndtri((1 + sure) / 2)
            else:
                priors[name] = (beta_within if name in _BETA else log_normal_within)(ends, sure)
        return replace(self, **priors)

    def for_dated_calls(self) -> "DatedMixture":
        return self

    def dynamics(self) -> Dynamics:
        """Sample the shared sites that HierarchicalMixture lacks."""
        priors = {"trend": dist.Normal(0.0, self.hyperparameters["trend"])}
        for name in _LOG_NORMAL:
            priors[name] = self._log_normal(name)
        for name in _BETA:
            priors[name] = dist.Beta(*self.hyperparameters[name])
        return Dynamics(*(numpyro.sample(name, priors[name]) for name in Dynamics._fields))

    def target(
        self,
        observations: Observations,
        users: pd.Index,
        layout: Layout,
        cells: Cells,
        weights: Float[np.ndarray, " users"] | None = None,
        *,
        followed_users: int | None = None,
    ) -> ClassTarget:
        if not observations.recent:
            return super().target(observations, users, layout, cells, weights)
        period, own = self._period(observations), observations.for_users(users)
        assert own.recent is not None
        order = followed_first(own.recent, period)
        # Users are dealt out to the blocks in turn, so the followed ones head every block.
        most = followed_users or self.followed_users
        if weights is not None:  # some must stand for those who are known by their counts
            most = min(most, max(BLOCK_USERS, len(users) // 2))
        followed = min(layout.size, -(-most // layout.blocks))
        is_followed = np.arange(len(users)) < followed * layout.blocks
        calls = first_in_period(own.for_users(users[order]), period, self.fitted_calls, is_followed)
        counts = {"trials": calls.older_trials, "successes": calls.older_successes}
        inputs = {name: table.astype(np.int32) for name, table in counts.items()} | {"calls": calls}
        inputs |= self.covariate_inputs(observations, users[order])
        cells = np.argsort(order)[cells[0]], cells[1]
        target = DatedTarget.of(self.for_observations(observations), inputs, layout, cells)
        if weights is not None:
            target = target.with_anchor(Anchor.of(layout.split(weights[order])))
        return replace(target, followed=followed)

    def as_share_of(self, own: Observations, sample: Observations) -> Observations:
        return replace(own, period=self._period(sample))

    def part(
        self,
        observations: Observations,
        rows: Int[np.ndarray, " users"],
        layout: Layout,
        *,
        is_first: bool,
    ) -> ClassTarget:
        """The first part's users are followed, and the others are known by their counts."""
        if not observations.recent:
            return super().part(observations, rows, layout, is_first=is_first)
        own = in_rows(observations, rows)
        if is_first:
            return self.target(observations, own.users, layout, NO_CELLS, followed_users=len(rows))
        recent, arms = observations.recent.take(rows), len(observations.arms)
        calls = np.flatnonzero(recent.outcome == Outcome.UNREACHABLE)
        cells = (np.searchsorted(recent.starts, calls, "right") - 1) * arms + recent.arm[calls]
        unreachable = np.bincount(cells, minlength=len(rows) * arms).reshape(-1, arms)
        rung = np.maximum(own.trials - np.tile(unreachable, own.outcomes), own.successes)
        inputs = self.inputs(own, own.users) | {"trials": rung.astype(np.int32)}
        return DatedTarget.of(self.for_observations(observations), inputs, layout, NO_CELLS)

    def rates(self, observations: Observations, draws: Draws) -> ClassRates:
        if observations.recent is None:
            return super().rates(observations, draws)
        period = self._period(observations)
        return DatedRates(self.for_observations(observations), observations, draws, period)

    def _period(self, observations: Observations) -> Period:
        return Period(*observations.period or Period.of(observations, self.fitted_calls))
