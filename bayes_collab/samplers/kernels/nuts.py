"""NumPyro's No-U-Turn transition, on any model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, NamedTuple

import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray, Scalar
from numpyro.infer.hmc import hmc
from pydantic import Field

from bayes_collab.models.sites import Position
from bayes_collab.models.target import Target
from bayes_collab.samplers.protocol import Kernel, Sampler, State, Statistics
from bayes_collab.samplers.scaling import Scaling, learnt

_CAREFUL_ACCEPTANCE = 0.95


class Tuning(NamedTuple):
    scaling: Scaling
    log_step: Scalar


@dataclass(frozen=True, kw_only=True)
class NUTS(Sampler):
    """Exact on any model, and the reference for the other samplers.

    Args:
        target_accept: The acceptance rate that warm-up aims for. If too many transitions diverge,
            the chains go on at 0.95.
        max_tree_depth: A draw takes fewer than 2 ** max_tree_depth gradients.

    Example:
        >>> NUTS(max_tree_depth=10).settings()["max_tree_depth"]
        10
    """

    target_accept: Annotated[float, Field(ge=0.5, le=0.999)] = 0.85
    max_tree_depth: Annotated[int, Field(ge=1, le=20)] = 8

    def with_smaller_steps(self) -> "NUTS | None":
        if self.target_accept >= _CAREFUL_ACCEPTANCE:
            return None
        return replace(self, target_accept=_CAREFUL_ACCEPTANCE)

    def kernel(self, target: Target) -> Kernel:
        def retune(state: State) -> Tuning:
            scaling, log_step = state.tuning
            return Tuning(scaling.retuned(target, state.position), log_step)

        return Kernel(
            partial(self._step, target),
            init=lambda position: Tuning(Scaling.start(target, position), jnp.log(0.1)),
            retune=retune,
        )

    def _step(
        self, target: Target, key: PRNGKeyArray, state: State, rate: Scalar
    ) -> tuple[State, Statistics]:
        position, (scaling, log_step) = state
        shared, unravel_shared = ravel_pytree(position.shared)
        local, unravel_local = ravel_pytree(position.local)
        local_precision = ravel_pytree(scaling.local)[0]

        # NumPyro moves an offset from the present point, in which the scaling is the identity.
        def moved(offset: Array) -> Position:
            return Position(
                unravel_shared(shared + scaling.shared_move(offset[: len(shared)])),
                unravel_local(local + offset[len(shared) :] * local_precision**-0.5),
            )

        start, transition = hmc(lambda offset: -target.log_density(moved(offset)), algo="NUTS")
        after = transition(
            start(
                jnp.zeros(len(shared) + len(local)),
                num_warmup=0,
                step_size=jnp.exp(log_step),
                adapt_step_size=False,
                adapt_mass_matrix=False,
                max_tree_depth=self.max_tree_depth,
                rng_key=key,
            )
        )

        local_gradient = after.z_grad[len(shared) :] * local_precision**0.5
        local_precision = learnt(local_precision, local_gradient, rate / 8)
        tuning = Tuning(
            scaling._replace(local=unravel_local(local_precision)),
            log_step + rate * (jnp.nan_to_num(after.accept_prob) - self.target_accept),
        )
        statistics = {
            "diverging": after.diverging,
            "energy": after.energy,
            "acceptance_rate": after.accept_prob,
            "n_steps": after.num_steps,
            "step_size": jnp.exp(log_step),
        }
        return State(moved(after.z), tuning), statistics
