"""A diagonal that stands in for a Hessian, from a fixed number of products with it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_ROUNDS, _PROBES, _POWER_STEPS = 3, 8, 8
_STIFFEST = 2.0  # eigenvalue, once scaled: SGLD's default step is unstable from 5


def equilibrated(
    product: Callable[[Array], Array], size: int, least: float
) -> Float[Array, " size"]:
    """Precisions of `least` or more that scale the matrix's rows to a length of about 1.

    This is Ruiz's iteration, with the lengths estimated from random signs. Unlike the diagonal, a
    row's length is never negative or misleadingly small.
    """
    signs = jnp.array(np.random.default_rng(0).choice([-1, 1], (_ROUNDS, _PROBES, size)), jnp.int8)

    def scaled(precision: Array, vector: Array) -> Array:
        sd = jax.lax.rsqrt(precision)
        return sd * jnp.nan_to_num(product(sd * vector))

    def rescale(precision: Array, probes: Array) -> tuple[Array, None]:
        squares = jax.lax.map(lambda probe: scaled(precision, probe) ** 2, probes)
        return jnp.maximum(precision * jnp.sqrt(squares.mean(axis=0)), least), None

    precision = jax.lax.scan(rescale, jnp.ones(size), signs)[0]

    def power_step(_: Array, vector: Array) -> Array:
        return scaled(precision, vector / jnp.maximum(jnp.linalg.norm(vector), 1e-20))

    # Many weak ties can still add up to one stiff direction.
    start = jnp.asarray(1 + signs[0, 0], float)
    stiffest = jnp.linalg.norm(jax.lax.fori_loop(0, _POWER_STEPS, power_step, start))
    return precision * jnp.maximum(stiffest / _STIFFEST, 1)
