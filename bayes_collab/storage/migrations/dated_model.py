"""What was stored under DatedMixture, the model that CallRegression replaced."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from bayes_collab.data.observations import Observations
from bayes_collab.errors import InputError, notify
from bayes_collab.inference.settings import Table
from bayes_collab.models.draws import Draws
from bayes_collab.models.protocol import Model
from bayes_collab.models.rates import Rates

_SIZES = ("kind", "fitted_calls", "followed_users")
_DEFAULT_PRIORS = {
    "levels": [1, 1, 1], "hard_to_reach": [0.2, 0.4], "concentration": 2, "routines": 0,
    "arm_spread": [0.5, 0.7], "routine_spread": [0.5, 0.7], "reach_spread": [2, 2],
    "kappa": [20, 1], "off_share": [2, 10], "off_spread": [2, 2], "spell_days": [4, 0.8],
    "unreachable_if_off": [4, 2], "unreachable_ratio": [2, 4], "miss_drop": [2, 4],
    "answer_lift": [2, 4], "busy_hours": [3, 1], "habit_fading": [1.5, 2],
    "weekly_change": [0.01, 1], "trend": 1.5, "older_odds": [1, 0.3], "older_off": [2, 2],
    "older_kappa": [20, 1],
}  # fmt: skip


def upgraded(tables: Table) -> Table:
    """A model file, or a state's settings. A fault in it is left for its reader to name."""
    model, gate = tables.get("model"), tables.get("gate")
    if not isinstance(model, dict):
        return tables
    if model.get("kind") == "hierarchical" and isinstance(model.get("dated"), bool):
        kind = "default" if model["dated"] else "hierarchical"
        return tables | {"model": without_dated(model) | {"kind": kind}}
    if model.get("kind") != "dated":
        return tables
    lost = [name for name, prior in _DEFAULT_PRIORS.items() if model.get(name, prior) != prior]
    if isinstance(gate, dict):
        lost += [f"gate.{key}" for key in ("ignore", "monitor") if gate.get(key)]
        tables = tables | {"gate": gate | {"ignore": [], "monitor": []}}
    if lost:
        notify(f"CallRegression takes DatedMixture's place, and has no use for {', '.join(lost)}")
    kept = {key: x for key, x in model.items() if key not in (*_SIZES, *_DEFAULT_PRIORS)}
    return tables | {"model": kept | {"kind": "calls"}}


def without_dated(model: Table) -> Table:
    return {key: value for key, value in model.items() if key != "dated"}


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise InputError(
        "this posterior is of DatedMixture, which an earlier release had. It keeps its draws, data "
        "and verdict, as in to_arviz() and arm_summary(). For anything else, fit the log again"
    )


@dataclass(frozen=True, eq=False)
class DatedMixture(Model):
    """Stands for the model of a saved posterior. `table` has its settings."""

    table: dict = field(default_factory=dict)

    takes_covariates = True
    target = archetypes = _refuse

    def __call__(self, *_: Any, **__: Any) -> None:
        """Its sites are gone."""

    def require_protocol(self, *_: Any, **__: Any) -> None:
        """It is never sampled."""

    def rates(self, observations: Observations, draws: Draws) -> Rates:
        return _KeptMeans(observations, draws)


class _KeptMeans(Rates):
    block = 1
    belief = theta = log_likelihood = newcomer_means = _refuse

    def __init__(self, observations: Observations, draws: Draws) -> None:
        super().__init__(observations, draws)
        self._means = draws.generated.arm_mean

    def population_means(self) -> np.ndarray:
        return self._means if self._means.size else _refuse()
