"""Users' rates under a model with per-user sites, from the chains' kept draws of those sites."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import product

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int, PyTree

from bayes_collab.data.covariates import Covariates
from bayes_collab.data.observations import Observations
from bayes_collab.models.blocks import in_batches
from bayes_collab.models.draws import Draws, pooled_chains
from bayes_collab.models.rates import (
    STRANGERS,
    Belief,
    DrawNumbers,
    Failures,
    PerCell,
    PerDraw,
    Rates,
    binomial_log_likelihood,
    spaced,
)
from bayes_collab.models.sites import Arrays, Sites
from bayes_collab.models.tracing import NumPyroModel, trace_at

_DRAWS = 256
_POPULATION_DRAWS = 1000
_BATCH = 16  # draws are converted this many at a time, so that one compiled shape serves
_BLOCK = 256
_SHARED_SHARE = 0.25


class DrawnRates(Rates):
    def __init__(
        self,
        model: NumPyroModel,
        inputs: Callable[[Observations, pd.Index], dict[str, PyTree]],
        observations: Observations,
        draws: Draws,
    ) -> None:
        """`inputs` gives the model's keyword arguments for some users."""
        super().__init__(observations, draws)
        self._model, self._inputs = model, inputs
        self._shared = {name: self.of_shared(values) for name, values in draws.shared.items()}
        self._local = pooled_chains(draws.local)
        self._mean, self._variance = draws.mean, draws.variance  # of all draws, thinned or not

    @property
    def block(self) -> int:
        return _BLOCK

    def belief(
        self, users: pd.Index, failed: Failures | None = None, *, turn: int = 0
    ) -> "DrawnBelief":
        theta = self._block_sites(users, spaced(self.total, _DRAWS, turn), "theta")["theta"]
        if failed is not None and failed.any():
            return DrawnBelief(theta, (np.log1p(-theta.clip(0, 1 - 1e-6)) * failed).sum(axis=-1))
        belief, rows = DrawnBelief(theta), self.observations.users.get_indexer(users)
        if self._mean is not None:
            belief.mean[rows >= 0] = self._mean[rows[rows >= 0]]
        return belief

    def moments(self, users: pd.Index) -> tuple[PerCell, PerCell]:
        if self._mean is None or self._variance is None:
            return self._of_all_draws(users) if self._local else super().moments(users)
        rows = self.observations.users.get_indexer(users)
        mean, variance = self._mean[rows], self._variance[rows]
        mean[rows < 0], variance[rows < 0] = super().moments(users[rows < 0])
        return mean, variance

    def theta(self, users: pd.Index, draws: DrawNumbers, rng: np.random.Generator) -> PerDraw:
        return self.user_sites(users, draws, "theta")["theta"]

    def theta_draws(self, count: int) -> DrawNumbers:
        return self.spread(count)

    def log_likelihood(self, users: pd.Index, draws: DrawNumbers) -> PerDraw:
        def given_theta(own: Observations) -> PerDraw:
            theta = self._block_sites(own.users, draws, "theta")["theta"]
            return binomial_log_likelihood(own, theta)

        return self._by_block(users, draws, given_theta)

    def population_means(self) -> Float[np.ndarray, "draws columns"]:
        users = self.users_or_strangers
        users = users[:: -(-len(users) // STRANGERS)]
        parts = np.array_split(self.spread(_POPULATION_DRAWS), 8)
        thetas = (self.user_sites(users, part, "theta")["theta"] for part in parts)
        return np.concatenate([theta.mean(axis=1) for theta in thetas])

    def newcomer_means(
        self, covariates: Covariates, draws: DrawNumbers
    ) -> Float[np.ndarray, "draws columns"]:
        rates = copy(self)
        rates.observations = replace(self.observations, covariates=covariates)
        return rates.user_sites(covariates.table.index, draws, "theta")["theta"].mean(axis=1)

    def user_sites(self, users: pd.Index, draws: DrawNumbers, only: str | None = None) -> Arrays:
        """Naming the `only` site that is wanted saves time and memory."""
        parts = [self._block_sites(users[rows], draws, only) for rows in self.blocks(len(users))]
        return jax.tree.map(lambda *blocks: np.concatenate(blocks, axis=1), *parts)

    def _of_all_draws(self, users: pd.Index) -> tuple[PerCell, PerCell]:
        """For draws that came with no running moments. A belief's few would add their own error."""
        sums = np.zeros((2, len(users), len(self.observations.table.arms)))
        for rows, start in product(self.blocks(len(users)), range(0, self.total, _DRAWS)):
            draws = np.arange(start, min(start + _DRAWS, self.total))
            theta = self._block_sites(users[rows], draws, "theta")["theta"].astype(float)
            sums[:, rows] += theta.sum(axis=0), (theta**2).sum(axis=0)
        mean, square = sums / self.total
        return mean.astype(np.float32), (square - mean**2).clip(0).astype(np.float32)

    def _block_sites(self, users: pd.Index, draws: DrawNumbers, only: str | None) -> Arrays:
        padded = users[np.arange(_BLOCK) % len(users)]
        rows = self.observations.users.get_indexer(padded)
        inputs = self._inputs(self.observations, padded)

        def sites(numbers: np.ndarray) -> Sites:
            batch = draws[numbers].astype(np.int32)
            point = {name: values[batch] for name, values in self._shared.items()}
            point |= {name: values[batch[:, None], rows] for name, values in self._local.items()}
            return _sites_at(self._model, only, inputs, point, batch, rows >= 0)

        found = in_batches(sites, len(draws), _BATCH)
        return {name: np.asarray(x[:, : len(users)], np.float32) for name, x in found.items()}


class DrawnBelief(Belief):
    """Draws x users x columns of theta, weighted by the chance of any further failures."""

    def __init__(
        self, theta: PerDraw, log_weights: Float[np.ndarray, "draws users"] | None = None
    ) -> None:
        self._theta, self._weights = theta, None
        if log_weights is not None:
            weights = np.exp(log_weights - log_weights.max(axis=0), dtype=np.float32)
            self._weights = weights / weights.sum(axis=0)
        self.mean = self._average(theta)

    def variance(self) -> PerCell:
        return self._average(self._deviations**2)

    def covariance(self) -> Float[np.ndarray, "users columns columns"]:
        weights = (
            np.float32(1 / len(self._theta)) if self._weights is None else self._weights[..., None]
        )
        return (weights * self._deviations).transpose(1, 2, 0) @ self._deviations.transpose(1, 0, 2)

    def draws(self, count: int, rng: np.random.Generator) -> PerDraw:
        total, users, _ = self._theta.shape
        # Systematic resampling: each user's picks are spread evenly over their draws.
        points = (np.arange(count)[:, None] + rng.random(users)) / count
        if self._weights is None:
            picks = (points * total).astype(int)
        else:
            offsets = np.arange(users)
            totals = (self._weights.cumsum(axis=0, dtype=float).clip(max=1) + offsets).T.ravel()
            picks = np.searchsorted(totals, points + offsets) - offsets * total
        return self._theta[picks.clip(0, total - 1), np.arange(users)]

    def conditional_means(self, count: int, rng: np.random.Generator) -> PerDraw:
        """The kept draws vary with the user's own sites too, so only a share of that is taken."""
        return self.mean + _SHARED_SHARE * (self.draws(count, rng) - self.mean)

    @cached_property
    def _deviations(self) -> PerDraw:
        return self._theta - self._average(self._theta)

    def _average(self, values: PerDraw) -> PerCell:
        if self._weights is None:
            return values.mean(axis=0)
        return np.einsum("du,duc->uc", self._weights, values)


@partial(jax.jit, static_argnums=(0, 1))
def _sites_at(
    model: NumPyroModel,
    only: str | None,
    inputs: Sites,
    points: Sites,
    draws: Int[Array, " draws"],
    known: Bool[Array, " users"],
) -> Sites:
    def one(point: Sites, draw: Array) -> Sites:
        trace = trace_at(model, inputs, point, key=jax.random.key(draw), known=known)
        sites = trace.values(per_user=True)
        return sites if only is None else {only: sites[only]}

    return jax.vmap(one)(points, draws)
