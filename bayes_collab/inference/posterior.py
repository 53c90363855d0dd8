"""The result of a fit."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import Id, as_ids
from bayes_collab.inference import arviz_bridge
from bayes_collab.inference.class_rates import ClassRates
from bayes_collab.inference.drawn_rates import DrawnRates
from bayes_collab.inference.outcomes import goal_columns
from bayes_collab.inference.rates import Rates
from bayes_collab.inference.verdict import Verdict
from bayes_collab.models.classes import ClassModel
from bayes_collab.models.protocol import Model
from bayes_collab.samplers.runner import Draws

if TYPE_CHECKING:
    from bayes_collab.inference.fitting import Recipe


class Posterior:
    """The posterior of every user's chance of success on every arm. Get one from `fit`.

    Methods that take `users` default to all users of the log. Anyone else gets the population's
    prior.
    """

    def __init__(
        self,
        recipe: "Recipe",
        model: Model,
        arms: pd.Index,
        table: Counts,
        draws: Draws,
        monitored: dict[str, np.ndarray],
        verdict: Verdict,
    ) -> None:
        self._recipe, self._model, self._arms, self._table = recipe, model, arms, table
        self._draws, self._monitored = draws, monitored
        self._columns = goal_columns(recipe.goal, len(arms))
        self.verdict = verdict

    def mean(self, *, users: Iterable[Id] | None = None) -> pd.DataFrame:
        """Users x arms."""
        ids = self._users(users)
        return self._frame(self._rates.moments(ids, len(self._table.arms))[0], ids)

    def sd(self, *, users: Iterable[Id] | None = None) -> pd.DataFrame:
        """Users x arms."""
        ids = self._users(users)
        return self._frame(np.sqrt(self._rates.moments(ids, len(self._table.arms))[1]), ids)

    def to_arviz(self) -> Any:
        seen = self._draws.observation
        groups = {"posterior": dict(seen.shared), "sample_stats": self._draws.statistics}
        return arviz_bridge.container(groups, {}, {})

    @cached_property
    def _rates(self) -> Rates:
        draws = self._draws
        if isinstance(self._model, ClassModel):
            return ClassRates(self._model, _pooled(draws.shared), self._table)
        kept = {name: values[:, :: draws.stride] for name, values in draws.shared.items()}
        moments = (
            None if draws.mean is None or draws.variance is None else (draws.mean, draws.variance)
        )
        return DrawnRates(
            self._model,
            self._recipe.model,
            _pooled(kept),
            _pooled(draws.local),
            self._table,
            moments,
        )

    @property
    def _goal_counts(self) -> Counts:
        """The trials and successes of the outcome that `mean` describes."""
        tables = (self._table.trials[:, self._columns], self._table.successes[:, self._columns])
        return Counts(self._table.users, self._arms, *tables)

    def _users(self, users: Iterable[Id] | None) -> pd.Index:
        return self._table.users if users is None else as_ids(users, "user")

    def _frame(self, values: np.ndarray, users: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(values[:, self._columns], index=users, columns=self._arms, dtype=float)


def _pooled(sites: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Chains x draws become one axis."""
    return {name: values.reshape(-1, *values.shape[2:]) for name, values in sites.items()}
