"""The target of the regression, which has no per-user sites and sees its data as a few sums."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Scalar

from bayes_collab.models.draws import GeneratedQuantities
from bayes_collab.models.sites import Position, Sites
from bayes_collab.models.target import Block, Cells, Target, take_block
from bayes_collab.models.tracing import NumPyroModel, Trace, trace_at


class Sums(NamedTuple):
    """The data's sufficient statistics, taken about a rough fit so that float32 keeps digits."""

    gram: Float[Array, "arms features features"]  # the sum of x x'
    moment: Float[Array, "arms features"]  # the sum of y x
    rough: Float[Array, "arms features"]
    rough_moment: Float[Array, "arms features"]  # the sum of (y - rough . x) x
    rough_error: Scalar  # the sum of (y - rough . x)^2
    pulls: Scalar

    @classmethod
    def of(cls, gram: np.ndarray, moment: np.ndarray, squares: float, pulls: int) -> "Sums":
        rough = (np.linalg.pinv(gram, rtol=1e-4, hermitian=True) @ moment[..., None])[..., 0]
        rough_moment = moment - (gram @ rough[..., None])[..., 0]
        error = max(squares - np.vdot(rough, moment + rough_moment), 0)
        sums = (gram, moment, rough, rough_moment, error, pulls)
        return cls._make(np.asarray(value, np.float32) for value in sums)

    def squared_error(self, coefficients: Array) -> Array:
        gap = coefficients - self.rough
        spread = jnp.einsum("aij,aj->ai", self.gram, gap)
        return self.rough_error + jnp.vdot(gap, spread - 2 * self.rough_moment)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RegressionTarget(Target[NumPyroModel]):
    """The model takes `sums`, and records the matrix to monitor, arms x anything, as "B"."""

    draws_theta = False

    @classmethod
    def of_sums(cls, model: NumPyroModel, sums: Sums, cells: Cells) -> Self:
        """One block holds everything. `cells` are arms and features."""
        inputs: PyTree = jax.tree.map(lambda leaf: leaf[None], {"sums": sums})
        return cls._of_blocks(model, inputs, np.ones((1, 1), bool), cells[1][None], cells[0])

    @property
    def sums(self) -> Sums:
        return take_block(self.local.data.inputs["sums"], 0)

    def log_users(self, shared: Sites, local: Sites, block: Block) -> Array:
        """Nothing: the likelihood is one of the shared sites, and so part of `log_prior`."""
        return jnp.zeros(())

    def generate(self, key: PRNGKeyArray, position: Position) -> tuple[GeneratedQuantities, None]:
        trace = self._shared_trace(position.shared)
        shared = trace.values(per_user=False)
        matrix = shared.pop("B")
        cells = matrix[self.cell_arms, self.local.cell_rows[0]]
        return GeneratedQuantities(shared, trace.log_observed(), matrix.mean(axis=1), cells), None

    def _shared_trace(self, shared: Sites) -> Trace:
        return trace_at(self.model, {"sums": self.sums}, shared)
