"""Policies that need features, and keep a fitted model of them in place of the calls."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Generic, Protocol, TypeVar

import numpy as np
import pandas as pd

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import Id
from bayes_collab.errors import InputError
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer
from bayes_collab.policies.base import BasePolicy
from bayes_collab.policies.features import Columns, FeatureLog, Features, as_features


class Learner(Protocol):
    def add(self, observations: FeatureLog) -> None: ...


Model = TypeVar("Model", bound=Learner)


class ContextualPolicy(BasePolicy, Generic[Model]):
    """A subclass says what it learns and how arms are scored."""

    def __init__(self, arms: Iterable[Id], *, seed: int = 0) -> None:
        super().__init__(arms, seed=seed)
        self._columns: Columns | None = None
        self._model: Model | None = None

    def update(
        self,
        log: pd.DataFrame | Counts,
        *,
        covariates: pd.DataFrame | None = None,
        features: Features | None = None,
    ) -> None:
        """Add outcomes, with a row of `features` each. Bad input raises and adds nothing."""
        batch, columns = FeatureLog.of(log, features, self.counts.arms, self._columns)
        self._require_usable(covariates)
        if len(batch):
            self._columns, self._model = columns, self._model or self._new_model(columns.width)
            self._model.add(batch)

    def add_arms(self, arms: Iterable[Id]) -> None:
        raise InputError(f"{type(self).__name__} has a fixed set of arms")

    def forget(self, users: Iterable[Id]) -> None:
        raise InputError(f"{type(self).__name__} keeps only sums, so it cannot forget a user")

    def _contexts(self, features: Features | None, users: int) -> np.ndarray:
        return as_features(features, users, len(self.counts.arms), self._columns)[0]

    def _scorer(self, request: Request) -> Scorer:
        assert request.contexts is not None
        model = self._model or self._new_model(request.contexts.shape[1])
        return self._scorer_of(model, request, request.contexts)

    @abstractmethod
    def _new_model(self, width: int) -> Model: ...

    @abstractmethod
    def _scorer_of(self, model: Model, request: Request, contexts: np.ndarray) -> Scorer: ...
