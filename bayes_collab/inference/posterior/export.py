"""A fit as the labelled groups that ArviZ reads."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from numpyro import handlers

from bayes_collab.data.counts import Counts
from bayes_collab.errors import InputError
from bayes_collab.inference.posterior.fit import Fit
from bayes_collab.inference.verdict import Verdict
from bayes_collab.models.archetypes import relabelled
from bayes_collab.models.draws import pooled_chains
from bayes_collab.models.rates import binomial_counts
from bayes_collab.models.sites import Sites
from bayes_collab.models.tracing import trace_at

Groups = dict[str, xr.Dataset]
Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]  # dimensions and values, by name

_MOST_VALUES = 2**27  # draws x users x arms
_PRIOR_DRAWS = 1000
_SAMPLE, _TABLE, _CELLS = ("chain", "draw"), ("user", "arm"), ("chain", "draw", "cell")


def groups(
    fit: Fit,
    users: pd.Index | None,
    rng: np.random.Generator,
    *,
    log_likelihood: bool = False,
    predictive: bool = False,
    prior: bool = False,
) -> Groups:
    """See `Posterior.to_arviz`."""
    counts = fit.goal_counts if users is None else fit.goal_counts.for_users(users)
    by_cell = log_likelihood or predictive or (prior and bool(counts.trials.any()))
    if users is not None or by_cell:
        _require_room(fit, counts)
    if by_cell and not counts.trials.any():
        raise InputError("these users have no observations, so there is nothing to predict")
    found: dict[str, Variables] = {
        "posterior": _shared_sites(fit, fit.aligned_sites) | _summaries(fit),
        "sample_stats": {
            name: ((*_SAMPLE, *_dimensions(fit, name, x.shape[2:], {})), x)
            for name, x in fit.draws.statistics.items()
        },
        "log_prior": _log_prior(fit) if prior else {},
        "monitored": _monitored(fit),
    }
    # Where only some draws of the per-user sites were kept, every group must have those draws.
    stride = fit.rates.stride if users is not None or by_cell else 1
    found = {
        name: {key: (dims, values[:, ::stride]) for key, (dims, values) in group.items()}
        for name, group in found.items()
    }
    draws = np.arange(fit.rates.total)
    if users is not None:
        found["posterior"] |= _user_sites(fit, users, draws, rng, aligned=True)
    if log_likelihood:
        values = _by_chain(fit, fit.cell_log_likelihood(counts, draws))
        found["log_likelihood"] = {"successes": (_CELLS, values)}
    if predictive:
        found["posterior_predictive"] = _by_cell(fit, _replayed(fit, counts, draws, rng))
    for name, site, table in (
        ("observed_data", "successes", counts.successes),
        ("constant_data", "trials", counts.trials),
    ):
        dims, values = (("cell",), table[counts.trials > 0]) if by_cell else (_TABLE, table.copy())
        found[name] = {site: (dims, values)} if len(counts.users) else {}
    datasets = _labelled(fit, counts, found, stride)
    if prior:
        datasets |= _labelled(fit, counts, _prior(fit.prior, counts, users, rng, fit), 1)
    return datasets


def prior_only(prior: Fit, design: Counts, rng: np.random.Generator) -> Groups:
    """The prior, and its predictions for the trials of `design`."""
    _require_room(prior, design)
    found = _prior(prior, design, None, rng)
    found["constant_data"] = {"trials": (("cell",), design.trials[design.trials > 0])}
    return _labelled(prior, design, found, 1)


def attributes(fit: Fit, verdict: Verdict) -> dict[str, str | int]:
    """What made the draws, in the types that netCDF holds."""
    settings = fit.settings
    return {
        "inference_library": "bayes-collab",
        "inference_library_version": version("bayes-collab"),
        **{f"{name}_version": version(name) for name in ("numpyro", "jax", "arviz")},
        "model": repr(settings.model),
        "sampler": repr(settings.sampler),
        "goal": settings.goal,
        **({} if fit.seed is None else {"seed": fit.seed if fit.seed < 2**63 else str(fit.seed)}),
        "verdict": repr(verdict).replace("\0", ""),  # which netCDF cannot hold
        "verdict_passed": int(verdict.passed),
    }


def _prior(
    prior: Fit,
    counts: Counts,
    users: pd.Index | None,
    rng: np.random.Generator,
    fit: Fit | None = None,
) -> dict[str, Variables]:
    """Its archetypes are as drawn, since sorting them would make the prior look narrower."""
    step = max(1, len(prior.arm_means) // _PRIOR_DRAWS)
    draws, means = prior.rates.spread(len(prior.arm_means))[::step], prior.arm_means[::step]
    shared = {
        name: _by_chain(prior, prior.rates.of_shared(values)[draws])
        for name, values in prior.draws.generated.shared.items()
    }
    sites = _shared_sites(prior, shared) | {
        "arm_mean": ((*_SAMPLE, "arm"), _by_chain(prior, means))
    }
    if users is not None:
        sites |= _user_sites(prior, users, draws, rng, aligned=False)
    if not counts.trials.any():
        return {"prior": sites}
    if fit is not None and fit.observations.ordered:  # each real call, given those before it
        replays = _replayed(replace(prior, observations=fit.observations), counts, draws, rng)
    else:
        replays = prior.rates.replayed(counts, draws, rng)
    return {"prior": sites, "prior_predictive": _by_cell(prior, replays)}


def _shared_sites(fit: Fit, sites: Mapping[str, np.ndarray]) -> Variables:
    plates = _plates(fit)
    return {
        name: ((*_SAMPLE, *_dimensions(fit, name, values.shape[2:], plates)), values)
        for name, values in sites.items()
    }


def _user_sites(
    fit: Fit, users: pd.Index, draws: np.ndarray, rng: np.random.Generator, *, aligned: bool
) -> Variables:
    theta, plates = fit.theta(users, draws, rng), _plates(fit)
    found: Variables = {"theta": ((*_SAMPLE, *_TABLE), _by_chain(fit, theta))}
    for name, values in fit.rates.user_sites(users, draws).items():
        if aligned and name in fit.model.user_archetype_sites:
            values = relabelled(values, fit.rates.of_shared(fit.archetypes.labels)[draws], 2)
        dims = ("user", *_dimensions(fit, name, values.shape[1:], plates)[1:])
        found.setdefault(name, ((*_SAMPLE, *dims), _by_chain(fit, values)))
    return found


def _dimensions(
    fit: Fit, site: str, shape: tuple[int, ...], plates: Mapping[str, Mapping[int, tuple[str, int]]]
) -> list[str]:
    """Named after the site's plates, where that cannot clash with another name."""
    dims, columns = [f"{site}_dim_{axis}" for axis in range(len(shape))], len(fit.table.arms)
    # With engagement as the goal, the model's plate of arms runs over both outcomes.
    arm = "arm" if columns == len(fit.arms) else "column"
    for axis, (plate, size) in plates.get(site, {}).items():
        if shape[axis:][:1] == (size,) and plate not in (*plates, *_CELLS, "column"):
            dims[axis] = plate if plate != "arm" else arm if size == columns else dims[axis]
    if site in (*fit.model.archetype_sites, *fit.model.user_archetype_sites):
        dims[int(site in fit.model.user_archetype_sites)] = "archetype"
    return dims


def _plates(fit: Fit) -> dict[str, dict[int, tuple[str, int]]]:
    """For each site, the name and size of the plate on each axis that has one."""
    plates, inputs = {}, _one_user(fit)

    def describe() -> None:
        for name, site in trace_at(fit.model, inputs, {}).sites.items():
            if site["type"] in ("sample", "deterministic"):
                batch = jnp.ndim(site["value"]) - (site["fn"].event_dim if "fn" in site else 0)
                frames = (frame for frame in site["cond_indep_stack"] if batch + frame.dim >= 0)
                plates[name] = {batch + frame.dim: (frame.name, frame.size) for frame in frames}

    jax.eval_shape(describe)
    return plates


def _log_prior(fit: Fit) -> Variables:
    """Of each shared site on its natural scale, summed over its elements."""
    inputs = _one_user(fit)

    def densities(point: Sites) -> Sites:
        with handlers.substitute(data=point):
            sites = trace_at(fit.model, inputs, {}).sites
        return {name: sites[name]["fn"].log_prob(sites[name]["value"]).sum() for name in point}

    latent = {name: fit.draws.generated.shared[name] for name in fit.draws.shared}
    found = jax.jit(jax.vmap(densities))(pooled_chains(latent)) if latent else {}
    return {name: (_SAMPLE, _by_chain(fit, np.asarray(x, float))) for name, x in found.items()}


def _one_user(fit: Fit) -> Sites:
    inputs = fit.settings.model.inputs(fit.observations, fit.rates.users_or_strangers[:1])
    return jax.tree.map(jnp.asarray, inputs)


def _summaries(fit: Fit) -> Variables:
    if not fit.monitored:
        return {}
    return {
        "total_log_likelihood": (_SAMPLE, fit.draws.generated.log_likelihood),
        "arm_mean": ((*_SAMPLE, "arm"), fit.arm_means.reshape(*fit.shape, -1)),
    }


def _monitored_cells(fit: Fit) -> dict[str, np.ndarray]:
    prefix = "theta["
    return {
        name[len(prefix) : -1]: x for name, x in fit.monitored.items() if name.startswith(prefix)
    }


def _monitored(fit: Fit) -> Variables:
    cells = list(_monitored_cells(fit).values())
    return {"theta": ((*_SAMPLE, "monitored_cell"), np.stack(cells, axis=-1))} if cells else {}


def _replayed(
    fit: Fit, counts: Counts, draws: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Each cell's count, given what its log likelihood is given."""
    theta = fit.rates.cell_theta(counts.users, draws, rng)[..., fit.columns]
    return {"successes": binomial_counts(counts, theta, rng)}


def _by_cell(fit: Fit, counts: Mapping[str, np.ndarray]) -> Variables:
    return {name: (_CELLS, _by_chain(fit, values)) for name, values in counts.items()}


def _require_room(fit: Fit, counts: Counts) -> None:
    most = _MOST_VALUES // (fit.rates.total * len(fit.table.arms))
    if not len(counts.users):
        raise InputError("there are no users to draw for; name some with users=")
    if len(counts.users) > most:
        raise InputError(
            f"draws for {len(counts.users):,} users would take too much memory; "
            f"choose at most {most:,} with users="
        )


def _by_chain(fit: Fit, values: np.ndarray) -> np.ndarray:
    return values.reshape(fit.shape[0], -1, *values.shape[1:])


def _labelled(fit: Fit, counts: Counts, found: Mapping[str, Variables], stride: int) -> Groups:
    labels = {
        "user": _labels(counts.users),
        "arm": _labels(counts.arms),
        "column": _labels(fit.table.arms),
        "monitored_cell": np.array(list(_monitored_cells(fit)), object),
        **{f"{site}_dim_0": np.array(x, object) for site, x in fit.terms.items()},
    }

    def dataset(variables: Variables) -> xr.Dataset:
        # Scalars come first, so that a summary opens with them.
        data = xr.Dataset(dict(sorted(variables.items(), key=lambda item: item[1][1].size)))
        for dim, size in data.sizes.items():
            numbers = np.arange(size) * (stride if dim == "draw" else 1)
            data.coords[dim] = labels.get(str(dim), numbers)
        if "cell" in data.dims:
            for dim, places in zip(_TABLE, np.nonzero(counts.trials), strict=True):
                data.coords[dim] = ("cell", labels[dim][places])
        return data

    return {name: dataset(variables) for name, variables in found.items() if variables}


def _labels(ids: pd.Index) -> np.ndarray:
    """netCDF holds one type a coordinate, so a mix of numbers and text becomes text."""
    if pd.api.types.is_integer_dtype(ids):
        return ids.to_numpy()
    texts = ids.astype(str)
    return np.asarray(texts if texts.is_unique else ids.map(repr), dtype=object)
