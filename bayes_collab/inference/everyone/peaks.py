"""Searching everyone's posterior for its highest peak, and anchoring a sample of users there."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from bayes_collab.data.observations import Observations
from bayes_collab.inference.everyone.climbing import MOST_PASSES, Peak, climbed
from bayes_collab.inference.everyone.passes import PART_USERS, Everyone, Pass
from bayes_collab.inference.everyone.pooling import pooled_sample
from bayes_collab.inference.everyone.sample import Sample, drawn
from bayes_collab.models.blocks import Layout
from bayes_collab.models.classes.model import ClassModel
from bayes_collab.models.classes.target import ClassTarget
from bayes_collab.models.protocol import Model
from bayes_collab.models.sites import Arrays, Position, flattened, unflattened
from bayes_collab.models.target import Cells
from bayes_collab.progress import stage
from bayes_collab.samplers import exchange

_SCOUTED_PARTS = 2  # on which a fresh start is climbed, before it meets everyone
_USERS_A_FOLLOWED = 4
_DISPERSAL = 1.5  # of the chains' starts, in posterior sds


class Peaks:
    """Of one model and log.

    Attributes:
        users: Those of the sample, which has about `size`.
        cells: Those that the gate monitors, by row of the sample. `monitor` picks them by shape.
    """

    def __init__(
        self,
        model: Model,
        observations: Observations,
        size: int,
        monitor: Callable[[tuple[int, int]], Cells],
    ) -> None:
        summed = model.summed_out(observations)
        assert isinstance(summed, ClassModel)
        if exchange.OWN_USERS.is_set():
            source, weights = pooled_sample(observations, size)
            self.users = source.users
        else:
            source, (rows, weights) = observations, drawn(observations.table, size)
            self.users = observations.users[rows]
        self.layout = Layout.of(len(self.users))
        self.cells = exchange.agreed(monitor((len(self.users), len(source.table.arms))))
        self.calls = int(source.table.for_users(self.users).trials.sum())
        self.sample = Sample(summed.target(source, self.users, self.layout, self.cells, weights))
        self.everyone = Everyone(summed, observations)

    def highest(self, fresh: Sequence[Arrays], earlier: Arrays | None) -> Peak:
        """The best that is found from draws on the sample alone, and from the last round's."""
        scouted = [self._climbed(start, _SCOUTED_PARTS).shared for start in fresh]
        heights = [self.everyone.at(shared).log_likelihood for shared in scouted]
        if earlier is not None:
            peak = self._climbed(earlier, self.everyone.parts)
            if peak.found.log_likelihood >= max(heights):
                return peak
        return self._climbed(scouted[int(np.argmax(heights))], self.everyone.parts)

    def target(self, shared: Arrays, found: Pass, power: float) -> ClassTarget:
        """Everyone's posterior near this point, with their likelihood raised to `power`."""
        return self.sample.anchored(shared, found.by_likelihood, self._strata, self._powers(power))

    def starts(
        self, shared: Arrays, power: float, chains: int, rng: np.random.Generator
    ) -> list[Position]:
        """Dispersed about a peak, but less so along its ridges, which soon bend away."""
        information, prior = self.sample.metric(shared, self._powers(power) * self._strata)
        stiffness = np.sqrt(1 + power * self._strata.sum())
        root = np.linalg.cholesky(information + np.diag(stiffness * prior))
        shifts = solve_triangular(root.T, rng.normal(0, _DISPERSAL, (len(root), chains))).T
        return [Position(unflattened(flattened(shared) + x, shared), {}) for x in shifts]

    @property
    def counted(self) -> int:
        """The users who have had calls, on all machines."""
        return int(self._strata[1:].sum())

    @property
    def highest_power(self) -> float:
        """Below 1 where a few users' calls in order are all that explain very many users' counts.

        The posterior is then a ridge too thin to sample, along which only the few can tell.
        """
        followed = self._strata[2]
        return (
            min(1, _USERS_A_FOLLOWED * max(followed, PART_USERS) / self.counted) if followed else 1
        )

    def _powers(self, power: float) -> np.ndarray:
        """By stratum. None is worth over `power` of everyone, and a small one keeps its say."""
        return np.minimum(1, power * self.counted / np.maximum(self._strata, 1))

    @cached_property
    def _strata(self) -> np.ndarray:
        return self.everyone.strata.sum(axis=0)

    def _climbed(self, start: Arrays, parts: int) -> Peak:
        strata = self.everyone.strata[:parts].sum(axis=0)
        with stage("climbing", MOST_PASSES + 1, "pass") as bar:

            def density(shared: Arrays) -> Pass:
                found = self.everyone.at(shared, parts)
                if not bar.n:  # compiling says nothing of the time left
                    bar.unpause()
                bar.update()
                return found

            return climbed(density, lambda x: self.sample.metric(x, strata), start, strata.sum())
