"""Nuclear-norm completion of a users x arms matrix of success rates, from counts."""

from typing import NamedTuple

import numpy as np

_ARM_PRIOR_CALLS = 5
_TOLERANCE = 2e-3
_WARM_ITERATIONS, _COLD_ITERATIONS = 60, 200


class Completion(NamedTuple):
    """An estimate, and the solver's state for a warm start."""

    arm_means: np.ndarray  # arms; zeros when not centred
    low_rank: np.ndarray  # users x arms
    dual: np.ndarray  # users x arms

    @property
    def estimate(self) -> np.ndarray:
        """Users x arms. It may stray outside [0, 1]."""
        return self.arm_means + self.low_rank

    def for_rows(self, rows: np.ndarray) -> np.ndarray:
        """The estimate at `rows`, where -1 is a user never seen, who gets the arm means."""
        estimate = np.tile(self.arm_means, (len(rows), 1))
        estimate[rows >= 0] += self.low_rank[rows[rows >= 0]]
        return estimate


def complete(
    trials: np.ndarray,
    successes: np.ndarray,
    *,
    penalty: float = 1.0,
    centred: bool = True,
    start: Completion | None = None,
) -> Completion:
    """Minimise half the squared error of arm means + Z, plus lambda |Z|_nuclear, by ADMM.

    Lambda is `penalty` times the noise's operator norm, (sqrt(n / arms) + sqrt(n / users)) / 2 for
    n observations. `start` may lack the last users and arms.
    """
    (users, arms), total = trials.shape, int(trials.sum())
    means = arm_means(trials, successes) if centred else np.zeros(arms)
    low_rank, dual = np.zeros((users, arms)), np.zeros((users, arms))
    if not total:
        return Completion(means, low_rank, dual)
    if start is not None:
        shared = tuple(map(slice, np.minimum(start.dual.shape, dual.shape)))
        low_rank[shared], dual[shared] = start.low_rank[shared], start.dual[shared]
    weight = penalty * 0.5 * (np.sqrt(total / arms) + np.sqrt(total / users))
    step = max(0.1, 0.5 * np.sqrt(total / (users * arms)))
    residuals, curvature = successes - trials * means, trials + step
    for _ in range(_COLD_ITERATIONS if start is None else _WARM_ITERATIONS):
        fitted = (residuals + step * low_rank - dual) / curvature
        previous, low_rank = low_rank, shrink_singular_values(fitted + dual / step, weight / step)
        dual += step * (fitted - low_rank)
        if max(np.abs(fitted - low_rank).max(), np.abs(low_rank - previous).max()) < _TOLERANCE:
            break
    return Completion(means, low_rank, dual)


def arm_means(trials: np.ndarray, successes: np.ndarray) -> np.ndarray:
    """Each arm's success rate, shrunk a little towards the overall one."""
    overall = successes.sum() / trials.sum() if trials.any() else 0.5
    return (successes.sum(0) + _ARM_PRIOR_CALLS * overall) / (trials.sum(0) + _ARM_PRIOR_CALLS)


def shrink_singular_values(matrix: np.ndarray, amount: float) -> np.ndarray:
    """Lower each singular value by `amount`, to no less than 0, through the smaller Gram matrix."""
    if matrix.shape[0] < matrix.shape[1]:
        return shrink_singular_values(matrix.T, amount).T
    squares, vectors = np.linalg.eigh(matrix.T @ matrix)
    kept = squares > amount**2
    vectors, factors = vectors[:, kept], 1 - amount / np.sqrt(squares[kept])
    return (matrix @ (vectors * factors)) @ vectors.T
