"""Searching everyone's posterior for its highest peak, and anchoring a sample of users there."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from bayes_collab.data.observations import Observations
from bayes_collab.inference.everyone.climbing import MOST_PASSES, Peak, climbed
from bayes_collab.inference.everyone.passes import Everyone, Pass
from bayes_collab.inference.everyone.sample import Sample, drawn
from bayes_collab.models.blocks import Layout
from bayes_collab.models.classes.model import ClassModel
from bayes_collab.models.classes.target import ClassTarget
from bayes_collab.models.protocol import Model
from bayes_collab.models.sites import Arrays, Position, flattened, unflattened
from bayes_collab.models.target import Cells
from bayes_collab.progress import stage

_SCOUTED_PARTS = 2  # on which a fresh start is climbed, before it meets everyone
_DISPERSAL = 1.5  # of the chains' starts, in posterior sds


class Peaks:
    """Of one model and log. `cells` are by row of the sample, which has `size` users."""

    def __init__(self, model: Model, observations: Observations, size: int, cells: Cells) -> None:
        summed = model.summed_out(observations)
        assert isinstance(summed, ClassModel)
        rows, weights = drawn(observations.table, size)
        self.users, self.layout = observations.users[rows], Layout.of(size)
        self.calls = int(observations.trials[rows].sum())  # the sample's
        self.sample = Sample(summed.target(observations, self.users, self.layout, cells, weights))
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
        return self.sample.anchored(shared, found.by_likelihood, self._strata, power)

    def starts(
        self, shared: Arrays, power: float, chains: int, rng: np.random.Generator
    ) -> list[Position]:
        """Dispersed about a peak, but less so along its ridges, which soon bend away."""
        information, prior = self.sample.metric(shared, power * self._strata)
        stiffness = np.sqrt(1 + power * self._strata.sum())
        root = np.linalg.cholesky(information + np.diag(stiffness * prior))
        shifts = solve_triangular(root.T, rng.normal(0, _DISPERSAL, (len(root), chains))).T
        return [Position(unflattened(flattened(shared) + x, shared), {}) for x in shifts]

    @cached_property
    def _strata(self) -> np.ndarray:
        return self.everyone.strata.sum(axis=0)

    def _climbed(self, start: Arrays, parts: int) -> Peak:
        strata = self.everyone.strata[:parts].sum(axis=0)
        with stage("climbing", MOST_PASSES + 1, "pass") as bar:

            def density(shared: Arrays) -> Pass:
                bar.update()
                return self.everyone.at(shared, parts)

            return climbed(density, lambda x: self.sample.metric(x, strata), start, strata.sum())
