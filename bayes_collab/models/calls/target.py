"""The call model's posterior as a sampler sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray, PyTree, Scalar
from numpyro import handlers
from scipy.linalg import block_diag

from bayes_collab.errors import InputError
from bayes_collab.models.blocks import Layout
from bayes_collab.models.calls.design import Calls, FirstCalls
from bayes_collab.models.calls.laplace import Laplace, laplace
from bayes_collab.models.calls.prior import Normal
from bayes_collab.models.calls.weights import ANSWER, ENGAGEMENT, Regressions, sd_of
from bayes_collab.models.calls.whitening import Whitening
from bayes_collab.models.draws import GeneratedQuantities
from bayes_collab.models.formulas.design import Varying
from bayes_collab.models.sites import Position, Sites
from bayes_collab.models.target import Block, Target
from bayes_collab.models.tracing import Trace, trace_at

_FEWEST_CALLS = 2048  # that are compiled for
_TOLERABLE_MISFIT = 0.5


class Regression(Protocol):
    """What a target asks of CallRegression."""

    @property
    def shape(self) -> Regressions: ...

    def __call__(self, calls: Mapping[str, Calls] | None = None) -> Array: ...

    def log_odds(self, site: str, predictors: PyTree, varying: Varying | None) -> Array: ...

    def normal_prior(self, site: str) -> Normal: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CallTarget(Target[Regression]):
    """It has calls in place of blocks of users."""

    calls: dict[str, Calls] = field(kw_only=True)
    first_calls: FirstCalls = field(kw_only=True)  # of the users whose cells the gate monitors

    draws_theta = False

    @classmethod
    def of_parts(
        cls,
        model: Regression,
        calls: Mapping[str, Calls],
        first_calls: FirstCalls,
        cell_arms: np.ndarray,
        **more: Any,
    ) -> Self:
        def padded(values: np.ndarray) -> np.ndarray:
            layout = Layout.of(max(_FEWEST_CALLS, values.shape[-1]))
            spare = layout.blocks * layout.size - values.shape[-1]
            return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, spare)])

        more |= {"calls": jax.tree.map(padded, calls), "first_calls": first_calls}
        return cls._of_blocks(model, {}, np.ones((1, 1), bool), np.zeros((1, 0)), cell_arms, **more)

    def log_users(self, shared: Sites, local: Sites, block: Block) -> Scalar:
        return self.log_likelihood(shared)

    def log_likelihood(self, shared: Sites) -> Scalar:
        return trace_at(self.model, {"calls": self.calls}, self._point(shared)).log_observed()

    def generate(self, key: PRNGKeyArray, position: Position) -> tuple[GeneratedQuantities, None]:
        trace, chances = self._shared_trace(position.shared), {}
        latent = {name: trace.sites[name]["value"] for name in position.shared}
        for site, (predictors, varying) in self.first_calls.items():
            log_odds = handlers.substitute(self.model.log_odds, latent)(site, predictors, varying)
            chances[site] = jax.nn.sigmoid(log_odds).reshape(self.model.shape.arms, -1)
        theta = chances[ANSWER]
        if ENGAGEMENT in chances:
            theta = jnp.concatenate([theta, theta * chances[ENGAGEMENT]])
        cells = theta[self.cell_arms, jnp.arange(theta.shape[1])]
        sites, fit = trace.values(per_user=False), self.log_likelihood(position.shared)
        return GeneratedQuantities(sites, fit, theta.mean(axis=1), cells), None

    def _shared_trace(self, shared: Sites) -> Trace:
        return trace_at(self.model, {}, self._point(shared))

    def _point(self, shared: Sites) -> Sites:
        """In the model's own unconstrained space."""
        return shared


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NormalTarget(CallTarget):
    """With a normal approximation, from which samplers start and propose."""

    normal: Laplace = field(kw_only=True)  # over the flattened sites
    is_far_from_normal: bool = field(kw_only=True, metadata={"static": True})

    has_one_mode = True

    @classmethod
    def of_calls(cls, model: Regression, calls: Mapping[str, Calls], *rest: Any) -> Self:
        found = (laplace(calls[site], model.normal_prior(site)) for site in sorted(calls))
        normals, misfits = zip(*found, strict=True)
        centres, precisions, roots = zip(*normals, strict=True)
        parts = np.concatenate(centres), block_diag(*precisions), block_diag(*roots)
        normal = Laplace._make(np.asarray(part, np.float32) for part in parts)
        is_far = bool(sum(misfits) > _TOLERABLE_MISFIT)
        return cls.of_parts(model, calls, *rest, normal=normal, is_far_from_normal=is_far)

    def curvature(self, position: Position) -> Array:
        return self.normal.precision

    def start(self, key: PRNGKeyArray) -> Position:
        """A draw from the normal approximation."""
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape), jax.eval_shape(self._origin).shared)
        noise = jax.random.normal(key, self.normal.centre.shape)
        return Position(ravel_pytree(zeros)[1](self.normal.centre + noise @ self.normal.root), {})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WhitenedTarget(NormalTarget):
    """For varying effects. A position has the model's sites, each as scores of a `Whitening`."""

    whitenings: dict[str, Whitening] = field(kw_only=True)

    @classmethod
    def of_calls(cls, model: Regression, calls: Mapping[str, Calls], *rest: Any) -> Self:
        found = {}
        for site in calls:
            sizes = list(model.shape.varying_sites(site).values())
            scales = model.shape.formula_prior.scales[: len(sizes)]
            found[site] = Whitening.of(calls[site], model.normal_prior(site), sizes, scales)
        eye = np.eye(sum(len(x.centre) + len(x.groups) for x in found.values()), dtype=np.float32)
        more: dict[str, Any] = {"normal": Laplace(0 * eye[0], eye, eye), "is_far_from_normal": True}
        return cls.of_parts(model, calls, *rest, whitenings=found, **more)

    def log_prior(self, shared: Sites) -> Scalar:
        return super().log_prior(shared) + self._natural(shared)[1]

    @jax.jit
    def placed(self, position: Position) -> Position:
        if missing := jax.eval_shape(self._origin).shared.keys() - position.shared.keys():
            raise InputError(
                f"with varying effects, a start needs every site, such as {min(missing)!r}"
            )
        found: Sites = {}
        for site, whitening in self.whitenings.items():
            names = self._names(site)
            found |= zip(names, whitening.scores([position.shared[x] for x in names]), strict=True)
        return Position(found, {})

    def _point(self, shared: Sites) -> Sites:
        return self._natural(shared)[0] if shared else shared

    def _natural(self, shared: Sites) -> tuple[Sites, Scalar]:
        point: Sites = {}
        total = jnp.zeros(())
        for site, whitening in self.whitenings.items():
            names = self._names(site)
            values, log_jacobian = whitening.natural([shared[name] for name in names])
            point |= zip(names, values, strict=True)
            total += log_jacobian
        return point, total

    def _names(self, site: str) -> list[str]:
        return [*(x for y in self.model.shape.varying_sites(site) for x in (sd_of(y), y)), site]
