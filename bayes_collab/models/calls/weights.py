"""Which terms each regression has, where their weights stand, and their normal prior."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from bayes_collab.models.calls.summary import F32, Record, Today
from bayes_collab.models.calls.terms import (
    Slots,
    Terms,
    Weights,
    call_terms,
    drift_terms,
    morning_terms,
)

ANSWER, UNREACHABLE, ENGAGEMENT = "answer", "unreachable", "engagement"

# The mean and the sd of each weight. At the means a person's chance is what their summary suggests,
# and a retry within minutes has about a third of the odds, as in published phone surveys.
_PRIORS: dict[str, dict[str, tuple[float, float]]] = {
    ANSWER: {
        "slot": (0, 0.5),
        "weekday": (0, 0.1),
        "weekend x slot": (0, 0.1),
        "drift": (0, 0.1),
        "drift x slot": (0, 0.1),
        "covariates": (0, 0.3),
        "covariates x newness": (0, 0.3),
        "covariates x slot": (0, 0.5),
        "outcomes": (0, 0.2),
        "reach": (0, 0.3),
        "often on": (0, 0.3),
        "nearby rate": (0, 0.3),
        "own rate": (0, 0.3),
        "own answers": (0, 0.3),
        "own misses": (0, 0.3),
        "rate x slot": (0, 0.1),
        "liking x slot": (0, 0.3),
        "last outcome": (0, 0.3),
        "gap x last outcome": (0, 0.2),
        "today": (0.25, 0.3),
        "calls today": (0, 0.1),
        "last two": (0, 0.2),
        "last two x slot": (0, 0.08),
        "last two x rate": (0, 0.15),
        "turn": (0, 0.3),
        "run of misses": (0, 0.3),
        "phone on": (0, 0.3),
        "log phone on": (0, 0.4),
        "last outcome x often on": (0, 0.15),
        "chance": (0.4, 0.3),
    },
    UNREACHABLE: {
        "slot": (-0.7, 0.2),
        "drift": (0, 0.15),
        "outcomes": (0, 0.2),
        "often on": (0, 0.3),
        "last outcome": (0, 0.3),
        "gap x last outcome": (0, 0.2),
        "today": (0, 0.3),
        "phone on": (-0.4, 0.3),
        "log phone on": (0, 0.4),
        "last outcome x often on": (0, 0.15),
        "reach": (0, 0.3),
    },
    ENGAGEMENT: {
        "slot": (0, 0.5),
        "drift": (0, 0.15),
        "covariates": (0, 0.3),
        "covariates x slot": (0, 0.4),
        "reach": (0, 0.3),
        "own rate": (0, 0.3),
        "listening": (0.8, 0.3),
        "listening x slot": (0, 0.3),
    },
}

Vector = Float[np.ndarray, " weights"]


@dataclass(frozen=True)
class Regressions:
    """The shape of the model for one log. Each regression is named for its site."""

    slots: Slots
    covariates: int
    sites: tuple[str, ...]

    @property
    def arms(self) -> int:
        return len(self.slots.places)

    def blank_record(self, users: int) -> Record:
        zeros = np.zeros((self.arms, users))
        listening = np.zeros((2, self.arms * (ENGAGEMENT in self.sites), users))
        return Record.of_counts(zeros, zeros, listening)

    def terms(
        self,
        record: Record,
        today: Today,
        arm: np.ndarray,
        weekday: np.ndarray,
        covariates: np.ndarray,
        age: np.ndarray,
    ) -> Terms:
        """All of them, for users whose summaries have no axes of a planner's."""
        morning = morning_terms(record, record.usual, arm, weekday, covariates, self.slots)
        today = Today._make(x[..., None, None, :] for x in today)
        later = call_terms(today, morning, arm, self.slots) | drift_terms(age, arm, self.slots)
        return morning.terms | later

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, int]]:
        zeros = (np.zeros((size, 1), F32) for size in (7, self.covariates, 1))
        first = self.blank_record(1), Today.of_strangers(1), np.zeros((1, 1), int)
        return {name: term.shape for name, term in self.terms(*first, *zeros).items()}

    def places(self, site: str) -> Iterator[tuple[str, slice]]:
        start = 0
        for name in _PRIORS[site]:
            if size := int(np.prod(self._shapes[name])):
                yield name, slice(start, start := start + size)

    def labels(self, site: str) -> list[str]:
        sizes = ((name, place.stop - place.start) for name, place in self.places(site))
        return [f"{name} {number}" for name, size in sizes for number in range(size)]

    def prior(self, site: str) -> tuple[Vector, Vector]:
        """The means and the sds. The slots' weights come first."""
        names, sizes = zip(*((x, at.stop - at.start) for x, at in self.places(site)), strict=True)
        mean, sd = np.repeat([_PRIORS[site][name] for name in names], sizes, axis=0).T
        return mean, sd

    def by_term(self, site: str, weights: Vector) -> Weights:
        return {x: weights[at].astype(F32).reshape(self._shapes[x]) for x, at in self.places(site)}

    def predictors(self, site: str, terms: Terms) -> Float[np.ndarray, "weights options users"]:
        axes = (1, *terms["own rate"].left.shape[1:])
        return np.concatenate([terms[x].predictors(axes)[:, 0] for x, _ in self.places(site)])
