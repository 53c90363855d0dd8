"""A ridge regression per arm, and Thompson sampling on it."""

import math

import numpy as np
from scipy.linalg import blas, lapack

from bayes_collab.planning.scores import Scorer, Scores
from bayes_collab.policies.features import FeatureLog

BLOCK = 512
_DRAWS = 16  # per user, and so the resolution of the propensities


class ArmRidges:
    """Ridge regressions, kept as the triangular factors of each arm's rows [x, y].

    Updating a factor costs less than factoring a Gram matrix, and holds up on unscaled features.
    """

    def __init__(self, arms: int, width: int, penalty: float) -> None:
        self.coefficients = np.zeros((arms, width))
        self._root = math.sqrt(penalty)
        # y's column is solved for with the rest, and then dropped.
        self._factors = [np.eye(width + 1, order="F") * self._root for _ in range(arms)]

    def add(self, observations: FeatureLog) -> None:
        width = self.coefficients.shape[1]
        last = np.eye(width + 1)[-1]
        for arm, features, rewards in observations.by_arm():
            rows = np.column_stack([features, rewards])
            factor = lapack.dtpqrt(0, min(8, width), self._factors[arm], rows, overwrite_a=True)[0]
            self._factors[arm] = factor
            self.coefficients[arm] = -factor[-1, -1] * blas.dtrsv(factor, last)[:-1]

    def widths(self, contexts: np.ndarray) -> np.ndarray:
        """Users x arms: sqrt(x^T (penalty I + Gram)^-1 x)."""
        padded = np.asfortranarray(np.pad(contexts, [(0, 0), (0, 1)]))
        solved = (blas.dtrsm(1.0, factor, padded, side=1)[:, :-1] for factor in self._factors)
        return np.sqrt([np.einsum("ij,ij->i", one, one) for one in solved]).T

    def log_determinant_gain(self) -> float:
        """The sum over arms of log det(I + Gram / penalty)."""
        diagonals = np.array([factor.diagonal()[:-1] for factor in self._factors])
        return max(0.0, 2 * float(np.log(np.abs(diagonals) / self._root).sum()))


def linear_thompson_scorer(
    ridges: ArmRidges, contexts: np.ndarray, noise: float, source: str
) -> Scorer:
    def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
        # One number per arm has the same law as a whole vector of coefficients times x.
        means = contexts[rows] @ ridges.coefficients.T
        draws = rng.standard_normal((_DRAWS, *means.shape))
        draws *= noise * ridges.widths(contexts[rows])
        draws += means
        return Scores(draws, means)

    return Scorer(score, source, BLOCK)
