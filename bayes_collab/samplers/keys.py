"""Random keys that compile quickly. They work with all of `jax.random`.

XLA copies JAX's own generators into every kernel that uses a random number, and those copies were
three quarters of a chain's code. Here the bits come from Philox4x32-10 (Salmon et al., 2011) as a
loop, which XLA compiles once where it is called. Philox gives unrelated streams for any two keys
that differ at all, so deriving a key needs only a cheap hash.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Array, PRNGKeyArray, UInt32

_ROUNDS = 10
_MULTIPLIERS = np.uint32(0xD2511F53), np.uint32(0xCD9E8D57)
_WEYL = np.array([0x9E3779B9, 0xBB67AE85], np.uint32)

Seed = UInt32[Array, " 2"]
# Every counter's first word, then every second, and so on. With more axes, XLA would not vectorise.
Words = UInt32[Array, " words"]


def key_of(seed: Seed) -> PRNGKeyArray:
    """`seed` is two random words."""
    return jax.random.wrap_key_data(seed, impl=_PHILOX)


@jax.jit
def philox(key: Seed, counters: Words) -> Words:
    def one_round(index: Array, words: Words) -> Words:
        a, b, c, d = jnp.split(words, 4)
        first, second = _MULTIPLIERS
        own = key + index * _WEYL
        mixed = _high_product(c, second) ^ b ^ own[0], _high_product(a, first) ^ d ^ own[1]
        return jnp.concatenate([mixed[0], c * second, mixed[1], a * first])

    return jax.lax.fori_loop(np.uint32(0), np.uint32(_ROUNDS), one_round, counters)


def _high_product(a: Array, b: np.uint32) -> Array:
    """The upper word of a x b, by halves, since JAX has no 64-bit integers by default."""
    a_low, a_high, b_low, b_high = a & 0xFFFF, a >> 16, b & 0xFFFF, b >> 16
    middle = a_high * b_low + (a_low * b_low >> 16)
    return a_high * b_high + (middle >> 16) + (a_low * b_high + (middle & 0xFFFF) >> 16)


@jax.jit
def _fold_in(key: Seed, number: UInt32[Array, "*keys"]) -> UInt32[Array, "*keys 2"]:
    """MurmurHash3's finaliser on each word. It is one to one, so siblings never collide."""
    words = key + (number.astype(np.uint32)[..., None] + 1) * _WEYL
    words = (words ^ words >> 16) * np.uint32(0x85EBCA6B)
    words = (words ^ words >> 13) * np.uint32(0xC2B2AE35)
    return words ^ words >> 16


def _split(key: Seed, shape: tuple[int, ...]) -> UInt32[Array, "*keys 2"]:
    return _fold_in(key, jnp.arange(math.prod(shape), dtype=np.uint32).reshape(shape))


def _bits(key: Seed, width: int, shape: tuple[int, ...]) -> Array:
    size = math.prod(shape) * (2 if width == 64 else 1)
    counters = jnp.arange(-(-size // 4) * 4, dtype=np.uint32)
    words = philox(key, counters)[:size]
    if width == 64:
        return jax.lax.bitcast_convert_type(words.reshape(*shape, 2), np.uint64)
    return words.reshape(shape).astype(f"uint{width}")


_PHILOX = define_prng_impl(
    key_shape=(2,),
    seed=lambda number: _fold_in(_WEYL, number),
    split=_split,
    random_bits=_bits,
    fold_in=_fold_in,
    name="looped_philox",
    tag="lphx",
)
