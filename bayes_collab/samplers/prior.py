"""Independent draws of the shared sites from the prior, for when there is nothing to fit."""

from functools import partial

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray, PyTree

from bayes_collab.data.observations import Observations
from bayes_collab.models.draws import Draws, GeneratedQuantities
from bayes_collab.models.protocol import Model
from bayes_collab.models.sites import Sites
from bayes_collab.models.tracing import trace_at

_CHAINS, _DRAWS = 4, 1024


def prior_draws(model: Model, observations: Observations, rng: np.random.Generator) -> Draws:
    """`model` is lined up with the observations. One stranger stands in for all users."""
    inputs = {} if model.reads_order else model.inputs(observations, pd.RangeIndex(1))
    seed = np.int32(rng.integers(2**31))
    shared, values = jax.tree.map(
        lambda leaf: np.asarray(leaf).reshape(_CHAINS, _DRAWS, *leaf.shape[1:]),
        _draw(model, inputs, seed),
    )
    nothing = np.empty((_CHAINS, _DRAWS, 0))
    return Draws(GeneratedQuantities(values, nothing, nothing, nothing), {}, shared, {})


@partial(jax.jit, static_argnums=0)
def _draw(model: Model, inputs: PyTree, seed: Array) -> tuple[Sites, Sites]:
    def one(key: PRNGKeyArray) -> tuple[Sites, Sites]:
        trace = trace_at(model, inputs, {}, key=key)
        return trace.position().shared, trace.values(per_user=False)

    return jax.vmap(one)(jax.random.split(jax.random.key(seed), _CHAINS * _DRAWS))
