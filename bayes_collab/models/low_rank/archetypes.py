"""The archetypes of a model whose users are blends of them, recorded as "U"."""

import numpy as np
import pandas as pd

from bayes_collab.models.archetypes import (
    MEMBERSHIP_DRAWS,
    Archetypes,
    Memberships,
    Profiles,
    RatesT,
    Shares,
    relabelled,
)
from bayes_collab.models.rates import DrawNumbers

_SHARE_USERS = 1024


class BlendedArchetypes(Archetypes[RatesT]):
    are_blends = True

    def profiles(self) -> Profiles:
        rates = relabelled(self._shared["V"], self.labels, 2)
        return rates.reshape(-1, *rates.shape[2:])

    def shares(self) -> Shares:
        """The mean blend of a sample of the users."""
        users = self._rates.users_or_strangers
        sample = users[np.random.default_rng(0).permutation(len(users))[:_SHARE_USERS]]
        return self._memberships(sample, self._rates.spread(MEMBERSHIP_DRAWS), False).mean(axis=1)

    def _memberships(self, users: pd.Index, draws: DrawNumbers, levels: bool) -> Memberships:
        return relabelled(self._rates.user_sites(users, draws, "U")["U"], self._labels[draws], 2)
