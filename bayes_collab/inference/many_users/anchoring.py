"""Searching everyone's posterior for its highest mode, and anchoring a sample of users there."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import solve_triangular

from bayes_collab.data.observations import Observations
from bayes_collab.inference.many_users.full_data import Evaluation, FullData
from bayes_collab.inference.many_users.optimising import MOST_PASSES, Mode, nearest_mode
from bayes_collab.inference.many_users.pooling import pooled_sample
from bayes_collab.inference.many_users.sample import WeightedSample, priority_sample
from bayes_collab.inference.route import Route
from bayes_collab.models.blocks import Layout
from bayes_collab.models.classes.model import ClassModel
from bayes_collab.models.classes.target import ClassTarget
from bayes_collab.models.optional import CanSumOut
from bayes_collab.models.protocol import Model
from bayes_collab.models.sites import Arrays, Position, flattened, unflattened
from bayes_collab.models.target import Cells
from bayes_collab.progress import stage

_TRIAL_PARTS = 2  # on which a fresh start is optimised, before it meets everyone
_DISPERSAL = 1.5  # of the chains' starts, in posterior sds


class AnchoredPosterior:
    """Of one model and log.

    Attributes:
        users: Those of the sample.
        cells: Those that the gate monitors, by row of the sample. `pick_cells` is given its shape.
        called: How many users have had calls, on all the machines.
    """

    def __init__(
        self,
        model: Model,
        observations: Observations,
        route: Route,
        pick_cells: Callable[[tuple[int, int]], Cells],
    ) -> None:
        assert isinstance(model, CanSumOut)
        summed, self.peers = model.summed_out(observations), route.peers
        assert isinstance(summed, ClassModel)
        if self.peers.count > 1:
            source, weights = pooled_sample(observations, route.size, self.peers)
            self.users = source.users
        else:
            rows, weights = priority_sample(observations.table, route.size)
            source, self.users = observations, observations.users[rows]
        self.layout = Layout.of(len(self.users))
        self.cells = self.peers.agreed(pick_cells((len(self.users), len(source.table.arms))))
        self.calls = int(source.table.for_users(self.users).trials.sum())
        target = summed.target(source, self.users, self.layout, self.cells, weights)
        self.sample = WeightedSample(target)
        self.full_data = FullData(summed, observations, self.peers)
        self.called = int(self.full_data.called.sum())

    def highest_mode(self, fresh: Sequence[Arrays], earlier: Arrays | None) -> Mode:
        """The best that is found from draws on the sample alone, and from the last round's."""
        tried = [self._mode_near(start, _TRIAL_PARTS).shared for start in fresh]
        heights = [self.full_data.at(shared).log_likelihood for shared in tried]
        if earlier is not None:
            mode = self._mode_near(earlier)
            if mode.found.log_likelihood >= max(heights):
                return mode
        return self._mode_near(tried[int(np.argmax(heights))])

    def target(self, shared: Arrays, found: Evaluation, power: float) -> ClassTarget:
        """Everyone's posterior near this point, with their likelihood raised to `power`."""
        return self.sample.anchored(shared, found.by_likelihood, self.called, power)

    def starts(
        self, shared: Arrays, power: float, chains: int, rng: np.random.Generator
    ) -> list[Position]:
        """Dispersed about a mode, but less so along its ridges, which soon bend away."""
        information, prior = self.sample.metric(shared, power * self.called)
        stiffness = np.sqrt(1 + power * self.called)
        root = np.linalg.cholesky(information + np.diag(stiffness * prior))
        shifts = solve_triangular(root.T, rng.normal(0, _DISPERSAL, (len(root), chains))).T
        return [Position(unflattened(flattened(shared) + x, shared), {}) for x in shifts]

    def _mode_near(self, start: Arrays, parts: int | None = None) -> Mode:
        users = self.full_data.called[:parts].sum()
        with stage("climbing", MOST_PASSES + 1, "pass") as bar:

            def density(shared: Arrays) -> Evaluation:
                found = self.full_data.at(shared, parts)
                if not bar.n:  # compiling says nothing of the time left
                    bar.unpause()
                bar.update()
                return found

            return nearest_mode(
                density, lambda point: self.sample.metric(point, users), start, users, self.peers
            )
