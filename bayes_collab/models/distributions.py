"""Distributions and draws that NumPyro and JAX have only in slower or less stable forms."""

from types import ModuleType
from typing import ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from numpyro.distributions import constraints
from numpyro.distributions.transforms import SoftplusTransform

# The nearest that a float32 probability may come to 0 or 1 before logarithms lose meaning.
TINY = 1e-6

EitherArray = TypeVar("EitherArray", np.ndarray, Array)


def inside(probability: EitherArray) -> EitherArray:
    return TINY + (1 - 2 * TINY) * probability


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """log(1 + exp(x)) without `log1p`, which on a CPU costs more than the rest of a gradient."""
    small = jnp.exp(-jnp.abs(x))
    series = small * (1 - small * (1 / 2 - small / 3))
    return jnp.maximum(x, 0) + jnp.where(small < 0.01, series, jnp.log(1 + small))


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


class Softplus(SoftplusTransform):
    def __call__(self, x: Array) -> Array:
        return softplus(x)

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: None = None) -> Array:
        return x - y


class BernoulliCounts(dist.Distribution):
    """A Binomial without its constant coefficient."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "trials": constraints.nonnegative,
        "probs": constraints.real,
    }
    support = constraints.nonnegative_integer

    def __init__(self, trials: ArrayLike, probs: Array) -> None:
        self.trials, self.probs = jnp.asarray(trials), probs
        shape = jnp.broadcast_shapes(jnp.shape(trials), jnp.shape(probs))
        super().__init__(batch_shape=shape, validate_args=False)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        trials = jnp.asarray(self.trials, int)
        return dist.Binomial(trials, inside(self.probs)).sample(key, sample_shape)

    def log_prob(self, value: Array, intermediates: None = None) -> Array:
        log_likelihood = bernoulli_log_likelihood(self.trials, value, self.probs)
        return jnp.where(is_possible(self.trials, value), log_likelihood, -jnp.inf)


def is_possible(trials: Array, successes: Array) -> Array:
    return constraints.integer_interval(0, trials)(jnp.asarray(successes))


def bernoulli_log_likelihood(trials: Array, successes: Array, probs: Array) -> Array:
    probs = inside(probs)
    return successes * jnp.log(probs) + (trials - successes) * jnp.log(1 - probs)


class NegativeLogBeta(dist.Distribution):
    """The law of -log V for V ~ Beta(alpha, beta). With beta = 1 it is Exponential(alpha)."""

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "alpha": constraints.positive,
        "beta": constraints.positive,
    }
    support = constraints.positive

    def __init__(self, alpha: ArrayLike, beta: ArrayLike) -> None:
        self.alpha, self.beta = alpha, beta
        shape = jnp.broadcast_shapes(jnp.shape(alpha), jnp.shape(beta))
        super().__init__(batch_shape=shape, validate_args=False)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        shape = sample_shape + self.batch_shape
        shapes = jnp.stack([jnp.broadcast_to(side, shape) for side in (self.alpha, self.beta)])
        hit, miss = log_gamma_draw(key, shapes)
        return jnp.maximum(softplus(miss - hit), 1e-30)

    def log_prob(self, value: Array, intermediates: None = None) -> Array:
        return (
            -value * self.alpha
            + (self.beta - 1) * jnp.log(-jnp.expm1(-value))
            - jax.scipy.special.betaln(self.alpha, self.beta)
        )


def normal_quantile(chance: Array) -> Array:
    """Lets one draw of uniforms serve for normals too."""
    return 2**0.5 * jax.lax.erf_inv(2 * chance - 1)


def log_gamma_draw(key: PRNGKeyArray, shape: Array) -> Array:
    """Logs of Gamma(shape, 1) draws, by Marsaglia and Tsang's rejection on whole arrays.

    `jax.random.loggamma` loops over the values one at a time, and is slow to compile.
    """
    shape = jnp.asarray(shape, float)
    d = shape + 2 / 3  # for Gamma(shape + 1), which the last line scales down

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        attempt, draws = state
        uniform = jax.random.uniform(
            jax.random.fold_in(key, attempt), (3, *shape.shape), minval=1e-7
        )
        normal = normal_quantile(uniform[0])
        log_cube = 3 * jnp.log1p(normal / jnp.sqrt(9 * d))
        accepted = jnp.log(uniform[1]) < normal**2 / 2 + d * (log_cube - jnp.expm1(log_cube))
        value = jnp.log(d) + log_cube + jnp.log(uniform[2]) / shape
        return attempt + 1, jnp.where(jnp.isnan(draws) & accepted, value, draws)

    # The cap only ends the loop for NaN shapes: each attempt accepts over 95% of the time.
    return jax.lax.while_loop(
        lambda state: jnp.isnan(state[1]).any() & (state[0] < 32),
        propose,
        (jnp.array(0), jnp.full_like(shape, jnp.nan)),
    )[1]


def beta_draw(key: PRNGKeyArray, a: Array, b: Array) -> Array:
    hit, miss = log_gamma_draw(key, jnp.stack([a, b]))
    return jax.nn.sigmoid(hit - miss)


def rising_value(a: EitherArray, count: EitherArray, xp: ModuleType = jnp) -> EitherArray:
    """log(a (a + 1) ... (a + count - 1)), to about 1e-5. `xp` is NumPy or JAX's.

    Stirling's series after three steps of the recurrence. A difference of float32 `gammaln` values
    is several times slower, and loses all its digits when `a` is large.
    """
    low = a + 3
    high = low + count

    def series(x: EitherArray) -> EitherArray:
        inverse = 1 / x
        return inverse * (1 / 12 - inverse**2 / 360)

    stirling = (low - 0.5) * xp.log1p(count / low) + count * (xp.log(high) - 1)
    steps = a * (a + 1) * (a + 2) / ((a + count) * (a + count + 1) * (a + count + 2))
    return stirling + series(high) - series(low) + xp.log(steps)


def rising_slope(a: Array, count: Array) -> Array:
    """The derivative of `rising_value` in `a`: digamma(a + count) - digamma(a)."""

    def rest(x: Array) -> Array:
        inverse = 1 / (x + 3)
        steps = (3 * x * (x + 2) + 2) / (x * (x + 1) * (x + 2))
        return steps + inverse * (0.5 + inverse * (1 / 12 - inverse**2 / 120))

    return jnp.where(count > 0, jnp.log(1 + count / (a + 3)) + rest(a) - rest(a + count), 0)


@jax.custom_jvp
def log_rising(a: Array, count: Array) -> Array:
    """`rising_value`, with a derivative that is far cheaper than the automatic one."""
    return rising_value(a, count)


@log_rising.defjvp
def _log_rising_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return log_rising(*primals), tangents[0] * rising_slope(*primals)
