"""The posterior of theta for any users, made in blocks and never held for all of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import gammaln

from bayes_collab.data.counts import Counts
from bayes_collab.data.covariates import Covariates
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import CallTable
from bayes_collab.errors import InputError
from bayes_collab.models.distributions import inside
from bayes_collab.models.draws import Draws
from bayes_collab.models.sites import Arrays

STRANGERS = 256  # who stand for the population while the log has no users
_PREDICTING_DRAWS = 1000

PerCell = Float[np.ndarray, "users columns"]
PerDraw = Float[np.ndarray, "draws users columns"]
DrawNumbers = Int[np.ndarray, " draws"]
Failures = Int[np.ndarray, "users columns"]


class Belief(ABC):
    """The marginal posterior of each user in a block, in float32."""

    mean: PerCell

    @abstractmethod
    def variance(self) -> PerCell: ...

    @abstractmethod
    def covariance(self) -> Float[np.ndarray, "users columns columns"]: ...

    @abstractmethod
    def draws(self, count: int, rng: np.random.Generator) -> PerDraw:
        """`count` draws of theta. Each user's are independent of the others'."""

    @abstractmethod
    def conditional_means(self, count: int, rng: np.random.Generator) -> PerDraw:
        """Each user's mean given a draw of the shared sites, for up to `count` draws."""


class Rates(ABC):
    """Any user's theta, given a fit. A user who was never seen gets the population's prior.

    A policy needs only each user's own margin, which is `belief`. Checks and intervals on sums
    need `theta`, where everyone in one draw has the same shared sites. Those draws are numbered
    chain by chain. Where per-user draws were thinned, only every `stride`-th has a number.
    """

    def __init__(self, observations: Observations, draws: Draws) -> None:
        self.observations, self.stride = observations, draws.stride
        self.chains, self.length = draws.shape[0], -(-draws.shape[1] // draws.stride)
        self.total = self.chains * self.length

    @property
    @abstractmethod
    def block(self) -> int:
        """The most users to ask `belief` about at once."""

    @abstractmethod
    def belief(self, users: pd.Index, failed: Failures | None = None, *, turn: int = 0) -> Belief:
        """`failed` counts further failures to condition on.

        Where only some of the draws are used, `turn` says which. Turn 0 gives `moments`' means.
        """

    @abstractmethod
    def theta(self, users: pd.Index, draws: DrawNumbers, rng: np.random.Generator) -> PerDraw:
        """Joint draws of these users' rates."""

    @abstractmethod
    def log_likelihood(self, users: pd.Index, draws: DrawNumbers) -> PerDraw:
        """Of each cell's count of successes, given the draw and the user's other cells."""

    @abstractmethod
    def population_means(self) -> Float[np.ndarray, "draws columns"]:
        """Draws of the mean rate over all users."""

    def cell_theta(self, users: pd.Index, draws: DrawNumbers, rng: np.random.Generator) -> PerDraw:
        """Each cell's rate given just what `log_likelihood` is given, as PSIS-LOO assumes."""
        return self.theta(users, draws, rng)

    @abstractmethod
    def newcomer_means(
        self, covariates: Covariates, draws: DrawNumbers
    ) -> Float[np.ndarray, "draws columns"]:
        """The mean rate of the users in `covariates`, none of whom is in the log."""

    def predict(self, users: pd.Index, calls: CallTable) -> Float[np.ndarray, "users calls"]:
        """Each call's chance given that user's earlier ones, which leave the shared sites as is.

        This reweights draws of theta, so it grows rough over very many calls.
        """
        draws, rng = self.theta_draws(_PREDICTING_DRAWS), np.random.default_rng(0)
        theta, result = inside(self.theta(users, draws, rng)), np.empty(calls.arm.shape)
        weights = np.full(theta.shape[:2], 1 / len(theta))
        for call, (arm, answered) in enumerate(calls.in_turn()):
            chance = theta[:, np.arange(len(users)), arm]
            result[:, call] = (weights * chance).sum(axis=0)
            weights *= np.where(answered, chance, 1 - chance)
            weights /= weights.sum(axis=0)
        return result

    def replayed(self, design: Counts, draws: DrawNumbers, rng: np.random.Generator) -> Arrays:
        """Simulated counts by name, as draws x the cells of `design` that have trials."""
        theta = self.theta(design.users, draws, rng)[..., self.observations.goal_columns]
        return {"successes": binomial_counts(design, theta, rng)}

    def user_sites(self, users: pd.Index, draws: DrawNumbers, only: str | None = None) -> Arrays:
        """Every per-user site, or `only` one, on its natural scale, as draws x users x ..."""
        return {}

    @property
    def users_or_strangers(self) -> pd.Index:
        """Who stands for the population: the log's users, if it has any."""
        users = self.observations.users
        return users if len(users) else pd.RangeIndex(STRANGERS)

    def moments(self, users: pd.Index) -> tuple[PerCell, PerCell]:
        """The mean and the variance, for any number of users."""
        mean, variance = np.empty((2, len(users), len(self.observations.table.arms)), np.float32)
        for rows in self.blocks(len(users)):
            belief = self.belief(users[rows])
            mean[rows], variance[rows] = belief.mean, belief.variance()
        return mean, variance

    def spread(self, count: int) -> DrawNumbers:
        """About `count` draws, or all there are: equally many of each chain, evenly spaced."""
        each = int(np.clip(-(-count // self.chains), 1, self.length))
        within = (np.arange(1, each + 1) * self.length) // each - 1
        return (np.arange(self.chains)[:, None] * self.length + within).ravel()

    def theta_draws(self, count: int) -> DrawNumbers:
        """Like `spread`, but repeating draws if `theta` gives a new value each time."""
        draws = self.spread(count)
        return np.tile(draws, -(-count // len(draws)))

    def of_shared(self, values: np.ndarray) -> np.ndarray:
        """Chains x draws x ... of a shared quantity, by draw number."""
        return values[:, :: self.stride].reshape(self.total, *values.shape[2:])

    def blocks(self, users: int, draws: int | None = None) -> Iterator[slice]:
        """Slices of users that fit in memory: for a belief, or else for so many joint draws."""
        size = self.block if draws is None else self._joint_block(draws)
        return (slice(start, start + size) for start in range(0, users, size))

    def _joint_block(self, draws: int) -> int:
        return self.block

    def _by_block(
        self, users: pd.Index, draws: DrawNumbers, work: Callable[[Observations], np.ndarray]
    ) -> np.ndarray:
        with np.errstate(all="ignore"):  # a fit that is not finite gives NaN
            parts = [
                work(self.observations.for_users(users[rows]))
                for rows in self.blocks(len(users), len(draws))
            ]
        return np.concatenate(parts, axis=1)


def spaced(total: int, count: int, turn: int = 0) -> DrawNumbers:
    """At most `count` of `total` draws, evenly spread over them and so over the chains."""
    count = min(count, total)
    return (np.arange(count) * total // count + turn) % total


def random_rows(total: int, count: int) -> Int[np.ndarray, " count"]:
    """At most `count` of `total`. A row keeps its ticket, so they change only as users join."""
    if count >= total:
        return np.arange(total)
    tickets = np.random.default_rng(0).random(total)
    return np.sort(np.argpartition(tickets, count)[:count])


def binomial_counts(design: Counts, theta: PerDraw, rng: np.random.Generator) -> np.ndarray:
    """Only the cells with calls, as in the log likelihood, where zeros would break PSIS."""
    if not np.isfinite(theta).all():
        raise InputError("this fit's draws are not all finite, so it predicts nothing")
    is_called = design.trials > 0
    return rng.binomial(design.trials[is_called], theta[:, is_called].clip(0, 1)).astype(np.int32)


def binomial_log_likelihood(own: Counts | Observations, theta: PerDraw) -> PerDraw:
    theta, failures = inside(theta.astype(float).clip(0, 1)), own.trials - own.successes
    return log_choose(own) + own.successes * np.log(theta) + failures * np.log1p(-theta)


def log_choose(own: Counts | Observations) -> PerCell:
    failures = own.trials - own.successes
    return gammaln(own.trials + 1) - gammaln(own.successes + 1) - gammaln(failures + 1)
