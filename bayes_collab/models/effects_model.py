"""The base of the models whose users' priors are shifted by covariates."""

from copy import copy
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from bayes_collab.data.observations import Observations
from bayes_collab.errors import InputError
from bayes_collab.models.conditionals import Conditionals
from bayes_collab.models.covariates import Design, terms_of
from bayes_collab.models.effects import Effects, Offsets, WithEffects
from bayes_collab.models.protocol import Model


@dataclass(frozen=True, eq=False, repr=False)
class EffectsModel(Model):
    """A subclass takes covariates, as a Design, by defining `loadings`."""

    # Not a setting: `for_observations` sets it.
    effects: Effects | None = field(default=None, init=False, repr=False)

    def loadings(self) -> dict[str, np.ndarray]:
        """By group of effects: a matrix from the effects to a user's offsets. See `Effects`."""
        return {}

    @property
    def takes_design(self) -> bool:  # type: ignore[override]
        return bool(self.loadings())

    def for_observations(self, observations: Observations) -> Self:
        model = copy(super().for_observations(observations))
        if observations.covariates is not None and (loadings := self.loadings()):
            groups = tuple(  # of tuples, since a model must be hashable
                (name, tuple(map(tuple, np.atleast_2d(x).tolist()))) for name, x in loadings.items()
            )
            vars(model)["effects"] = Effects(terms_of(observations.covariates), groups)
        return model

    def sample_offsets(self, covariates: Design | Offsets | None) -> Offsets | None:
        """Sample the covariates' effects, if there are any, and return each user's offsets."""
        if self.effects is None:
            if covariates is not None:
                raise InputError(f"pass covariates to fit, and not to {self.description} itself")
            return None
        sites = self.effects.sample()
        return None if covariates is None else self.effects.offsets(sites, covariates)

    def _with_effects(self, conditionals: Conditionals) -> Conditionals:
        return conditionals if self.effects is None else WithEffects(conditionals, self.effects)
