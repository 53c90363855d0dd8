"""The result of a fit."""

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import Id, as_distinct_ids, as_ids
from bayes_collab.errors import InputError, require_number, require_one_of, require_whole
from bayes_collab.inference import arviz_bridge, export
from bayes_collab.inference.archetypes import MODELS, Archetypes
from bayes_collab.inference.class_rates import ClassRates
from bayes_collab.inference.drawn_rates import DrawnRates
from bayes_collab.inference.findings import as_html
from bayes_collab.inference.joint import Joint
from bayes_collab.inference.outcomes import goal_columns
from bayes_collab.inference.rates import Rates
from bayes_collab.inference.verdict import Verdict
from bayes_collab.models.classes import ClassModel
from bayes_collab.models.hierarchical import HierarchicalMixture
from bayes_collab.models.protocol import Model
from bayes_collab.samplers.runner import Draws

if TYPE_CHECKING:
    from bayes_collab.inference.fitting import Recipe

_SHOWN_ARMS = 24
_PRIOR_USERS, _PRIOR_DRAWS = 256, 1000


class Interval(NamedTuple):
    low: pd.DataFrame
    high: pd.DataFrame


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

    def interval(
        self,
        *,
        level: float = 0.9,
        users: Iterable[Id] | None = None,
        draws: int = 1000,
        seed: int = 0,
    ) -> Interval:
        """The ends, `low` and `high`, of equal-tailed credible intervals: each is users x arms."""
        ids, tails = self._users(users), _tails(level)
        ends = self._reduced(ids, draws, seed, 2, lambda theta: np.quantile(theta, tails, axis=0))
        return Interval(*(pd.DataFrame(end, ids, self._arms) for end in ends))

    def best_arm_probability(
        self, *, users: Iterable[Id] | None = None, draws: int = 1000, seed: int = 0
    ) -> pd.DataFrame:
        """Users x arms: the chance that the arm has the user's highest rate. Ties are shared."""

        def chances(theta: np.ndarray) -> np.ndarray:
            is_best = theta == theta.max(axis=2, keepdims=True)
            with np.errstate(invalid="ignore"):
                return (is_best / is_best.sum(axis=2, keepdims=True)).mean(axis=0)

        ids = self._users(users)
        return pd.DataFrame(self._reduced(ids, draws, seed, 1, chances)[0], ids, self._arms)

    def arm_summary(self, *, level: float = 0.9) -> pd.DataFrame:
        """A row an arm: its `calls` and `observed` rate, and the population's `mean` rate.

        `low` and `high` bound the mean. It is over all users, whoever was called in that arm.
        """
        counts, means = self._goal_counts, self._arm_means
        calls = pd.Series(counts.trials.sum(axis=0), self._arms)
        observed = counts.successes.sum(axis=0) / calls
        return pd.DataFrame({"calls": calls, "observed": observed, **_described(means, level)})

    def archetypes(self, *, level: float = 0.9) -> pd.DataFrame:
        """A row an archetype and arm: the `mean` rate, `low`, `high`, and the archetype's `share`.

        Labels are aligned across chains and draws. `["mean"].unstack()` gives the profiles.
        """
        found = self._archetypes
        rates = found.profiles()[..., self._columns]
        levels = [pd.RangeIndex(found.rank), self._arms]
        codes = np.indices(rates.shape[1:]).reshape(2, -1)
        return pd.DataFrame(
            _described(rates.reshape(len(rates), -1), level),
            pd.MultiIndex(levels, codes, names=["archetype", "arm"]),
        ).assign(share=found.shares().mean(axis=0, dtype=float)[codes[0]])

    def memberships(
        self, *, users: Iterable[Id] | None = None, of: str = "archetype"
    ) -> pd.DataFrame:
        """Users x archetypes: the chance of each, or under LowRankMixture the user's mean blend.

        `of="reachability"` gives HierarchicalMixture's levels instead, the most reachable first.
        """
        require_one_of("of", of, ("archetype", "reachability"))
        if of == "reachability" and not self._has_levels:
            raise InputError("only HierarchicalMixture has levels of reachability")
        ids = self._users(users)
        values = self._archetypes.memberships(ids, levels=of == "reachability")
        return pd.DataFrame(values, ids, pd.RangeIndex(values.shape[1], name=of))

    def to_arviz(
        self,
        *,
        users: Iterable[Id] | None = None,
        log_likelihood: bool = False,
        predictive: bool = False,
        seed: int = 0,
    ) -> Any:
        """An InferenceData under ArviZ 0.23, and a DataTree under 1.x.

        It has the shared sites with archetypes aligned, the gate's quantities, the sample
        statistics and the counts. Naming `users` adds their `theta`, and narrows the counts, the
        `log_likelihood` of each cell and the `predictive` draws to them.
        """
        ids = None if users is None else as_distinct_ids(users, "user")
        groups = export.groups(self, ids, log_likelihood, predictive, seeded(seed))
        return arviz_bridge.container(groups)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        plan: pd.DataFrame | None = None,
        history: Iterable[Verdict] = (),
        show_ids: bool = False,
    ) -> None:
        """Write the diagnostic report, as one HTML file. `history` is of earlier rounds."""
        from bayes_collab.reports.page import write_report

        write_report(self, path, plan=plan, history=history, show_ids=show_ids)

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.verdict!r}"

    def _repr_html_(self) -> str:
        verdict = self.verdict
        table = self.arm_summary().head(_SHOWN_ARMS) if self._is_finite else pd.DataFrame()
        lines = [self._headline(), *verdict.reasons, *verdict.notes]
        if 0 < len(table) < len(self._arms):
            lines.append(f"These are the first {len(table)} arms; arm_summary() has them all.")
        return as_html(verdict._headline(), verdict.passed, lines, table)

    def _headline(self) -> str:
        counts = self._goal_counts
        goal = " of engagement" if self._recipe.goal == "engagement" else ""
        return (
            f"Posterior{goal} for {len(counts.users):,} users x {len(counts.arms):,} arms, from "
            f"{counts.trials.sum():,} calls: {self._method}"
        )

    @property
    def _method(self) -> str:
        model = self._recipe.model
        name = (
            f"{type(model).__name__} of rank {model.rank}" if isinstance(model, MODELS) else model
        )
        return f"{name}, sampled by {type(self._recipe.sampler).__name__}"

    @property
    def _shape(self) -> tuple[int, int]:
        chains, draws = self._draws.observation.log_likelihood.shape[:2]
        return chains, draws

    @property
    def _scalars(self) -> dict[str, np.ndarray]:
        return {name: x for name, x in self._draws.observation.shared.items() if x.ndim == 2}

    @cached_property
    def _is_finite(self) -> bool:
        draws = self._draws
        groups = (draws.shared, draws.local, self._monitored)
        return all(np.isfinite(values).all() for group in groups for values in group.values())

    @property
    def _fitted_users(self) -> pd.Index:
        """Those whose calls the shared sites were fitted on."""
        return self._recipe._fitted_users(self._table).users

    @cached_property
    def _prior(self) -> "Posterior":
        """The same model and users, before any calls."""
        nothing = np.broadcast_to(np.int32(0), (len(self._table.users), len(self._arms)))
        counts = Counts(self._table.users, self._arms, nothing, nothing)
        return self._recipe.fit(counts, seeded(0))[0]

    @cached_property
    def _arm_means(self) -> np.ndarray:
        """Draws x arms of the population's mean rate."""
        if self._monitored:
            means = self._draws.observation.arm_mean[..., self._columns]
            return means.reshape(-1, len(self._arms))
        if isinstance(self._rates, ClassRates):
            classes = self._rates.classes
            means = np.einsum("dk,dkc->dc", np.exp(classes.log_weights), classes.rates)
            return means[:, self._columns]
        users = self._users_or_strangers
        users = users[:: -(-len(users) // _PRIOR_USERS)]
        parts = np.array_split(self._joint.spread(_PRIOR_DRAWS), 8)
        return np.concatenate([self._theta(users, part, seeded(0)).mean(axis=1) for part in parts])

    @property
    def _users_or_strangers(self) -> pd.Index:
        """Who stands for the population: the log's users, if it has any."""
        return self._table.users if len(self._table.users) else pd.RangeIndex(_PRIOR_USERS)

    @property
    def _has_archetypes(self) -> bool:
        return isinstance(self._model, MODELS)

    @property
    def _has_levels(self) -> bool:
        return isinstance(self._model, HierarchicalMixture)

    @cached_property
    def _archetypes(self) -> Archetypes:
        if not self._has_archetypes:
            raise InputError(
                f"the model {self._model!r} declares no archetypes; to_arviz() has its own sites"
            )
        return Archetypes(self._joint, self._draws.observation.shared, self._users_or_strangers)

    @cached_property
    def _joint(self) -> Joint:
        return Joint(self._rates, *self._shape, self._draws.stride)

    def _theta(self, users: pd.Index, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Joint draws x users x arms."""
        return self._joint.theta(users, draws, rng)[..., self._columns]

    def _cell_log_likelihood(self, counts: Counts, draws: np.ndarray) -> np.ndarray:
        """Draws x the cells of `counts` that have calls, row by row."""
        parts = [
            self._joint.log_likelihood(counts.users[rows], draws)[..., self._columns][
                :, counts.trials[rows] > 0
            ]
            for rows in self._joint.blocks(len(counts.users), len(draws))
        ]
        return np.concatenate(parts, axis=1)

    def _reduced(
        self, users: pd.Index, count: int, seed: int, tables: int, reduce: Callable[..., np.ndarray]
    ) -> np.ndarray:
        """Tables x users x arms, from draws of theta that are held for one block at a time."""
        require_whole("draws", count, 1, 100_000)
        draws, rng = self._joint.spread(count), seeded(seed)
        if isinstance(self._rates, ClassRates):  # a shared draw can give a user many of their own
            draws = np.tile(draws, -(-count // len(draws)))
        result = np.empty((tables, len(users), len(self._arms)))
        for rows in self._joint.blocks(len(users), len(draws)):
            result[:, rows] = reduce(self._theta(users[rows], draws, rng))
        return result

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


def seeded(seed: int) -> np.random.Generator:
    require_whole("seed", seed, 0)
    return np.random.default_rng(seed)


def _tails(level: float) -> tuple[float, float]:
    require_number("level", level, 0, 1)
    return (1 - level) / 2, (1 + level) / 2


def _described(draws: np.ndarray, level: float) -> dict[str, np.ndarray]:
    low, high = np.quantile(draws.astype(float), _tails(level), axis=0)
    return {"mean": draws.mean(axis=0, dtype=float), "low": low, "high": high}
