"""A NumPyro function of the user's own, in place of the regression for answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from numpyro import handlers

from bayes_collab.data.covariates import Covariates
from bayes_collab.errors import InputError
from bayes_collab.models.calls.design import Calls, FirstCalls
from bayes_collab.models.calls.model import CallRegression
from bayes_collab.models.calls.odds import Odds
from bayes_collab.models.calls.summary import F32
from bayes_collab.models.calls.target import CallTarget
from bayes_collab.models.calls.terms import FORMULA, Terms, Weights
from bayes_collab.models.calls.weights import ANSWER
from bayes_collab.models.formulas.design import Varying
from bayes_collab.models.formulas.parsing import parsed
from bayes_collab.models.rates import DrawNumbers, spaced
from bayes_collab.models.sites import Arrays, Position, Sites
from bayes_collab.models.target import LEAST_CURVATURE
from bayes_collab.models.tracing import notice_changed_code, trace_at

_DRAWS, _CASES = 16, 2048  # that the function is compiled for, and the first that a plan averages
_COLUMNS = 32  # of the Hessian, which share a pass over the calls
_SCATTER = 0.1  # of the chains' starts. Hundreds of weights, further out, would saturate every call


class _ByCall(NamedTuple):
    """Predictors that are turned once. Turning them in each gradient makes it ten times slower."""

    rows: Float[PyTree, "calls weights"]


class _Named(dict[str, Array]):
    def __missing__(self, name: str) -> Array:
        raise InputError(f"the model reads {name!r}, but it was given {', '.join(self)}")


@dataclass(frozen=True, kw_only=True, repr=False)
class CallModel(CallRegression):
    """Your own model of calls in order, with which you can fit, check and plan.

    `function(calls, summary)` declares NumPyro sites, and returns each call's log odds of an
    answer. Both arguments are dicts of arrays with a row for each call. `calls` has "arm" and the
    terms of `formula`: a number as a vector, and a category as a column of 0 or 1 for each level.
    `summary` has the terms of the person's running summary, and all of them together as "all".

    Example:
        >>> import numpyro, numpyro.distributions as dist
        >>> def voices(calls, summary):
        ...     x = jnp.hstack([calls["arm"], calls["C(agent)"], summary["reach"]])
        ...     return x @ numpyro.sample("beta", dist.Normal().expand([x.shape[1]]))
        >>> CallModel(voices, formula="C(agent)").description
        'voices'
    """

    function: Callable[..., Any] = field(kw_only=False)
    formula: str | None = None

    has_plain_terms = True

    def __post_init__(self) -> None:
        super().__post_init__()
        has_arms = not np.isnan(self.hyperparameters["arm_logit"]).all()
        if self.priors or has_arms or self.retry_after_an_hour or self.retry_next_day:
            raise InputError(
                "a CallModel's priors for answers are those that its function declares"
            )
        if self.formula and any(term.group for term in parsed(self.formula).terms):
            raise InputError("a CallModel's formula has no |. Let effects vary in its function")

    @property
    def description(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def __repr__(self) -> str:
        return f"CallModel({self.description}, formula={self.formula!r})"

    def log_odds(self, site: str, predictors: PyTree, varying: Varying | None) -> Array:
        if site != ANSWER:
            return super().log_odds(site, predictors, varying)
        x = predictors.rows if isinstance(predictors, _ByCall) else jnp.asarray(predictors).T
        places = dict(self.shape.places(ANSWER))
        calls = _Named(arm=x[:, places.pop("slot")])
        calls |= {name: x[:, at] for name, at in self.shape.coefficients(ANSWER).items()}
        end = places.pop(FORMULA, slice(None)).start
        summary = _Named({name: x[:, at] for name, at in places.items()})
        return self.function(calls, _Named(summary, all=x[:, self.shape.arms : end]))

    @jax.ensure_compile_time_eval()  # it may be asked while something else is traced
    def require_protocol(self, columns: int, covariates: Covariates | None = None) -> None:
        if self.regressions is None:
            return
        if self.formula and self.shape.design is None:
            raise InputError("a CallModel's formula needs calls. Plan a first week without it")
        x = np.random.default_rng(0).random((len(self.shape.labels(ANSWER)), 5), F32)
        few, more = (
            trace_at(partial(self.log_odds, ANSWER, x[:, :calls], None), {}, {}) for calls in (3, 5)
        )
        if np.shape(few.result) != (3,) or any(y.get("is_observed") for y in few.sites.values()):
            raise InputError(
                f"{self.description} must return each call's log odds, and observe nothing"
            )
        if jax.tree.map(np.shape, few.unconstrained) != jax.tree.map(np.shape, more.unconstrained):
            raise InputError(f"{self.description} has a site that grows with the calls")
        rng = np.random.default_rng(0)
        point = {name: rng.random(np.shape(y), F32) for name, y in few.unconstrained.items()}

        def run(x: PyTree, point: PyTree) -> tuple[Array, Sites, Array]:
            trace = trace_at(partial(self.log_odds, ANSWER, x, None), {}, point)
            return trace.result, trace.values(per_user=False), trace.log_prior()

        notice_changed_code(self, jax.jit(run).trace(x, point))
        (part, recorded, _), (whole, again, _) = run(x[:, 2:], point), run(x, point)
        for name in recorded:  # a draw's sites are recorded without the calls
            if not np.array_equal(recorded[name], again[name], equal_nan=True):
                raise InputError(
                    f"{self.description} records {name!r}, which depends on the calls. Record only "
                    "what follows from its sites, and get calls' chances from predict"
                )
        if not np.allclose(part, whole[2:], rtol=1e-3, atol=1e-4, equal_nan=True):
            raise InputError(
                f"in {self.description}, a call's log odds depend on its row or on other calls. "
                "Put columns in the formula, with scale() for anything over all the calls"
            )

    def labels(self) -> dict[str, list[str]]:
        return {site: self.shape.labels(site) for site in self.shape.sites if site != ANSWER}

    def conditionals(self) -> None:  # type: ignore[override]
        return None

    def target_of(
        self, calls: Mapping[str, Calls], first: FirstCalls, cell_arms: np.ndarray
    ) -> CallTarget:
        target = _OwnTarget.of_parts(self, calls, first, cell_arms)
        own = target.calls[ANSWER]
        target.calls[ANSWER] = own._replace(predictors=_ByCall(own.predictors.T.copy()))
        return target

    def odds(self, sites: Arrays) -> Odds:
        return _OwnOdds(self, sites)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _OwnTarget(CallTarget):
    def start(self, key: PRNGKeyArray) -> Position:
        return jax.tree.map(lambda x: _SCATTER * x, super().start(key))

    def curvature(self, position: Position) -> Array:
        """With none of its diagonal added, since the summary's terms are strongly correlated."""
        point, unravel = ravel_pytree(position.shared)

        def log_density(point: Array) -> Array:
            return self.log_prior(unravel(point)) + self.log_likelihood(unravel(point))

        product = jax.linearize(jax.grad(log_density), point)[1]
        hessian = jax.lax.map(product, jnp.eye(len(point)), batch_size=_COLUMNS)
        values, vectors = jnp.linalg.eigh(jnp.nan_to_num(hessian))
        return vectors * jnp.maximum(jnp.abs(values), LEAST_CURVATURE) @ vectors.T


class _OwnOdds(Odds):
    def __init__(self, model: CallModel, sites: Arrays) -> None:
        super().__init__(model.shape, sites)
        self._size = len(self.shape.labels(ANSWER))
        self._total = len(next(iter(sites.values())))

        def one(values: Sites, x: Array) -> Array:
            return handlers.substitute(model.log_odds, values)(ANSWER, x, None)

        # Now, since a plan's threads would share NumPyro's handlers if they traced it.
        example = self._values(np.zeros(_DRAWS, int)), np.zeros((self._size, _CASES), F32)
        self._program = jax.jit(jax.vmap(one, (0, None))).lower(*example).compile()

    def drawn(self, site: str, terms: Terms, draws: DrawNumbers) -> Float[np.ndarray, "draws ..."]:
        if site != ANSWER:
            return super().drawn(site, terms, draws)
        used = [(terms[name], at) for name, at in self.shape.places(ANSWER) if name in terms]
        shapes = (x.shape[1:] for term in terms.values() for x in term if x is not None)
        axes = np.broadcast_shapes(*shapes)
        blocks = [(term.predictors(axes), at) for term, at in used]
        batches = [
            self._values(np.resize(draws[start:], _DRAWS)) for start in range(0, len(draws), _DRAWS)
        ]
        rows = np.indices(axes).reshape(len(axes), -1)
        found = np.empty((len(batches) * _DRAWS, rows.shape[1]), F32)
        for part in (slice(start, start + _CASES) for start in range(0, rows.shape[1], _CASES)):
            x, count = np.zeros((self._size, _CASES), F32), rows[:, part].shape[1]
            for block, at in blocks:
                x[at, :count] = block[:, *rows[:, part]]
            found[:, part] = np.vstack([self._program(values, x) for values in batches])[:, :count]
        return found[: len(draws)].reshape(len(draws), *axes)

    def under(self, site: str, draw: int | None = None) -> Weights:
        """Its mean is over a few draws' log odds, as the mean of its sites may fit nothing."""
        if site != ANSWER:
            return super().under(site, draw)
        draws = spaced(self._total, _DRAWS) if draw is None else np.array([draw])
        return lambda terms: self.drawn(site, terms, draws).mean(axis=0)

    def _values(self, draws: DrawNumbers) -> Arrays:
        return {name: values[draws] for name, values in self.sites.items()}
