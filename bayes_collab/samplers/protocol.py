"""What a sampler is. An outsider's kernel needs only the names in this module."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

from jaxtyping import Array, PRNGKeyArray, PyTree, Scalar
from pydantic import Field

from bayes_collab.config import Config
from bayes_collab.models.protocol import Model
from bayes_collab.models.sites import Position
from bayes_collab.models.target import Target

__all__ = ["Kernel", "Position", "Sampler", "State", "Statistics", "Target"]

RETUNE_GAP = 25  # draws at first, for a sampler that goes on retuning after warm-up

Warmup = Annotated[int, Field(ge=0, le=1_000_000)]
Length = Annotated[int, Field(ge=1, le=1_000_000)]
Statistics = dict[str, Array]


class State(NamedTuple):
    """Of one chain. `tuning` is any pytree that the kernel wants carried from step to step."""

    position: Position
    tuning: PyTree


class Kernel(NamedTuple):
    """Pure functions of one chain's state, which the runner compiles.

    Attributes:
        step: `step(key, state, rate)` makes one draw, and returns the new state and a dict of
            statistics, which may be empty. The gate reads "diverging". `rate` is how fast the
            tuning may adapt: between 0 and 1 in warm-up, and exactly 0 afterwards.
        init: `init(position)` returns the first tuning. By default there is none.
        retune: `retune(state)` returns a new tuning. It is for costly work, and runs before the
            first step and a few more times in warm-up. By default it changes nothing.
    """

    step: Callable[[PRNGKeyArray, State, Scalar], tuple[State, Statistics]]
    init: Callable[[Position], PyTree] = lambda position: None
    retune: Callable[[State], PyTree] = lambda state: state.tuning


@dataclass(frozen=True, kw_only=True)
class Sampler(Config, ABC):
    """The base of all samplers. A new one is a frozen dataclass that defines `kernel`.

    Args:
        chains: How many chains to run. The gate needs two or more.
        warmup: Draws that each chain makes and drops first. A warm-started round makes fewer.
        draws: Draws that each chain keeps, before the gate asks for any more.

    Example:
        >>> @dataclass(frozen=True, kw_only=True)
        ... class Stuck(Sampler):
        ...     def kernel(self, target):
        ...         return Kernel(step=lambda key, state, rate: (state, {}))
        >>> Stuck(draws=50)
        Stuck(chains=4, warmup=200, draws=50)
    """

    chains: Annotated[int, Field(ge=1, le=256)] = 4
    warmup: Warmup = 200
    draws: Length = 200

    is_exact: ClassVar[bool] = True  # if not, the verdict says so, with the caveat
    caveat: ClassVar[str] = (
        "The gate cannot see their bias, so confirm results with an exact sampler."
    )
    retunes_while_sampling: ClassVar[bool] = False

    @abstractmethod
    def kernel(self, target: Target) -> Kernel:
        """This sampler's functions for one posterior. It is called while JAX traces."""

    def can_temper(self, model: Model) -> bool:
        """Whether chains that keep failing the gate may go on by parallel tempering.

        The model must have only shared sites, and a step must be exact at any `target.power`.
        """
        return False

    def with_smaller_steps(self) -> "Sampler | None":
        """What chains go on with if they fail the gate only by diverging. By default, nothing."""
        return None

    def require_support(self, model: Model) -> None:
        """Raise InputError if this sampler cannot run the model. By default it runs any."""
