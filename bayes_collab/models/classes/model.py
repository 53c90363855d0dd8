"""Models in which each user belongs to one of a few classes, which sum out exactly.

Such a model has only shared sites, however many users there are, and any user's rates can be drawn
exactly from a draw of those sites.
"""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int

from bayes_collab.data.counts import Counts
from bayes_collab.data.covariates import Covariates
from bayes_collab.data.observations import Observations
from bayes_collab.models.anchor import Anchor
from bayes_collab.models.archetypes import Archetypes
from bayes_collab.models.blocks import Layout
from bayes_collab.models.classes.archetypes import ClassArchetypes
from bayes_collab.models.classes.conditionals import OneBlock
from bayes_collab.models.classes.likelihood import ClassCounts, Classes
from bayes_collab.models.classes.rates import ClassRates
from bayes_collab.models.classes.target import ClassTarget
from bayes_collab.models.conditionals import Conditionals
from bayes_collab.models.covariates import Design
from bayes_collab.models.draws import Draws
from bayes_collab.models.effects_model import EffectsModel
from bayes_collab.models.protocol import CountTable, Model
from bayes_collab.models.sites import USER_PLATE
from bayes_collab.models.target import Cells
from bayes_collab.models.tracing import notice_edits

NO_CELLS = np.zeros(0, int), np.zeros(0, int)


class ClassModel(EffectsModel):
    """A subclass has only to declare its shared sites, in `classes`.

    To take covariates it also defines `loadings`, whose offsets shift the classes' log weights.
    """

    sums_out_users = True

    def __init_subclass__(cls) -> None:
        # A parent's conditionals would sample the parent's posterior.
        if "classes" in vars(cls) and "conditionals" not in vars(cls):
            cls.conditionals = Model.conditionals  # type: ignore[method-assign]
        # Nor may new conditionals, which could read the counts, be trusted on an anchored sample.
        if "conditionals" in vars(cls) and "anchored_conditionals" not in vars(cls):
            cls.anchored_conditionals = ClassModel.anchored_conditionals  # type: ignore[method-assign]

    def __call__(
        self,
        trials: CountTable,
        successes: CountTable | None = None,
        covariates: Design | None = None,
    ) -> None:
        users, arms = np.shape(trials)
        classes = self.classes(arms)
        if (offsets := self.sample_offsets(covariates)) is not None:
            classes = classes.shifted(offsets)
        with numpyro.plate(USER_PLATE, users):
            numpyro.sample("successes", ClassCounts(trials, classes), obs=successes)

    @property
    def takes_covariates(self) -> bool:
        return super().takes_covariates and self.takes_design

    def classes(self, arms: int) -> Classes:
        """Sample the shared sites, and return the classes that they make."""
        raise NotImplementedError

    def require_protocol(self, columns: int, covariates: Covariates | None = None) -> None:
        """`__call__` is known to be sound, but an outsider's `classes` may read any variable."""
        if not type(self).__module__.startswith("bayes_collab."):
            notice_edits(self, columns)

    def target(
        self,
        observations: Observations,
        users: pd.Index,
        layout: Layout,
        cells: Cells,
        weights: Float[np.ndarray, " users"] | None = None,
    ) -> ClassTarget:
        """With `weights`, these users are a sample, and each stands for so many."""
        model = self.for_observations(observations)
        target = ClassTarget.of(model, self.inputs(observations, users), layout, cells)
        return target if weights is None else target.with_anchor(Anchor.of(layout.split(weights)))

    def summed_out(self, observations: Observations) -> Self:
        return self

    def anchored_conditionals(self) -> Conditionals:
        return self._with_effects(OneBlock())

    def rates(self, observations: Observations, draws: Draws) -> ClassRates:
        model = self.for_observations(observations)
        return ClassRates(model, observations, draws)

    def archetypes(self, observations: Observations, draws: Draws) -> Archetypes:
        if not self.archetype_sites:
            return super().archetypes(observations, draws)
        return ClassArchetypes(self.rates(observations, draws), draws.generated.shared)


def in_rows(observations: Observations, rows: Int[np.ndarray, " users"]) -> Observations:
    """The counts alone, and with no search for ids."""
    table = observations.table
    table = Counts(table.users[rows], table.arms, table.trials[rows], table.successes[rows])
    return replace(observations, table=table, ordered=None)


def sample_log_weights(concentration: ArrayLike, rank: int) -> Float[Array, " rank"]:
    """Dirichlet weights as normalised Gamma variates, which treat all archetypes alike."""
    with numpyro.plate("archetype_weight", rank):
        size = numpyro.sample("size", dist.Gamma(concentration * np.ones(rank), 1.0))
    log_weights = jax.nn.log_softmax(jnp.log(size))
    numpyro.deterministic("weights", jnp.exp(log_weights))
    return log_weights
