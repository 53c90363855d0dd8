"""Policies that complete the matrix of success rates in phases.

All three are re-implementations from descriptions, made without the original text or code. The
outcomes that arrive between two plans count as a round, or as several if they hold several a user.
"""

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np
from scipy.cluster.vq import kmeans, vq

from bayes_collab.data.ids import Id
from bayes_collab.errors import require_number, require_whole
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer, fixed_scorer
from bayes_collab.policies.base import BasePolicy
from bayes_collab.policies.baselines.simple import uniform_scorer
from bayes_collab.policies.completion import Completion, complete


class _Phased(BasePolicy):
    """Plays at random in phase 0, and completes the matrix once in each later phase."""

    def __init__(
        self, arms: Iterable[Id], phase_length: int, penalty: float, centred: bool, seed: int
    ) -> None:
        super().__init__(arms, seed=seed)
        require_number("penalty", penalty, 0)
        self._phase_length, self._penalty, self._centred = phase_length, penalty, centred
        self._completion: Completion | None = None
        self._phase = self._rounds = self._calls = 0

    def forget(self, users: Iterable[Id]) -> None:
        super().forget(users)
        self._completion = None  # its rows are those of the counts
        self._calls = min(self._calls, int(self.counts.trials.sum()))

    def _current_phase(self) -> int:
        if arrived := int(self.counts.trials.sum()) - self._calls:
            self._rounds += max(1, arrived // len(self.counts.users))
            self._calls += arrived
        return self._rounds // self._phase_length

    def _scorer(self, request: Request) -> Scorer:
        counts, phase, fit = self.counts, self._current_phase(), self._completion
        if not phase or not counts.trials.any():
            return uniform_scorer(counts.trials, counts.successes)
        if fit is None or phase > self._phase or len(fit.arm_means) < len(counts.arms):
            fit = self._completion = complete(
                counts.trials,
                counts.successes,
                penalty=self._penalty,
                centred=self._centred,
                start=fit,
            )
            self._phase = phase
            self._begin_phase(fit)
        rows = counts.users.get_indexer(request.users)
        return self._rule(fit.for_rows(np.where(rows < len(fit.low_rank), rows, -1)))

    def _begin_phase(self, fit: Completion) -> None:
        """A hook for whatever else is settled once a phase."""

    @abstractmethod
    def _rule(self, estimates: np.ndarray) -> Scorer: ...


class GreedyMC(_Phased):
    """Explore at random for `explore` rounds, complete once, then keep to each user's best arm."""

    def __init__(
        self, arms: Iterable[Id], *, explore: int = 1, penalty: float = 1.0, seed: int = 0
    ) -> None:
        require_whole("explore", explore, 1)
        super().__init__(arms, explore, penalty, True, seed)

    def _current_phase(self) -> int:
        return min(1, super()._current_phase())

    def _rule(self, estimates: np.ndarray) -> Scorer:
        return fixed_scorer(estimates.clip(0, 1), "completion", scores=estimates)


class PhasedMC(_Phased):
    """Complete after each phase, then draw arms with odds exp(`beta` x the estimate)."""

    def __init__(
        self,
        arms: Iterable[Id],
        *,
        phase_length: int = 1,
        beta: float = 200.0,
        penalty: float = 0.6,
        centred: bool = True,
        seed: int = 0,
    ) -> None:
        require_whole("phase_length", phase_length, 1)
        require_number("beta", beta, 1e-6)
        super().__init__(arms, phase_length, penalty, centred, seed)
        self._temperature = 1 / beta

    def _rule(self, estimates: np.ndarray) -> Scorer:
        return fixed_scorer(
            estimates.clip(0, 1), "completion", scores=estimates, temperature=self._temperature
        )


class Lattice(_Phased):
    """LATTICE in a practical form: complete, cluster the rows, and play a cluster's good arms.

    Good arms are within `gap` of the cluster's best, and the gap shrinks by 30% a phase.
    """

    def __init__(
        self,
        arms: Iterable[Id],
        *,
        clusters: int = 10,
        phase_length: int = 1,
        gap: float = 0.05,
        penalty: float = 0.8,
        seed: int = 0,
    ) -> None:
        require_whole("clusters", clusters, 1)
        require_whole("phase_length", phase_length, 1)
        require_number("gap", gap, 0)
        super().__init__(arms, phase_length, penalty, True, seed)
        self._clusters, self._gap = clusters, gap
        self._centroids = np.empty((0, 0))

    def _begin_phase(self, fit: Completion) -> None:
        clusters = min(self._clusters, len(fit.low_rank))
        self._centroids, _ = kmeans(fit.estimate, clusters, iter=5, rng=self._rng)

    def _rule(self, estimates: np.ndarray) -> Scorer:
        rates = self._centroids[vq(estimates, self._centroids)[0]]
        gap = self._gap * 0.7 ** (self._phase - 1)
        good_enough = rates[:, ~self._retired].max(axis=1, keepdims=True) - gap
        return fixed_scorer(rates.clip(0, 1), "clusters", scores=np.minimum(rates, good_enough))
