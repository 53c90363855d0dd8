"""Who plans a simulated week: the rules to beat, or any policy through its public methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayes_collab.evaluation.catalogue import PolicyFactory
from bayes_collab.evaluation.loop import Arguments, play
from bayes_collab.evaluation.programme.world import ATTEMPT_DAYS, SCHEDULE, SLOTS, Week, World

_TURN_OF_DAY = np.arange(len(ATTEMPT_DAYS)) - np.searchsorted(ATTEMPT_DAYS, ATTEMPT_DAYS)
# Under a budget, every day gets one attempt before any gets a second.
_PRIORITY = np.argsort(np.argsort(_TURN_OF_DAY, kind="stable"))


class Limits(NamedTuple):
    budget: float | None = None  # calls dialled a week, per person
    lines: int | None = None  # calls dialled in any slot of any day


class Caller(ABC):
    """Plans a week, and learns from its log. Only the oracle looks beyond the world's roster."""

    gate_passed: bool | None = None  # in the latest week, if there is a gate

    def __init__(self, world: World, seed: int, limits: Limits) -> None:
        self.world, self.limits = world, limits
        self.rng = np.random.default_rng([seed, 1])

    @abstractmethod
    def call(self) -> pd.DataFrame:
        """Play the next week. The log has `expected` if the caller made a forecast."""


CallerFactory = Callable[[World, int, Limits], Caller]


class RandomSlots(Caller):
    """A random slot for every attempt. To meet a budget, everyone's attempts are cut alike."""

    def __init__(self, world: World, seed: int, limits: Limits) -> None:
        super().__init__(world, seed, limits)
        self._attempts = len(ATTEMPT_DAYS) if limits.budget is None else 1.6 * limits.budget

    def call(self) -> pd.DataFrame:
        log = self.world.dial(self.plan())
        self.learn(log)
        return log

    def plan(self) -> Week:
        slots = self.slots()
        allowed = np.floor(self._attempts + self.rng.random((len(slots), 1)))
        return np.where(allowed > _PRIORITY, slots, -1)

    def slots(self) -> Week:
        return self.rng.integers(len(SLOTS), size=(self.world.size, len(ATTEMPT_DAYS)))

    def learn(self, log: pd.DataFrame) -> None:
        if self.limits.budget is not None:
            scaled = self._attempts * self.limits.budget * self.world.size / len(log)
            self._attempts = min(len(ATTEMPT_DAYS), scaled)


class BestSlots(RandomSlots):
    """Each day, a person's best few slots by their own rate, shrunk towards a pooled draw."""

    def __init__(self, world: World, seed: int, limits: Limits, strength: float = 5) -> None:
        super().__init__(world, seed, limits)
        self._strength = strength
        self._counts = np.zeros((2, 0, len(SLOTS)))  # by id, as ids count up from 0

    def counts(self) -> Float[np.ndarray, "2 people slots"]:
        """The answers and the calls of those on the roster."""
        ids = self.world.people.index.to_numpy()
        newcomers = max(0, ids.max() + 1 - self._counts.shape[1])
        self._counts = np.pad(self._counts, ((0, 0), (0, newcomers), (0, 0)))
        return self._counts[:, ids]

    def scores(self) -> Float[np.ndarray, "people slots"]:
        answers, calls = self.counts()
        pooled = self.rng.beta(1 + answers.sum(0), 1 + (calls - answers).sum(0), calls.shape)
        return (answers + self._strength * pooled) / (calls + self._strength)

    def slots(self) -> Week:
        return np.argsort(-self.scores(), axis=1)[:, _TURN_OF_DAY]

    def learn(self, log: pd.DataFrame) -> None:
        super().learn(log)
        self.counts()
        cells = log["user"].to_numpy(), pd.Index(SLOTS).get_indexer(log["arm"])
        np.add.at(self._counts[0], cells, log["reward"].to_numpy())
        np.add.at(self._counts[1], cells, 1)


class TrueBestSlots(BestSlots):
    """The same schedule from each person's true rates. It is a reference, and no upper bound."""

    def scores(self) -> Float[np.ndarray, "people slots"]:
        return self.world.rates


RIVALS: dict[str, CallerFactory] = {
    "random": RandomSlots,
    "same-for-all": partial(BestSlots, strength=1e6),
    "best-slots": BestSlots,
    "true-slots": TrueBestSlots,
}


class PolicyCaller(Caller):
    """The world as the environment of the policy `make(arms, seed)`.

    `options` are further keywords of `choose`.
    """

    def __init__(
        self, world: World, seed: int, limits: Limits, *, make: PolicyFactory, **options: float
    ) -> None:
        super().__init__(world, seed, limits)
        self.policy, self._options = make([*SLOTS], seed), options
        self._weeks = play(self.policy, self)

    def call(self) -> pd.DataFrame:
        plan, log, self.gate_passed, _ = next(self._weeks)
        log["attempt"] = log.groupby("user").cumcount() + 1
        log = log.merge(plan[["user", "attempt", "expected"]])
        log.attrs["expected_share"] = 1 - (1 - plan["expected"]).groupby(plan["user"]).prod().mean()
        return log

    def request(self, now: int) -> Arguments:
        world, (budget, lines) = self.world, self.limits
        return {
            "users": world.people.index,
            "start": world.monday,
            "schedule": SCHEDULE,
            "budget": None if budget is None else budget * world.size,
            "lines": lines,
            **self._options,
        }

    def respond(self, now: int, request: Arguments, plan: pd.DataFrame) -> pd.DataFrame:
        world, people = self.world, request["users"]
        times = pd.to_datetime(plan["date"].astype(str) + " " + plan["time"].astype(str))
        day, minute = np.divmod(((times - world.monday) // pd.Timedelta("1min")).to_numpy(), 1440)
        turn = plan.groupby([plan["user"], day]).cumcount().to_numpy()
        cells = people.get_indexer(plan["user"]), np.searchsorted(ATTEMPT_DAYS, day) + turn
        slots, minutes = np.full((2, world.size, len(ATTEMPT_DAYS)), -1)
        slots[cells], minutes[cells] = pd.Index(SLOTS).get_indexer(plan["arm"]), minute
        return world.dial(slots, minutes)
