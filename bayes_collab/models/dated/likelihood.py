"""The chance of a user's calls in order, with their class and their phone's state summed out.

This is the forward recursion of a hidden Markov model. A state is a kind of phone, a class, and
whether the phone is on. Kinds and classes share one axis, with the kind changing slowest.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from bayes_collab.data.recent import Outcome
from bayes_collab.models.classes.likelihood import Classes
from bayes_collab.models.classes.tally import Tally
from bayes_collab.models.classes.target import block_log_joint
from bayes_collab.models.dated.sequences import STRETCH, Sequences
from bayes_collab.models.distributions import inside, log_sum_exp, pulls_log_likelihood

KIND_SHARES = np.array([2, 1]) / 3  # of phones that are seldom off, and often off
_TREND_ROUNDING = 0.01

Site = Float[PyTree, "*draws"]  # JAX's while sampling, and NumPy's once kept
PerUser = Float[Array, " users"]
PerCall = Float[Array, "calls users"]
PerState = Float[Array, "users states"]


class Dynamics(NamedTuple):
    """The shared sites that the order and the times of calls inform. See DatedMixture."""

    off_share: Site
    off_spread: Site
    spell_days: Site
    unreachable_if_off: Site
    unreachable_ratio: Site
    miss_drop: Site
    answer_lift: Site
    busy_hours: Site
    habit_fading: Site
    weekly_change: Site
    trend: Site
    older_odds: Site
    older_off: Site
    older_kappa: Site

    @property
    def off_by_kind(self) -> Float[Array, "*draws kinds"]:
        """The odds of being off, spread between the kinds with their mean kept."""
        shifts = np.array([-1, KIND_SHARES[0] / KIND_SHARES[1]], np.float32)
        odds = self.off_share / (1 - self.off_share)
        odds = odds[..., None] * (1 + self.off_spread[..., None] * shifts)
        return odds / (1 + odds)

    @property
    def unreachable_if_on(self) -> Site:
        """Below that of a phone that is off, or the two states could trade their meanings."""
        return self.unreachable_ratio * self.unreachable_if_off

    def level(self, age: ArrayLike, span: ArrayLike) -> Array:
        """What the trend scales chances by. Its highest is just under 1, so they stay chances."""
        slope = self.trend / 100
        highest = (jnp.sqrt((slope * span) ** 2 + _TREND_ROUNDING**2) - slope * span) / 2
        return jnp.exp(-slope * age - highest)


class State(NamedTuple):
    on: PerState
    off: PerState


class _Steps(NamedTuple):
    """An outcome has chance `base + slope x rate` with the phone on, and else `if_off`."""

    arm: Int[Array, "calls users"]
    base: PerCall
    slope: PerCall
    if_off: PerCall
    redrawn: PerCall  # the chance that the phone's state was drawn again since the last call


def log_likelihood(
    classes: Classes, dynamics: Dynamics, calls: Sequences, tally: Tally | None = None
) -> tuple[PerUser, State]:
    """Of each user's calls and older counts, and the state after them. A `tally` is faster."""
    rates, off_share, population, everyone, total = _start(classes, dynamics, calls, tally)
    followed = len(calls.arm)
    state, population = (
        State(*(x[:followed] if x.ndim == 2 else x for x in each))
        for each in (everyone, population)
    )
    steps, days = _in_stretches(_steps(dynamics, calls, *_chance(classes, dynamics, calls)), calls)
    for stretch in range(len(days)):  # a scan would copy every saved state twice more
        state = _follow(rates, off_share, state, _Steps(*(field[stretch] for field in steps)))
        state, chance = _changed(state, population, dynamics, days[stretch])
        total = total.at[:followed].add(jnp.log(chance))
    return total, State(*(x.at[:followed].set(y) for x, y in zip(everyone, state, strict=True)))


class Filtered(NamedTuple):
    chances: Float[Array, "users calls"]  # of an answer, given the earlier calls
    state: State  # after the last call
    older: PerUser  # the log likelihood of the older counts


def filtered(
    classes: Classes, dynamics: Dynamics, calls: Sequences, tally: Tally | None = None
) -> Filtered:
    """A `tally` of the older counts makes it faster."""
    rates, off_share, population, state, older = _start(classes, dynamics, calls, tally)
    base, slope = _chance(classes, dynamics, calls)

    def call(state: State, step: _Steps) -> tuple[State, tuple[PerUser, PerUser]]:
        on = _moved(state, off_share, step).on
        total = (state.on + state.off).sum(axis=1)
        sums = on.sum(axis=1) / total, (on * _rows(rates, step.arm)).sum(axis=1) / total
        return _after(rates, off_share, state, step), sums

    def stretch(state: State, part: tuple[_Steps, PerUser]) -> tuple[State, tuple]:
        state, sums = jax.lax.scan(call, state, part[0])
        return _changed(state, population, dynamics, part[1])[0], sums

    parts = _in_stretches(_steps(dynamics, calls, base, slope), calls)
    state, (on, rate) = jax.lax.scan(stretch, state, parts)
    chances = base * on.reshape(base.shape) + slope * rate.reshape(base.shape)
    return Filtered(chances.T, state, older)


def given_other_cells(
    classes: Classes, dynamics: Dynamics, calls: Sequences
) -> Float[Array, "users columns"]:
    """The log chance of the outcomes in each column, given those in the user's other columns.

    `calls` must not tell one kind of miss from another. A column's calls are left out by making
    them padding, through which time still passes.
    """
    columns = jnp.arange(calls.older_trials.shape[1])

    def without(column: Array) -> PerUser:
        others = calls._replace(
            outcome=calls.outcome * (calls.arm != column)[..., None],
            older_trials=calls.older_trials * (columns != column),
            older_successes=calls.older_successes * (columns != column),
        )
        chances, _, older = filtered(classes, dynamics, others)
        kept, answered = jnp.sum(others.outcome, 2), jnp.take(others.outcome, Outcome.ANSWERED, 2)
        return older + pulls_log_likelihood(kept, answered, chances).sum(axis=1)

    totals = jax.lax.map(without, jnp.append(-1, columns))
    return (totals[0] - totals[1:]).T


def counts_log_likelihood(classes: Classes, dynamics: Dynamics, tally: Tally) -> PerUser:
    """`log_likelihood` for users who have no calls in order."""
    _, _, log_weights, older = _by_state(classes, dynamics)
    evidence, common = block_log_joint(older, {"tally": tally})
    return log_sum_exp(log_weights + evidence) + common


def _by_state(classes: Classes, dynamics: Dynamics) -> tuple[Array, Array, Array, Classes]:
    """The rates, time off and log weight of each kind and class, and the law of older counts."""
    rates = jnp.tile(classes.rates.T, len(KIND_SHARES))
    off_share = jnp.repeat(dynamics.off_by_kind, len(classes.rates))
    log_weights = jnp.concatenate([classes.log_weights + np.log(x) for x in KIND_SHARES], axis=-1)
    means = rates.T * (1 - dynamics.older_off * off_share[:, None])
    means *= dynamics.older_odds / (1 + (dynamics.older_odds - 1) * means)
    older = Classes(jnp.zeros_like(off_share), inside(means), dynamics.older_kappa)
    return rates, off_share, log_weights, older


def _start(
    classes: Classes, dynamics: Dynamics, calls: Sequences, tally: Tally | None = None
) -> tuple[Float[Array, "arms states"], Float[Array, " states"], State, State, PerUser]:
    """What the recursion starts from.

    That is the rates, each state's time off, a stranger's state, each user's state given the
    counts of their older calls, and the log likelihood of those counts.
    """
    rates, off_share, log_weights, older = _by_state(classes, dynamics)
    if tally is None:
        counts = jnp.asarray(calls.older_trials), jnp.asarray(calls.older_successes)
        evidence, common = older.log_joint(*counts), jnp.zeros(())
    else:
        evidence, common = block_log_joint(older, {"tally": tally})
    total = jax.nn.logsumexp(log_weights + evidence, axis=1)
    population, own = jnp.exp(log_weights), jnp.exp(log_weights + evidence - total[:, None])
    stranger, state = (State(x * (1 - off_share), x * off_share) for x in (population, own))
    return rates, off_share, stranger, state, total + common


def _chance(classes: Classes, dynamics: Dynamics, calls: Sequences) -> tuple[PerCall, PerCall]:
    """With the phone on, a call is answered with chance base + slope x the class's rate."""
    kappa, fading = classes.concentration, jnp.exp(-24 * calls.gap / dynamics.busy_hours)
    assert kappa is not None
    drop = calls.after_miss * dynamics.miss_drop * fading
    lift = calls.after_answer * dynamics.answer_lift * fading
    level = dynamics.level(calls.age, calls.span[:, None])
    trials, successes = calls.own.weighted(dynamics.habit_fading)
    scale = (1 - drop - lift) * level / (kappa + trials)
    return (lift + scale * successes).T, (scale * kappa).T


def _steps(dynamics: Dynamics, calls: Sequences, base: PerCall, slope: PerCall) -> _Steps:
    rang_out, answered, unreachable, missed = (calls.outcome[..., kind].T for kind in Outcome)
    padding = 1 - rang_out - answered - unreachable - missed
    told_on, told_off = (
        missed + unreachable * share + rang_out * (1 - share)
        for share in (dynamics.unreachable_if_on, dynamics.unreachable_if_off)
    )
    sign, redrawn = answered - told_on, -jnp.expm1(-calls.gap.T / dynamics.spell_days)
    arm = jnp.asarray(calls.arm).T
    return _Steps(arm, padding + told_on + sign * base, sign * slope, padding + told_off, redrawn)


def _in_stretches(steps: _Steps, calls: Sequences) -> tuple[_Steps, Array]:
    """With a first axis for the stretches, and the days that each one took."""
    steps, gaps = jax.tree.map(lambda x: x.reshape(-1, STRETCH, x.shape[1]), (steps, calls.gap.T))
    return steps, gaps.sum(axis=1)


def _changed(
    state: State, population: State, dynamics: Dynamics, days: PerUser
) -> tuple[State, PerUser]:
    """The state scaled to add up to 1, and what it added up to. Some users have started afresh."""
    total = (state.on + state.off).sum(axis=1)
    fresh = -jnp.expm1(-dynamics.weekly_change * days / 7)[:, None]
    kept = (1 - fresh) / total[:, None]
    return State(*(kept * x + fresh * y for x, y in zip(state, population, strict=True))), total


def _moved(state: State, off_share: Array, step: _Steps) -> State:
    switched_off = step.redrawn[:, None] * (off_share * (state.on + state.off) - state.off)
    return State(state.on - switched_off, state.off + switched_off)


def _after(rates: Array, off_share: Array, state: State, step: _Steps) -> State:
    on, off = _moved(state, off_share, step)
    return State(on * _if_on(rates, step), off * step.if_off[:, None])


def _if_on(rates: Array, step: _Steps) -> PerState:
    return step.base[:, None] + step.slope[:, None] * _rows(rates, step.arm)


def _rows(rates: Array, arm: Array) -> PerState:
    return rates.at[arm].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.custom_vjp
def _follow(rates: Array, off_share: Array, state: State, steps: _Steps) -> State:
    """The state after these steps. Its gradient, written out, takes half the time of JAX's."""
    return _with_saved(rates, off_share, state, steps)[0]


def _with_saved(rates: Array, off_share: Array, state: State, steps: _Steps) -> tuple[State, tuple]:
    state, before = jax.lax.scan(lambda x, y: (_after(rates, off_share, x, y), x), state, steps)
    return state, (rates, off_share, before, steps, state)


def _pull_back(saved: tuple, weights: State) -> tuple:
    rates, off_share, before, steps, last = saved
    rates_and_one = jnp.vstack([rates, jnp.ones_like(off_share)])

    def back(carried: tuple, part: tuple[State, _Steps]) -> tuple[tuple, tuple]:
        (weights, by_rates, by_off_share), (state, step) = carried, part
        by_if_on, total = weights.on * _moved(state, off_share, step).on, state.on + state.off
        by_on, by_off = weights.on * _if_on(rates, step), weights.off * step.if_off[:, None]
        by_switched = step.redrawn[:, None] * (by_off - by_on)
        by_redrawn = (by_off - by_on) * (off_share * total - state.off)
        carried = (
            State(by_on + off_share * by_switched, by_off + (off_share - 1) * by_switched),
            by_rates + (jax.nn.one_hot(step.arm, len(rates), axis=0) * step.slope) @ by_if_on,
            by_off_share + by_switched * total,
        )
        # XLA sums over the states far faster in a product of matrices.
        return carried, (by_if_on @ rates_and_one.T, by_redrawn @ rates_and_one[-1])

    whole = (weights.on * last.on + weights.off * last.off).sum(axis=1)
    start = weights, jnp.zeros_like(rates), jnp.zeros_like(weights.on)
    (weights, by_rates, by_off_share), (sums, by_redrawn) = jax.lax.scan(
        back, start, (before, steps), reverse=True
    )
    by_base, by_slope = sums[..., -1], jnp.take_along_axis(sums, steps.arm[..., None], 2)[..., 0]
    # The result is linear in each step's three chances together, which gives the third's part.
    rest = whole - steps.base * by_base - steps.slope * by_slope
    by_if_off = jnp.where(steps.if_off > 0, rest / jnp.maximum(steps.if_off, 1e-6), 0)
    by_steps = _Steps(None, by_base, by_slope, by_if_off, by_redrawn)  # type: ignore[arg-type]
    return by_rates, by_off_share.sum(axis=0), weights, by_steps


_follow.defvjp(_with_saved, _pull_back)
