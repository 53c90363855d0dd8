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
from bayes_collab.models.classes.target import ClassTarget
from bayes_collab.models.sites import Arrays, Sites, flattened
from bayes_collab.models.target import Block
from bayes_collab.progress import stage
from bayes_collab.samplers.compiling import program_of
from bayes_collab.samplers.peers import Peers

PART_USERS = 16_384
_ROUNDING = 4e-6  # users share the errors in a table of logarithms, so those do not average out

Point = Float[np.ndarray, " shared"]


class Evaluation(NamedTuple):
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


class FullData:
    """This machine's users in parts, each a random sample.

    Attributes:
        called: For each part, how many of its users have had calls, on all the machines.
    """

    def __init__(self, model: ClassModel, observations: Observations, peers: Peers) -> None:
        users = len(observations.users)
        size = min(PART_USERS, users)
        order, layout = np.random.default_rng(0).permutation(users), Layout.of(size)
        own = range(-(-users // size))
        called = np.zeros(peers.from_each(np.array(len(own))).max(), int)

        def build(number: int) -> ClassTarget:
            rows = np.sort(order[number * size : (number + 1) * size])
            some = in_rows(observations, rows)
            called[number] = some.trials.any(axis=1).sum()
            part = model.target(some, some.users, layout._replace(users=len(rows)), NO_CELLS)
            return jax.device_put(part)

        self._parts = []
        with stage("indexing", len(own), "part") as bar:
            for part in in_order(build, own):
                self._parts.append(part)
                bar.update()
        self.called, self._peers = peers.summed(called), peers
        self._programs: list[Callable[..., tuple]] = []

    def at(self, shared: Arrays, parts: int | None = None) -> Evaluation:
        """Over everyone, or over only the first `parts`."""
        shared = self._peers.agreed(shared)
        self._programs = self._programs or [program_of(_by_block, x, shared) for x in self._parts]

        def visit(number: int) -> tuple:
            return jax.device_get(self._programs[number](self._parts[number], shared))

        # Float32 serves within a block, but would lose every digit that matters over millions.
        total = np.zeros(1 + len(flattened(shared)))
        for values, gradients, by_prior in in_order(visit, range(len(self._parts))[:parts]):
            total += np.column_stack([values, gradients]).sum(axis=0, dtype=float)
            prior = np.append(*by_prior).astype(float)  # every part gives the same
        likelihood = self._peers.summed(total)
        return Evaluation(likelihood[0], likelihood[1:], prior[0], prior[1:])


def _by_block(part: ClassTarget, shared: Sites) -> tuple[Array, Array, tuple[Scalar, Array]]:
    """Each block's log likelihood and its gradient, and then the same of the prior."""

    def visit(_: None, block: Block, __: None) -> tuple[tuple[Scalar, Array], None]:
        value, gradient = jax.value_and_grad(part.log_users)(shared, {}, block)
        return (value, ravel_pytree(gradient)[0]), None

    log_prior, by_prior = jax.value_and_grad(part.log_prior)(shared)
    (values, gradients), _ = part.local.map(visit, None, None)
    return values, gradients, (log_prior, ravel_pytree(by_prior)[0])
