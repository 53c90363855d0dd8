"""NumPy arrays between machines, to the last bit. Every machine must make the same calls."""

import json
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
    rows = joined(jax.tree.map(lambda leaf: np.asarray(leaf)[None], tree))
    return jax.tree.map(lambda leaf: leaf[0], rows)


def joined(rows: PyTree) -> PyTree:
    """Every machine's rows, of which each may have its own number, the same in all its arrays."""
    if jax.process_count() == 1:
        return rows
    # In one message, since each new shape has to be compiled.
    leaves, structure = jax.tree.flatten(rows)
    kind = np.dtype([("", leaf.dtype, leaf.shape[1:]) for leaf in leaves])
    lengths = from_each(np.array(len(leaves[0])))
    padded = np.zeros(max(1, lengths.max()), kind)
    for name, leaf in zip(kind.names or (), leaves, strict=True):
        padded[name][: len(leaf)] = leaf
    whole = np.concatenate([x[:n] for x, n in zip(from_each(padded), lengths, strict=True)])
    return jax.tree.unflatten(structure, [whole[name].copy() for name in kind.names or ()])


def joined_words(words: list[str]) -> list[str]:
    lines = joined(np.frombuffer(f"{json.dumps(words)}\n".encode(), np.uint8))
    return [word for line in lines.tobytes().splitlines() for word in json.loads(line)]


def from_each(values: np.ndarray) -> np.ndarray:
    """With a first axis for the machines. The shape must be the same on all."""
    if jax.process_count() == 1:
        return values[None]
    # As bytes, since JAX would round double precision to single.
    gathered = multihost_utils.process_allgather(values.ravel().view(np.uint8))
    return np.array(gathered).view(values.dtype).reshape(jax.process_count(), *values.shape)
