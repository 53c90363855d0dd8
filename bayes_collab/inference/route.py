"""Whose calls a fit's sampler reads. That is chosen here, once a fit."""

from dataclasses import dataclass
from math import ceil
from typing import Literal, Self

import jax
import numpy as np

from bayes_collab.data.counts import Counts
from bayes_collab.data.observations import Observations
from bayes_collab.errors import InputError
from bayes_collab.inference.settings import FitSettings
from bayes_collab.models.blocks import Layout
from bayes_collab.models.classes.model import in_rows
from bayes_collab.models.optional import CanSumOut
from bayes_collab.models.rates import random_rows
from bayes_collab.models.tracing import trace_at
from bayes_collab.samplers.peers import ALONE, Peers

# A sample stands in for everyone only if it has several users for each shared value.
_LEAST_SAMPLE, _LARGEST_SAMPLE, _USERS_A_VALUE = 2048, 16_384, 8
_CANNOT_SPLIT = (
    "processes with users of their own need --max-users all, and a model whose users sum out, "
    "with at most 2,048 shared values. Otherwise fit on one machine"
)


@dataclass(frozen=True)
class Route:
    """The sampler reads about `size` users.

    - "everyone": all of them.
    - "sample": a random sample, fitted exactly. Each machine draws `size` of its own users.
    - "anchored": a weighted sample, corrected by passes over all the users of all the machines.
    """

    kind: Literal["everyone", "sample", "anchored"]
    size: int
    peers: Peers = ALONE

    @classmethod
    def of(cls, settings: FitSettings, observations: Observations, peers: Peers = ALONE) -> Self:
        if peers.count > 1:
            return cls._across(peers, settings, observations)
        model, users, most = settings.model, len(observations.users), settings.max_users
        if most is None and users > model.most_exact_users:
            size = _anchored_size(settings, observations)
            if size and size <= min(_LARGEST_SAMPLE, users / 2):
                return cls("anchored", size)
            if size and size > _LARGEST_SAMPLE:
                most = _LARGEST_SAMPLE
        if most is None and (calls := len(observations.ordered or ())) > model.most_calls:
            most = max(1, int(users * model.most_calls / calls))
        if most is None or users <= most or not model.sums_out_users:
            return cls("everyone", users)
        return cls("sample", most)

    @classmethod
    def _across(cls, peers: Peers, settings: FitSettings, observations: Observations) -> Self:
        """Every machine comes to the same kind, or raises."""
        model, own, most = settings.model, len(observations.users), settings.max_users
        if model.reads_order:
            users, calls = peers.summed(np.array([own, len(observations.ordered or ())]))
            share = most / users if most else model.most_calls / calls
            return cls("sample", ceil(share * own), peers)
        size = 0 if most else _anchored_size(settings, observations)
        if peers.summed(np.array(not 0 < size <= _LARGEST_SAMPLE)):
            raise InputError(_CANNOT_SPLIT)
        return cls("anchored", size, peers)

    def fitted(self, observations: Observations) -> Counts:
        """The counts of the users who inform the shared sites."""
        if self.kind != "sample":
            return observations.table
        return in_rows(observations, random_rows(len(observations.users), self.size)).table


def _anchored_size(settings: FitSettings, observations: Observations) -> int:
    """How many users it takes to stand in for everyone, or 0 if the model's do not sum out."""
    declared = settings.model
    if not isinstance(declared, CanSumOut) or not (summed := declared.summed_out(observations)):
        return 0
    model = summed.for_observations(observations)
    inputs = model.inputs(observations, observations.users[:1])
    sites = jax.eval_shape(lambda: trace_at(model, inputs, {}).position().shared)
    values = sum(site.size for site in sites.values())
    layout = Layout.of(max(_LEAST_SAMPLE, _USERS_A_VALUE * values))
    return layout.blocks * layout.size
