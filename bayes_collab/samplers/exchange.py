"""NumPy arrays between machines, to the last bit. Every machine must make the same calls."""

from threading import Event

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree

# Set where each machine was given users of its own, and not the same logs as the others.
OWN_USERS = Event()


def summed(values: np.ndarray) -> np.ndarray:
    return from_each(values).sum(axis=0)


def agreed(tree: PyTree) -> PyTree:
    """The first machine's values, where the others' might have been drawn or rounded otherwise."""
    return jax.tree.map(lambda leaf: from_each(np.asarray(leaf))[0], tree)


def joined(rows: np.ndarray) -> np.ndarray:
    """Every machine's rows, of which each may have its own number."""
    lengths = from_each(np.array(len(rows)))
    padded = np.zeros((max(1, lengths.max()), *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    return np.concatenate([x[:n] for x, n in zip(from_each(padded), lengths, strict=True)])


def from_each(values: np.ndarray) -> np.ndarray:
    """With a first axis for the machines. The shape must be the same on all."""
    if jax.process_count() == 1:
        return values[None]
    # As bytes, since JAX would round double precision to single.
    gathered = multihost_utils.process_allgather(values.ravel().view(np.uint8))
    return np.array(gathered).view(values.dtype).reshape(jax.process_count(), *values.shape)
