"""Common random numbers: draws that move smoothly when their distribution's parameters move."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import softmax

_BOOST = 3  # Wilson and Hilferty's approximation is within 0.002 in probability from this shape up


class Noise:
    """A name always gets the same underlying numbers. Draws are on the last axis."""

    def __init__(self, draws: int, seed: int) -> None:
        self.draws, self._seed = draws, seed
        self._kept: dict[str, np.ndarray] = {}

    def normal(self, name: str, *shape: int) -> np.ndarray:
        return self._fixed(name, shape, np.random.Generator.standard_normal)

    def exponential(self, name: str, *shape: int) -> np.ndarray:
        return self._fixed(name, shape, np.random.Generator.standard_exponential)

    def log_gamma(self, name: str, shape: np.ndarray) -> np.ndarray:
        """Logs of Gamma(shape, 1) draws. `shape` ends with an axis of 1, or of the draws.

        Rejection sampling would jump as the shape moves, and the inverse CDF is far slower.
        Gamma(a) is Gamma(a + 1) x Uniform^(1/a), which carries small shapes up to larger ones.
        """
        shape = np.asarray(shape, np.float32)
        size, boosted = shape.shape[:-1], shape + _BOOST
        root = 1 - 1 / (9 * boosted) + self.normal(name, *size) / np.sqrt(9 * boosted)
        value = np.log(boosted) + 3 * np.log(np.maximum(root, 1e-3))
        for step, tail in enumerate(self.exponential(f"{name} steps", _BOOST, *size)):
            value -= tail / (shape + step)
        return value

    def beta(self, name: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return sigmoid(self.log_gamma(f"{name} a", a) - self.log_gamma(f"{name} b", b))

    def dirichlet(self, name: str, concentration: np.ndarray) -> np.ndarray:
        return softmax(self.log_gamma(name, concentration[:, None]), axis=0)

    def choice(self, name: str, chances: np.ndarray) -> np.ndarray:
        """A row of `chances` for each draw."""
        uniform = self._fixed(name, (), np.random.Generator.random)
        return (chances.cumsum(axis=0)[:-1] < uniform).sum(axis=0)

    def _fixed(self, name: str, shape: tuple[int, ...], draw: Callable[..., Any]) -> np.ndarray:
        if name not in self._kept:
            rng = np.random.default_rng([self._seed, zlib.crc32(name.encode())])
            self._kept[name] = draw(rng, (*shape, self.draws), dtype=np.float32)
        return self._kept[name]


def sigmoid(x: np.ndarray) -> np.ndarray:
    """Several times faster than SciPy's `expit`, since NumPy vectorises tanh."""
    return 0.5 + 0.5 * np.tanh(0.5 * x)
