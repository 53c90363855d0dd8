"""What to fit and how, and the same as tables of plain values for files and saved states."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any, Self

import jax
import numpy as np
import pandas as pd

from bayes_collab.config import as_argument, as_json
from bayes_collab.data.counts import Counts
from bayes_collab.data.observations import GOALS, Observations, outcome_count
from bayes_collab.errors import InputError, require_one_of, require_whole
from bayes_collab.inference.gate import Gate
from bayes_collab.models.blocks import Layout
from bayes_collab.models.classes.model import in_rows
from bayes_collab.models.protocol import Model, as_model
from bayes_collab.models.registry import MODELS, default_model
from bayes_collab.models.tracing import trace_at
from bayes_collab.samplers import exchange
from bayes_collab.samplers.kernels.gibbs import Gibbs
from bayes_collab.samplers.kernels.nuts import NUTS
from bayes_collab.samplers.protocol import Sampler
from bayes_collab.samplers.registry import SAMPLERS

# A sample stands in for everyone only if it has several users for each shared value.
_LEAST_SAMPLE, _LARGEST_SAMPLE, _USERS_A_VALUE = 2048, 16_384, 8
_CANNOT_SPLIT = (
    "processes with users of their own need --max-users all, and a model whose users sum out, "
    "with at most 2,048 shared values. Otherwise give them all the same logs"
)
SECTIONS = ("model", "sampler", "gate")
_REGISTRIES = {"model": MODELS, "sampler": SAMPLERS}

Table = dict[str, Any]  # of JSON values


@dataclass(frozen=True)
class FitSettings:
    """The arguments that `fit` and Thompson sampling share, checked and with their defaults.

    >>> settings = FitSettings.of(goal="engagement")
    >>> FitSettings.from_table(settings.to_table()) == settings, settings.sampler.chains
    (True, 4)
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

    def to_table(self) -> Table:
        """Raises InputError if the model or the sampler is not in its registry."""
        tables = {section: to_table(section, getattr(self, section)) for section in SECTIONS}
        return tables | {"goal": self.goal, "max_users": self.max_users}

    @classmethod
    def from_table(cls, table: Table, *, model: object = None) -> Self:
        """The reverse of `to_table`. A `model` takes the place of the table's."""
        model = from_table("model", table["model"]) if model is None else model
        sampler, gate = (from_table(section, table[section]) for section in ("sampler", "gate"))
        return cls.of(model, sampler, gate, table["goal"], table["max_users"])

    def lined_up(self, arms: pd.Index) -> Model:
        """The model over these arms. Raises InputError if its priors or sites do not suit them."""
        model = self.model.for_columns(arms, outcome_count(self.goal))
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

    def sample_size(self, observations: Observations) -> int | None:
        """How many users stand in for everyone while sampling, or None if a sampler reads all."""
        size = self._needed_sample(observations)
        if exchange.OWN_USERS.is_set():
            if exchange.summed(np.array(size > _LARGEST_SAMPLE)):
                raise InputError(_CANNOT_SPLIT)
            return size
        return size if size <= min(_LARGEST_SAMPLE, len(observations.users) / 2) else None

    def fitted_users(self, observations: Observations) -> Counts:
        """The rows that the shared sites are fitted on."""
        table, most = observations.table, self.max_users
        if _LARGEST_SAMPLE < self._needed_sample(observations) < np.inf:
            most = _LARGEST_SAMPLE
        if most is None and len(observations.ordered or ()) > self.model.most_calls:
            most = max(
                1, int(len(table.users) * self.model.most_calls / len(observations.ordered or ()))
            )
        if most is None or len(table.users) <= most or not self.model.sums_out_users:
            return table
        return in_rows(observations, sampled_rows(len(table.users), most)).table

    def _needed_sample(self, observations: Observations) -> Any:
        """Infinite where no sample is to stand in for everyone."""
        is_few = len(observations.users) <= self.model.most_exact_users
        is_few &= not exchange.OWN_USERS.is_set()
        if is_few or self.max_users is not None:
            return np.inf
        if (summed := self.model.summed_out(observations)) is None:
            return np.inf
        model = summed.for_observations(observations)
        inputs = model.inputs(observations, observations.users[:1])
        sites = jax.eval_shape(lambda: trace_at(model, inputs, {}).position().shared)
        values = sum(site.size for site in sites.values())
        layout = Layout.of(max(_LEAST_SAMPLE, _USERS_A_VALUE * values))
        return layout.blocks * layout.size


def sampled_rows(users: int, most: int) -> np.ndarray:
    """A row keeps its ticket from round to round, so the sample changes only as users join."""
    tickets = np.random.default_rng(0).random(users)
    return np.sort(np.argpartition(tickets, most)[:most]) if most < users else np.arange(users)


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
