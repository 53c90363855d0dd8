"""Work on blocks of users, spread over every core, with results that do not depend on how many."""

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(
    work: Callable[[_Item], _Result], items: Sequence[_Item]
) -> Generator[_Result, None, None]:
    """`map` on threads, which run only a few items ahead of the reader.

    The first item runs alone, so it is the one that fills caches and compiles. Close the generator
    if it is not read to its end.

    >>> list(in_order(abs, range(-3, 0)))
    [3, 2, 1]
    """
    if len(items) < 2:
        yield from map(work, items)
        return
    workers = cores()
    pool = ThreadPoolExecutor(workers)
    with _libraries().limit(limits=1, user_api="blas"):  # its idle threads spin on our cores
        try:
            yield work(items[0])
            running = deque()  # type: ignore[var-annotated]
            for item in items[1:]:
                running.append(pool.submit(copy_context().run, work, item))
                if len(running) > workers:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def streams(rng: np.random.Generator, count: int) -> list[np.random.Generator]:
    """A random stream for each of so many blocks. A lone block goes on with `rng`."""
    if count == 1:
        return [rng]
    return [np.random.default_rng(seed) for seed in rng.integers(2**63, size=count)]


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
