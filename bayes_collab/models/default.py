"""The default model, and the one function that picks what it stands for."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import DAY, OrderedCalls, is_answer
from bayes_collab.models.calls.model import MOST_SLOTS, CallRegression
from bayes_collab.models.calls.timing import ROUND_BREAK
from bayes_collab.models.calls.weights import ANSWER
from bayes_collab.models.hierarchical.model import HierarchicalMixture
from bayes_collab.models.protocol import Model

_SHARED_SETTINGS = ("rank", "arm_logit", "arm_logit_sd", "mu_sd")
_SAMPLED_USERS = 20_000
_ENOUGH = 0.05  # the share of calls: fewer may be strays
_CLEAR = 3  # standard errors


@dataclass(frozen=True)
class DefaultModel(HierarchicalMixture):
    """HierarchicalMixture for one call a round, and CallRegression where calls are retried.

    It takes HierarchicalMixture's arguments. Its rank and its priors for the arms hold under both.

    Example:
        >>> DefaultModel(4).for_retries().description
        'CallRegression of rank 4'
    """

    reads_order = True

    def for_counts(self) -> HierarchicalMixture:
        return HierarchicalMixture(**{name: getattr(self, name) for name in self.settings()})

    def for_retries(self) -> CallRegression:
        return CallRegression(**{name: getattr(self, name) for name in _SHARED_SETTINGS})


class Choice(NamedTuple):
    model: Model
    reason: str | None = None  # None where the model was asked for by name
    has_retries: bool = False


def chosen_model(
    model: Model,
    observations: Observations,
    *,
    had_retries: bool = False,
    is_calendar: bool = False,
    summed: Callable[[np.ndarray], np.ndarray] = lambda counts: counts,
) -> Choice:
    """`summed` adds counts up over any machines that hold users of their own.

    A programme that `had_retries` keeps the call model, so that its choice does not flip.
    """
    if not isinstance(model, DefaultModel):
        return Choice(model)
    tallies = _tallies(observations.ordered or OrderedCalls.none(0))
    had_retries, trials, calls, close, *pairs = summed(
        np.array([had_retries, observations.trials.sum(), *tallies])
    )
    mixture = model.for_counts()
    if len(observations.arms) > MOST_SLOTS:
        return Choice(mixture, f"there are over {MOST_SLOTS} arms")
    if not trials:
        first = Choice(model.for_retries(), "a first calendar is planned from its prior")
        return first if is_calendar else Choice(mixture)
    if not calls:
        return Choice(mixture, "the calls have no dates or attempt numbers")
    if close >= _ENOUGH * calls:
        return Choice(
            model.for_retries(),
            f"{close / calls:.0%} of calls follow another to the same person in one day or round",
            True,
        )
    if _are_retried(*pairs):
        return Choice(model.for_retries(), "missed calls are retried on the days that follow", True)
    if had_retries:
        return Choice(model.for_retries(), "this programme has had retries", True)
    return Choice(mixture, "people get one call a round")


def model_with_sites(model: Model, sites: Collection[str]) -> Model:
    """What the default stood for in draws that were made elsewhere."""
    if not isinstance(model, DefaultModel):
        return model
    return model.for_retries() if ANSWER in sites else model.for_counts()


def _tallies(calls: OrderedCalls) -> list[int]:
    """Calls, and those close to the last. Misses and answers, and those that are soon followed."""
    users = len(calls.starts) - 1
    calls = calls.take(np.arange(0, users, max(1, users // _SAMPLED_USERS)))
    follows, missed = ~calls.is_first & (np.roll(calls.minute, 1) > 0), ~is_answer(calls.outcome)
    days = np.diff(calls.minute // DAY, prepend=0)
    is_close = (follows & (days == 0)) | (
        ~calls.is_first & (calls.minute < -1) & np.roll(missed, 1)
    )
    is_followed = np.roll(follows & (days <= ROUND_BREAK // DAY), -1)
    counted = is_close, missed, missed & is_followed, ~missed, ~missed & is_followed
    return [len(calls), *(int(x.sum()) for x in counted)]


def _are_retried(misses: int, retried: int, answers: int, called_again: int) -> bool:
    """Whether a call soon follows a miss more often than an answer, unlike in daily rounds."""
    if not answers:
        return retried >= _ENOUGH * misses
    excess = retried / max(misses, 1) - called_again / answers
    share = (retried + called_again) / (misses + answers)
    return excess > max(
        _ENOUGH, _CLEAR * np.sqrt(share * (1 - share) * (1 / max(misses, 1) + 1 / answers))
    )
