"""The likelihood of a user's calls, with their class and their own rates summed out."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Scalar

from bayes_collab.models.distributions import bernoulli_log_likelihood, is_possible, log_rising
from bayes_collab.models.effects import Effects


class Classes(NamedTuple):
    """A user of class k has theta[j] ~ Beta(concentration x rates[k,j], and the rest).

    With no concentration, theta is `rates[k]` itself.
    """

    log_weights: Float[Array, "*users classes"]  # the same for all users, unless `shifted`
    rates: Float[Array, "classes columns"]
    concentration: Scalar | None = None

    def shifted(self, offsets: Float[Array, "*users classes"]) -> "Classes":
        """With each user's own weights, given the offsets that their covariates make."""
        return self._replace(log_weights=jax.nn.log_softmax(self.log_weights + offsets))

    def log_joint(
        self, trials: Int[Array, "*users columns"], successes: Int[Array, "*users columns"]
    ) -> Float[Array, "*users classes"]:
        """The log chance of each class together with each user's calls."""
        trials, successes = trials[..., None, :], successes[..., None, :]
        if self.concentration is None:
            cells = bernoulli_log_likelihood(trials, successes, self.rates)
        else:
            cells = (
                log_rising(self.concentration * self.rates, successes)
                + log_rising(self.concentration * (1 - self.rates), trials - successes)
                - log_rising(self.concentration, trials)
            )
        return self.log_weights + cells.sum(axis=-1)


class ClassCounts(dist.Distribution):
    """Each user's successes per arm, with their class and their own rates summed out."""

    support = dist.constraints.independent(dist.constraints.nonnegative_integer, 1)
    pytree_data_fields = ("trials", "classes")

    def __init__(self, trials: ArrayLike, classes: Classes) -> None:
        self.trials, self.classes = jnp.asarray(trials), classes
        super().__init__(self.trials.shape[:-1], self.trials.shape[-1:], validate_args=False)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        class_key, rate_key, count_key = jax.random.split(key, 3)
        log_weights, rates, concentration = self.classes
        shape = sample_shape + self.batch_shape
        theta = rates[jax.random.categorical(class_key, log_weights, shape=shape)]
        if concentration is not None:
            theta = dist.Beta(concentration * theta, concentration * (1 - theta)).sample(rate_key)
        return dist.Binomial(self.trials.astype(int), theta).sample(count_key)

    def log_prob(self, value: Array, intermediates: None = None) -> Array:
        possible = is_possible(self.trials, value)
        # The rising factorial of a negative count is NaN, and would spoil the gradient.
        log_joint = self.classes.log_joint(self.trials, jnp.where(possible, value, 0))
        return jnp.where(possible.all(axis=-1), jax.nn.logsumexp(log_joint, axis=-1), -jnp.inf)


class DeclaresClasses(Protocol):
    """A class model, as its target and its rates need it."""

    @property
    def effects(self) -> Effects | None: ...

    def __hash__(self) -> int: ...

    def __call__(self, trials: ArrayLike, successes: ArrayLike | None = None) -> object: ...

    def classes(self, arms: int) -> Classes: ...
