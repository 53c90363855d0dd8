"""The base of every built-in policy, which turns what it has observed into scores for arms."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import Id, as_distinct_ids, as_ids, positions
from bayes_collab.errors import InputError, require_whole
from bayes_collab.history import CallHistory
from bayes_collab.planning.calendar import CalendarOptions
from bayes_collab.planning.plan import Plan
from bayes_collab.planning.planner import make_plan
from bayes_collab.planning.request import Request, RequestOptions, request_after
from bayes_collab.planning.scores import Scorer, fixed_scorer
from bayes_collab.policies.features import Features

if TYPE_CHECKING:  # the NumPy rules run without JAX
    from bayes_collab.inference.posterior.queries import Posterior
    from bayes_collab.inference.verdict import Verdict

_POLICY_STREAM = 0xB4D17


class BasePolicy(ABC):
    """A subclass says how arms are scored, in `_scorer`.

    A policy reads a history that it is given by `observe`, and `request`, `fit` and `plan` are the
    steps of a choice. `update`, `forget` and `choose` are conveniences that join those steps to
    the history's own, for a policy that is used alone.
    """

    def __init__(self, arms: Iterable[Id], *, seed: int = 0) -> None:
        self.reseed(seed)
        self._history = CallHistory(as_distinct_ids(arms, "arm"))
        if not len(self.counts.arms):
            raise InputError("a policy needs at least one arm")
        self._retired_arms = self.counts.arms[:0]

    @property
    def arms(self) -> list[Id]:
        """The arms that can be chosen."""
        return self.counts.arms[~self._retired].tolist()

    @property
    def history(self) -> CallHistory:
        """The calls that the policy has learnt from. After changing it, call `observe`."""
        return self._history

    @property
    def counts(self) -> Counts:
        """Calls and answers by user and arm, retired arms included."""
        return self._history.counts

    @property
    def verdict(self) -> "Verdict | None":
        """The gate's verdict on the latest choice, if the policy samples."""
        return None

    @property
    def verdicts(self) -> "tuple[Verdict, ...]":
        """The verdicts of every choice so far, oldest first."""
        return ()

    @property
    def posterior(self) -> "Posterior | None":
        """The posterior behind the latest choice, if the policy has one."""
        return None

    @property
    def covariates(self) -> pd.DataFrame | None:
        """The latest values that `update` and `choose` were given. Assign to replace them all."""
        return self._history.covariates

    @covariates.setter
    def covariates(self, table: pd.DataFrame | None) -> None:
        self._require_usable(table)
        self._history.covariates = self._history.covariates_after(table, replacing=True)

    def update(self, log: pd.DataFrame | Counts, *, covariates: pd.DataFrame | None = None) -> None:
        """Learn from a batch of calls. A bad row raises InputError, and nothing is added.

        Args:
            log: Columns `user`, `arm` and `reward`. A row with a `time` or a `call_id` counts once
                however often it is given, and any other row always counts.
            covariates: Numbers and categories, indexed by user. The latest values are remembered.
        """
        self._require_usable(covariates)
        merged = self._history.covariates_after(covariates)
        self._history.add(log, self._call_columns())
        self._history.covariates = merged

    def choose(
        self,
        users: Iterable[Id],
        *,
        covariates: pd.DataFrame | None = None,
        features: Features | None = None,
        attempts: int = 1,
        allowed: pd.DataFrame | None = None,
        capacity: Mapping[Id, int] | None = None,
        **calendar: Unpack[CalendarOptions],
    ) -> pd.DataFrame:
        """Plan the next calls.

        Args:
            users: Whom to plan for. Newcomers are welcome, and forgotten users are left out.
            covariates: As in `update`. They need not cover everyone.
            features: A row per user, for the contextual policies.
            attempts: Calls for each user. Each is chosen given that the earlier ones failed.
            allowed: A boolean users x arms frame. Only a False forbids.
            capacity: The most users that an arm takes per attempt. Not for a calendar.
            start: A date, such as "2026-03-02". It puts the plan on the calendar, and the
                arguments below need it. It cannot be before the day of the newest call. Slots
                that open before that call, or before a `start` that has a time, are not used.
            timezone: Such as "Europe/Paris". A slot is not used on a day whose clocks skip in it.
            schedule: The most attempts on each working day. By default, `attempts` days have one.
            budget: The most calls that the plan may expect to be dialled, over all users.
            lines: The most calls dialled in a slot of a day: one number, or one for each arm.
            rest_days: Days of the week with no calls, such as ["Sun"]. The schedule skips them.
            holidays: Dates with no calls. The schedule skips them too.
            least_gap: The fewest minutes between a user's attempts on one day. By default 30.
            slot_times: The times of arms whose names do not say, as in {"am": "08:00-12:00"}.
            lean: How much more a message is worth if its user is hard to reach, or has long gone
                without. At 0 all count alike. By default 1.
            overflow_risk: The chance that a full slot's calls exceed its lines. By default 0.025.

        Returns:
            A row per user and attempt, in the order asked, with the columns `user`, `attempt`,
            `arm`, `expected`, `propensity` and `source`. On a calendar it also has `date` and
            `time`, and a user may get fewer attempts than the schedule has, but never none.

        >>> from bayes_collab.policies.baselines import ShrunkBeta
        >>> ShrunkBeta(["am", "pm"]).choose(["ann", "bo"], attempts=2)["attempt"].tolist()
        [1, 2, 1, 2]
        """
        request = self.request(
            users,
            features=features,
            attempts=attempts,
            allowed=allowed,
            capacity=capacity,
            **calendar,
        )
        self._require_usable(covariates)
        self._history.covariates = self._history.covariates_after(covariates)
        return self.plan(request, self.fit(request)).frame()

    def request(
        self,
        users: Iterable[Id],
        *,
        features: Features | None = None,
        **options: Unpack[RequestOptions],
    ) -> Request:
        """The arguments of `choose`, validated. Raises InputError if no plan can meet them."""
        ids = as_distinct_ids(users, "user")
        contexts = self._contexts(features, len(ids))
        return request_after(self._history, ids, self._retired, contexts, **options)

    def fit(self, request: Request) -> Scorer:
        """Fit and check whatever the policy estimates, unless there is nobody to plan for."""
        return self._scorer(request) if len(request.users) else fixed_scorer(np.empty(0), "")

    def plan(self, request: Request, scorer: Scorer) -> Plan:
        """The plan of `choose`, from what `request` and `fit` returned."""
        return make_plan(request, scorer, self._rng)

    def observe(self, history: CallHistory) -> None:
        """Go on from this history, in which calls may have been added, corrected or re-slotted."""
        self._history = history

    def add_arms(self, arms: Iterable[Id]) -> None:
        """Offer new arms, or retired ones again."""
        added = as_distinct_ids(arms, "arm")
        if len(present := added[added.isin(self.arms)]):
            raise InputError(f"the policy already has arm {present.tolist()[0]!r}")
        if len(new := added[~added.isin(self.counts.arms)]):
            self._history.add_arms(new)
        self._retired_arms = self._retired_arms[~self._retired_arms.isin(added)]

    def retire_arms(self, arms: Iterable[Id]) -> None:
        """Stop choosing these arms. Their history still informs the others."""
        retired = self._retired
        retired[positions(self.counts.arms, as_ids(arms, "arm"), "arm")] = True
        if retired.all():
            raise InputError("retiring these arms would leave none to choose")
        self._retired_arms = self.counts.arms[retired]

    def forget(self, users: Iterable[Id]) -> None:
        """Delete these users' calls, and keep them out of plans and the history until `readmit`."""
        self._history.forget(ids := as_ids(users, "user"))
        self.discard(ids)

    def discard(self, users: pd.Index) -> None:
        """Drop all that the policy itself holds of these users, whom the history has forgotten."""
        self.observe(self._history)

    def readmit(self, users: Iterable[Id]) -> None:
        """Let forgotten users be planned and learnt from again. They start as newcomers."""
        self._history.readmit(as_ids(users, "user"))

    def reseed(self, seed: int) -> None:
        """Restart the policy's random stream."""
        require_whole("seed", seed, 0)
        # Not default_rng(seed): a caller who simulates rewards with that would share our coins.
        self._rng = np.random.default_rng([seed, _POLICY_STREAM])

    @property
    def _retired(self) -> np.ndarray:
        return self.counts.arms.isin(self._retired_arms)

    def _call_columns(self) -> tuple[str, ...]:
        """A log's further columns that the policy reads. The history holds no others."""
        return ()

    def _require_usable(self, covariates: pd.DataFrame | None) -> None:
        if covariates is not None:
            raise InputError(f"{type(self).__name__} takes no covariates")

    def _contexts(self, features: Features | None, users: int) -> np.ndarray | None:
        """The validated features of a request."""
        if features is not None:
            raise InputError(f"{type(self).__name__} takes no features")
        return None

    @abstractmethod
    def _scorer(self, request: Request) -> Scorer:
        """Fit to the history, and return the scorer of the request's users, who are one or more."""
