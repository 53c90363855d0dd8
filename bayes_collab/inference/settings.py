"""What to fit and how, and the same as tables of plain values for files and saved states."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any, Self

import pandas as pd

from bayes_collab.config import as_argument, as_json
from bayes_collab.data.observations import GOALS, Observations, outcome_count
from bayes_collab.errors import InputError, require_one_of, require_whole
from bayes_collab.inference.gate import Gate
from bayes_collab.models.priors import for_columns
from bayes_collab.models.protocol import Model, as_model
from bayes_collab.models.registry import MODELS, default_model
from bayes_collab.samplers.kernels.gibbs import Gibbs
from bayes_collab.samplers.kernels.nuts import NUTS
from bayes_collab.samplers.protocol import Sampler
from bayes_collab.samplers.registry import SAMPLERS

SECTIONS = ("model", "sampler", "gate")
_REGISTRIES = {"model": MODELS, "sampler": SAMPLERS}

Table = dict[str, Any]  # of JSON values


@dataclass(frozen=True)
class FitSettings:
    """The arguments that `fit` and Thompson sampling share, checked and with their defaults.

    >>> settings = FitSettings.of(goal="engagement")
    >>> settings.goal, settings.sampler.chains
    ('engagement', 4)
    """

    model: Model
    sampler: Sampler
    gate: Gate
    goal: str = "pickup"
    max_users: int | None = None

    @classmethod
    def of(
        cls,
        model: object = None,
        sampler: Sampler | None = None,
        gate: Gate | None = None,
        goal: str = "pickup",
        max_users: int | None = None,
    ) -> Self:
        """None stands for the default model, sampler or gate. Raises InputError for a bad one."""
        checked = as_model(default_model() if model is None else model)
        if sampler is None:
            sampler = NUTS() if checked.conditionals() is None else Gibbs()
        if not isinstance(sampler, Sampler):
            raise InputError(f"sampler must be a Sampler, such as NUTS(), not {sampler!r}")
        sampler.require_support(checked)
        require_one_of("goal", goal, GOALS)
        if max_users is not None:
            require_whole("max_users", max_users, 1)
            max_users = int(max_users)
        return cls(checked, sampler, _checked(Gate() if gate is None else gate), goal, max_users)

    def lined_up(self, arms: pd.Index) -> Model:
        """The model over these arms. Raises InputError if its priors or sites do not suit them."""
        model = for_columns(self.model, arms, outcome_count(self.goal))
        if not model.takes_covariates:  # or else it may not run until it has them
            model.require_protocol(len(arms) * outcome_count(self.goal))
        return model

    def model_for(self, observations: Observations) -> Model:
        """The model as it is fitted. Raises InputError if it does not suit the observations."""
        if observations.covariates is not None:
            self.require_takes_covariates()
        model = self.model.for_observations(observations)
        model.require_protocol(observations.trials.shape[1], observations.covariates)
        return model

    def require_takes_covariates(self) -> None:
        if not self.model.takes_covariates:
            raise InputError(
                f"{self.model.description} takes no covariates. A function of your own needs an "
                "argument `covariates=None`"
            )


def to_table(section: str, value: Any) -> Table:
    """Every setting, defaults included. `section` is "model", "sampler" or "gate".

    >>> to_table("sampler", Gibbs(draws=400))
    {'kind': 'gibbs', 'chains': 4, 'warmup': 150, 'draws': 400}
    """
    if section == "gate":
        return {x.name: as_json(getattr(value, x.name)) for x in fields(_checked(value))}
    registry = _REGISTRIES[section]
    if (kind := registry.kind_of(value)) is None:
        names = ", ".join(f"{made.__name__}()" for made in registry.values())
        raise InputError(f"only a built-in {section} can be written ({names}), not {value!r}")
    return {"kind": kind, **value.settings()}


def from_table(section: str, table: object) -> Any:
    """The reverse of `to_table`. Keys that are left out get their defaults."""
    if not isinstance(table, dict):
        raise InputError(f"{section} must be a table, headed [{section}], not {table!r}")
    given, known = {key: as_argument(value) for key, value in table.items()}, []
    made: type[Any] = Gate
    if section != "gate":
        registry = _REGISTRIES[section]
        if "kind" not in given:
            raise InputError(f"{section}.kind is missing: it is one of {', '.join(registry)}")
        require_one_of(f"{section}.kind", given["kind"], registry)
        made, known = registry[str(given.pop("kind"))], ["kind"]
    require_known(given, [*known, *inspect.signature(made).parameters], f"{section}.")
    try:
        return made(**given)
    except InputError as error:  # which starts with the key
        raise InputError(f"{section}.{error}") from None


def require_known(table: Mapping[str, object], known: Collection[str], prefix: str = "") -> None:
    for key in table:
        if key not in known:
            close = get_close_matches(key.lower(), known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(known)}"
            raise InputError(f"{prefix}{key} is not a known key. {hint}")


def _checked(gate: object) -> Gate:
    if not isinstance(gate, Gate):
        raise InputError(f"gate must be a Gate(), not {gate!r}")
    return gate
