"""Exact Gibbs sampling, with the conditionals that the model supplies."""

from dataclasses import dataclass
from functools import partial

import jax
from jaxtyping import Array, PRNGKeyArray, Scalar

from bayes_collab.errors import InputError
from bayes_collab.models.conditionals import Conditionals
from bayes_collab.models.optional import CanAnchor
from bayes_collab.models.protocol import Model
from bayes_collab.models.target import Target
from bayes_collab.samplers.kernels.hamiltonian import hamiltonian_move
from bayes_collab.samplers.protocol import Kernel, Length, Sampler, State, Statistics, Warmup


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

    def require_support(self, model: Model) -> None:
        _conditionals(model)

    def can_temper(self, model: Model) -> bool:
        return (conditionals := model.conditionals()) is not None and conditionals.can_temper

    def kernel(self, target: Target[Model]) -> Kernel:
        conditionals = _conditionals(target.model, target.is_anchored)

        def step(key: PRNGKeyArray, state: State, rate: Scalar) -> tuple[State, Statistics]:
            move = partial(hamiltonian_move, rate=rate)

            def sweep(index: Array, state: State) -> State:
                own_key = jax.random.fold_in(key, index)
                return State(*conditionals.sweep(target, own_key, *state, move))

            return jax.lax.fori_loop(0, conditionals.sweeps(target), sweep, state), {}

        return Kernel(
            step,
            init=partial(conditionals.init, target),
            retune=lambda state: conditionals.retune(target, *state),
        )


def _conditionals(model: Model, is_anchored: bool = False) -> Conditionals:
    if is_anchored and isinstance(model, CanAnchor):
        return model.anchored_conditionals()
    conditionals = model.conditionals()
    if conditionals is None:
        raise InputError(
            f"Gibbs needs a model's conditionals, and {model!r} has none. Use NUTS() or SGLD()"
        )
    return conditionals
