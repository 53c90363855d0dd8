"""The weighted sample of users that a sampler reads in place of everyone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree
from scipy.linalg import cho_factor, cho_solve

from bayes_collab.data.counts import Counts
from bayes_collab.inference.many_users.full_data import Point
from bayes_collab.inference.many_users.optimising import Matrix
from bayes_collab.models.anchor import Anchor
from bayes_collab.models.classes.target import ClassTarget
from bayes_collab.models.sites import Arrays, Sites
from bayes_collab.models.target import Block
from bayes_collab.samplers.compiling import program_of

# Relative to each site's own information, which is tiny where a rate is pressed against 0 or 1.
_RIDGE = 1e-4

PerUser = Float[np.ndarray, " users"]


def priority_sample(counts: Counts, size: int) -> tuple[Int[np.ndarray, " sample"], PerUser]:
    """A priority sample's rows, and how many users each stands for (Duffield et al., 2007).

    Half of a user's priority is their share of each arm's successes and failures, so an arm that
    was seldom called is still well seen.
    """
    if size >= len(counts.users):
        return np.arange(len(counts.users)), np.ones(len(counts.users))
    tables = counts.successes, counts.trials - counts.successes
    shares = sum(np.einsum("uc,c->u", x, 1 / np.maximum(x.sum(axis=0), 1)) for x in tables)
    priority = shares / np.sum(shares) + (shares > 0) / np.count_nonzero(shares) + 1e-15
    tickets = np.random.default_rng(0).random(len(priority)) / priority
    order = np.argpartition(tickets, size)
    rows = np.sort(order[:size])
    return rows, np.maximum(1, 1 / (priority[rows] * tickets[order[size]]))


class _Terms(NamedTuple):
    log_likelihood: PerUser
    scores: Float[np.ndarray, "users shared"]
    prior_precision: Point


class WeightedSample:
    """`target` has each user's weight in its anchor. `users` counts those with calls."""

    def __init__(self, target: ClassTarget) -> None:
        assert target.local.data.anchor is not None
        self._target = target
        self._weights = np.ravel(target.local.data.anchor.weight).astype(float)
        has_calls = np.any(target.local.data.inputs["trials"], axis=2).ravel()
        self._shares = self._weights / self._weights[has_calls].sum()

    def alone(self) -> ClassTarget:
        """The posterior of these users, as if there were no others."""
        zeros, users = np.zeros_like(self._weights), np.count_nonzero(self._weights)
        return self._with(zeros, self._weights * users / self._weights.sum(), zeros)

    def metric(self, shared: Arrays, users: float) -> tuple[Matrix, Point]:
        _, scores, prior_precision = self._terms(shared)
        return _information(scores, users * self._shares), prior_precision

    def anchored(self, shared: Arrays, gradient: Point, users: int, power: float) -> ClassTarget:
        """Everyone's posterior, given the `gradient` of their log likelihood at this point.

        The control variate's coefficients are the nearest to the weights less 1 that give the
        sample that gradient. The likelihood is raised to `power`.
        """
        (log_likelihood, scores, _), whole = self._terms(shared), users * self._shares
        weights, coefficients = power * whole, power * np.maximum(whole - 1, 0)
        information = _information(scores, weights)
        factor = cho_factor(information + np.diag(_RIDGE * np.diag(information) + 1e-12))
        step = cho_solve(factor, power * gradient - (weights - coefficients) @ scores)
        coefficients -= weights * (scores @ step)
        # The same slope, without a term that grows with the ratio.
        weights -= np.minimum(coefficients, 0)
        return self._with(log_likelihood, weights, np.maximum(coefficients, 0))

    def rise(self, anchored: ClassTarget, shared: Arrays) -> float:
        """Of the log likelihood from the anchor to this point, as `anchored` has it."""
        anchor = jax.tree.map(np.ravel, anchored.local.data.anchor)
        return float(anchor.terms(self._terms(shared).log_likelihood).sum())

    def _with(self, *fields: PerUser) -> ClassTarget:
        shape = self._target.local.data.present.shape
        parts: PyTree = [np.float32(x.reshape(shape)) for x in fields]
        return self._target.with_anchor(Anchor(*parts))

    def _terms(self, shared: Arrays) -> _Terms:
        found = program_of(_terms, self._target, shared)(self._target, shared)
        return _Terms._make(np.nan_to_num(np.asarray(x, float)) for x in found)


def _terms(target: ClassTarget, shared: Sites) -> tuple[Array, Array, Array]:
    def visit(_: None, block: Block, __: None) -> tuple[tuple[Array, Array], None]:
        return (target.user_log_likelihoods(shared, block), target.scores(shared, block)), None

    (values, scores), _ = target.local.map(visit, None, None)
    return values.ravel(), jnp.concatenate(scores), target.prior_precision(shared)


def _information(scores: np.ndarray, weights: PerUser) -> Matrix:
    weighted = scores * weights[:, None] ** 0.5
    return weighted.T @ weighted
