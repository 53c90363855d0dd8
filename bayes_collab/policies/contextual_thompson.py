"""Low-rank Thompson sampling with features: the Bayesian twin of REAL-Bandit."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bayes_collab.data.ids import Id
from bayes_collab.inference.fitting import NO_DATA, fit_regression
from bayes_collab.inference.gate import Gate
from bayes_collab.inference.settings import FitSettings
from bayes_collab.inference.verdict import Verdict
from bayes_collab.models.rates import spaced
from bayes_collab.models.regression.model import LowRankRegression
from bayes_collab.models.regression.target import Sums
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer, Scores
from bayes_collab.policies.contextual import ContextualPolicy
from bayes_collab.policies.features import ArmStatistics, FeatureLog
from bayes_collab.policies.ridge import ArmRidges, linear_thompson_scorer
from bayes_collab.samplers.chain import WarmStart
from bayes_collab.samplers.protocol import Sampler

_DRAWS = 128
_BLOCK = 128

_CONSEQUENCES = {
    "fallback": "This plan comes from linear Thompson sampling instead.",
    "warn": "This plan comes from the unconverged draws.",
}


@dataclass
class _Learnt:
    statistics: ArmStatistics
    ridges: ArmRidges

    def add(self, observations: FeatureLog) -> None:
        self.statistics.add(observations)
        self.ridges.add(observations)


class ContextualThompson(ContextualPolicy[_Learnt]):
    """Rewards are linear in the features, and the arms' coefficients have rank `rank`.

    The priors expect features of about unit size, and rewards that move by about `scale` with each.
    Every `choose` samples with `sampler` and checks the log likelihood, the noise variance and
    cells of the coefficients with `gate`. The fallback is linear Thompson sampling.
    """

    def __init__(
        self,
        arms: Iterable[Id],
        *,
        rank: int = 3,
        scale: float = 1.0,
        sampler: Sampler | None = None,
        gate: Gate | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(arms, seed=seed)
        self._settings = FitSettings.of(LowRankRegression(rank, scale=scale), sampler, gate)
        self._rank, self._scale = rank, scale
        self._warm: WarmStart | None = None
        self._verdict: Verdict | None = None

    @property
    def verdict(self) -> Verdict | None:
        """Of the latest choice."""
        return self._verdict

    def _new_model(self, width: int) -> _Learnt:
        # The fallback's coefficients have the prior variance of U V', which is scale^2 / rank.
        return _Learnt(
            ArmStatistics.empty(len(self.counts.arms), width),
            ArmRidges(len(self.counts.arms), width, penalty=self._rank),
        )

    def _scorer_of(self, model: _Learnt, request: Request, contexts: np.ndarray) -> Scorer:
        statistics = model.statistics
        if not statistics.pulls.any():
            self._verdict = Verdict(passed=True, reasons=(NO_DATA,))
            # The prior treats all arms alike, so each is equally likely to be drawn best.
            nothing = np.zeros((len(contexts), len(self.counts.arms)))
            return Scorer(lambda rows, *_: Scores(nothing[None, rows], nothing[rows]), "prior")

        pulls, gate = int(statistics.pulls.sum()), self._settings.gate
        sums = Sums.of(statistics.gram, statistics.moment, statistics.squares.sum(), pulls)
        draws, self._verdict, self._warm = fit_regression(
            self._settings, sums, request.arms, self._rng, warm=self._warm
        )
        gate.enforce(self._verdict, _CONSEQUENCES.get(gate.on_fail, ""))
        if not self._verdict.passed and gate.on_fail == "fallback":
            return linear_thompson_scorer(model.ridges, contexts, self._scale, "fallback")

        U, V = (draws.shared[name].reshape(-1, *draws.shared[name].shape[2:]) for name in "UV")
        mean = np.einsum("dar,dfr->af", U, V, optimize=True) / len(U)

        def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
            used = spaced(len(U), _DRAWS, int(rng.integers(len(U))))
            drawn = contexts[rows] @ V[used] @ U[used].swapaxes(1, 2)
            return Scores(drawn, contexts[rows] @ mean.T)

        return Scorer(score, "posterior", _BLOCK)
