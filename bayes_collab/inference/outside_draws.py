"""A fit from draws that another program made."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float, PRNGKeyArray, PyTree
from numpyro import handlers

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import Id, as_distinct_ids, positions
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import OrderedCalls
from bayes_collab.errors import InputError
from bayes_collab.inference.monitoring import Monitor, monitored_cells
from bayes_collab.inference.posterior.fit import Fit, seeded
from bayes_collab.inference.settings import FitSettings
from bayes_collab.inference.verdict import Verdict
from bayes_collab.models.blocks import Layout
from bayes_collab.models.default import model_with_sites
from bayes_collab.models.draws import Draws
from bayes_collab.models.optional import columns_read
from bayes_collab.models.sites import Arrays, Position, Sites
from bayes_collab.models.tracing import NumPyroModel, is_per_user, site_bijection, trace_at
from bayes_collab.samplers.protocol import Kernel, Sampler, Target

# Under the right posterior the gradient averages 0, to about 0.1 of its sd if the gate passes.
_LARGEST_MEAN_SCORE = 0.4


@dataclass(frozen=True, kw_only=True)
class OutsideSampler(Sampler):
    """Stands for whatever made the draws."""

    def kernel(self, target: Target) -> Kernel:
        raise InputError("these draws were made elsewhere, so make any more of them there")


def fit_from_samples(
    settings: FitSettings,
    samples: Mapping[str, ArrayLike],
    log: pd.DataFrame | Counts,
    covariates: pd.DataFrame | None,
    users: Iterable[Id] | None,
    arms: Iterable[Id] | None,
    diverging: ArrayLike | None,
) -> tuple[Fit, Verdict]:
    """See `Posterior.from_samples`."""
    counts = Counts.of(log, None if arms is None else as_distinct_ids(arms, "arm"))
    if users is not None:
        listed = as_distinct_ids(users, "user")
        positions(listed, counts.users, "user")
        counts = counts.for_users(listed)
    if not counts.trials.any():
        raise InputError("the log has no calls, so the draws are of no posterior")
    observations = Observations.of(counts, settings.goal, covariates)
    if not isinstance(samples, Mapping):
        raise InputError(f"samples must be a dict of draws by site, not {type(samples).__name__}")
    settings = replace(settings, model=model_with_sites(settings.model, samples))
    if settings.model.reads_order and isinstance(log, pd.DataFrame):
        calls = OrderedCalls.of_log(log, counts.users, counts.arms, columns_read(settings.model))
        observations = replace(observations, ordered=calls)
    observations = settings.model.prepared(observations)
    lined_up = settings.model_for(observations)
    inputs = settings.model.inputs(observations, counts.users)
    points = _unconstrained(lined_up, inputs, samples)
    shape = jax.tree.leaves(points)[0].shape[:2]
    if diverging is not None and np.shape(diverging) != shape:
        raise InputError(f"diverging must be chains x draws, {shape}, not {np.shape(diverging)}")

    layout = Layout.of(len(counts.users))
    cells = monitored_cells(observations.trials.shape, seeded(0))
    target = settings.model.target(observations, counts.users, layout, cells)
    generated, scores = [], []
    for number, index in enumerate(np.ndindex(shape)):
        shared, local = jax.tree.map(lambda values, at=index: values[at], points)
        position = target.placed(Position(shared, jax.tree.map(layout.split, local)))
        quantities, gradient = jax.device_get(_visit(target, jax.random.key(number), position))
        generated.append(quantities)
        by_site = (*gradient.shared.values(), *map(layout.merge, gradient.local.values()))
        scores.append(np.concatenate([values.ravel() for values in by_site]))
    stacked = jax.tree.map(lambda *x: np.reshape(x, (*shape, *x[0].shape)), *generated)
    statistics = {} if diverging is None else {"diverging": np.asarray(diverging, bool)}
    draws = Draws(stacked, statistics, *points)

    monitor = Monitor.of(settings, observations.table.arms, cells)
    if (verdict := monitor.judge(draws)).passed:
        _require_this_posterior(np.array(scores))
    return Fit(settings, observations, draws, monitor.quantities(draws)), verdict


def _unconstrained(
    model: NumPyroModel, inputs: Mapping[str, PyTree], samples: Mapping[str, ArrayLike]
) -> Position:
    """Chains x draws x ... of every latent site."""
    trace = trace_at(model, inputs, {})
    natural: Arrays = {}
    for name in trace.unconstrained:
        if name not in samples:
            raise InputError(f"samples must be a dict of draws by site, and {name!r} is missing")
        natural[name] = np.asarray(samples[name], np.float32)
        shape = trace.sites[name]["value"].shape
        wanted = (*next(iter(natural.values())).shape[:2], *shape)
        if natural[name].shape != wanted or natural[name].ndim != 2 + len(shape):
            raise InputError(
                f"the draws of {name!r} have shape {natural[name].shape}, not chains x draws x "
                f"{shape}. Take them with get_samples(group_by_chain=True)"
            )
    points = jax.device_get(jax.jit(jax.vmap(jax.vmap(partial(_inverted, model, inputs))))(natural))
    for name, values in natural.items():
        if np.isnan(points[name]).any() and not np.isnan(values).any():
            raise InputError(
                f"some draws of {name!r} lie outside its support. Give them on its own scale"
            )
    # A draw that float32 has rounded to the edge of its support is only very near it.
    points = {
        name: np.nan_to_num(x, nan=np.nan, posinf=30, neginf=-30) for name, x in points.items()
    }
    own = {name: points.pop(name) for name in natural if is_per_user(trace.sites[name])}
    return Position(points, own)


def _inverted(model: NumPyroModel, inputs: Mapping[str, PyTree], values: Sites) -> Sites:
    sites = handlers.trace(handlers.substitute(model, values)).get_trace(**inputs)
    return {name: site_bijection(sites[name]).inv(value) for name, value in values.items()}


@jax.jit
def _visit(target: Target, key: PRNGKeyArray, position: Position) -> tuple[PyTree, Position]:
    return target.generate(key, position)[0], target.value_and_grad(position)[1]


def _require_this_posterior(scores: Float[np.ndarray, "draws values"]) -> None:
    """Chains that converged on other data, or on users in another order, would pass the gate."""
    spread = scores.std(axis=0)
    sizes = abs(scores.mean(axis=0)[spread > 0]) / spread[spread > 0]
    if np.sqrt(np.mean(sizes**2)) > _LARGEST_MEAN_SCORE:
        raise InputError(
            "these draws are not from this model's posterior on this log. Give the order of the "
            "rows and columns that they were fitted on with users= and arms=, and check the model"
        )
