"""The exact log posterior of a model whose users sum out, by passes over all of them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Scalar

from bayes_collab.cores import in_order
from bayes_collab.data.observations import Observations
from bayes_collab.models.blocks import Layout
from bayes_collab.models.classes.model import NO_CELLS, ClassModel, in_rows
from bayes_collab.models.classes.target import STRATA, ClassTarget
from bayes_collab.models.sites import Arrays, Sites, flattened
from bayes_collab.models.target import Block
from bayes_collab.progress import stage
from bayes_collab.samplers import exchange
from bayes_collab.samplers.compiling import compiled

PART_USERS = 16_384
_ROUNDING = 4e-6  # users share the errors in a table of logarithms, so those do not average out

Point = Float[np.ndarray, " shared"]


class Pass(NamedTuple):
    log_likelihood: float
    by_likelihood: Point  # its gradient
    log_prior: float
    by_prior: Point

    @property
    def log_posterior(self) -> float:
        return self.log_likelihood + self.log_prior

    @property
    def rounding(self) -> float:
        """About the most by which the values can be out."""
        return _ROUNDING * abs(self.log_likelihood)


class Everyone:
    """The users in parts, each a random sample. A machine holds only its own share of the parts.

    Attributes:
        strata: Parts x strata: how many users each part has in each of `ClassTarget.strata`.
    """

    def __init__(self, model: ClassModel, observations: Observations) -> None:
        users, is_own = len(observations.users), exchange.OWN_USERS.is_set()
        first, step = (0, 1) if is_own else (jax.process_index(), jax.process_count())
        size = min(PART_USERS, -(-users // step))
        order, layout = np.random.default_rng(0).permutation(users), Layout.of(size)
        own = range(first, -(-users // size), step)
        self.parts = int(exchange.from_each(np.array(own.stop)).max())
        self.strata = np.zeros((self.parts, STRATA))

        def build(number: int) -> ClassTarget:
            rows = np.sort(order[number * size : (number + 1) * size])
            some = in_rows(observations, rows)
            part = model.target(some, some.users, layout._replace(users=len(rows)), NO_CELLS)
            self.strata[number] = np.bincount(part.strata().ravel(), minlength=STRATA)
            return jax.device_put(part)

        self._own = {}
        with stage("indexing", len(own), "part") as bar:
            for number, part in zip(own, in_order(build, own), strict=True):
                self._own[number] = part
                bar.update()
        self.strata = exchange.summed(self.strata)
        self._programs: dict[int, Callable[..., tuple]] = {}

    def at(self, shared: Arrays, parts: int | None = None) -> Pass:
        """Over everyone, or over only the first `parts`."""
        parts, shared = parts or self.parts, exchange.agreed(shared)
        self._programs = self._programs or {n: _program(x, shared) for n, x in self._own.items()}

        def visit(number: int) -> tuple:
            return jax.device_get(self._programs[number](self._own[number], shared))

        # Float32 serves within a block, but would lose every digit that matters over millions.
        totals = np.zeros((2, 1 + len(flattened(shared))))
        numbers = [number for number in self._own if number < parts]
        for number, (values, gradients, prior) in zip(
            numbers, in_order(visit, numbers), strict=True
        ):
            totals[0] += np.column_stack([values, gradients]).sum(axis=0, dtype=float)
            totals[1] += (number == jax.process_index() == 0) * np.append(*prior)
        likelihood, prior = exchange.summed(totals)
        return Pass(likelihood[0], likelihood[1:], prior[0], prior[1:])


def _program(part: ClassTarget, shared: Arrays) -> Callable[..., tuple]:
    return compiled(_by_block, part, lambda: [jax.jit(_by_block).lower(part, shared)])[0]


def _by_block(part: ClassTarget, shared: Sites) -> tuple[Array, Array, tuple[Scalar, Array]]:
    """Each block's log likelihood and its gradient, and then the same of the prior."""

    def visit(_: None, block: Block, __: None) -> tuple[tuple[Scalar, Array], None]:
        value, gradient = jax.value_and_grad(part.log_users)(shared, {}, block)
        return (value, ravel_pytree(gradient)[0]), None

    log_prior, by_prior = jax.value_and_grad(part.log_prior)(shared)
    (values, gradients), _ = part.over_users(visit, None, None)
    return values, gradients, (log_prior, ravel_pytree(by_prior)[0])
