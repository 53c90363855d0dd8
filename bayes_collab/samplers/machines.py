"""Splitting users between machines, on JAX's distributed runtime. One machine is the trivial case.

Every leaf under a field named `local` has blocks of users on its first axis and is split between
the processes. Every other leaf is the same on all of them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Event

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from bayes_collab.samplers import exchange

_AXIS = "users"
_alone = Event()


def count() -> int:
    """How many machines share each step of a chain."""
    return 1 if _alone.is_set() else jax.process_count()


@contextmanager
def sharing_out_chains() -> Iterator[None]:
    """Each machine runs some of the chains whole, which is quicker where a step is small."""
    _alone.set()
    try:
        yield
    finally:
        _alone.clear()


def own_chains(chains: int) -> list[int]:
    """The numbers of those that this machine runs. One that is not needed repeats the first."""
    if not _alone.is_set():
        return list(range(chains))
    return np.array_split(range(chains), jax.process_count())[jax.process_index()].tolist() or [0]


def all_chains(own: PyTree, chains: int) -> PyTree:
    """From arrays whose first axis is `own_chains`."""
    return jax.tree.map(lambda x: x[:chains], exchange.joined(own)) if _alone.is_set() else own


def sharded(function: Callable[..., PyTree], arguments: tuple) -> Callable[..., PyTree]:
    """`function(target, ...)`, run by each machine on its own blocks."""
    if count() == 1:
        return function

    def on_shard(target: PyTree, *rest: PyTree) -> PyTree:
        return function(replace(target, axis=_AXIS), *rest)

    results = jax.eval_shape(function, *arguments)
    return jax.shard_map(
        on_shard,
        mesh=_mesh(),
        in_specs=_specs(arguments),
        out_specs=_specs(results),
        check_vma=False,
    )


def described(tree: PyTree) -> PyTree:
    """The shapes, types and placements that `placed` gives."""
    return _with_shardings(
        lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), tree
    )


def placed(tree: PyTree) -> PyTree:
    """From arrays that every machine holds whole."""
    if count() == 1:
        return jax.device_put(tree)
    return _with_shardings(
        lambda leaf, sharding: jax.make_array_from_callback(
            np.shape(leaf), sharding, np.asarray(leaf).__getitem__
        ),
        tree,
    )


def fetched(tree: PyTree) -> PyTree:
    """Whole NumPy arrays, on every machine."""
    if count() == 1:
        return jax.tree.map(np.asarray, tree)
    return multihost_utils.process_allgather(tree, tiled=True)


def _mesh() -> Mesh:
    first_devices = {device.process_index: device for device in reversed(jax.devices())}
    return Mesh(np.array([first_devices[index] for index in range(count())]), (_AXIS,))


def _specs(tree: PyTree) -> PyTree:
    def spec(path: tuple, _: PyTree) -> PartitionSpec:
        is_local = any(getattr(key, "name", None) == "local" for key in path)
        return PartitionSpec(_AXIS) if is_local else PartitionSpec()

    return jax.tree.map_with_path(spec, tree)


def _with_shardings(make: Callable[[PyTree, PyTree], PyTree], tree: PyTree) -> PyTree:
    if count() == 1:
        return jax.tree.map(lambda leaf: make(leaf, None), tree)
    return jax.tree.map(
        lambda leaf, spec: make(leaf, NamedSharding(_mesh(), spec)), tree, _specs(tree)
    )
