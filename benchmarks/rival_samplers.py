"""Other libraries' samplers, on a NumPyro model. Each gives theta: chains x draws x users x arms.

All run 4 chains in single precision on NumPyro's own log density, and compile it only once.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import blackjax
import jax
import numpy as np
import nutpie
from blackjax.adaptation.base import get_filter_adapt_info_fn
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import initialize_model
from nutpie.compiled_pyfunc import from_pyfunc

from bayes_collab.data.counts import Counts

CHAINS, WARMUP, DRAWS = 4, 300, 500
Model = Callable[..., object]


class Flat(NamedTuple):
    """A model as functions of one vector."""

    size: int
    log_density: Callable[[Any], jax.Array]
    theta: Callable[[Any], jax.Array]

    @classmethod
    def of(cls, model: Model, counts: Counts) -> "Flat":
        found = {}

        def start() -> dict[str, jax.Array]:  # traced, since running it would compile each step
            data = counts.trials, counts.successes
            info = initialize_model(jax.random.key(0), model, model_args=data)
            found.update(potential=info.potential_fn, sites=info.postprocess_fn)
            return info.param_info.z

        shapes = jax.eval_shape(start)
        zeros, unravel = ravel_pytree({name: np.zeros(x.shape) for name, x in shapes.items()})
        return cls(
            len(zeros),
            lambda point: -found["potential"](unravel(point)),
            lambda point: found["sites"](unravel(point))["theta"],
        )

    def start(self, seed: int) -> np.ndarray:
        return np.random.default_rng(seed).uniform(-2, 2, self.size).astype(np.float32)


def stock_nuts(model: Model, counts: Counts) -> np.ndarray:
    settings = {"num_chains": CHAINS, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(NUTS(model), num_warmup=WARMUP, num_samples=DRAWS, **settings)
    mcmc.run(jax.random.key(0), counts.trials, counts.successes)
    return np.asarray(mcmc.get_samples(group_by_chain=True)["theta"])


def nutpie_nuts(model: Model, counts: Counts) -> np.ndarray:
    """As nutpie itself wraps a JAX function."""
    flat = Flat.of(model, counts)
    evaluate = jax.jit(jax.value_and_grad(flat.log_density))

    def density(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = evaluate(point.astype(np.float32))
        return float(value), np.asarray(gradient, np.float64)

    compiled = from_pyfunc(
        flat.size,
        lambda: density,
        lambda *_: lambda point: {"point": point.copy()},
        [np.dtype(np.float64)],
        [(flat.size,)],
        ["point"],
        make_initial_point_fn=lambda seed: flat.start(seed).astype(np.float64),
    )
    lengths = {"chains": CHAINS, "tune": WARMUP, "draws": DRAWS}
    trace = nutpie.sample(compiled, cores=1, seed=0, progress_bar=False, **lengths)
    points = np.asarray(trace.posterior["point"], np.float32)
    return np.asarray(jax.jit(jax.vmap(jax.vmap(flat.theta)))(points))


def blackjax_nuts(model: Model, counts: Counts) -> np.ndarray:
    flat = Flat.of(model, counts)

    def warm_up(key: jax.Array, start: jax.Array) -> tuple:
        adaptation = blackjax.window_adaptation(
            blackjax.nuts, flat.log_density, adaptation_info_fn=get_filter_adapt_info_fn()
        )
        state, tuned = adaptation.run(key, start, WARMUP)[0]
        return state, blackjax.nuts(flat.log_density, **tuned).step

    return _blackjax_chains(flat, warm_up, 1)


def blackjax_mclmc(model: Model, counts: Counts, steps: int) -> np.ndarray:
    """Microcanonical Langevin, with `steps` a draw. Like SGLD, it has no Metropolis correction."""
    flat = Flat.of(model, counts)

    def warm_up(key: jax.Array, start: jax.Array) -> tuple:
        start_key, tune_key = jax.random.split(key)
        state, tuned, _ = blackjax.mclmc_find_L_and_step_size(
            blackjax.mcmc.mclmc.build_kernel(),
            DRAWS * steps,
            blackjax.mcmc.mclmc.init(start, flat.log_density, start_key),
            tune_key,
            flat.log_density,
        )
        return state, blackjax.mclmc(flat.log_density, **tuned._asdict()).step

    return _blackjax_chains(flat, warm_up, steps)


def _blackjax_chains(flat: Flat, warm_up: Callable[..., tuple], steps: int) -> np.ndarray:
    """In turn, since vectorised chains all wait for the longest path."""

    @jax.jit
    def chain(seed: int, start: jax.Array) -> jax.Array:
        warm_key, key = jax.random.split(jax.random.key(seed))
        state, step = warm_up(warm_key, start)

        def draw(state: Any, keys: jax.Array) -> tuple[Any, jax.Array]:
            state, _ = jax.lax.scan(lambda state, key: (step(key, state)[0], None), state, keys)
            return state, flat.theta(state.position)

        return jax.lax.scan(draw, state, jax.random.split(key, (DRAWS, steps)))[1]

    return np.stack([chain(seed, flat.start(seed)) for seed in range(CHAINS)])


RIVALS = {
    "Stock NumPyro NUTS": stock_nuts,
    "nutpie": nutpie_nuts,
    "BlackJAX NUTS": blackjax_nuts,
    **{f"BlackJAX MCLMC, {n} steps a draw": partial(blackjax_mclmc, steps=n) for n in (4, 8, 16)},
}
