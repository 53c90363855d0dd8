"""Running a NumPyro model at a point in unconstrained space, and reading its sites."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jax.stages import Traced
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree
from numpyro import handlers
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.transforms import Transform

from bayes_collab.errors import InputError
from bayes_collab.models.blocks import BLOCK_USERS
from bayes_collab.models.covariates import CovariateValues, Levels
from bayes_collab.models.distributions import Softplus
from bayes_collab.models.sites import USER_PLATE, Position, Sites

NumPyroModel = Callable[..., object]
Site = dict[str, Any]  # NumPyro's record of one

_digests: dict[Hashable, bytes] = {}  # of each model's code, when it was last checked
_edits = 0


class Trace(NamedTuple):
    """One run of a model. Whatever the caller does not use, XLA does not compute."""

    sites: Mapping[str, Site]
    unconstrained: Sites
    result: PyTree

    def log_prior(self) -> Array:
        """Of the shared sites, with the Jacobian."""
        terms = [self._log_density(site).sum() for site in self._random(per_user=False)]
        return sum(terms, jnp.zeros(()))

    def log_observed(self) -> Array:
        """The part of `log_prior` that comes from observed sites and factors."""
        sites = (site for site in self._random(per_user=False) if site["is_observed"])
        return sum((self._log_density(site).sum() for site in sites), jnp.zeros(()))

    def log_users(self, *, observed: bool) -> Float[Array, " users"]:
        """Per user: the log likelihood if `observed`, or else their own sites' log prior."""
        sites = [site for site in self._random(per_user=True) if site["is_observed"] == observed]
        terms = [self._log_density(site) for site in sites]
        return sum((term.reshape(len(term), -1).sum(axis=1) for term in terms), jnp.zeros(()))

    def position(self) -> Position:
        shared, local = (
            {site["name"]: self.unconstrained[site["name"]] for site in self._latent(per_user)}
            for per_user in (False, True)
        )
        return Position(shared, local)

    def values(self, *, per_user: bool) -> Sites:
        """The latent and deterministic sites, on their natural scales."""
        return {
            name: site["value"]
            for name, site in self.sites.items()
            if (site["type"] == "deterministic" or _is_latent(site))
            and (is_per_user(site) or name == "theta") == per_user
        }

    def scales(self) -> list[str]:
        """The shared latent sites that have only a lower bound."""
        supports = {site["name"]: site["fn"].support for site in self._latent(per_user=False)}
        kinds = type(constraints.positive), type(constraints.nonnegative)
        return [
            x for x, y in supports.items() if isinstance(getattr(y, "base_constraint", y), kinds)
        ]

    def _random(self, per_user: bool) -> list[Site]:
        sites = (site for site in self.sites.values() if site["type"] == "sample")
        return [site for site in sites if is_per_user(site) == per_user]

    def _latent(self, per_user: bool) -> list[Site]:
        return [site for site in self._random(per_user) if _is_latent(site)]

    def _log_density(self, site: Site) -> Array:
        density = site["fn"].log_prob(site["value"])
        if site["scale"] is not None:
            density = density * site["scale"]
        if site["is_observed"]:
            return density
        point = self.unconstrained[site["name"]]
        jacobian = site_bijection(site).log_abs_det_jacobian(point, site["value"])
        return density + jacobian.reshape(*jnp.shape(density), -1).sum(axis=-1)


def trace_at(
    model: NumPyroModel,
    inputs: Mapping[str, PyTree],
    point: Mapping[str, PyTree],
    *,
    key: PRNGKeyArray | None = None,
    known: Bool[Array, " users"] | None = None,
) -> Trace:
    """Run `model(**inputs)` with its latent sites at `point`.

    A site that `point` lacks is drawn from the prior if there is a `key`, and is otherwise put at
    zero. So are the per-user sites of users who are not `known`.
    """
    unconstrained: Sites = {}

    def value_of(site: Site) -> Array | None:
        if not _is_latent(site):
            return None
        name, bijection = site["name"], site_bijection(site)
        if name in point and (known is None or not is_per_user(site)):
            chosen = point[name]
        elif key is None:
            chosen = jnp.zeros(bijection.inverse_shape(site["fn"].shape()))
        else:
            drawn = site["fn"].sample(jax.random.fold_in(key, len(unconstrained)))
            chosen = jnp.nan_to_num(bijection.inv(drawn), posinf=30, neginf=-30)
            if name in point and known is not None:
                chosen = jnp.where(known.reshape(-1, *[1] * (chosen.ndim - 1)), point[name], chosen)
        unconstrained[name] = chosen
        return bijection(chosen)

    with handlers.trace() as sites, handlers.substitute(substitute_fn=value_of):
        result = model(**inputs)
    return Trace(sites, unconstrained, result)


def unconstrain(
    model: NumPyroModel, inputs: Mapping[str, PyTree], values: Mapping[str, ArrayLike]
) -> Position:
    """Some latent sites' values, taken from their natural scales. Per-user ones are not blocked."""
    position, latent = Position({}, {}), []

    def value_of(site: Site) -> Array | None:
        if not _is_latent(site):
            return None
        name, shape, bijection = site["name"], site["fn"].shape(), site_bijection(site)
        latent.append(name)
        if name not in values:
            return bijection(jnp.zeros(bijection.inverse_shape(shape)))
        try:
            value = jnp.broadcast_to(np.asarray(values[name], float), shape)
        except (TypeError, ValueError):
            raise InputError(f"the start of {name!r} must be numbers of shape {shape}") from None
        point = bijection.inv(value)
        if not (site["fn"].support(value).all() and jnp.isfinite(point).all()):
            raise InputError(f"the start of {name!r} must lie inside {site['fn'].support}")
        (position.local if is_per_user(site) else position.shared)[name] = point
        return value

    handlers.substitute(model, substitute_fn=value_of)(**inputs)
    if unknown := [name for name in values if name not in latent]:
        raise InputError(f"{unknown[0]!r} is not a sampled site. They are {', '.join(latent)}")
    return position


def is_per_user(site: Site) -> bool:
    return any(plate.name == USER_PLATE for plate in site["cond_indep_stack"])


def require_protocol(model: NumPyroModel, arms: int, levels: Levels | None = None) -> None:
    """Refuse a model that samplers would misread. `levels` describes any covariates it is given."""
    _require_sound(model, arms, levels, _edits)
    if notice_edits(model, arms, levels):
        _require_sound(model, arms, levels, _edits)


def notice_edits(model: NumPyroModel, arms: int, levels: Levels | None = None) -> bool:
    """`notice_changed_code` for a model of counts."""

    def run(inputs: dict[str, PyTree], position: Position) -> PyTree:
        trace = trace_at(model, inputs, position.shared | position.local)
        densities = trace.log_users(observed=False), trace.log_users(observed=True)
        values = trace.values(per_user=False), trace.values(per_user=True)
        return trace.log_prior(), densities, values

    def example() -> tuple[dict[str, PyTree], Position]:
        inputs = _example_inputs(jnp.zeros(BLOCK_USERS, jnp.int32), arms, levels)
        return inputs, trace_at(model, inputs, {}).position()

    return notice_changed_code((model, arms, levels), jax.jit(run).trace(*jax.eval_shape(example)))


def notice_changed_code(key: Hashable, traced: Traced) -> bool:
    """Whether a model's code differs from last time, in which case compiled code is forgotten.

    A function stays equal to itself when a variable that it reads is given a new value, so only
    tracing it again can tell.
    """
    global _edits
    parts = [traced.lower().as_text().encode(), *_constants(traced.jaxpr)]
    digest = sha256(b"".join(parts)).digest()
    if has_changed := _digests.get(key, digest) != digest:
        _edits += 1
        jax.clear_caches()
        _digests.clear()
    _digests[key] = digest
    return has_changed


def model_edits() -> int:
    """How often a model was found to have changed. Code compiled before the last time is stale."""
    return _edits


def _constants(part: Any) -> Iterator[bytes]:
    """Those of a jaxpr, since newer versions of JAX leave large ones out of a program's text."""
    arrays = [*getattr(part, "consts", ())]
    for equation in getattr(part, "eqns", ()):
        arrays += [value.val for value in equation.invars if isinstance(value, Literal)]
        for inner in jax.tree.leaves(equation.params):
            yield from _constants(inner)
    for array in arrays:
        is_key = jax.dtypes.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key)
        yield np.asarray(jax.random.key_data(array) if is_key else array).tobytes()


@lru_cache(maxsize=32)
def _require_sound(model: NumPyroModel, arms: int, levels: Levels | None, edits: int) -> None:
    """It runs the model for two numbers of users."""
    few, more = (_shapes(model, users, arms, levels) for users in (arms + 1, arms + 2))
    if "theta" not in few or few["theta"].value != (arms + 1, arms):
        raise InputError(
            'the model must record its success probabilities as numpyro.deterministic("theta", ...)'
            ", with shape users x arms"
        )
    plate = f'numpyro.plate("{USER_PLATE}", ...)'
    if not any(site.is_per_user and site.is_observed for site in few.values()):
        raise InputError(f"the model must observe `successes` inside {plate}")
    for name, site in few.items():
        if not site.is_per_user and site.value != more[name].value:
            raise InputError(f"site {name!r} grows with the users, so it belongs inside {plate}")
        has_users_first = site.density[:1] == (arms + 1,) and site.value[1:] == more[name].value[1:]
        if site.is_per_user and not has_users_first:
            raise InputError(f"site {name!r} must have users on its first axis, and on no other")
    _require_rows_alike(model, arms, levels)


def _require_rows_alike(model: NumPyroModel, arms: int, levels: Levels | None) -> None:
    """Two kinds of user are dealt into a block in two ways. Each must always get one answer."""

    @jax.jit
    def run(kinds: Int[Array, " users"]) -> Float[Array, "users answers"]:
        inputs, rng = _example_inputs(kinds, arms, levels), np.random.default_rng(0)
        shared, local = jax.eval_shape(lambda: trace_at(model, inputs, {}).position())
        point: Sites = {name: jnp.array(rng.normal(0, 0.5, x.shape)) for name, x in shared.items()}
        for name, x in local.items():
            point[name] = jnp.array(rng.normal(0, 0.5, (2, *x.shape[1:])))[kinds]
        trace = trace_at(model, inputs, point)
        log_density = trace.log_users(observed=False) + trace.log_users(observed=True)
        return jnp.column_stack([trace.sites["theta"]["value"], log_density])

    advice = (
        "The model is run on blocks of users in any order, so an array that it closes over cannot "
        "be matched to them. Give it a `covariates` argument, and pass covariates= to fit. Compute "
        "anything over all users, such as a mean, beforehand"
    )
    kinds = (np.random.default_rng(0).random((2, BLOCK_USERS)) < [[0.5], [0.1]]).astype(np.int32)
    try:
        answers = np.concatenate([run(each) for each in kinds])
    except (TypeError, ValueError) as error:  # shapes that do not broadcast
        raise InputError(
            f"the model cannot run on {BLOCK_USERS} users ({error}). {advice}"
        ) from error
    first = np.unique(kinds, return_index=True)[1][kinds.ravel()]
    if not np.allclose(answers, answers[first], rtol=1e-3, atol=1e-5, equal_nan=True):
        raise InputError(f"a user's theta depends on their row, or on the other rows. {advice}")


def _example_inputs(
    kinds: Int[Array, " users"], arms: int, levels: Levels | None
) -> dict[str, PyTree]:
    counts = jnp.tile(1 + kinds[:, None], arms)
    inputs: dict[str, PyTree] = {"trials": counts, "successes": counts - 1}
    if levels is not None:
        values = {name: 0.5 + kinds / 4 if n is None else kinds % n for name, n in levels}
        inputs["covariates"] = CovariateValues(values, dict.fromkeys(values, kinds >= 0), levels)
    return inputs


class _Shapes(NamedTuple):
    value: tuple[int, ...]
    density: tuple[int, ...]
    is_per_user: bool
    is_observed: bool


def _shapes(
    model: NumPyroModel, users: int, arms: int, levels: Levels | None
) -> dict[str, _Shapes]:
    found = {}

    def run(kinds: Array) -> None:
        trace = trace_at(model, _example_inputs(kinds, arms, levels), {})
        for name, site in trace.sites.items():
            if site["type"] == "sample":
                shapes = jnp.shape(site["value"]), jnp.shape(site["fn"].log_prob(site["value"]))
                found[name] = _Shapes(*shapes, is_per_user(site), site["is_observed"])
            elif name == "theta":
                found[name] = _Shapes(jnp.shape(site["value"]), (users,), True, False)

    jax.eval_shape(run, jax.ShapeDtypeStruct((users,), jnp.int32))
    return found


def _is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def site_bijection(site: Site) -> Transform:
    if site["fn"].support.is_discrete:
        raise InputError(f"site {site['name']!r} is discrete, and must be summed out of the model")
    return Softplus() if site["infer"].get("softplus") else biject_to(site["fn"].support)
