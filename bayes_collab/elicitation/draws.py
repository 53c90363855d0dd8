"""Draws from a NumPyro model's prior that move smoothly when its hyperparameters move.

An optimiser needs that, so every candidate prior is run on the same random numbers.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float
from numpyro import handlers

from bayes_collab.models.distributions import NegativeLogBeta, softplus
from bayes_collab.models.elicitation import (
    DRAW_AXIS,
    Candidate,
    Group,
    Hyperparameters,
    PriorDraw,
    PriorFamily,
    with_hyperparameters,
)
from bayes_collab.models.protocol import Model
from bayes_collab.models.tracing import Site

Program = Callable[[Model, int], PriorDraw]

BATCH = 2**12  # draws; one compiled shape serves any number of batches
_NORMAL, _EXPONENTIAL = 0, 1
_BOOST = 3  # Wilson and Hilferty's approximation is within 0.002 in probability from this shape up


class PriorDraws(NamedTuple):
    """Programmes drawn from a prior, with one person from each."""

    population: Float[np.ndarray, "arms draws"]
    person: Float[np.ndarray, "arms draws"]
    archetypes: Float[np.ndarray, "archetypes arms"]  # their mean rates
    shares: Mapping[Group | None, Float[np.ndarray, " archetypes"]]  # None is for everyone else

    def share_below(self, rate: float) -> float:
        """Of people, by their mean rate over all arms."""
        return float((self.person.mean(axis=0) < rate).mean())


class Noise:
    """Standard normal and exponential variates, dealt out in order to the sites of one draw.

    Without any it deals ones, and `used` then says how many of each a draw takes.
    """

    def __init__(self, pools: Sequence[Array] | None = None) -> None:
        self._pools, self.used = pools, [0, 0]

    def value(self, site: Site) -> Array | None:
        """A draw of a NumPyro site, as a smooth function of its distribution's parameters."""
        if site["type"] != "sample" or site["is_observed"]:
            return None
        law, shape = site["fn"], site["fn"].shape()
        while isinstance(law, dist.ExpandedDistribution | dist.Independent):
            law = law.base_dist
        if isinstance(law, dist.Normal | dist.LogNormal):
            normal = law.loc + law.scale * self._dealt(_NORMAL, shape)
            return normal if isinstance(law, dist.Normal) else jnp.exp(normal)
        if isinstance(law, dist.CategoricalLogits):
            return jnp.argmax(law.logits - jnp.log(self._dealt(_EXPONENTIAL, law.logits.shape)), -1)
        if isinstance(law, dist.Gamma):
            return jnp.exp(jnp.maximum(self._log_gamma(law.concentration, shape), -80)) / law.rate
        if isinstance(law, dist.Beta):
            return jax.nn.sigmoid(self._logit_beta(law.concentration1, law.concentration0, shape))
        if isinstance(law, NegativeLogBeta):
            return softplus(self._logit_beta(law.beta, law.alpha, shape))
        return law.icdf(jnp.minimum(jnp.exp(-self._dealt(_EXPONENTIAL, shape)), 1 - 1e-7))

    def _logit_beta(self, a: ArrayLike, b: ArrayLike, shape: tuple[int, ...]) -> Array:
        return self._log_gamma(a, shape) - self._log_gamma(b, shape)

    def _log_gamma(self, size: ArrayLike, shape: tuple[int, ...]) -> Array:
        """Rejection sampling would jump as `size` moves, and the inverse CDF is far slower.

        Gamma(a) is Gamma(a + 1) x Uniform^(1/a), which carries small sizes up to larger ones.
        """
        boosted = size + _BOOST
        root = 1 - 1 / (9 * boosted) + self._dealt(_NORMAL, shape) / jnp.sqrt(9 * boosted)
        steps = sum(self._dealt(_EXPONENTIAL, shape) / (size + step) for step in range(_BOOST))
        return jnp.log(boosted) + 3 * jnp.log(jnp.maximum(root, 1e-3)) - steps

    def _dealt(self, kind: int, shape: tuple[int, ...]) -> Array:
        start = self.used[kind]
        self.used[kind] += math.prod(shape)
        if self._pools is None:
            return jnp.ones(shape)
        return self._pools[kind][start : self.used[kind]].reshape(shape)


class PriorSampler:
    """Draws from priors like `example`, always on the same `batches` of random numbers."""

    def __init__(self, family: PriorFamily, example: Candidate, batches: int, seed: int) -> None:
        self._program = (family.draw, family.lined_up, len(family.arms))
        counter, rng = Noise(), np.random.default_rng(seed)
        once = partial(_draw, *self._program, counter)
        batched = jax.vmap(once, in_axes=None, axis_name=DRAW_AXIS, axis_size=1)
        jax.eval_shape(batched, example.hyperparameters)
        normals, exponentials = ((size, BATCH) for size in counter.used)
        self._noise = [
            [
                jnp.asarray(rng.standard_normal(normals, np.float32)),
                jnp.asarray(rng.standard_exponential(exponentials, np.float32)),
            ]
            for _ in range(batches)
        ]

    def __call__(self, candidate: Candidate, batches: int | None = None) -> PriorDraws:
        def run(changes: Hyperparameters) -> list[np.ndarray]:
            values = candidate.hyperparameters | changes
            parts = [_batch(*self._program, values, pools) for pools in self._noise[:batches]]
            return [np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)]

        population, person, archetypes, shares = run({})
        by_group = {None: shares} | {group: run(own)[3] for group, own in candidate.groups.items()}
        means = {group: values.mean(axis=-1, dtype=float) for group, values in by_group.items()}
        return PriorDraws(population, person, archetypes.mean(axis=-1, dtype=float), means)


def _draw(
    draw: Program, model: Model, arms: int, noise: Noise, hyperparameters: Hyperparameters
) -> PriorDraw:
    with handlers.substitute(substitute_fn=noise.value):
        return draw(with_hyperparameters(model, hyperparameters), arms)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _batch(
    draw: Program, model: Model, arms: int, hyperparameters: Hyperparameters, pools: list[Array]
) -> PriorDraw:
    """Draws are on the last axis."""

    def one(own: list[Array]) -> PriorDraw:
        return _draw(draw, model, arms, Noise(own), hyperparameters)

    drawn = jax.vmap(one, in_axes=-1, out_axes=-1, axis_name=DRAW_AXIS)(pools)
    return drawn._replace(archetypes=drawn.archetypes.mean(axis=-1, keepdims=True))
