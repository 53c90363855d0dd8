"""Exact Gibbs sweeps for HierarchicalMixture, with every user summed out.

A sweep moves all shared sites together, then redraws `routine_spread` given the routines. With few
calls a user, drawing each user's class would hold the routines almost still.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from bayes_collab.models.classes.target import ClassTarget
from bayes_collab.models.conditionals import Conditionals, Move, blended, covariance_root
from bayes_collab.models.distributions import log_gamma_draw
from bayes_collab.models.hierarchical.many_arms import Standardising
from bayes_collab.models.sites import Position, Sites
from bayes_collab.models.target import (
    Metric,
    empty_metric,
    is_wide,
)

_LEAPFROG_STEPS, _WIDE_LEAPFROG_STEPS = 9, 15
# Shares of the information that are added to the metric's diagonal. Routines turn and trade places
# as a chain moves, so each is given some of the stiffness of its own cell and of its arm's others.
_DIAGONAL_SHARE, _CELL_SHARE, _ARM_SHARE = 0.002, 0.05, 0.4
_HALF_CENTRED = 3.0  # the information in an arm's typical z, against the prior's 1
_AVERAGED_POINTS = 6  # the metric is a running mean over about so many
_TRANSFERS = 4
# With more users, how many routines a group has hardly moves its share, and a transfer would only
# spoil the Hamiltonian move's metric.
_MOST_USERS_FOR_TRANSFERS = 512


class Centring(NamedTuple):
    """Coordinates in which z is multiplied by (routine_spread / its anchor) ** amount.

    Where calls pin an arm's routines down, z must shrink as the spread grows. No fixed metric can
    follow that ridge, since it turns with the routines. An amount near 1 straightens it.
    """

    amount: Float[Array, " columns"]
    anchor: Scalar

    def log_scale(self, sites: Sites) -> Array:
        return self.amount * (sites["routine_spread"] - self.anchor)

    def applied(self, shared: Sites) -> Sites:
        return shared | {"z": shared["z"] * jnp.exp(self.log_scale(shared))}

    def undone(self, moved: Sites) -> tuple[Sites, Array]:
        """Also the log Jacobian."""
        log_scale = self.log_scale(moved)
        return moved | {"z": moved["z"] / jnp.exp(log_scale)}, -len(moved["z"]) * log_scale.sum()

    def retuned(
        self, target: ClassTarget, position: Position, weight: Scalar
    ) -> tuple["Centring", Metric]:
        """Found afresh, whatever the `weight`. Also the latest metric in the new coordinates."""
        information, prior = target.information(position)
        shared = position.shared
        point, unravel = ravel_pytree(shared)
        own = unravel(jnp.diag(information))["z"]
        typical = jnp.expm1(jnp.log1p(own).mean(axis=0))
        centring = Centring(typical / (typical + _HALF_CENTRED), shared["routine_spread"])
        jacobian = jax.jacfwd(lambda x: ravel_pytree(centring.undone(unravel(x))[0])[0])(point)
        information = jacobian.T @ information @ jacobian

        added = unravel(_DIAGONAL_SHARE * jnp.diag(information))
        added["z"] = _CELL_SHARE * own + _ARM_SHARE * typical
        added["routine_spread"] += 2 * len(own) * (centring.amount**2).sum()  # from z's prior
        return centring, information + jnp.diag(prior + ravel_pytree(added)[0])


class Tuning(NamedTuple):
    log_step: Array
    power: Scalar  # at which the metric was found
    points: Scalar  # at how many, since the power last changed
    coordinates: Centring | Standardising
    precision: Metric
    root: Metric


@dataclass(frozen=True, eq=False)
class HierarchicalConditionals(Conditionals[ClassTarget]):
    spread_prior: dist.Distribution

    can_temper = True

    def init(self, target: ClassTarget, position: Position) -> Tuning:
        empty, zeros = empty_metric(target, position), jnp.zeros_like(position.shared["b"])
        coordinates: Centring | Standardising = Centring(zeros, jnp.zeros(()))
        if is_wide(target, position):
            coordinates = Standardising(zeros, zeros, zeros, zeros)
        return Tuning(jnp.full(1, -1.3), target.power, jnp.zeros(()), coordinates, empty, empty)

    def retune(self, target: ClassTarget, position: Position, tuning: Tuning) -> Tuning:
        points = jnp.where(target.power == tuning.power, tuning.points + 1, 2)
        weight = 1 / jnp.minimum(points, _AVERAGED_POINTS)
        coordinates, latest = tuning.coordinates.retuned(target, position, weight)
        precision = blended(tuning.precision, latest, weight)
        root = covariance_root(precision)
        return Tuning(tuning.log_step, target.power, points, coordinates, precision, root)

    def sweep(
        self, target: ClassTarget, key: PRNGKeyArray, position: Position, tuning: Tuning, move: Move
    ) -> tuple[Position, Tuning]:
        move_key, shift_key, spread_key, transfer_key = jax.random.split(key, 4)
        point, unravel = ravel_pytree(tuning.coordinates.applied(position.shared))

        def undone(column: Array) -> tuple[Sites, Array]:
            return tuning.coordinates.undone(unravel(column[:, 0]))

        def value_and_grad(column: Array) -> tuple[Array, Array]:
            (shared, log_jacobian), pullback = jax.vjp(undone, column)
            value, gradient = target.value_and_grad(Position(shared, {}))
            return (value + log_jacobian)[None], pullback((gradient.shared, jnp.ones(())))[0]

        widening = jnp.log(tuning.power / target.power) / 2  # for a tempered replica
        log_step = tuning.log_step + widening
        steps = _WIDE_LEAPFROG_STEPS if is_wide(target, position) else _LEAPFROG_STEPS
        moved, log_step = move(
            move_key, point[:, None], value_and_grad, log_step, steps, tuning.root[None]
        )
        shared = self._redraw_spread(spread_key, _redraw_shift(shift_key, undone(moved)[0]))
        if len(shared["size"]) >= 3 and target.local.capacity <= _MOST_USERS_FOR_TRANSFERS:
            shared = _transfer_routines(target, transfer_key, shared)
        return Position(shared, {}), tuning._replace(log_step=log_step - widening)

    def _redraw_spread(self, key: PRNGKeyArray, shared: Sites) -> Sites:
        """Rescale z against routine_spread, which leaves the likelihood as it is.

        The proposal is the exact conditional under a flat prior on the log, so only the true
        prior's ratio is left to accept on.
        """
        draw_key, accept_key = jax.random.split(key)
        z, log_spread = shared["z"], shared["routine_spread"]
        log_chi_square = jnp.log(2) + log_gamma_draw(draw_key, jnp.array(z.size / 2))
        shift = (jnp.log((z**2).sum()) - log_chi_square) / 2
        gain = self.spread_prior.log_prob(jnp.exp(log_spread + shift)) + shift
        gain -= self.spread_prior.log_prob(jnp.exp(log_spread))
        shift = jnp.where(jnp.log(jax.random.uniform(accept_key)) < gain, shift, 0)
        return shared | {"z": z * jnp.exp(-shift), "routine_spread": log_spread + shift}


def _redraw_shift(key: PRNGKeyArray, shared: Sites) -> Sites:
    """The likelihood ignores each arm's mean of z, which the metric would move only slowly."""
    z = shared["z"]
    shift = jax.random.normal(key, z.shape[1:]) / len(z) ** 0.5
    return shared | {"z": z - z.mean(axis=0) + shift}


def _transfer_routines(target: ClassTarget, key: PRNGKeyArray, shared: Sites) -> Sites:
    """Metropolis moves of a spare routine from one group of users to another.

    Where groups are well apart, small steps never carry a routine between them, and chains that
    happened to deal the routines out differently would disagree for good.
    """
    rank = len(shared["size"])
    uniform = jax.random.uniform(key, (_TRANSFERS + 1, rank + 1))

    def attempt(index: Array, state: tuple[Sites, Array]) -> tuple[Sites, Array]:
        """The first only finds the present density, so that one copy of it is compiled."""
        current, before = state
        moved = _transferred(current, *jnp.argsort(uniform[index, :rank])[:3])
        proposal = jax.tree.map(partial(jnp.where, index == 0), current, moved)
        after = target.value_and_grad(Position(proposal, {}))[0]
        accepted = (index == 0) | (jnp.log(uniform[index, rank]) < after - before)
        return jax.tree.map(partial(jnp.where, accepted), (proposal, after), state)

    return jax.lax.fori_loop(0, _TRANSFERS + 1, attempt, (shared, jnp.zeros(())))[0]


def _transferred(shared: Sites, spare: Array, left: Array, joined: Array) -> Sites:
    """Merge `spare` into `left`, then split `joined` in the same proportion and by the same gap.

    Swapping `left` and `joined` undoes it, and its Jacobian is 1.
    """
    z, log_size = shared["z"], shared["size"]
    log_total = jnp.logaddexp(log_size[spare], log_size[left])
    log_part, log_rest = log_size[spare] - log_total, log_size[left] - log_total
    part, gap = jnp.exp(log_part), z[spare] - z[left]
    rows = jnp.stack([spare, left, joined])
    sizes = [log_size[joined] + log_part, log_total, log_size[joined] + log_rest]
    shapes = [z[joined] + (1 - part) * gap, z[left] + part * gap, z[joined] - part * gap]
    return shared | {
        "z": z.at[rows].set(jnp.stack(shapes)),
        "size": log_size.at[rows].set(jnp.stack(sizes)),
    }
