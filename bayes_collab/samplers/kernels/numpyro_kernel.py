"""Any of NumPyro's kernels, under our runner and gate."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.infer
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree, Scalar
from numpyro.infer.mcmc import MCMCKernel
from pydantic import BeforeValidator, Field

from bayes_collab.errors import InputError
from bayes_collab.samplers.protocol import Kernel, Position, Sampler, State, Statistics, Target
from bayes_collab.samplers.scaling import Scaling

_HAMILTONIAN_ACCEPTANCE = 0.92  # at NumPyro's 0.8, hierarchical models diverge too often to pass
_SHORT_STEPS = 32  # a draw, for kernels that do not follow a long trajectory as HMC does


def _algorithm(given: object) -> Callable[..., MCMCKernel]:
    """A file names a class of `numpyro.infer`, and so can import nothing else."""
    found = getattr(numpyro.infer, given, None) if isinstance(given, str) else given
    if not callable(found) or "potential_fn" not in inspect.signature(found).parameters:
        raise ValueError(
            "algorithm must be a NumPyro kernel's class that takes potential_fn, such as "
            f"numpyro.infer.BarkerMH, or a functools.partial of one, not {given!r}"
        )
    if found(potential_fn=jnp.sum).is_ensemble_kernel:
        raise ValueError(
            "algorithm is an ensemble, whose chains are not independent. Run it under "
            "numpyro.infer.MCMC, and give its draws to Posterior.from_samples"
        )
    return found


class Tuning(NamedTuple):
    scaling: Scaling
    log_step: Scalar
    origin: Position  # the kernel moves a whitened offset from here
    inner: PyTree  # the kernel's own state
    is_stale: Bool[Array, ""]  # since a retune, which changes the coordinates


@dataclass(frozen=True, kw_only=True)
class NumPyroKernel(Sampler):
    """Runs a NumPyro kernel on the posterior, whitened by its curvature.

    Warm-up tunes the step size, if the kernel has one, to the kernel's `target_accept_prob`. For
    HMC and NUTS that is 0.92 unless you set it.

    Args:
        algorithm: The kernel's class, or its name in `numpyro.infer`. To set its options, pass a
            `functools.partial` of the class.
        steps: Transitions in each draw. The default is 1 for HMC and NUTS, and 32 for others.

    Example:
        >>> NumPyroKernel(numpyro.infer.BarkerMH, steps=10).settings()["algorithm"]
        'BarkerMH'
    """

    algorithm: Annotated[Callable[..., Any], BeforeValidator(_algorithm)] = field(
        default=numpyro.infer.NUTS, kw_only=False
    )
    steps: Annotated[int, Field(ge=1, le=10_000)] | None = None

    def settings(self) -> dict[str, Any]:
        name = getattr(self.algorithm, "__name__", "")
        if getattr(numpyro.infer, name, None) is not self.algorithm:
            raise InputError(
                f"only a plain class of numpyro.infer can be written, not {self.algorithm!r}"
            )
        return super().settings() | {"algorithm": name}

    def kernel(self, target: Target) -> Kernel:
        # The kernel keeps log densities from step to step, so their constant must not move.
        target = target.with_baselines(jnp.zeros_like(target.local.baseline))

        def init(position: Position) -> Tuning:
            scaling = Scaling.start(target, position)
            inner = self._started(target, position, scaling, jax.random.key(0))[1]
            return Tuning(scaling, jnp.log(0.1), position, inner, jnp.array(True))

        def retune(state: State) -> Tuning:
            scaling = state.tuning.scaling.retuned(target, state.position)
            stale = jnp.array(True)
            return state.tuning._replace(scaling=scaling, origin=state.position, is_stale=stale)

        return Kernel(partial(self._step, target), init, retune)

    def _target_acceptance(self, kernel: MCMCKernel) -> float:
        option = inspect.signature(self.algorithm).parameters.get("target_accept_prob")
        is_given = "target_accept_prob" in getattr(self.algorithm, "keywords", ())
        if option is None or (isinstance(kernel, numpyro.infer.HMC) and not is_given):
            return _HAMILTONIAN_ACCEPTANCE
        return option.default

    def _started(
        self, target: Target, origin: Position, scaling: Scaling, key: PRNGKeyArray
    ) -> tuple[MCMCKernel, PyTree]:
        kernel = self.algorithm(
            potential_fn=lambda offset: -target.log_density(_moved(origin, scaling, offset))
        )
        # The state holds a key, which must be of one type whatever the runner's is.
        key = jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="threefry2x32")
        offset = jnp.zeros_like(ravel_pytree(origin)[0])
        state = kernel.init(key, 0, offset, (), {})
        return kernel, jax.tree.map(jnp.asarray, state)

    def _step(
        self, target: Target, key: PRNGKeyArray, state: State, rate: Scalar
    ) -> tuple[State, Statistics]:
        tuning = state.tuning
        kernel, fresh = self._started(target, tuning.origin, tuning.scaling, key)
        inner = jax.lax.cond(tuning.is_stale, lambda: fresh, lambda: tuning.inner)
        has_step = hasattr(getattr(inner, "adapt_state", None), "step_size")
        if has_step:
            adapted = inner.adapt_state._replace(step_size=jnp.exp(tuning.log_step))
            inner = inner._replace(adapt_state=adapted)

        def transition(inner: PyTree, _: None) -> tuple[PyTree, PyTree]:
            inner = kernel.sample(inner, (), {})
            return inner, (getattr(inner, "accept_prob", 1.0), getattr(inner, "diverging", False))

        steps = self.steps or (1 if isinstance(kernel, numpyro.infer.HMC) else _SHORT_STEPS)
        inner, (accepted, diverged) = jax.lax.scan(transition, inner, length=steps)
        acceptance, log_step = jnp.nan_to_num(accepted).mean(), tuning.log_step
        if has_step:
            log_step += rate * (acceptance - self._target_acceptance(kernel))
        position = _moved(tuning.origin, tuning.scaling, getattr(inner, kernel.sample_field))
        tuning = tuning._replace(log_step=log_step, inner=inner, is_stale=jnp.array(False))
        return State(position, tuning), {"diverging": diverged.any(), "acceptance_rate": acceptance}


def _moved(origin: Position, scaling: Scaling, offset: Array) -> Position:
    point, unravel = ravel_pytree(origin)
    shared = len(scaling.root)
    return unravel(point + jnp.concatenate([scaling.shared_move(offset[:shared]), offset[shared:]]))
