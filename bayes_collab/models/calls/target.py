"""The call model's posterior as a sampler sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Scalar
from scipy.linalg import block_diag

from bayes_collab.models.blocks import Layout
from bayes_collab.models.calls.design import Calls
from bayes_collab.models.calls.laplace import Laplace, laplace
from bayes_collab.models.calls.prior import Normal
from bayes_collab.models.calls.weights import ANSWER, ENGAGEMENT
from bayes_collab.models.draws import GeneratedQuantities
from bayes_collab.models.sites import Position, Sites
from bayes_collab.models.target import Block, Target
from bayes_collab.models.tracing import NumPyroModel, Trace, trace_at

_FEWEST_CALLS = 2048  # that are compiled for
_TOLERABLE_MISFIT = 0.5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CallTarget(Target[NumPyroModel]):
    """It has calls in place of blocks of users."""

    calls: dict[str, Calls] = field(kw_only=True)
    normal: Laplace = field(kw_only=True)  # over the flattened sites
    first_calls: dict[str, Float[Array, "weights arms cells"]] = field(kw_only=True)
    is_far_from_normal: bool = field(kw_only=True, metadata={"static": True})

    has_one_mode, draws_theta = True, False

    @classmethod
    def of_calls(
        cls,
        model: NumPyroModel,
        calls: Mapping[str, Calls],
        priors: Mapping[str, Normal],
        first_calls: PyTree,
        cell_arms: np.ndarray,
    ) -> Self:
        """`first_calls` are those of the users whose cells the gate monitors."""
        normals, misfits = zip(*(laplace(calls[x], priors[x]) for x in sorted(calls)), strict=True)
        centres, precisions, roots = zip(*normals, strict=True)
        parts = np.concatenate(centres), block_diag(*precisions), block_diag(*roots)
        normal = Laplace._make(np.asarray(part, np.float32) for part in parts)

        def padded(values: np.ndarray) -> np.ndarray:
            layout = Layout.of(max(_FEWEST_CALLS, values.shape[-1]))
            spare = layout.blocks * layout.size - values.shape[-1]
            return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, spare)])

        fields = {
            "calls": jax.tree.map(padded, calls),
            "normal": normal,
            "first_calls": first_calls,
        }
        fields["is_far_from_normal"] = bool(sum(misfits) > _TOLERABLE_MISFIT)
        return cls._of_blocks(
            model, {}, np.ones((1, 1), bool), np.zeros((1, 0)), cell_arms, **fields
        )

    def log_users(self, shared: Sites, local: Sites, block: Block) -> Scalar:
        return self.log_likelihood(shared)

    def log_likelihood(self, shared: Sites) -> Scalar:
        return trace_at(self.model, {"calls": self.calls}, shared).log_observed()

    def curvature(self, position: Position) -> Array:
        return self.normal.precision

    def start(self, key: PRNGKeyArray) -> Position:
        """A draw from the normal approximation."""
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape), jax.eval_shape(self._origin).shared)
        noise = jax.random.normal(key, self.normal.centre.shape)
        return Position(ravel_pytree(zeros)[1](self.normal.centre + noise @ self.normal.root), {})

    def generate(self, key: PRNGKeyArray, position: Position) -> tuple[GeneratedQuantities, None]:
        chances = {
            site: jax.nn.sigmoid(jnp.tensordot(position.shared[site], predictors, 1))
            for site, predictors in self.first_calls.items()
        }
        theta = chances[ANSWER]
        if ENGAGEMENT in chances:
            theta = jnp.concatenate([theta, theta * chances[ENGAGEMENT]])
        cells = theta[self.cell_arms, jnp.arange(theta.shape[1])]
        sites = self._shared_trace(position.shared).values(per_user=False)
        fit = self.log_likelihood(position.shared)
        return GeneratedQuantities(sites, fit, theta.mean(axis=1), cells), None

    def _shared_trace(self, shared: Sites) -> Trace:
        return trace_at(self.model, {}, shared)
