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
from bayes_collab.models.target import with_baselines
from bayes_collab.samplers.protocol import Kernel, Position, Sampler, State, Statistics, Target
from bayes_collab.samplers.scaling import Scaling, learnt

_HAMILTONIAN_ACCEPTANCE = 0.92  # at NumPyro's 0.8, hierarchical models diverge too often to pass
_SHORT_STEPS = 32  # a draw, for kernels that do not follow a long trajectory as HMC does
_KEY_TYPE = "threefry2x32"  # a kept state holds a key, whose type must not follow the runner's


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


class Memory(NamedTuple):
    """Of a kernel that keeps state between draws. HMC and NUTS start anew at each one."""

    origin: Position  # the kernel moves a whitened offset from here
    state: PyTree
    is_stale: Bool[Array, ""]  # since a retune, which changes the coordinates


class Tuning(NamedTuple):
    scaling: Scaling
    log_step: Scalar
    memory: Memory | None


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
        is_hamiltonian = isinstance(self.algorithm(potential_fn=jnp.sum), numpyro.infer.HMC)
        if not is_hamiltonian:  # it keeps log densities, so their constant must not move
            target = with_baselines(target, jnp.zeros_like(target.local.baseline))

        def init(position: Position) -> Tuning:
            scaling, memory = Scaling.start(target, position), None
            if not is_hamiltonian:
                key = jax.random.key(0, impl=_KEY_TYPE)
                inner = self._started(target, position, scaling, key)[1]
                memory = Memory(position, inner, jnp.array(True))
            return Tuning(scaling, jnp.log(0.1), memory)

        def retune(state: State) -> Tuning:
            scaling, log_step, memory = state.tuning
            memory = memory and Memory(state.position, memory.state, jnp.array(True))
            return Tuning(scaling.retuned(target, state.position), log_step, memory)

        step = self._hamiltonian_step if is_hamiltonian else self._remembering_step
        return Kernel(partial(step, target), init, retune)

    def _hamiltonian_step(
        self, target: Target, key: PRNGKeyArray, state: State, rate: Scalar
    ) -> tuple[State, Statistics]:
        origin, (scaling, log_step, _) = state
        fixed = {"adapt_step_size": False, "adapt_mass_matrix": False}
        kernel, inner = self._started(target, origin, scaling, key, **fixed)
        inner, statistics, next_log_step = self._transitions(kernel, inner, log_step, rate)
        precision, unravel = ravel_pytree(scaling.local)
        gradient = inner.z_grad[len(scaling.root) :] * precision**0.5
        scaling = scaling._replace(local=unravel(learnt(precision, gradient, rate / 8)))
        statistics |= {
            "energy": inner.energy,
            "n_steps": inner.num_steps,
            "step_size": jnp.exp(log_step),
        }
        tuning = Tuning(scaling, next_log_step, None)
        # In warm-up the offset is read in the new scale. Read in the old one, it tuned longer
        # steps, which passed the gate less often.
        return State(_moved(origin, scaling, inner.z), tuning), statistics

    def _remembering_step(
        self, target: Target, key: PRNGKeyArray, state: State, rate: Scalar
    ) -> tuple[State, Statistics]:
        scaling, log_step, memory = state.tuning
        key = jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl=_KEY_TYPE)
        kernel, fresh = self._started(target, memory.origin, scaling, key)
        inner = jax.lax.cond(memory.is_stale, lambda: fresh, lambda: memory.state)
        inner, statistics, log_step = self._transitions(kernel, inner, log_step, rate)
        position = _moved(memory.origin, scaling, getattr(inner, kernel.sample_field))
        memory = Memory(memory.origin, inner, jnp.array(False))
        return State(position, Tuning(scaling, log_step, memory)), statistics

    def _started(
        self, target: Target, origin: Position, scaling: Scaling, key: PRNGKeyArray, **options: bool
    ) -> tuple[MCMCKernel, PyTree]:
        def potential(offset: Array) -> Scalar:
            return -target.log_density(_moved(origin, scaling, offset))

        kernel = self.algorithm(potential_fn=potential, **options)
        state = kernel.init(key, 0, jnp.zeros_like(ravel_pytree(origin)[0]), (), {})
        return kernel, jax.tree.map(jnp.asarray, state)

    def _transitions(
        self, kernel: MCMCKernel, inner: PyTree, log_step: Scalar, rate: Scalar
    ) -> tuple[PyTree, Statistics, Scalar]:
        """Those of one draw. Also the next step size, if the kernel has one."""
        has_step = hasattr(getattr(inner, "adapt_state", None), "step_size")
        if has_step:
            adapted = inner.adapt_state._replace(step_size=jnp.exp(log_step))
            inner = inner._replace(adapt_state=adapted)

        def transition(inner: PyTree, _: None) -> tuple[PyTree, PyTree]:
            inner = kernel.sample(inner, (), {})
            return inner, (getattr(inner, "accept_prob", 1.0), getattr(inner, "diverging", False))

        steps = self.steps or (1 if isinstance(kernel, numpyro.infer.HMC) else _SHORT_STEPS)
        inner, (accepted, diverged) = jax.lax.scan(transition, inner, length=steps)
        acceptance = jnp.nan_to_num(accepted).mean()
        if has_step:
            log_step += rate * (acceptance - self._target_acceptance(kernel))
        return inner, {"diverging": diverged.any(), "acceptance_rate": acceptance}, log_step

    def _target_acceptance(self, kernel: MCMCKernel) -> float:
        option = inspect.signature(self.algorithm).parameters.get("target_accept_prob")
        is_given = "target_accept_prob" in getattr(self.algorithm, "keywords", ())
        if option is None or (isinstance(kernel, numpyro.infer.HMC) and not is_given):
            return _HAMILTONIAN_ACCEPTANCE
        return option.default


def _moved(origin: Position, scaling: Scaling, offset: Array) -> Position:
    """`offset` is in coordinates in which the scaling is the identity."""
    (point, unravel), shared = ravel_pytree(origin), len(scaling.root)
    local = offset[shared:] * ravel_pytree(scaling.local)[0] ** -0.5
    return unravel(point + jnp.concatenate([scaling.shared_move(offset[:shared]), local]))
