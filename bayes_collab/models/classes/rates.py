"""Users' rates under a class model: exact, given each draw of the shared sites."""

from functools import cached_property, partial
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.special import gammaln

from bayes_collab.data.covariates import Covariates
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import CallTable
from bayes_collab.models.blocks import in_batches
from bayes_collab.models.classes.likelihood import Classes, DeclaresClasses
from bayes_collab.models.covariates import Design
from bayes_collab.models.distributions import inside, rising_value
from bayes_collab.models.draws import Draws, pooled_chains
from bayes_collab.models.rates import (
    Belief,
    DrawNumbers,
    Failures,
    PerCell,
    PerDraw,
    Rates,
    log_choose,
    spaced,
)
from bayes_collab.models.sites import Arrays, Sites
from bayes_collab.models.tracing import trace_at

_WORK = 2**22  # users x draws x classes, for all users together; it sets how many draws are used
_FEWEST_DRAWS, _USUAL_DRAWS = 2, 16
_MEAN_ERROR = 0.002  # the Monte Carlo error of a user's mean, within which fewer draws will do
_PROBED_USERS = 256
_BLOCK_VALUES, _MOST_USERS = 2**21, 4096
_COVARIANCE_DRAWS = 16
PREDICTING_DRAWS = 32
_POPULATION_USERS, _SUMMED_USERS = 1024, 2**16
_BATCH = 128  # draws are converted this many at a time, so that one compiled shape serves

CountTable = Int[np.ndarray, "users columns"]
PerClass = Float[np.ndarray, "draws classes users"]


class ClassDraws(NamedTuple):
    """Draws of `Classes`."""

    log_weights: Float[np.ndarray, "draws classes *users"]  # by user, given their covariates
    rates: Float[np.ndarray, "draws classes columns"]
    concentration: Float[np.ndarray, " draws"] | None

    def take(self, draws: DrawNumbers) -> "ClassDraws":
        return jax.tree.map(lambda field: field[draws], self)


class ClassRates(Rates):
    def __init__(self, model: DeclaresClasses, observations: Observations, draws: Draws) -> None:
        super().__init__(observations, draws)
        users, columns = observations.trials.shape
        shared = pooled_chains(draws.shared)
        self._effects, self._shared = model.effects, shared
        self._typical = self.classes = _class_draws(model, columns, shared)
        if observations.covariates is not None:  # `classes` has the whole population's weights
            shares = self._population_shares(is_one_mode=bool(draws.anchor))
            self.classes = self.classes._replace(log_weights=np.log(shares))
        pairs = min(users, int(observations.trials.max(initial=0))) * 2 * columns
        size = self.classes.rates.shape[1]
        self._affordable = _WORK // (size * (users + pairs or 2048))

    def _population_shares(self, *, is_one_mode: bool) -> Float[np.ndarray, "draws classes"]:
        """From a sample's covariates, whose error would dwarf a large fit's posterior sd.

        Within one mode that error hardly differs between draws, so one draw's takes it off.
        """
        everyone = self.users_or_strangers
        sample = everyone[spaced(len(everyone), _POPULATION_USERS)]
        parts = np.array_split(np.arange(self.total), -(-self.total // _BATCH))
        shares = np.concatenate([_shares(self.classes_of(sample, part)) for part in parts])
        if not is_one_mode:
            return shares
        blocks = (everyone[x : x + _SUMMED_USERS] for x in range(0, len(everyone), _SUMMED_USERS))
        sizes = sum(len(x) * _shares(self.classes_of(x, np.zeros(1, int))) for x in blocks)
        shares *= sizes / np.maximum(shares[0], 1e-30)
        return shares / shares.sum(axis=1, keepdims=True)

    @property
    def block(self) -> int:
        draws, size, columns = self.classes.rates.shape
        per_user = max(min(draws, self._used) * max(size, columns), columns**2)
        return int(np.clip(_BLOCK_VALUES // per_user, 1, _MOST_USERS))

    @cached_property
    def _used(self) -> int:
        """How many draws a belief rests on: in a large fit, the fewest that give users' means well.

        Shared sites that were fitted on very many users hardly differ between draws, unless an
        arm is new or the chains disagree.
        """
        if self._affordable >= _USUAL_DRAWS:
            return self._affordable
        users, most = self.users_or_strangers, _USUAL_DRAWS
        sample = self._belief(users[spaced(len(users), _PROBED_USERS)], spaced(self.total, most))
        means = sample.conditional_means(most, np.random.default_rng(0))
        needed = means.var(axis=0).mean(axis=0).max() / _MEAN_ERROR**2
        return max(_FEWEST_DRAWS, int(np.ceil(needed))) if needed < most else most

    def classes_of(
        self, users: pd.Index, draws: DrawNumbers, covariates: Covariates | None = None
    ) -> ClassDraws:
        """With these users' own prior weights, if there are covariates."""
        classes, covariates = self._typical.take(draws), covariates or self.observations.covariates
        if self._effects is None or covariates is None:
            return classes
        sites = {name: values[draws] for name, values in self._effects.own(self._shared).items()}
        offsets = self._effects.drawn_offsets(sites, Design.of(covariates, users))
        logs = classes.log_weights[..., None] + offsets
        return classes._replace(log_weights=logs - _log_sum(logs)[:, None].astype(np.float32))

    def belief(
        self, users: pd.Index, failed: Failures | None = None, *, turn: int = 0
    ) -> "ClassBelief":
        return self._belief(users, spaced(self.total, self._used, turn), failed)

    def _belief(
        self, users: pd.Index, draws: DrawNumbers, failed: Failures | None = None
    ) -> "ClassBelief":
        own = self.observations.table.for_users(users)
        trials = own.trials if failed is None else own.trials + failed
        return ClassBelief(self.classes_of(users, draws), trials, own.successes)

    def theta(self, users: pd.Index, draws: DrawNumbers, rng: np.random.Generator) -> PerDraw:
        each = np.arange(len(draws))[:, None]

        def drawn(own: Observations) -> PerDraw:
            classes = self.classes_of(own.users, draws)
            chances = _membership(classes, own.trials, own.successes)
            return _theta(classes, each, chances, own.trials, own.successes, rng)

        return self._by_block(users, draws, drawn)

    def membership(
        self, users: pd.Index, draws: DrawNumbers
    ) -> Float[np.ndarray, "draws users classes"]:
        """The chance that each user is of each class."""

        def chances(own: Observations) -> np.ndarray:
            return _membership(self.classes_of(own.users, draws), own.trials, own.successes)

        return self._by_block(users, draws, chances)

    def log_likelihood(self, users: pd.Index, draws: DrawNumbers) -> PerDraw:
        return self._by_block(
            users, draws, lambda own: _given_other_cells(self.classes_of(own.users, draws), own)
        )

    def newcomer_means(
        self, covariates: Covariates, draws: DrawNumbers
    ) -> Float[np.ndarray, "draws columns"]:
        return _population_means(self.classes_of(covariates.table.index, draws, covariates))

    def cell_theta(self, users: pd.Index, draws: DrawNumbers, rng: np.random.Generator) -> PerDraw:
        each = np.arange(len(draws))[:, None]

        def drawn(own: Observations) -> PerDraw:
            classes, columns = self.classes_of(own.users, draws), np.arange(own.trials.shape[1])
            no_calls, thetas = np.zeros((len(own.users), 1), np.int32), []
            for column in columns:
                is_other = columns != column
                chances = _membership(classes, own.trials * is_other, own.successes * is_other)
                alone = classes._replace(rates=classes.rates[..., column, None])
                thetas.append(_theta(alone, each, chances, no_calls, no_calls, rng))
            return np.dstack(thetas)

        return self._by_block(users, draws, drawn)

    def predict(self, users: pd.Index, calls: CallTable) -> Float[np.ndarray, "users calls"]:
        """Exact, as a class's Beta prior is conjugate."""
        draws, own = self.spread(PREDICTING_DRAWS), self.observations.for_users(users)
        weights, classes = self.membership(users, draws), self.classes.take(draws)
        trials, successes = own.trials.astype(np.float32), own.successes.astype(np.float32)
        result, rows = np.empty(calls.arm.shape), np.arange(len(users))
        for call, (arm, answered) in enumerate(calls.in_turn()):
            chance = classes.rates.transpose(0, 2, 1)[:, arm]
            if classes.concentration is not None:
                kappa, cell = classes.concentration[:, None, None], (rows, arm, None)
                chance = (kappa * chance + successes[cell]) / (kappa + trials[cell])
            result[:, call] = (weights * chance).sum(axis=2).mean(axis=0)
            weights = weights * inside(np.where(answered[:, None], chance, 1 - chance)) + 1e-30
            weights /= weights.sum(axis=2, keepdims=True)
            trials[rows, arm] += 1
            successes[rows, arm] += answered
        return result

    def population_means(self) -> Float[np.ndarray, "draws columns"]:
        return _population_means(self.classes)

    def _joint_block(self, draws: int) -> int:
        return max(1, _BLOCK_VALUES // (draws * max(self.classes.rates.shape[1:])))


class ClassBelief(Belief):
    """In memory its arrays have users last, so that each operation runs along a long axis."""

    def __init__(self, classes: ClassDraws, trials: CountTable, successes: CountTable) -> None:
        self._classes, self._rates, self._kappa = classes, classes.rates, classes.concentration
        self._trials, self._successes = (x.astype("f4", order="F") for x in (trials, successes))
        self.membership = _membership(classes, trials, successes)
        self._class_means = (self._rates.mT @ self.membership.mT).mT
        self._means = self._shrunk(self._class_means)
        self.mean = self._means.mean(axis=0)

    def variance(self) -> PerCell:
        between = np.maximum(self.membership @ self._rates**2 - self._class_means**2, 0)
        between *= self._shrinkage**2
        return (between + self._within(between, slice(None))).mean(axis=0) + self._means.var(axis=0)

    def covariance(self) -> Float[np.ndarray, "users columns columns"]:
        """From a few draws, with the shrinkage averaged over them."""
        used: DrawNumbers | slice = slice(None)
        if len(self._rates) > _COVARIANCE_DRAWS:
            used = spaced(len(self._rates), _COVARIANCE_DRAWS)
        rates, (users, columns) = self._rates[used], self.mean.shape
        products = (rates[..., :, None] * rates[..., None, :]).reshape(-1, columns**2)
        membership = self.membership.transpose(0, 2, 1)[used].reshape(-1, users)
        covariance = ((products / len(rates)).T @ membership).reshape(columns, columns, users)
        mean = self._class_means[used].mean(axis=0).T
        shrinkage = None if self._kappa is None else self._shrinkage[used].mean(axis=0).T
        for column, row in enumerate(covariance):  # which fits the processor's cache
            row -= mean[column] * mean
            if shrinkage is not None:
                row *= shrinkage[column] * shrinkage
        diagonal = np.einsum("aau->ua", covariance)
        diagonal += self._within(diagonal, used).mean(axis=0)
        return covariance.T

    def draws(self, count: int, rng: np.random.Generator) -> PerDraw:
        picks = self._picks(count, rng)
        chances = self.membership[picks, np.arange(len(self.mean))]
        return _theta(self._classes, picks, chances, self._trials, self._successes, rng)

    def conditional_means(self, count: int, rng: np.random.Generator) -> PerDraw:
        if len(self._means) <= count:
            return self._means
        return self._means[self._picks(count, rng), np.arange(len(self.mean))]

    def _picks(self, count: int, rng: np.random.Generator) -> Int[np.ndarray, "count users"]:
        return rng.integers(len(self._rates), size=(count, len(self.mean)))

    @cached_property
    def _shrinkage(self) -> PerDraw:
        """The weight of the class's rate against the user's own."""
        if self._kappa is None:
            return np.ones((), np.float32)
        return self._kappa[:, None, None] / (self._kappa[:, None, None] + self._trials)

    def _shrunk(self, rates: PerDraw) -> PerDraw:
        if self._kappa is None:
            return rates
        own = self._successes / np.maximum(self._trials, 1)
        return own + self._shrinkage * (rates - own)

    def _within(self, between: np.ndarray, draws: DrawNumbers | slice) -> np.ndarray:
        """The mean variance within a class, given that between classes."""
        if self._kappa is None:
            return np.zeros_like(self._means[draws])
        means, kappa = self._means[draws], self._kappa[draws, None, None]
        return np.maximum(means * (1 - means) - between, 0) / (kappa + self._trials + 1)


def _log_joint(classes: ClassDraws, trials: CountTable, successes: CountTable) -> PerClass:
    """`Classes.log_joint`, less a term that all classes share."""
    draws, size, _ = classes.rates.shape
    counts = np.hstack([successes, trials - successes])
    cells, width = np.flatnonzero(counts != 0), counts.shape[1]
    pair, keys = pd.factorize((counts.astype(np.int64) * width + np.arange(width)).take(cells))
    count, column = np.divmod(keys, width)
    rates = classes.rates.transpose(2, 0, 1)
    sides, count = np.concatenate([rates, 1 - rates])[column], count[:, None, None].astype("f4")
    if classes.concentration is None:
        table = count * np.log(inside(sides))
    else:
        table = rising_value(classes.concentration[:, None] * sides, count, np)
    starts = np.searchsorted(cells, width * np.arange(len(trials) + 1))
    uses = csr_array((np.ones(len(pair), "f4"), pair, starts), shape=(len(trials), len(table)))
    sums = (uses @ table.reshape(len(table), draws * size)).T.reshape(draws, size, len(trials))
    return np.add(sums, np.atleast_3d(classes.log_weights), order="C")


def _membership(
    classes: ClassDraws, trials: CountTable, successes: CountTable
) -> Float[np.ndarray, "draws users classes"]:
    odds = _scaled_odds(_log_joint(classes, trials, successes))[0]
    odds /= odds.sum(axis=1, keepdims=True)
    return odds.transpose(0, 2, 1)


def _theta(
    classes: ClassDraws,
    picks: Int[np.ndarray, " draws #users"],
    chances: Float[np.ndarray, "draws users classes"],
    trials: CountTable,
    successes: CountTable,
    rng: np.random.Generator,
) -> PerDraw:
    """Draw each user's class, and then their rates. `picks` are the draws of `classes` to use."""
    totals = chances.cumsum(axis=-1)[..., :-1]
    drawn = (totals < rng.random((*totals.shape[:2], 1), np.float32)).sum(axis=-1)
    rates = classes.rates[picks, drawn]
    if classes.concentration is None:
        return rates
    kappa, failures = classes.concentration[picks][..., None], trials - successes
    return rng.beta(kappa * rates + successes, kappa * (1 - rates) + failures).astype(np.float32)


def _population_means(classes: ClassDraws) -> Float[np.ndarray, "draws columns"]:
    return np.einsum("dk,dkc->dc", _shares(classes), classes.rates)


def _shares(classes: ClassDraws) -> Float[np.ndarray, "draws classes"]:
    return np.exp(np.atleast_3d(classes.log_weights)).mean(axis=2)


def _given_other_cells(classes: ClassDraws, own: Observations) -> PerDraw:
    """A ratio of two sums over the classes, so that nothing per user has to be reweighted."""
    joint = _log_joint(classes, own.trials, own.successes)
    whole = _log_sum(joint)
    result = np.zeros((len(joint), *own.trials.shape))
    unweighted = classes._replace(log_weights=np.zeros(joint.shape[:2], np.float32))
    for column in np.flatnonzero(own.trials.any(axis=0)):
        rows = np.flatnonzero(own.trials[:, column])
        trials, successes = (table[rows, column, None] for table in (own.trials, own.successes))
        alone = unweighted._replace(rates=classes.rates[..., column, None])
        others = joint[..., rows] - _log_joint(alone, trials, successes)
        result[:, rows, column] = whole[:, rows] - _log_sum(others)
        if classes.concentration is not None:  # the term that all classes share
            kappa = classes.concentration[:, None].astype(float)
            result[:, rows, column] -= gammaln(kappa + trials.T) - gammaln(kappa)
    return result + log_choose(own)


def _scaled_odds(logs: PerClass) -> tuple[PerClass, Float[np.ndarray, "draws users"]]:
    """exp(logs - top), and top. It overwrites `logs`, since these arrays are large."""
    top = logs.max(axis=1, keepdims=True)
    logs -= top
    np.maximum(logs, -60, out=logs)  # denormal numbers are very slow
    return np.exp(logs, out=logs), top[:, 0]


def _log_sum(logs: PerClass) -> Float[np.ndarray, "draws users"]:
    odds, top = _scaled_odds(logs.copy())
    return top + np.log(odds.sum(axis=1), dtype=float)


def _class_draws(model: DeclaresClasses, columns: int, shared: Arrays) -> ClassDraws:
    def classes(rows: np.ndarray) -> Classes:
        return _classes_at(model, columns, {name: x[rows] for name, x in shared.items()})

    found = in_batches(classes, len(next(iter(shared.values()))), _BATCH)
    return ClassDraws(*jax.tree.map(np.float32, found))


@partial(jax.jit, static_argnums=(0, 1))
def _classes_at(model: DeclaresClasses, columns: int, points: Sites) -> Classes:
    return jax.vmap(lambda point: trace_at(model.classes, {"arms": columns}, point).result)(points)
