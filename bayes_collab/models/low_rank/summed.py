"""LowRankMixture for many users, with each one's blend summed out by quadrature."""

from dataclasses import dataclass
from typing import Protocol

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from bayes_collab.data.observations import Observations
from bayes_collab.models.archetypes import Memberships, relabelled
from bayes_collab.models.classes.likelihood import Classes
from bayes_collab.models.classes.model import ClassModel
from bayes_collab.models.classes.rates import ClassRates
from bayes_collab.models.draws import Draws
from bayes_collab.models.low_rank.archetypes import BlendedArchetypes
from bayes_collab.models.low_rank.quadrature import blends
from bayes_collab.models.rates import DrawNumbers
from bayes_collab.models.sites import Arrays


class DeclaresArchetypes(Protocol):
    def __hash__(self) -> int: ...

    def sample_archetypes(self, arms: int) -> Float[Array, "rank arms"]: ...


@dataclass(frozen=True)
class SummedBlends(ClassModel):
    """Each blend of the rule is a class, so a pass over the users is a product of matrices."""

    declared: DeclaresArchetypes
    lam: tuple[float, ...]
    degree: int

    def __post_init__(self) -> None:
        """The declared model has checked its settings."""

    def classes(self, arms: int) -> Classes:
        U, weights = blends(self.lam, self.degree)
        return Classes(jnp.log(weights), jnp.matmul(U, self.declared.sample_archetypes(arms)))

    def rates(self, observations: Observations, draws: Draws) -> "SummedRates":
        return SummedRates(self, observations, draws)


class SummedRates(ClassRates):
    def __init__(self, model: SummedBlends, observations: Observations, draws: Draws) -> None:
        super().__init__(model, observations, draws)
        self.blends = blends(model.lam, model.degree)[0].astype(np.float32)

    def user_sites(self, users: pd.Index, draws: DrawNumbers, only: str | None = None) -> Arrays:
        totals = self.membership(users, draws).cumsum(axis=2)[..., :-1]
        uniform = np.random.default_rng(0).random((*totals.shape[:2], 1))
        return {"U": self.blends[(totals < uniform).sum(axis=2)]}


class SummedArchetypes(BlendedArchetypes[SummedRates]):
    def _memberships(self, users: pd.Index, draws: DrawNumbers, levels: bool) -> Memberships:
        means = self._rates.membership(users, draws) @ self._rates.blends
        return relabelled(means, self._labels[draws], 2)
