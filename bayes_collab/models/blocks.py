"""Users in blocks of a few fixed shapes, so that a growing log reuses compiled code."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

BLOCK_USERS = 1024
_SMALLEST_BLOCK = 64


class Layout(NamedTuple):
    users: int
    blocks: int
    size: int

    @classmethod
    def of(cls, users: int) -> "Layout":
        each = max(1, users)
        size = min(BLOCK_USERS, max(_SMALLEST_BLOCK, 1 << (each - 1).bit_length()))
        needed = -(-each // size)
        # 1, 2, 3, 4, 6, 8, 12, ...: at most a third is padding.
        unit = 1 << max(0, (needed - 1).bit_length() - 2)
        return cls(users, unit * -(-needed // unit), size)

    def split(self, rows: np.ndarray, fill: float = 0) -> np.ndarray:
        """Users x ... to blocks x size x ... Users are dealt out in turn, so blocks are alike."""
        padded = np.full((self.blocks * self.size, *rows.shape[1:]), fill, rows.dtype)
        padded[: len(rows)] = rows
        return padded.reshape(self.size, self.blocks, *rows.shape[1:]).swapaxes(0, 1)

    def merge(self, blocks: np.ndarray) -> np.ndarray:
        """The inverse of `split`."""
        return blocks.swapaxes(0, 1).reshape(-1, *blocks.shape[2:])[: self.users]


def in_batches(work: Callable[[np.ndarray], PyTree], count: int, size: int) -> PyTree:
    """`work(rows)` for `count` rows, always `size` at a time, so that one compiled shape serves."""
    batches = np.resize(np.arange(count), (-(-count // size), size))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *map(work, batches))
