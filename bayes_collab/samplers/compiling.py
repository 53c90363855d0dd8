"""Compiling a chain's functions once per shape, ahead of the threads that call them."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

import jax
from jax.stages import Compiled, Lowered
from jaxtyping import PyTree
from tqdm import tqdm

from bayes_collab.models.tracing import model_edits
from bayes_collab.samplers.disk_cache import disk_cache

_KEPT = 24
_OPTIONS: dict[str, Any] = {
    # Chains already fill the cores, so splitting a block's small loops between them only adds work.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,  # a tenth faster, where the processor has it
    "xla_backend_optimization_level": 1,  # higher levels only take longer
}
# The older emitters take about half as long, but their gathers and logarithms are slow.
_QUICK_OPTIONS = _OPTIONS | {"xla_cpu_use_fusion_emitters": False}
_compiled: OrderedDict[Hashable, list[Compiled]] = OrderedDict()


class QuickCompile(NamedTuple):
    """A program that runs for less time than it takes to compile."""

    program: Lowered


def compiled(
    name: Hashable,
    arguments: PyTree,
    trace: Callable[[], Iterable[Lowered | QuickCompile]],
    *,
    progress: bool = False,
) -> list[Compiled]:
    """The programs that `trace` lowers, cached by `name` and the shapes of `arguments`.

    Tracing stays on this thread because NumPyro's handlers are global. Compiling need not.
    """
    leaves, structure = jax.tree.flatten(arguments)
    shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    key = (name, structure, shapes, jax.config.read("jax_enable_x64"), model_edits())
    if key not in _compiled:
        with (
            tqdm(bar_format="compiling [{elapsed}]", disable=not progress, leave=False),
            disk_cache(),
            highest_precision(),
            ThreadPoolExecutor() as pool,
        ):
            jobs = [pool.submit(_compile, program) for program in trace()]
            _compiled[key] = [job.result() for job in jobs]
        if len(_compiled) > _KEPT:
            _compiled.popitem(last=False)
    _compiled.move_to_end(key)
    return _compiled[key]


def program_of(function: Callable[..., PyTree], *arguments: PyTree) -> Compiled:
    """`function`, compiled once for each shape of its arguments."""
    return compiled(function, arguments, lambda: [lowered(function, *arguments)])[0]


def highest_precision() -> AbstractContextManager[None]:
    """By default a GPU rounds matrix products to three digits, too few for a log density."""
    return jax.default_matmul_precision(None if jax.default_backend() == "cpu" else "highest")


def lowered(function: Callable[..., PyTree], *arguments: PyTree) -> Lowered:
    # Without weak types, which the arguments of later calls may not share.
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arguments)
    return jax.jit(function).lower(*shapes)


def _compile(program: Lowered | QuickCompile) -> Compiled:
    if isinstance(program, QuickCompile):
        # Newer versions of XLA have no choice of emitters, and refuse the option.
        with suppress(jax.errors.JaxRuntimeError):
            return program.program.compile({**_QUICK_OPTIONS})
        program = program.program
    return program.compile({**_OPTIONS})
