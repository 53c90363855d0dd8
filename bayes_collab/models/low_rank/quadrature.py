"""A few weighted blends that stand for the whole prior of U = softmax(u), u ~ Exponential(lam).

The likelihood of n calls is a polynomial of degree n in U. So a rule that is exact up to some
degree is exact for a user with that many calls, and it stays close for far more.
"""

from functools import lru_cache
from itertools import combinations_with_replacement, product
from math import comb

import numpy as np
from jaxtyping import Float
from scipy.optimize import nnls
from scipy.special import roots_jacobi, softmax

_MOST_BLENDS = 1400
_MOST_CANDIDATES = 12_000
_DECAY = 0.4  # U is smoothest as a function of exp(-0.4 u)

Rule = tuple[Float[np.ndarray, "blends rank"], Float[np.ndarray, " blends"]]


def degree_for(rank: int, calls: float) -> int | None:
    """Enough for users with so many calls, or None if such a rule would be too large."""
    degree = 2 * int(np.ceil(1 + calls**0.5 / 3))
    is_small = comb(degree + rank - 1, degree) <= _MOST_BLENDS
    return degree if is_small and _points(rank, degree) >= max(4, degree // 2 + 1) else None


@lru_cache(maxsize=8)
def blends(lam: tuple[float, ...], degree: int) -> Rule:
    """The blends and their weights: of a fine rule's, one for each moment that is matched."""
    candidates, weights = _gauss_rule(lam, _points(len(lam), degree))
    terms = combinations_with_replacement(range(len(lam)), degree)
    powers = np.array([np.bincount(term, minlength=len(lam)) for term in terms])
    roots = weights**0.5
    basis = np.linalg.qr(roots[:, None] * np.exp(np.log(candidates + 1e-30) @ powers.T))[0]
    weights = roots * nnls(basis.T, roots @ basis, maxiter=100 * len(powers))[0]
    return candidates[weights > 0], weights[weights > 0]


def _points(rank: int, degree: int) -> int:
    return min(degree // 2 + 4, int((_MOST_CANDIDATES / rank) ** (1 / max(1, rank - 1))))


def _gauss_rule(lam: tuple[float, ...], points: int) -> Rule:
    """Given which u is least, the others exceed it by independent exponentials."""
    lines = []
    for rate in lam:
        nodes, weights = roots_jacobi(points, 0, rate / _DECAY - 1)
        excess = -np.log((1 + nodes) / 2) / _DECAY
        lines.append(np.column_stack([excess, weights / weights.sum()]))
    faces = (
        product(*lines[:least], [(0, rate / sum(lam))], *lines[least + 1 :])
        for least, rate in enumerate(lam)
    )
    grid = np.array([node for face in faces for node in face])
    return softmax(grid[..., 0], axis=1), grid[..., 1].prod(axis=1)
