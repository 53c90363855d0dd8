"""A posterior as one netCDF file, which holds arrays and JSON and never code."""

import io
import json
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from bayes_collab.data import covariates
from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import TEXT, as_ids
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import OrderedCalls
from bayes_collab.errors import InputError, naming
from bayes_collab.inference.posterior import export
from bayes_collab.inference.posterior.fit import Fit, seeded
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.inference.settings import FitSettings, Table, from_table, to_table
from bayes_collab.inference.verdict import Verdict
from bayes_collab.io.atomic import replacing
from bayes_collab.models.draws import Draws
from bayes_collab.models.protocol import Model
from bayes_collab.models.registry import MODELS
from bayes_collab.models.sites import Arrays
from bayes_collab.models.tracing import NumPyroModel, trace_at
from bayes_collab.samplers.compiling import highest_precision
from bayes_collab.samplers.protocol import Kernel, Sampler, Target
from bayes_collab.samplers.registry import SAMPLERS
from bayes_collab.storage import netcdf
from bayes_collab.storage.migrations.dated_model import DatedMixture, without_dated

_PROBED_USERS = 16


def save_posterior(posterior: Posterior, path: str | os.PathLike[str]) -> None:
    """See `Posterior.save`."""
    groups = export.groups(posterior.fit, None, seeded(0))
    groups.pop("monitored", None)  # which is no group of ArviZ's
    attrs = export.attributes(posterior.fit, posterior.verdict)
    content = netcdf.write(_to_arrays(posterior), groups, attrs)
    with replacing(path, private=True) as file:
        file.write(content)


def to_bytes(posterior: Posterior) -> memoryview:
    """For a state, which has no use for the groups that ArviZ reads."""
    return netcdf.write(_to_arrays(posterior), {}, {})


def from_bytes(content: bytes | memoryview, *, model: NumPyroModel | None = None) -> Posterior:
    """The reverse of `to_bytes`. `model` is as in `load_posterior`."""
    return _from_arrays(netcdf.read(io.BytesIO(content)), model)


def load_posterior(path: str | os.PathLike[str], *, model: NumPyroModel | None = None) -> Posterior:
    """Read a posterior that `Posterior.save` wrote. Nothing is refitted.

    Args:
        path: The file.
        model: A model of your own must be given again, since the file holds no code. It is refused
            if it does not give the saved draws the density that they had.
    """
    try:
        with naming(path), Path(path).open("rb") as file:
            return _from_arrays(netcdf.read(file), model)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _to_arrays(posterior: Posterior) -> Arrays:
    """All that a posterior is made of, as plain numeric arrays by name."""
    fit, settings = posterior.fit, posterior.fit.settings
    verdict, statistics = posterior.verdict.to_plain()
    model = _model_table(settings.model)
    record = {
        "model": model or settings.model.description,
        "sampler": _sampler_table(settings.sampler),
        "gate": to_table("gate", settings.gate),
        "goal": settings.goal,
        "max_users": settings.max_users,
        "seed": fit.seed,
        "verdict": verdict,
        "monitored": list(fit.monitored),
    }
    return {
        "record": _json_bytes(record),
        "verdict": statistics,
        "monitored": np.array(list(fit.monitored.values())),
        **({} if model else {"densities": _densities(fit)}),
        **_prefixed("observations/", _observation_arrays(fit.observations)),
        **_prefixed("draws/", fit.draws.to_arrays()),
    }


def _from_arrays(arrays: Arrays, model: NumPyroModel | None) -> Posterior:
    record = json.loads(arrays["record"].tobytes())
    fit = Fit(
        _settings(record, model),
        _observations(_within("observations/", arrays), record["goal"]),
        Draws.from_arrays(_within("draws/", arrays)),
        dict(zip(record["monitored"], arrays["monitored"], strict=True)),
        record["seed"],
    )
    if "densities" in arrays and not _has_densities(fit, arrays["densities"]):
        raise InputError(
            f"this was fitted with {record['model']}, and {fit.settings.model.description} is not "
            "that model as it was then. Give the same one, or fit again"
        )
    return Posterior(fit, Verdict.from_plain(record["verdict"], arrays["verdict"]))


def _observation_arrays(observations: Observations) -> Arrays:
    """With `_observations`, the one place that knows what Observations holds."""
    table, known = observations.table, observations.covariates
    smallest = np.min_scalar_type(table.trials.max(initial=0))
    ids = {"users": table.users, "columns": table.arms, "arms": observations.arms}
    return {
        **{name: _json_bytes(index.tolist()) for name, index in ids.items()},
        "trials": table.trials.astype(smallest),
        "successes": table.successes.astype(smallest),
        **_prefixed("recent/", _call_arrays(observations.ordered) if observations.ordered else {}),
        **({"coding": _json_bytes(observations.coding)} if observations.coding else {}),
        **({"timing": _json_bytes(observations.timing)} if observations.timing else {}),
        **({} if known is None else _covariate_arrays(known)),
    }


def _call_arrays(calls: OrderedCalls) -> Arrays:
    arrays = {name: values for name, values in vars(calls).items() if name != "columns"}
    if calls.columns is not None:
        arrays["columns"] = np.frombuffer(calls.columns.to_parquet(), np.uint8)
    return arrays


def _covariate_arrays(known: covariates.Covariates) -> Arrays:
    """The scales are kept, since other machines' users may have had a say in them."""
    columns = [
        [name, None if levels is None else levels.tolist(), shares.tolist(), *scale]
        for name, levels, shares, *scale in known.columns
    ]
    return {"covariates": covariates.to_bytes(known.table), "scales": _json_bytes(columns)}


def _covariates(arrays: Mapping[str, np.ndarray]) -> covariates.Covariates:
    columns = (
        covariates.Column(
            name, None if levels is None else pd.Index(levels, dtype=TEXT), np.array(shares), *scale
        )
        for name, levels, shares, *scale in json.loads(arrays["scales"].tobytes())
    )
    return covariates.Covariates.read_as(covariates.from_bytes(arrays["covariates"]), columns)


def _observations(arrays: Mapping[str, np.ndarray], goal: str) -> Observations:
    def ids(name: str, role: str) -> pd.Index:
        return as_ids(json.loads(arrays[name].tobytes()), role)

    counts = (arrays[name].astype(np.int32) for name in ("trials", "successes"))
    table = Counts(ids("users", "user"), ids("columns", "arm"), *counts)
    calls = _within("recent/", arrays)
    own = (
        pd.read_parquet(io.BytesIO(calls.pop("columns").tobytes())) if "columns" in calls else None
    )
    ordered = OrderedCalls(**calls, columns=own) if calls else None
    known = _covariates(arrays) if "covariates" in arrays else None
    timing, coding = (
        json.loads(arrays[name].tobytes()) if name in arrays else None
        for name in ("timing", "coding")
    )
    timing = timing and tuple(timing)
    return Observations(table, ids("arms", "arm"), goal, ordered, known, timing, coding)


def _model_table(model: Model) -> Table | None:
    """None for a model of the user's own."""
    if isinstance(model, DatedMixture):
        return model.table
    return to_table("model", model) if MODELS.kind_of(model) else None


def _settings(record: Table, model: NumPyroModel | None) -> FitSettings:
    sampler, gate = _sampler(record["sampler"]), from_table("gate", record["gate"])
    rest = sampler, gate, record["goal"], record["max_users"]
    if isinstance(table := record["model"], dict):
        if table["kind"] == "dated":
            return FitSettings(DatedMixture(table), *rest)
        saved = from_table("model", without_dated(table))
        if model is not None and model != saved:
            raise InputError(f"this holds its own model, {saved.description}, so leave model= out")
        model = saved
    elif model is None:
        raise InputError(
            f"this was fitted with your own model, {record['model']}. Give it as model="
        )
    return FitSettings.of(model, *rest)


class _OutsideSampler(Sampler):
    """Stands for a sampler whose code the file does not hold."""

    def kernel(self, target: Target) -> Kernel:
        raise InputError(f"a saved posterior does not hold {type(self).__name__}, so cannot run it")


def _sampler_table(sampler: Sampler) -> Table:
    if SAMPLERS.kind_of(sampler):
        return to_table("sampler", sampler)
    lengths = {field.name: getattr(sampler, field.name) for field in fields(Sampler)}
    return {"name": type(sampler).__name__, "lengths": lengths}


def _sampler(table: Table) -> Sampler:
    if "kind" in table:
        return from_table("sampler", table)
    return type(table["name"], (_OutsideSampler,), {"__module__": __name__})(**table["lengths"])


def _densities(fit: Fit) -> np.ndarray:
    """A fingerprint of the model: what it makes of the first draw and the first few users."""
    users = fit.table.users[:_PROBED_USERS] if len(fit.table.users) else pd.RangeIndex(1)
    point = {name: x[0, 0] for name, x in fit.draws.shared.items()}
    point |= {name: x[0, 0, : len(users)] for name, x in fit.draws.local.items()}

    def run(inputs: Arrays, point: Arrays) -> list[jax.Array]:
        trace = trace_at(fit.model, inputs, point)
        if not set(point) <= set(trace.unconstrained):
            raise ValueError("the model has lost a site")
        per_user = [trace.log_users(observed=observed) for observed in (False, True)]
        theta = trace.result if fit.model.reads_order else trace.sites["theta"]["value"]
        return [trace.log_prior(), *per_user, theta]

    with highest_precision():
        found = jax.jit(run)(fit.settings.model.inputs(fit.observations, users), point)
    return np.concatenate([np.ravel(values) for values in found])


def _has_densities(fit: Fit, saved: np.ndarray) -> bool:
    try:
        return np.allclose(_densities(fit), saved, rtol=1e-4, atol=1e-4, equal_nan=True)
    except (KeyError, TypeError, ValueError):  # its sites have other names or shapes
        return False


def _json_bytes(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value, separators=(",", ":"), default=int).encode(), np.uint8)


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: x for name, x in arrays.items()}


def _within(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
