"""OFUL and linear Thompson sampling: a separate linear model for each arm, with its uncertainty."""

import math
from collections.abc import Iterable

import numpy as np

from bayes_collab.data.ids import Id
from bayes_collab.errors import require_number
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer, Scores
from bayes_collab.policies.contextual import ContextualPolicy
from bayes_collab.policies.ridge import BLOCK, ArmRidges, linear_thompson_scorer


class OFUL(ContextualPolicy[ArmRidges]):
    """Optimism under a confidence ellipsoid (Abbasi-Yadkori, Pal and Szepesvari, 2011).

    The arms are stacked into one vector, whose length is at most `bound`. `noise` is the rewards'
    s.d., and `delta` the chance that the ellipsoid misses. `scale` multiplies its radius: 1 is the
    published rule, and far less usually does better.
    """

    def __init__(
        self,
        arms: Iterable[Id],
        *,
        noise: float = 1.0,
        bound: float = 1.0,
        penalty: float = 1.0,
        delta: float = 1e-4,
        scale: float = 1.0,
        seed: int = 0,
    ) -> None:
        super().__init__(arms, seed=seed)
        for name, value in {"noise": noise, "bound": bound, "scale": scale}.items():
            require_number(name, value, 0)
        require_number("penalty", penalty, 1e-12)
        require_number("delta", delta, 1e-300, 1)
        self._noise, self._bound, self._penalty = noise, bound, penalty
        self._delta, self._scale = delta, scale

    def _new_model(self, width: int) -> ArmRidges:
        return ArmRidges(len(self.counts.arms), width, self._penalty)

    def _scorer_of(self, model: ArmRidges, request: Request, contexts: np.ndarray) -> Scorer:
        surprise = model.log_determinant_gain() - 2 * math.log(self._delta)
        radius = self._noise * math.sqrt(surprise) + math.sqrt(self._penalty) * self._bound

        def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
            means = contexts[rows] @ model.coefficients.T
            return Scores(
                (means + self._scale * radius * model.widths(contexts[rows]))[None], means
            )

        return Scorer(score, "optimistic", BLOCK)


class LinearThompson(ContextualPolicy[ArmRidges]):
    """Thompson sampling with independent N(0, prior_sd^2) coefficients and a known `noise` s.d."""

    def __init__(
        self, arms: Iterable[Id], *, prior_sd: float = 1.0, noise: float = 1.0, seed: int = 0
    ) -> None:
        super().__init__(arms, seed=seed)
        require_number("prior_sd", prior_sd, 1e-12)
        require_number("noise", noise, 1e-12)
        self._prior_sd, self._noise = prior_sd, noise

    def _new_model(self, width: int) -> ArmRidges:
        return ArmRidges(len(self.counts.arms), width, (self._noise / self._prior_sd) ** 2)

    def _scorer_of(self, model: ArmRidges, request: Request, contexts: np.ndarray) -> Scorer:
        return linear_thompson_scorer(model, contexts, self._noise, "posterior")
