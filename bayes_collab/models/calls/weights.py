"""Which terms each regression has, where their weights stand, and their normal prior."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Float

from bayes_collab.models.calls.summary import F32, Record, Today
from bayes_collab.models.calls.terms import (
    FORMULA,
    VARYING,
    Morning,
    Slots,
    Term,
    Terms,
    call_terms,
    drift_terms,
    morning_terms,
    options_and_users,
)
from bayes_collab.models.formulas.design import Design
from bayes_collab.models.formulas.priors import FormulaPrior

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

PLAIN_ARM_SD = 1.5  # without the summary, a fit is there to estimate and not to forecast

Vector = Float[np.ndarray, " weights"]


def sd_of(varying_site: str) -> str:
    return f"{varying_site}_sigma"


@dataclass(frozen=True)
class Regressions:
    """The shape of the model for one log. Each regression is named for its site."""

    slots: Slots
    covariates: int
    sites: tuple[str, ...]
    history: bool = True
    # Compiled code depends on the formula's sizes and priors, and not on what else it has learnt.
    design: Design | None = field(default=None, compare=False)
    formula_prior: FormulaPrior = field(default_factory=FormulaPrior)
    _sizes: tuple = field(init=False)

    def __post_init__(self) -> None:
        parts = (self.design.fixed_labels, self.design.varying_labels) if self.design else ()
        vars(self)["_sizes"] = tuple((x, len(y), y == [""]) for z in parts for x, y in z.items())

    @property
    def traits(self) -> int:
        """The rows of `People.covariates`."""
        return self.covariates + (len(self.design.formula.factors) if self.design else 0)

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
        if not self.history:
            here = Term(np.eye(self.arms, dtype=F32).take(arm, axis=1))
            plain = {"slot": here, "covariates": Term(covariates[:0, None])}
            return plain | self._formula_terms(covariates, arm)
        morning = self.morning(record, arm, weekday, covariates)
        today = Today._make(x[..., None, None, :] for x in today)
        later = call_terms(today, morning, arm, self.slots) | drift_terms(age, arm, self.slots)
        return morning.terms | later

    def morning(
        self, record: Record, arm: np.ndarray, weekday: np.ndarray, covariates: np.ndarray
    ) -> Morning:
        own = covariates[: self.covariates]
        morning = morning_terms(record, record.usual, arm, weekday, own, self.slots)
        return morning._replace(terms=morning.terms | self._formula_terms(covariates, arm))

    def _formula_terms(self, covariates: np.ndarray, arm: np.ndarray) -> Terms:
        if self.design is None:
            return {}
        encoded = covariates[self.covariates :]
        terms: Terms = {FORMULA: Term(self.design.fixed(encoded, arm))}
        if self.design.varying_terms:
            terms[VARYING] = self.design.varying(encoded, arm)
        return terms

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, int]]:
        zeros = (np.zeros((size, 1), F32) for size in (7, self.traits, 1))
        first = self.blank_record(1), Today.of_strangers(1), np.zeros((1, 1), int)
        return {x: y.shape for x, y in self.terms(*first, *zeros).items() if x != VARYING}

    def places(self, site: str) -> Iterator[tuple[str, slice]]:
        start = 0
        names = [*(_PRIORS[site] if self.history else ["slot"]), *[FORMULA] * self._reads(site)]
        for name in names:
            if size := int(np.prod(self._shapes[name])):
                yield name, slice(start, start := start + size)

    def labels(self, site: str) -> list[str]:
        sizes = ((name, place.stop - place.start) for name, place in self.places(site))
        own = [f"{name} {n}" for name, size in sizes for n in range(size) if name != FORMULA]
        return own + (self.design.labels if self.design and self._reads(site) else [])

    def coefficients(self, site: str) -> dict[str, slice | int]:
        """Where the formula's terms stand among the weights, by the site that records each."""
        found: dict[str, slice | int] = {}
        start = dict(self.places(site)).get(FORMULA, slice(0)).start
        for name, labels in self.term_labels(site, "fixed_labels").items():
            found[name] = start if labels == [""] else slice(start, start + len(labels))
            start += len(labels)
        return found

    def varying_sites(self, site: str) -> dict[str, int]:
        """How many effects each has."""
        return {name: len(x) for name, x in self.term_labels(site, "varying_labels").items()}

    def term_labels(self, site: str, kind: str) -> dict[str, list[str]]:
        """The design's, by site. ArviZ takes no slash in a name."""
        prefix, labels = f"{site} " * (site != ANSWER), getattr(self.design, kind, {})
        return {prefix + x.replace("/", "÷"): y for x, y in labels.items() if self._reads(site)}

    def _reads(self, site: str) -> bool:
        return self.design is not None and site != UNREACHABLE

    def prior(self, site: str) -> tuple[Vector, Vector]:
        """The means and the sds. The slots' weights come first."""
        mean, sd = np.empty((2, len(self.labels(site))))
        for name, at in self.places(site):
            mean[at], sd[at] = self.formula_prior[:2] if name == FORMULA else _PRIORS[site][name]
        if not self.history:
            sd[: self.arms] = PLAIN_ARM_SD
        return mean, sd

    def by_term(self, site: str, weights: Vector) -> dict[str, np.ndarray]:
        return {x: weights[at].astype(F32).reshape(self._shapes[x]) for x, at in self.places(site)}

    def predictors(self, site: str, terms: Terms) -> Float[np.ndarray, "weights options users"]:
        axes = (1, *options_and_users(terms))
        return np.concatenate([terms[x].predictors(axes)[:, 0] for x, _ in self.places(site)])
