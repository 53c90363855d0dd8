"""NumPyro's stochastic variational inference, with a full-rank normal."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import numpyro.infer
from jaxtyping import Array

from bayes_collab.models.target import Target
from bayes_collab.samplers.flat_density import FlatDensity, Point, flat_value_and_grad
from bayes_collab.samplers.kernels.laplace import Laplace
from bayes_collab.samplers.keys import Seed, key_of
from bayes_collab.samplers.normal import Normal
from bayes_collab.samplers.protocol import Length, Warmup

_PARTICLES = 8
_FIRST_RATE, _LAST_RATE = 0.1, 0.003
_DRAWS_A_VALUE = 20


@dataclass(frozen=True, kw_only=True)
class SVI(Laplace):
    """An approximate fit: the normal nearest the posterior, corrected by importance resampling.

    It starts from Laplace's approximation, and takes `warmup` steps of Adam. It can be closer where
    the posterior is skewed, but cannot follow a funnel. The gate judges it by Pareto k.

    Example:
        >>> SVI(warmup=1000)
        SVI(chains=4, warmup=1000, draws=1000)
    """

    warmup: Warmup = 400
    draws: Length = 1000  # with fewer, Pareto k is noisy enough to pass a funnel by luck

    def fitted(self, density: FlatDensity, start: Point, rng: np.random.Generator) -> Normal:
        proposal = super().fitted(density, start, rng)
        if not isinstance(proposal, Normal):
            proposal = Normal.of(proposal.draw(rng, _DRAWS_A_VALUE * density.size)[0])
        centre, root = proposal
        seed = rng.integers(2**32, size=2, dtype=np.uint32)
        first = centre.astype(np.float32), root.astype(np.float32)
        shift, factor = density.run(_optimised, *first, seed, np.int32(self.warmup))
        return Normal(centre + shift @ root, factor @ root)


def _optimised(
    target: Target, centre: Array, root: Array, seed: Seed, steps: Array
) -> tuple[Array, Array]:
    """The shift and the factor, in coordinates in which the first normal is standard."""
    size = len(centre)
    standard = dist.Normal().expand([size]).to_event(1)

    def triangular(free: Array) -> Array:
        # Adam moves each entry alike, and a column has up to `size` of them.
        return jnp.tril(free, -1) / size**0.5 + jnp.diag(jnp.exp(jnp.diag(free)))

    def model() -> None:
        offset = numpyro.sample("offset", standard.mask(False))
        point = centre + offset @ root
        with numpyro.handlers.block():  # the target runs a model of its own
            value, gradient = flat_value_and_grad(target, jax.lax.stop_gradient(point))
        numpyro.factor("posterior", value + gradient @ (point - jax.lax.stop_gradient(point)))

    def guide() -> None:
        shift = numpyro.param("shift", jnp.zeros(size))
        factor = triangular(numpyro.param("factor", jnp.zeros((size, size))))
        offset = shift + standard.sample(numpyro.prng_key()) @ factor
        # "Sticking the landing" (Roeder et al., 2017): at the optimum the gradient has no noise.
        fixed = dist.MultivariateNormal(
            *jax.lax.stop_gradient((shift[::-1], None, None, factor.T[::-1, ::-1]))
        )
        numpyro.sample("offset", dist.Delta(offset, fixed.log_prob(offset[::-1]), event_dim=1))

    def rate(step: Array) -> Array:
        return _FIRST_RATE * (_LAST_RATE / _FIRST_RATE) ** (step / steps)

    loss = numpyro.infer.Trace_ELBO(_PARTICLES)
    svi = numpyro.infer.SVI(model, guide, numpyro.optim.Adam(rate), loss)
    state = jax.lax.fori_loop(
        0, steps, lambda _, x: svi.stable_update(x)[0], svi.init(key_of(seed))
    )
    found = svi.get_params(state)
    return found["shift"], triangular(found["factor"])
