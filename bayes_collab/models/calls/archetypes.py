"""A low-rank summary of the call model's fitted rates, which has no archetypes of its own."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayes_collab.models.archetypes import Archetypes, Memberships, Profiles, Shares
from bayes_collab.models.calls.belief import columns_of
from bayes_collab.models.calls.rates import CallRates
from bayes_collab.models.rates import DrawNumbers, PerCell, spaced

_USERS, _DRAWS, _PASSES = 2048, 200, 50


class RateClusters(Archetypes[CallRates]):
    """Fuzzy c-means (Bezdek, 1981) on users' mean rates. Every user is a blend of the centres."""

    are_blends = True

    def __init__(self, rates: CallRates, rank: int) -> None:
        users = rates.users_or_strangers
        self._rates, self.rank = rates, rank
        self._people = rates.people(users[spaced(len(users), _USERS)])
        means = rates.means(self._people).astype(float)
        self._centres = means[np.argsort(-means.mean(axis=1))[spaced(len(means), 2 * rank)]]
        self._centres = np.resize(self._centres[len(means) > 1 :: 2], (rank, means.shape[1]))
        for _ in range(_PASSES):
            weights = self._blends(means) ** 1.5
            self._centres = weights.T @ means / weights.sum(axis=0)[:, None]
        self._centres = self._centres[np.argsort(-self._centres.mean(axis=1), kind="stable")]
        self._sample = self._blends(means)

    def profiles(self) -> Profiles:
        theta = columns_of(self._rates.chances(self._people, self._rates.spread(_DRAWS)))
        return (self._sample / self._sample.sum(axis=0)).T @ theta

    def shares(self) -> Shares:
        return self._sample.mean(axis=0, keepdims=True)

    def _memberships(self, users: pd.Index, draws: DrawNumbers, levels: bool) -> Memberships:
        return self._blends(self._rates.means(self._rates.people(users)))[None]

    def _blends(self, means: PerCell) -> Float[np.ndarray, "users archetypes"]:
        closeness = (((means[:, None] - self._centres) ** 2).sum(axis=2) + 1e-9) ** -2
        return closeness / closeness.sum(axis=1, keepdims=True)
