"""The options that say what to fit and how, shared by every command that samples."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayes_collab.cli.options import Command, Member, option_group
from bayes_collab.errors import InputError, naming
from bayes_collab.models.registry import MODELS
from bayes_collab.samplers.registry import SAMPLERS

if TYPE_CHECKING:  # they import JAX, which --help must not
    from bayes_collab.inference.gate import Gate
    from bayes_collab.models.protocol import Model
    from bayes_collab.samplers.protocol import Sampler

MODEL_NAMES = tuple(MODELS)


def _choice(flag: str, text: str, choices: Collection[str]) -> Member:
    return Member(f"{flag} {'|'.join(choices)}", text, click.Choice(list(choices)))


_OPTIONS = {
    "model": Member(
        "--model FILE|NAME",
        f"A model file, or one of {', '.join(MODEL_NAMES)}. Other flags win over the file.",
    ),
    "formula": Member(
        "--formula TEXT",
        "Further terms for --model calls, such as 'C(agent) + (1 | district)'; '' for none.",
    ),
    "rank": Member("--rank N", "The number of archetypes.", click.INT),
    "sampler": _choice(
        "--sampler", "By default gibbs, or nuts for a model with no conditionals.", SAMPLERS.choices
    ),
    "chains": Member("--chains N", "Chains to run. The gate needs two or more.", click.INT),
    "warmup": Member("--warmup N", "Warm-up draws a chain.", click.INT),
    "draws": Member("--draws N", "Draws a chain, before any extension.", click.INT),
    "strict": Member("--strict/--no-strict", "Hold the chains to the standard for publishing."),
    "on_fail": _choice(
        "--on-fail",
        "If the gate fails: plan by a simple rule (the default), plan anyway, or write nothing.",
        ["fallback", "warn", "raise"],
    ),
    "goal": _choice("--goal", "What counts as success.", ["pickup", "engagement"]),
    "max_users": Member("--max-users N|all", "Fit the shared parameters on at most so many users."),
    "seed": Member("--seed N", "By default 0.", click.IntRange(0)),
}


def fit_options(command: Command, without: Collection[str] = ()) -> Command:
    """Add the fitting options. The command gets `fitting`, a dict of the flags that were given."""
    members = {name: member for name, member in _OPTIONS.items() if name not in without}
    return option_group("fitting", members)(command)


def fit_keywords(
    fitting: Mapping[str, Any], saved: Mapping[str, Any] | None = None, *, text_labels: bool = True
) -> dict[str, Any]:
    """Keywords for `fit` or ThompsonSampling. Also switches on the compilation cache.

    Flags win over the model file, the file over `saved` keywords, and those over the defaults.
    `model`, `sampler`, `gate` and `seed` are always among the keywords. `text_labels` turns
    the ids in priors into text, as they are in any log.
    """
    from bayes_collab.inference.settings import FitSettings

    use_compilation_cache()
    keywords = {"seed": 0, **(saved or {})}
    if "model" in fitting:
        keywords |= named_model(fitting["model"])
    keywords |= {name: fitting[name] for name in ("goal", "seed") if name in fitting}
    if "max_users" in fitting:
        keywords["max_users"] = _max_users(fitting["max_users"])
    model, sampler, gate = map(keywords.get, ("model", "sampler", "gate"))
    filled = FitSettings.of(model, None, gate)  # with the defaults
    sampler = sampler or filled.sampler
    return keywords | {
        "model": _model(filled.model, fitting, text_labels),
        "sampler": _sampler(sampler, fitting),
        "gate": _gate(filled.gate, fitting),
    }


def named_model(name: str) -> dict[str, Any]:
    """The keywords that a built-in model's name, or a model file, sets."""
    from bayes_collab.storage.model_file import load_model

    if name in MODELS:
        return {"model": MODELS[name]()}
    if not os.path.lexists(name):
        raise InputError(f"the model {name!r} is neither a file nor one of {', '.join(MODELS)}")
    return {key: value for key, value in load_model(name).items() if value is not None}


def model_files(fitting: Mapping[str, Any]) -> list[str]:
    """The model file, if there is one: an input that no output may overwrite."""
    name = fitting.get("model")
    if name is None or name in MODEL_NAMES:
        return []
    return [name, str(Path(name, "model.toml"))]


def use_compilation_cache() -> None:
    """Keep all that a command compiles on disk, and not only the samplers' code."""
    from bayes_collab.samplers.disk_cache import use_disk_cache

    use_disk_cache()


def _max_users(text: str) -> int | None:
    if text == "all":
        return None
    if not text.isdecimal() or not int(text):
        raise InputError(f"--max-users must be a whole number above 0, or all, not {text!r}")
    return int(text)


def _model(model: "Model", fitting: Mapping[str, Any], text_labels: bool) -> "Model":
    from bayes_collab.models.default import DefaultModel

    if fitting.get("formula") and isinstance(model, DefaultModel):
        model = model.for_retries()
    settings = model.settings()
    if "formula" in fitting and "formula" in settings:
        settings["formula"] = fitting["formula"] or None
    elif fitting.get("formula"):
        raise InputError(f"--formula needs --model calls, and not {model.description}")
    for name, prior in settings.items():
        if text_labels and isinstance(prior, dict) and name != "priors":
            prior |= {key: list(map(str, prior[key])) for key in ("arms", "users") if key in prior}
    if "rank" in fitting:
        if "rank" not in settings:
            raise InputError(f"--rank does not apply to {model.description}")
        settings["rank"] = fitting["rank"]
    at = f" at rank {fitting['rank']}" if "rank" in fitting else ""
    with naming(f"cannot use the model{at}"):
        return type(model)(**settings)


def _sampler(sampler: "Sampler", fitting: Mapping[str, Any]) -> "Sampler":
    if "sampler" in fitting:
        kind, preset = SAMPLERS.choices[fitting["sampler"]]
        if SAMPLERS.kind_of(sampler) != kind:  # another kind's lengths would not suit it
            sampler = SAMPLERS[kind]()
        sampler = replace(sampler, **preset)
    lengths = {name: fitting[name] for name in ("chains", "warmup", "draws") if name in fitting}
    return replace(sampler, **lengths)


def _gate(gate: "Gate", fitting: Mapping[str, Any]) -> "Gate":
    if "strict" in fitting:
        standard = gate.strict() if fitting["strict"] else type(gate)()
        limits = ("rhat", "ess", "extensions")
        gate = replace(gate, **{name: getattr(standard, name) for name in limits})
    return replace(gate, on_fail=fitting.get("on_fail", gate.on_fail))
