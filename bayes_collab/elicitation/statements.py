"""What a programme's staff believe, in their own terms."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field, PlainValidator

from bayes_collab.config import Config
from bayes_collab.data.ids import Id, as_ids
from bayes_collab.errors import InputError

_ARMS_NAMED = 4


def _ids(given: Id | Iterable[Id], role: str) -> tuple[Id, ...]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str)
    if not len(ids := as_ids(given if is_many else [given], role)):  # type: ignore[arg-type,list-item]
        raise InputError(f"{role}s must name at least one {role}")
    return tuple(ids.unique().tolist())


# One id or several are given, and a tuple is kept.
Arms: TypeAlias = Annotated[Any, PlainValidator(partial(_ids, role="arm"))]
Users: TypeAlias = Annotated[Any, PlainValidator(partial(_ids, role="user"))]
Rate: TypeAlias = Annotated[float, Field(ge=0, le=1)]
Share: TypeAlias = Annotated[float, Field(ge=0.01, le=0.99)]


@dataclass(frozen=True)
class PickUp(Config):
    """Pick-up in `arms` is between `low` and `high`, with chance `sure` and equal tails.

    Args:
        arms: One arm or several. The statement holds for each. Without any, it covers every arm
            that no other such statement names.
        low: The interval's lower end, from 0 to 1.
        high: Its upper end.
        sure: The chance that the interval holds the truth.
        of: "population" speaks of the share of all calls that are answered, so the interval is
            your uncertainty. "person" speaks of one person picked at random, so it also holds how
            people differ.
        average: Whether the statement is about the mean of `arms`, or of all arms.

    Example:
        >>> print(PickUp("evening", low=0.3, high=0.6))
        pick-up in evening is 30% to 60%, 90% sure
    """

    arms: Arms | None = None
    _: KW_ONLY
    low: Rate
    high: Rate
    sure: Annotated[float, Field(ge=0.5, le=0.99)] = 0.9
    of: Literal["population", "person"] = "population"
    average: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low >= self.high:
            raise InputError(f"low must be below high, not {self.low!r} and {self.high!r}")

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
class HardToReach(Config):
    """About `share` of people would answer less than `below` of calls spread evenly over the arms.

    Args:
        share: The share that you expect. It is a prior mean, which calls can move.
        below: The rate under which a person counts as hard to reach.

    Example:
        >>> print(HardToReach(0.25))
        25% of people answer under 10% of calls
    """

    share: Share
    _: KW_ONLY
    below: Annotated[float, Field(ge=0.01, le=0.5)] = 0.1

    def __str__(self) -> str:
        return f"{percent(self.share)} of people answer under {percent(self.below)} of calls"


@dataclass(frozen=True)
class Routine(Config):
    """About `share` of people are of a type that answers `ratio` times as often in `arms`.

    Args:
        arms: One arm or several, but not all.
        share: The share that you expect. Under LowRankMixture everyone is a blend of types, and
            this is the mean weight.
        ratio: The type's rate in `arms` over its rate in the other arms.
        users: Makes the statement about this group alone, which needs LowRankMixture.

    Example:
        >>> print(Routine("morning", share=0.7, users=["a", "b"]))
        70% of a group of 2 answer 2 times as often in morning
    """

    arms: Arms
    _: KW_ONLY
    share: Share
    ratio: Annotated[float, Field(ge=1, le=20)] = 2.0
    users: Users | None = None

    def __str__(self) -> str:
        who = "people" if self.users is None else f"a group of {len(self.users):,}"
        habit = f"answer {self.ratio:g} times as often in {_listed(self.arms)}"
        return f"{percent(self.share)} of {who} {habit}"


@dataclass(frozen=True)
class Effect(Config):
    """A term of the model's formula changes pick-up by `low` to `high`, with chance `sure`.

    Args:
        term: Such as "age", for one unit more; "C(agent)", for any level against the reference;
            "C(agent)[ann]", for one; or "1|district", for a district picked at random.
        low: The interval's lower end, as a change in the rate: -0.02 is two points fewer.
        high: Its upper end. A varying term's interval must reach both sides of 0.
        sure: The chance that the interval holds the truth.
        at: The rate before the change. The default is the prior's mean pick-up.

    Example:
        >>> print(Effect("C(voice)[female]", low=-0.02, high=0.1))
        C(voice)[female] changes pick-up by -2 to +10 points, 90% sure
    """

    term: str
    _: KW_ONLY
    low: Annotated[float, Field(gt=-1, lt=1)]
    high: Annotated[float, Field(gt=-1, lt=1)]
    sure: Annotated[float, Field(ge=0.5, le=0.99)] = 0.9
    at: Share | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low >= self.high:
            raise InputError(f"low must be below high, not {self.low!r} and {self.high!r}")

    def __str__(self) -> str:
        change = f"{100 * self.low:+g} to {100 * self.high:+g} points"
        return f"{self.term} changes pick-up by {change}, {percent(self.sure)} sure"


Statement: TypeAlias = PickUp | HardToReach | Routine


def percent(value: float) -> str:
    return f"{round(100 * float(value), 1):g}%"


def _listed(arms: tuple[Id, ...]) -> str:
    more = len(arms) - _ARMS_NAMED
    return ", ".join(map(str, arms[:_ARMS_NAMED])) + (f" and {more} more" if more > 0 else "")
