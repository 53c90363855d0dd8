"""A target's density as a function of one vector, for optimisers that run in NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree, Scalar

from bayes_collab.models.blocks import in_batches
from bayes_collab.models.draws import GeneratedQuantities
from bayes_collab.models.sites import Position, flattened
from bayes_collab.models.target import Target
from bayes_collab.samplers.compiling import program_of
from bayes_collab.samplers.keys import Seed, key_of

Point = Float[np.ndarray, " values"]
Points = Float[np.ndarray, "points values"]

_BATCH = 50  # points that share one pass over the data


class Scored(NamedTuple):
    log_density: Float[np.ndarray, " points"]
    generated: GeneratedQuantities
    position: Position


class FlatDensity:
    """Its values are the shared sites' and then the users', with their padding."""

    def __init__(self, target: Target) -> None:
        self.target, self._shapes = jax.device_put(target), _shapes_of(target)
        self.size = sum(leaf.size for leaf in jax.tree.leaves(self._shapes))
        self._dtype = jax.tree.leaves(self._shapes)[0].dtype

    def flags(self, sites: list[str]) -> np.ndarray:
        """Which values belong to these shared sites."""
        shared = {name: np.full(x.shape, name in sites) for name, x in self._shapes.shared.items()}
        local = jax.tree.map(lambda x: np.zeros(x.shape, bool), self._shapes.local)
        return flattened(Position(shared, local)).astype(bool)

    def start(self, rng: np.random.Generator) -> Position:
        return self.run(_start, rng.integers(2**32, size=2, dtype=np.uint32))

    def value_and_grad(self, point: Point) -> tuple[float, Point]:
        value, gradient = self.run(flat_value_and_grad, point.astype(self._dtype))
        return float(value), gradient.astype(float)

    def gradients(self, points: Points) -> Points:
        points = points.astype(self._dtype)
        found = in_batches(lambda at: self.run(_gradients, points[at]), len(points), _BATCH)
        return found.astype(float)

    def scored(self, points: Points, rng: np.random.Generator) -> Scored:
        seeds = rng.integers(2**32, size=(len(points), 2), dtype=np.uint32)
        points = points.astype(self._dtype)
        return in_batches(lambda at: self.run(_scored, points[at], seeds[at]), len(points), _BATCH)

    def run(self, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        """`function(target, *arguments)`, compiled once for each shape."""
        every = (self.target, *arguments)
        return jax.device_get(program_of(function, *every)(*every))


def _position_at(target: Target, point: Array) -> Position:
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), _shapes_of(target))
    return ravel_pytree(zeros)[1](point)


def _shapes_of(target: Target) -> Position:
    return jax.eval_shape(_start, target, np.zeros(2, np.uint32))


def _start(target: Target, seed: Seed) -> Position:
    return target.start(key_of(seed))


def flat_value_and_grad(target: Target, point: Array) -> tuple[Scalar, Array]:
    value, gradient = target.value_and_grad(_position_at(target, point))
    return value, ravel_pytree(gradient)[0]


def _gradients(target: Target, points: Array) -> Array:
    return jax.vmap(lambda point: flat_value_and_grad(target, point)[1])(points)


def _scored(target: Target, points: Array, seeds: Array) -> Scored:
    def one(point: Array, seed: Seed) -> PyTree:
        position = _position_at(target, point)
        generated, _ = target.generate(key_of(seed), position)
        return Scored(target.log_density(position), generated, position)  # type: ignore[arg-type]

    return jax.vmap(one)(points, seeds)
