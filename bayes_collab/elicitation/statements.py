"""What a programme's staff believe, in their own terms."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import pandas as pd

from bayes_collab.data.ids import Id, as_ids
from bayes_collab.errors import InputError, require_number, require_one_of

_ARMS_NAMED = 4


@dataclass(frozen=True)
class PickUp:
    """Pick-up in `arms` is between `low` and `high`, with chance `sure` and equal tails.

    `of="population"` speaks of the share of all calls that are answered, so the interval is your
    doubt. `of="person"` speaks of one person picked at random, so it also holds how people differ.

    The statement holds for each of `arms`, or with `average=True` for their mean. Without `arms`
    it covers every arm that no other such statement names; an average covers them all.

    >>> print(PickUp("evening", low=0.3, high=0.6))
    pick-up in evening is 30% to 60%, 90% sure
    """

    arms: Any = None
    _: KW_ONLY
    low: float
    high: float
    sure: float = 0.9
    of: str = "population"
    average: bool = False

    def __post_init__(self) -> None:
        if self.arms is not None:
            object.__setattr__(self, "arms", _ids(self.arms, "arm"))
        require_number("low", self.low, 0, 1)
        require_number("high", self.high, 0, 1)
        if self.low >= self.high:
            raise InputError(f"low must be below high, not {self.low!r} and {self.high!r}")
        require_number("sure", self.sure, 0.5, 0.99)
        require_one_of("of", self.of, ("population", "person"))
        if not isinstance(self.average, bool):
            raise InputError(f"average must be true or false, not {self.average!r}")

    def __str__(self) -> str:
        whose = "one person's pick-up" if self.of == "person" else "pick-up"
        if self.average:
            where = f"averaged over {_listed(self.arms) if self.arms else 'all arms'}"
        elif self.arms is None:
            where = "in each arm not otherwise named"
        else:
            where = f"in {'each of ' * (len(self.arms) > 1)}{_listed(self.arms)}"
        interval = f"{percent(self.low)} to {percent(self.high)}"
        return f"{whose} {where} is {interval}, {percent(self.sure)} sure"


@dataclass(frozen=True)
class HardToReach:
    """About `share` of people would answer less than `below` of calls spread evenly over the arms.

    >>> print(HardToReach(0.25))
    25% of people answer under 10% of calls
    """

    share: float
    _: KW_ONLY
    below: float = 0.1

    def __post_init__(self) -> None:
        require_number("share", self.share, 0.01, 0.99)
        require_number("below", self.below, 0.01, 0.5)

    def __str__(self) -> str:
        return f"{percent(self.share)} of people answer under {percent(self.below)} of calls"


@dataclass(frozen=True)
class Routine:
    """About `share` of people are of a type that answers `ratio` times as often in `arms`.

    The ratio is against the other arms. With `users`, the statement is about that group alone,
    which needs LowRankMixture. There everyone is a blend of types, and `share` is the mean weight.

    >>> print(Routine("morning", share=0.7, users=["a", "b"]))
    70% of a group of 2 answer 2 times as often in morning
    """

    arms: Any
    _: KW_ONLY
    share: float
    ratio: float = 2.0
    users: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "arms", _ids(self.arms, "arm"))
        if self.users is not None:
            object.__setattr__(self, "users", _ids(self.users, "user"))
        require_number("share", self.share, 0.01, 0.99)
        require_number("ratio", self.ratio, 1, 20)

    def __str__(self) -> str:
        who = "people" if self.users is None else f"a group of {len(self.users):,}"
        habit = f"answer {self.ratio:g} times as often in {_listed(self.arms)}"
        return f"{percent(self.share)} of {who} {habit}"


Statement: TypeAlias = PickUp | HardToReach | Routine


def percent(value: float) -> str:
    return f"{round(100 * float(value), 1):g}%"


def _ids(given: Id | Iterable[Id], role: str) -> tuple[Id, ...]:
    ids: pd.Index = as_ids(
        given if isinstance(given, Iterable) and not isinstance(given, str) else [given], role
    )
    if not len(ids):
        raise InputError(f"a statement's {role}s must name at least one {role}")
    return tuple(ids.unique().tolist())


def _listed(arms: tuple[Id, ...]) -> str:
    more = len(arms) - _ARMS_NAMED
    return ", ".join(map(str, arms[:_ARMS_NAMED])) + (f" and {more} more" if more > 0 else "")
