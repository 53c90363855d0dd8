"""Exact Gibbs sampling, with the conditionals that the model supplies."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Scalar

from bayes_collab.errors import InputError
from bayes_collab.models.conditionals import Conditionals
from bayes_collab.models.optional import CanAnchor
from bayes_collab.models.protocol import Model
from bayes_collab.models.target import Target
from bayes_collab.samplers.kernels.hamiltonian import hamiltonian_move
from bayes_collab.samplers.protocol import Kernel, Length, Sampler, State, Statistics, Warmup

_new_ref = getattr(jax, "new_ref", None) or vars(jax)["array_ref"]  # its name in JAX 0.7.1


@dataclass(frozen=True, kw_only=True)
class Gibbs(Sampler):
    """Updates each block of sites given the rest. Exact, and the fastest for the built-in models.

    A block with no closed form gets a Hamiltonian move. In HierarchicalMixture, one block
    holds all the sites, so there this is mostly Hamiltonian Monte Carlo.

    Example:
        >>> Gibbs(draws=400)
        Gibbs(chains=4, warmup=150, draws=400)
    """

    warmup: Warmup = 150
    draws: Length = 150

    # High, because tuning flatters a step: its metric was fitted to where the chain then was.
    acceptance_aim: ClassVar[float] = 0.8

    def with_smaller_steps(self) -> "Gibbs | None":
        return _CarefulGibbs(**self.settings()) if type(self) is Gibbs else None

    def require_support(self, model: Model) -> None:
        _conditionals(model)

    def can_temper(self, model: Model) -> bool:
        return (conditionals := model.conditionals()) is not None and conditionals.can_temper

    def kernel(self, target: Target[Model]) -> Kernel:
        conditionals = _conditionals(target.model, target.local.is_anchored)

        def step(key: PRNGKeyArray, state: State, rate: Scalar) -> tuple[State, Statistics]:
            diverging = _new_ref(jnp.array(False))
            move = partial(
                hamiltonian_move, rate=rate, diverging=diverging, acceptance_aim=self.acceptance_aim
            )

            def sweep(index: Array, state: State) -> State:
                own_key = jax.random.fold_in(key, index)
                return State(*conditionals.sweep(target, own_key, *state, move))

            state = jax.lax.fori_loop(0, conditionals.sweeps(target), sweep, state)
            return state, {"diverging": diverging[...]}

        return Kernel(
            step,
            init=partial(conditionals.init, target),
            retune=lambda state: conditionals.retune(target, *state),
        )


class _CarefulGibbs(Gibbs):
    acceptance_aim = 0.95


def _conditionals(model: Model, is_anchored: bool = False) -> Conditionals:
    if is_anchored and isinstance(model, CanAnchor):
        return model.anchored_conditionals()
    conditionals = model.conditionals()
    if conditionals is None:
        raise InputError(
            f"Gibbs needs a model's conditionals, and {model!r} has none. Use NUTS() or SGLD()"
        )
    return conditionals
