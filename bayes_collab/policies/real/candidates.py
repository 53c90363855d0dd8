"""The candidate filter: an unbiased, rough estimate rules arms out, and a finer one picks."""

import numpy as np


def filtered_scores(
    rough: np.ndarray, fine: np.ndarray, margin: float | np.ndarray, allowed: np.ndarray | None
) -> np.ndarray:
    """`fine`, with arms more than `margin` below the best allowed `rough` value moved to the end.

    They keep their order among themselves, for when a capacity fills every candidate.
    """
    best = (rough if allowed is None else np.where(allowed, rough, -np.inf)).max(axis=1)
    spread = np.ptp(fine, axis=1, keepdims=True)
    return fine - (rough < (best - margin)[:, None]) * np.where(spread > 0, 2 * spread, 1)
