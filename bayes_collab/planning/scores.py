"""What a policy tells the planner about its arms."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from bayes_collab.cores import in_order, streams
from bayes_collab.models.prospects import PlanStart

_ESTIMATE_WEIGHT = 5  # in calls, of a point estimate that `fixed_scorer` revises after failures
_CACHED_VALUES = 2**17  # draws are compared in pieces that fit the processor's cache


class LookAhead(NamedTuple):
    """What a calendar is planned from, where the model follows calls in order."""

    start: Callable[[np.ndarray, int], PlanStart]  # of these rows of the request, at this minute
    exploration: float  # as in `PlanStart.explored`


class Scores(NamedTuple):
    """What a policy thinks of every arm, for a block of users.

    Each user plays the best allowed arm of one of `draws`, picked at random, with ties broken at
    random. A deterministic rule gives one draw. Scores are finite.

    Two rules need no draws for their randomness, and so get exact propensities. With a
    `temperature`, an allowed arm is played with odds exp(score / temperature). With chance
    `epsilon`, a user plays a uniformly random allowed arm instead.
    """

    draws: np.ndarray  # draws x users x arms, equally likely
    expected: np.ndarray  # users x arms, the estimated chance of success
    temperature: float = 0.0
    epsilon: float = 0.0


class Scorer(NamedTuple):
    """`score(rows, failed, rng)` scores a slice of the requested users, of at most `block` rows.

    `failed` counts, per user of the slice and arm, the earlier attempts of this plan: a retry is
    dialled only if they all failed. `source` fills the plan's column of that name.

    Slices are scored on several threads at once, each with its own `rng`, which is the only random
    stream that a scorer may use. A calendar is planned from any `look_ahead` instead.
    """

    score: Callable[[slice, np.ndarray, np.random.Generator], Scores]
    source: str
    block: int = 4096
    look_ahead: LookAhead | None = None
    repeats: bool = False  # whether the simple rule may take a slot again while others are unused


def fixed_scorer(
    estimates: np.ndarray, source: str, *, scores: np.ndarray | None = None, temperature: float = 0
) -> Scorer:
    """The scorer of a rule with no posterior to condition on failed attempts.

    `estimates` and `scores` (by default the same) are users x arms. Each counts as five calls'
    evidence, so a failure lowers its arm by a sixth, and retries move on to close runners-up.
    """
    ranked = estimates if scores is None else scores

    def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
        drop = failed / (failed + _ESTIMATE_WEIGHT)
        draw, expected = (table[rows] - drop * np.abs(table[rows]) for table in (ranked, estimates))
        return Scores(draw[None], expected, temperature)

    return Scorer(score, source)


def played(
    scores: Scores, allowed: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each user's arm, its expected chance of success, and its propensity."""
    chances = choice_probabilities(scores, allowed)
    totals, each = chances.cumsum(axis=1), np.arange(len(chances))
    arm = (totals > rng.random((len(each), 1)) * totals[:, -1:]).argmax(axis=1)
    return arm, np.asarray(scores.expected)[each, arm], np.minimum(chances[each, arm], 1)


def choice_probabilities(scores: Scores, allowed: np.ndarray | None) -> np.ndarray:
    """Users x arms: the chance that each arm is played, given these draws."""
    draws, users, arms = scores.draws.shape
    chances = np.empty((users, arms))
    for rows in slices(users, max(64, _CACHED_VALUES // (draws * arms))):
        # With users last, each comparison runs along a long contiguous axis.
        piece = scores.draws[:, rows].transpose(0, 2, 1)
        piece = np.array(piece, np.result_type(piece, np.float32), order="C")
        if allowed is not None:
            ceiling = np.where(allowed[rows].T, np.inf, -np.inf).astype(piece.dtype, order="C")
            np.minimum(piece, ceiling, out=piece)
        chances[rows] = _win_shares(piece, scores.temperature).T
    if epsilon := scores.epsilon:
        uniform = 1 / arms if allowed is None else allowed / allowed.sum(axis=1, keepdims=True)
        chances = (1 - epsilon) * chances + epsilon * uniform
    return chances


def _win_shares(draws: np.ndarray, temperature: float) -> np.ndarray:
    """From draws x arms x users to arms x users."""
    best = draws.max(axis=1, keepdims=True)
    require_finite(best)
    if temperature:
        odds = np.exp((draws - best) / temperature, dtype=np.float64)
    else:
        odds = draws == best
        if np.count_nonzero(odds) == best.size:  # no ties, so small integers do
            wins = odds.view(np.uint8).sum(axis=0, dtype=np.min_scalar_type(len(best)))
            return wins / len(best)
    return np.einsum("dau,du->au", odds, 1 / odds.sum(axis=1)) / len(best)


def require_finite(scores: np.ndarray) -> None:
    if not np.isfinite(scores).all():
        raise FloatingPointError("the policy gave a score that is not finite, so there is no plan")


def slices(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def each_block(
    work: Callable[[slice, np.random.Generator], None],
    blocks: list[slice],
    rng: np.random.Generator,
    bar: tqdm | None = None,
) -> None:
    """On every core, and with a random stream for each block. `bar` counts the users."""
    jobs = list(zip(blocks, streams(rng, len(blocks)), strict=True))
    for _, rows in zip(in_order(lambda job: work(*job), jobs), blocks, strict=True):
        if bar is not None:
            bar.update(rows.stop - rows.start)
