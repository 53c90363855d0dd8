"""Metropolis jumps between the modes that separate chains have found.

Each chain's draws are summarised by a normal distribution. A jump standardises a point by one of
these normals and maps it through another. It is accepted on the true posterior, so a chain leaves
a light mode for good only if that mode really is light, and modes of like mass are both visited.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax

from bayes_collab.models.sites import Arrays, flattened, unflattened

_TRIAL_DRAWS = 50  # held out of each normal, to measure how often its jumps would be accepted
_DRAWS_A_DIMENSION = 2
_LEAST_ACCEPTANCE = 0.02
_RIDGE = 1e-6
_ROUNDING = 0.5  # of a log density in single precision, generously

Point = Float[np.ndarray, " shared"]
Points = Float[np.ndarray, "draws shared"]
Matrix = Float[np.ndarray, "shared shared"]
Density = Callable[[Arrays], tuple[float, Arrays]]  # the log posterior, and its gradient


@dataclass(frozen=True)
class Jumps:
    density: Density
    means: Float[np.ndarray, "modes shared"]
    roots: Float[np.ndarray, "modes shared shared"]  # Cholesky factors of the covariances
    inverse_roots: Float[np.ndarray, "modes shared shared"]

    @classmethod
    def between(cls, chains: Sequence[Arrays], density: Density) -> Self | None:
        """From each chain's draws. None if there is no mode that all the others can jump to."""
        draws = [_split(chain) for chain in chains]
        if len(draws[0]) - _TRIAL_DRAWS < _DRAWS_A_DIMENSION * len(flattened(draws[0][0])):
            return None
        means, roots = [], []
        for chain in draws:
            points = np.array([flattened(sites) for sites in chain[:-_TRIAL_DRAWS]])
            gradients = np.array([flattened(density(sites)[1]) for sites in chain[:-_TRIAL_DRAWS]])
            if not np.isfinite(gradients).all() or not np.ptp(points, axis=0).all():
                return None  # a stuck chain marks no mode
            means.append(points.mean(axis=0))
            roots.append(np.linalg.cholesky(_covariance(points, gradients)))
        jumps = cls(density, np.array(means), np.array(roots), np.linalg.inv(roots))

        def acceptance(source: int, goal: int) -> float:
            trials = draws[source][-_TRIAL_DRAWS:]
            return float(np.mean([jumps._proposal(sites, source, goal)[1] for sites in trials]))

        modes = range(len(chains))
        for goal in modes:
            if all(acceptance(x, goal) >= _LEAST_ACCEPTANCE for x in modes if x != goal):
                return jumps
        return None

    def attempt(self, sites: Arrays, rng: np.random.Generator) -> Arrays:
        """One Metropolis step, from the mode that the point seems to be in to any other."""
        count = len(self.means)
        source = rng.choice(count, p=np.exp(self._log_membership(flattened(sites))))
        goal = (source + int(rng.integers(1, count))) % count
        proposal, chance = self._proposal(sites, source, goal)
        return proposal if rng.random() < chance else sites

    def _proposal(self, sites: Arrays, source: int, goal: int) -> tuple[Arrays, float]:
        """Also the chance of accepting it."""
        point = flattened(sites)
        standard = self.inverse_roots[source] @ (point - self.means[source])
        moved = self.means[goal] + self.roots[goal] @ standard
        proposal = unflattened(moved, sites)
        gain = self.density(proposal)[0] - self.density(sites)[0]
        gain += self._log_membership(moved)[goal] - self._log_membership(point)[source]
        gain += self._log_volumes[goal] - self._log_volumes[source]
        return proposal, float(np.exp(min(gain, 0))) if np.isfinite(gain) else 0.0

    @property
    def _log_volumes(self) -> Float[np.ndarray, " modes"]:
        return np.log(np.einsum("kaa->ka", self.roots)).sum(axis=1)

    def _log_membership(self, point: Point) -> Float[np.ndarray, " modes"]:
        standard = np.einsum("kab,kb->ka", self.inverse_roots, point - self.means)
        return log_softmax(-(standard**2).sum(axis=1) / 2 - self._log_volumes)


def aligned(chains: Sequence[Arrays], labelled: Sequence[str], density: Density) -> list[Arrays]:
    """Each chain's draws with its archetypes in the first chain's order, so that jumps are short.

    `labelled` names the sites whose first axis runs over archetypes. A chain keeps its own order
    if the prior tells the archetypes apart.
    """
    if not (labelled := [name for name in labelled if name in chains[0]]):
        return list(chains)

    def profiles(chain: Arrays) -> Float[np.ndarray, "archetypes values"]:
        return np.column_stack(
            [chain[x].mean(axis=0).reshape(chain[x].shape[1], -1) for x in labelled]
        )

    def relabelled(chain: Arrays) -> Arrays:
        distances = ((profiles(chains[0])[:, None] - profiles(chain)) ** 2).sum(axis=2)
        order = linear_sum_assignment(distances)[1]
        moved = chain | {name: chain[name][:, order] for name in labelled}
        change = density(last_draw(moved))[0] - density(last_draw(chain))[0]
        return moved if abs(change) < _ROUNDING else chain

    return [relabelled(chain) for chain in chains]


def last_draw(chain: Arrays) -> Arrays:
    return {name: values[-1] for name, values in chain.items()}


def _covariance(points: Points, gradients: Points) -> Matrix:
    """The geometric mean of the points' covariance and the inverse of the gradients'.

    The errors of the two cancel, and for a normal it is exact with hardly more draws than
    dimensions. Either alone is too noisy for a jump to be accepted.
    """
    ridge = _RIDGE * np.eye(points.shape[1])
    spread, stiffness = (np.cov(x, rowvar=False) + ridge for x in (points, gradients))
    root, inverse_root = _power(stiffness, 0.5), _power(stiffness, -0.5)
    return inverse_root @ _power(root @ spread @ root, 0.5) @ inverse_root


def _power(matrix: Matrix, exponent: float) -> Matrix:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, _RIDGE) ** exponent @ vectors.T


def _split(chain: Arrays) -> list[Arrays]:
    return [dict(zip(chain, values, strict=True)) for values in zip(*chain.values(), strict=True)]
