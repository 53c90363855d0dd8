"""The prior nearest to the starting one that meets the statements, by least squares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from bayes_collab.elicitation.agenda import Agenda, Outcome, PriorDraws
from bayes_collab.elicitation.family import Family, Priors
from bayes_collab.elicitation.noise import Noise
from bayes_collab.elicitation.statements import HardToReach, Statement

TOLERANCE = 0.01

_MISS_SCALE = 0.001  # a miss of this size costs as much as turning a knob by its freedom
_FURTHEST = 6.0  # knobs are logits and logarithms
_VALUES = 2**22  # draws x archetypes x arms, within the bounds below
_FEWEST_DRAWS, _MOST_DRAWS = 2**13, 2**16
_SLOPE_DRAWS = 2**12
_SLOPE_STEP = 0.1  # wide enough to see past the steps of a sample's quantiles
_MOST_EVALUATIONS = 40


class Match(NamedTuple):
    priors: Priors
    draws: PriorDraws
    agenda: Agenda
    outcomes: list[Outcome]


class _Knobs:
    """Deals out the optimiser's `point` by name. Without one it deals zeros."""

    def __init__(self, point: np.ndarray | None = None) -> None:
        self._point = point
        self._places: dict[str, slice] = {}
        self.freedoms: list[float] = []

    def __call__(self, name: str, freedom: float, size: int = 1) -> np.ndarray:
        if name not in self._places:
            self._places[name] = slice(len(self.freedoms), len(self.freedoms) + size)
            self.freedoms += [freedom] * size
        return np.zeros(size) if self._point is None else self._point[self._places[name]]


def match(
    family: Family, statements: Sequence[Statement], users: pd.Index | None, seed: int
) -> Match:
    agenda = family.agenda(statements, users)
    count = np.clip(_VALUES // (family.rank * len(family.arms)), _FEWEST_DRAWS, _MOST_DRAWS)
    many, few = Noise(int(count), seed), Noise(_SLOPE_DRAWS, seed)
    family.adjusted(agenda, knobs := _Knobs())
    freedoms = np.array(knobs.freedoms)

    def at(point: np.ndarray, noise: Noise) -> Match:
        priors = family.adjusted(agenda, _Knobs(point))
        draws = family.draws(priors, noise)
        return Match(priors, draws, agenda, [agenda.outcome(each, draws) for each in statements])

    def residuals(point: np.ndarray, noise: Noise = many) -> np.ndarray:
        misses = [outcome.misses / _MISS_SCALE for outcome in at(point, noise).outcomes]
        return np.concatenate([*misses, point / freedoms])

    def slopes(point: np.ndarray) -> np.ndarray:
        """From few draws: slopes only steer, and the many draws judge each step."""
        here, steps = residuals(point, few), _SLOPE_STEP * np.eye(len(point))
        return np.array([residuals(point + step, few) - here for step in steps]).T / _SLOPE_STEP

    point = np.zeros(len(freedoms))
    if statements:
        bounds = (-_FURTHEST, _FURTHEST)
        point = least_squares(
            residuals, point, slopes, bounds, ftol=1e-2, xtol=1e-3, max_nfev=_MOST_EVALUATIONS
        ).x
    return at(point, many)


def problems(family: Family, found: Match, seed: int) -> tuple[str, ...]:
    """Why statements were missed. One that can be met alone is in conflict with others."""
    agenda = found.agenda
    results = list(zip(agenda.statements, found.outcomes, strict=True))
    missed = [statement for statement, outcome in results if outcome.miss > TOLERANCE]
    messages, impossible = [], []
    for statement in missed:
        alone = found if len(results) == 1 else match(family, [statement], agenda.users, seed)
        if alone.outcomes[0].miss > TOLERANCE:
            impossible.append(statement)
            messages.append(
                f'{type(family.model).__name__} of rank {family.rank} cannot meet "{statement}". '
                f"The nearest found is {alone.outcomes[0].got}.{_hint(statement, alone)}"
            )
    if missed and not impossible:
        # Least squares spreads a conflict over all who take part in it.
        worst = max(outcome.miss for outcome in found.outcomes)
        strained = [f'"{each}"' for each, outcome in results if outcome.miss > worst / 10]
        rivals = strained[1:] or ["the other statements together"]
        messages.append(
            f"Under {type(family.model).__name__}, {strained[0]} conflicts with "
            f"{' and '.join(rivals)}. Each can be met alone, so widen or drop one."
        )
    return tuple(messages)


def _hint(statement: Statement, alone: Match) -> str:
    if isinstance(statement, HardToReach) and alone.outcomes[0].misses[0] > 0:
        return (
            " The prior allows that everyone answers rarely, so give an interval for pick-up too."
        )
    return ""
