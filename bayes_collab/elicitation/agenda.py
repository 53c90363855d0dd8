"""Statements lined up with the arms, and what each one asks of draws from a prior."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_collab.data.ids import Id, as_ids, positions
from bayes_collab.elicitation.statements import HardToReach, PickUp, Routine, Statement, percent
from bayes_collab.errors import InputError

Group = frozenset[Id]


class PriorDraws(ABC):
    """Programmes drawn from a prior, with one person from each. Draws are on the last axis."""

    population: np.ndarray  # arms x draws
    archetypes: np.ndarray  # archetypes x arms x draws

    @property
    @abstractmethod
    def person(self) -> np.ndarray:
        """Arms x draws."""

    @abstractmethod
    def shares(self, group: Group | None = None) -> np.ndarray:
        """Each archetype's expected share of a group, or of everyone else."""


class Outcome(NamedTuple):
    """How far a prior is from one statement, in probability, and the same in words."""

    misses: np.ndarray
    got: str

    @property
    def miss(self) -> float:
        return float(np.abs(self.misses).max())


class Agenda:
    """`traits` has a column per arm, and tells apart the arms that the starting prior does."""

    def __init__(
        self,
        statements: Sequence[Statement],
        arms: pd.Index,
        traits: np.ndarray,
        users: pd.Index | None,
    ) -> None:
        self.statements, self.arms, self.users = statements, arms, users
        self.pickups = [each for each in statements if isinstance(each, PickUp)]
        self.routines = [each for each in statements if isinstance(each, Routine)]
        hard = [each for each in statements if isinstance(each, HardToReach)]
        self.hardest = min(hard, key=lambda each: each.below, default=None)
        self.is_personal = any(each.of == "person" for each in self.pickups)
        self.named = np.zeros(len(arms), bool)
        for each in self.pickups:
            self.named |= self.covered(each)
        self.peaks = list(dict.fromkeys(frozenset(each.arms) for each in self.routines))
        self.groups = _groups(self.routines)
        # Arms of one kind are exchangeable, so they share their parameters and pool their draws.
        marks = [*map(self.covered, self.pickups), *map(self.covered, self.routines)]
        self.kinds = np.unique(np.vstack([*marks, traits]), axis=1, return_inverse=True)[1].ravel()

    def covered(self, statement: PickUp | Routine) -> np.ndarray:
        """A flag per arm."""
        if isinstance(statement, Routine):
            if (flags := self.flags(statement.arms)).all():
                raise InputError(f'"{statement}" names every arm, so none is left to compare with')
            return flags
        if statement.arms is not None or statement.average:
            return self.flags(statement.arms or self.arms)
        others = [each for each in self.pickups if each.of == statement.of and not each.average]
        if (flags := self.flags([arm for each in others for arm in each.arms or ()])).all():
            raise InputError(f'"{statement}" covers no arm, since each has a statement of its own')
        return ~flags

    def flags(self, arms: Sequence[Id] | frozenset[Id] | pd.Index) -> np.ndarray:
        found = positions(self.arms, as_ids(arms, "arm"), "arm")
        return np.isin(np.arange(len(self.arms)), found)

    def archetype(self, routine: Routine) -> int:
        """Routines take the first archetypes, and the hard to reach the last."""
        return self.peaks.index(frozenset(routine.arms))

    def outcome(self, statement: Statement, draws: PriorDraws) -> Outcome:
        if isinstance(statement, PickUp):
            return self._interval(statement, draws)
        if isinstance(statement, HardToReach):
            share = share_below(draws, statement.below)
            return Outcome(np.array([share - statement.share]), percent(share))
        row, peak = self.archetype(statement), self.covered(statement)
        share = draws.shares(statement.users and frozenset(statement.users))[row]
        rates = draws.archetypes[row].mean(axis=-1)
        # The inverse ratio lies between 0 and 1, like everything else that is compared.
        inverse = (rates[~peak].mean() + 1e-9) / (rates[peak].mean() + 1e-9)
        misses = np.array([share - statement.share, inverse - 1 / statement.ratio])
        return Outcome(misses, f"{percent(share)}, {1 / inverse:.2f} times")

    def _interval(self, statement: PickUp, draws: PriorDraws) -> Outcome:
        rates = draws.person if statement.of == "person" else draws.population
        covered = self.covered(statement)
        if statement.average:
            samples = [rates[covered].mean(axis=0)]
        else:
            samples = [rates[self.kinds == kind] for kind in np.unique(self.kinds[covered])]
        ends = np.array([interval(sample, statement.sure) for sample in samples])
        misses = ends - [statement.low, statement.high]
        low, high = ends[np.abs(misses).max(axis=1).argmax()]
        return Outcome(misses.ravel(), f"{percent(low)} to {percent(high)}")


def interval(sample: np.ndarray, sure: float) -> np.ndarray:
    ordered = np.sort(sample, axis=None)  # vectorised, and so faster than `np.quantile`
    return ordered[(np.array([1 - sure, 1 + sure]) / 2 * len(ordered)).astype(int)].astype(float)


def share_below(draws: PriorDraws, rate: float) -> float:
    return float((draws.person.mean(axis=0) < rate).mean())


def _groups(routines: list[Routine]) -> list[Group]:
    groups = list(dict.fromkeys(frozenset(each.users) for each in routines if each.users))
    members = pd.Index([user for group in groups for user in group], dtype=object)
    if members.has_duplicates:
        raise InputError(
            f"user {min(members[members.duplicated()], key=str)!r} is in two different groups. "
            "Groups must be the same or have nobody in common"
        )
    return groups
