"""A person's own uncertainty, which is not in the weights.

It follows from how far one more call would move the forecast. If a call in arm j is answered with
chance p, and the chance in arm k a few days on is p1 after an answer and p0 after a miss, the
person's two rates have the covariance p (1 - p) (p1 - p0).
"""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

from bayes_collab.models.calls.design import first_chances, first_terms
from bayes_collab.models.calls.people import People
from bayes_collab.models.calls.summary import F32, Result
from bayes_collab.models.calls.terms import Weights
from bayes_collab.models.calls.timing import ROUND_BREAK, Timing
from bayes_collab.models.calls.weights import ANSWER, ENGAGEMENT, UNREACHABLE, Regressions
from bayes_collab.models.rates import Belief, PerCell, PerDraw

Covariance = Float[np.ndarray, "users arms arms"]
_MOST_CORRELATION = 0.9  # of two calls' latent normals


def own_correlations(
    later: People, weights: Mapping[str, Weights], shape: Regressions, timing: Timing
) -> dict[str, Covariance]:
    """Between the outcomes of two calls in any two arms, by site. `later` is from `next_round`."""
    terms, users = first_terms(later, shape, timing), len(later.minute)
    chances = {site: first_chances(terms, own) for site, own in weights.items()}
    told = chances[UNREACHABLE].ravel() if UNREACHABLE in chances else None
    yes, no = np.ones(shape.arms * users, F32), np.zeros(shape.arms * users, F32)
    miss = (
        Result(no, yes, no, no, no, no) if told is None else Result(no, yes, 1 - told, told, no, no)
    )
    pairs = {
        ANSWER: (Result(yes, no, no, no, no, no), miss),
        ENGAGEMENT: (Result(yes, no, no, no, yes, no), Result(yes, no, no, no, no, yes)),
    }

    def after(site: str, result: Result) -> Float[np.ndarray, "asked called users"]:
        called = later.take(np.tile(np.arange(users), shape.arms))
        called.call(np.repeat(np.arange(shape.arms), users), result)
        called.wait(called.minute + min(timing.period, ROUND_BREAK))
        terms = first_terms(called, shape, timing)
        return first_chances(terms, weights[site]).reshape(shape.arms, shape.arms, users)

    found = {}
    for site in pairs.keys() & weights.keys():
        sd = np.sqrt(chances[site] * (1 - chances[site])).clip(1e-4)
        moves = (after(site, pairs[site][0]) - after(site, pairs[site][1])) * sd / sd[:, None]
        values, vectors = np.linalg.eigh((moves + moves.swapaxes(0, 1)).T / 2)
        found[site] = vectors * values.clip(0)[:, None] @ vectors.mT
    return found


class CallBelief(Belief):
    """`chances` are by site, as draws x users x arms. Around each, a person's is probit-normal."""

    def __init__(
        self, chances: Mapping[str, PerDraw], correlations: Mapping[str, Covariance]
    ) -> None:
        self._chances, self._correlations = chances, correlations
        self._means = columns_of(chances)
        self.mean = self._means.mean(axis=0)

    def variance(self) -> PerCell:
        return np.einsum("uaa->ua", self.covariance())

    def covariance(self) -> Float[np.ndarray, "users columns columns"]:
        means = {site: x.mean(axis=0) for site, x in self._chances.items()}
        own = {x: self._correlations[x] * _outer(np.sqrt(p * (1 - p))) for x, p in means.items()}
        within = own[ANSWER]
        if ENGAGEMENT in own:
            mixed = within * means[ENGAGEMENT][:, None]
            both = (within + _outer(means[ANSWER])) * own[ENGAGEMENT]
            both += within * _outer(means[ENGAGEMENT])
            within = np.block([[within, mixed], [mixed.mT, both]])
        gaps = (self._means - self.mean).transpose(1, 2, 0)
        return within + gaps @ gaps.mT / gaps.shape[2]

    def draws(self, count: int, rng: np.random.Generator) -> PerDraw:
        return self.drawn(rng.integers(len(self._means), size=(count, len(self.mean))), rng)

    def conditional_means(self, count: int, rng: np.random.Generator) -> PerDraw:
        return self._means[rng.permutation(len(self._means))[:count]]

    def drawn(self, picks: np.ndarray, rng: np.random.Generator) -> PerDraw:
        """Theta under these of the draws, which are given for each user or for all."""
        found = {}
        for site, chances in self._chances.items():
            variance = np.einsum("uaa->ua", self._correlations[site]).clip(1e-9)
            values, vectors = np.linalg.eigh(self._correlations[site] / _outer(np.sqrt(variance)))
            noise = rng.standard_normal((len(variance), len(picks), variance.shape[1]), F32)
            noise = (noise @ (vectors * np.sqrt(values.clip(0))[:, None]).mT).swapaxes(0, 1)
            share = _latent_correlation(chances.mean(axis=0), variance)
            centre = ndtri(chances[picks, np.arange(len(variance))])
            found[site] = ndtr((centre + np.sqrt(share) * noise) / np.sqrt(1 - share)).astype(F32)
        return columns_of(found)


def columns_of(chances: Mapping[str, np.ndarray]) -> np.ndarray:
    """Pick-up, and then any engagement, along the last axis."""
    if ENGAGEMENT not in chances:
        return chances[ANSWER]
    return np.concatenate([chances[ANSWER], chances[ANSWER] * chances[ENGAGEMENT]], axis=-1)


def _latent_correlation(chance: PerCell, correlation: PerCell) -> PerCell:
    """That of two normals whose signs have this one. It inverts the tetrachoric series."""
    chance = chance.astype(float).clip(1e-6, 1 - 1e-6)
    square = ndtri(chance) ** 2
    wanted = correlation * chance * (1 - chance) * 2 * np.pi * np.exp(square)
    second, third, found = square / 2, (square - 1) ** 2 / 6, wanted.clip(0, _MOST_CORRELATION)
    for _ in range(6):
        excess = found * (1 + found * (second + found * third)) - wanted
        found = (found - excess / (1 + found * (2 * second + 3 * found * third))).clip(
            0, _MOST_CORRELATION
        )
    return found


def _outer(values: PerCell) -> Covariance:
    return values[:, :, None] * values[:, None]
