"""A model's sites, which are either shared or per user."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

USER_PLATE = "user"

# Pass as a positive site's `infer` to sample softplus^-1(x) and not log(x). An exponential tail
# then has a bounded gradient, which lets every sampler take larger steps.
SOFTPLUS = {"softplus": True}

Sites = dict[str, Array]  # while sampling
Arrays = dict[str, np.ndarray]  # once kept


class Position(NamedTuple):
    """A chain's point, in unconstrained space."""

    shared: dict[str, PyTree]  # JAX's arrays, or NumPy's for a start
    local: dict[str, PyTree]  # the per-user sites, as blocks x users x ...


def flattened(sites: Arrays | Position) -> Float[np.ndarray, " values"]:
    """In the order of JAX's `ravel_pytree`, and in double precision."""
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(sites)], dtype=np.float64)


def unflattened(point: Float[np.ndarray, " values"], like: Arrays) -> Arrays:
    names = sorted(like)
    parts = np.split(point, np.cumsum([like[name].size for name in names])[:-1])
    return {
        name: part.reshape(like[name].shape).astype(like[name].dtype)
        for name, part in zip(names, parts, strict=True)
    }
