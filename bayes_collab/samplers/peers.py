"""The machines of one fit, each with users of its own, and NumPy arrays between them."""

import hashlib
import json
from dataclasses import dataclass

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree


@dataclass(frozen=True)
class Peers:
    """This is machine `index` of `count`. All must make the same calls, or the others wait."""

    count: int = 1
    index: int = 0

    def summed(self, values: np.ndarray) -> np.ndarray:
        return self.from_each(values).sum(axis=0)

    def agreed(self, tree: PyTree) -> PyTree:
        """The first machine's values, where the others' may be drawn or rounded otherwise."""
        rows = self.joined(jax.tree.map(lambda leaf: np.asarray(leaf)[None], tree))
        return jax.tree.map(lambda leaf: leaf[0], rows)

    def joined(self, rows: PyTree) -> PyTree:
        """Every machine's rows. Each may have its own number, the same in all its arrays."""
        if self.count == 1:
            return rows
        # In one message, since each new shape has to be compiled.
        leaves, structure = jax.tree.flatten(rows)
        kind = np.dtype([("", leaf.dtype, leaf.shape[1:]) for leaf in leaves])
        lengths = self.from_each(np.array(len(leaves[0])))
        padded = np.zeros(max(1, lengths.max()), kind)
        for name, leaf in zip(kind.names or (), leaves, strict=True):
            padded[name][: len(leaf)] = leaf
        parts = zip(self.from_each(padded), lengths, strict=True)
        whole = np.concatenate([part[:length] for part, length in parts])
        return jax.tree.unflatten(structure, [whole[name].copy() for name in kind.names or ()])

    def joined_words(self, words: list[str]) -> list[str]:
        lines = self.joined(np.frombuffer(f"{json.dumps(words)}\n".encode(), np.uint8))
        return [word for line in lines.tobytes().splitlines() for word in json.loads(line)]

    def from_each(self, values: np.ndarray) -> np.ndarray:
        """With a first axis for the machines. The shape must be the same on all."""
        if self.count == 1:
            return values[None]
        # As bytes, since JAX would round double precision to single.
        gathered = multihost_utils.process_allgather(values.ravel().view(np.uint8))
        return np.array(gathered).view(values.dtype).reshape(self.count, *values.shape)

    def all_agree(self, value: object) -> bool:
        """Whether every machine passed the same JSON value."""
        digest = hashlib.sha256(json.dumps(value).encode()).digest()
        digests = self.from_each(np.frombuffer(digest, np.uint8))
        return bool((digests == digests[0]).all())

    def own_chains(self, chains: int) -> list[int]:
        """The numbers of those that this machine runs. One that is not needed repeats the first."""
        return np.array_split(range(chains), self.count)[self.index].tolist() or [0]


ALONE = Peers()
