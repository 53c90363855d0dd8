"""The posterior that a sampler targets: a model, and counts in blocks of users."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, Scalar

from bayes_collab.models.anchor import Anchor
from bayes_collab.models.blocks import Layout
from bayes_collab.models.draws import GeneratedQuantities
from bayes_collab.models.equilibration import equilibrated
from bayes_collab.models.sites import Position, Sites
from bayes_collab.models.tracing import NumPyroModel, Trace, trace_at

# Where the log density is almost flat, as in an exponential tail, steps stay on a prior's scale.
LEAST_CURVATURE = 0.25
# Ridges bend, so a direction that is flat at one point may be steep at the next.
_DIAGONAL_SHARE = 0.1
# Past both, a matrix over the shared sites costs more than it saves, and soon more than all else.
_MOST_DENSE_ARMS, _MOST_DENSE_VALUES = 40, 512

ModelT = TypeVar("ModelT", bound=NumPyroModel)
Cells = tuple[Int[np.ndarray, " cells"], Int[np.ndarray, " cells"]]  # rows and columns
Metric = Float[Array, "shared shared"] | Float[Array, " shared"]  # a precision, or a diagonal one
ThetaByBlock = Float[Array, "blocks users columns"]


class Block(NamedTuple):
    """Some users' data. Padding rows have no trials and are not `present`."""

    inputs: dict[str, PyTree]  # `trials`, `successes` and whatever else the model asked for
    present: Bool[Array, " users"]
    anchor: Anchor | None = None  # where they stand in for everyone, in a model that sums them out

    @property
    def weight(self) -> Array:
        """How many users each row stands for."""
        return self.present if self.anchor is None else self.anchor.weight

    def for_scores(self) -> "Block":
        return self._replace(anchor=self.anchor and self.anchor.for_scores())


class Blocks(NamedTuple):
    data: Block  # stacked
    number: Int[Array, " blocks"]
    baseline: Float[Array, " blocks"]
    cell_rows: Int[Array, "blocks cells"]  # a monitored cell's row in this block, or -1

    @property
    def capacity(self) -> int:
        """The users, with padding."""
        return self.data.present.size

    @property
    def is_anchored(self) -> bool:
        """If so, the counts are a sample's, and only the density describes the posterior."""
        return self.data.anchor is not None

    def map(
        self, work: Callable[..., tuple[PyTree, PyTree]], key: PRNGKeyArray | None, carried: PyTree
    ) -> tuple[PyTree, PyTree]:
        """Run `work(key, block, carried_block) -> (result, statistic)` on every block.

        Returns the results by block, and the statistics summed over all blocks.
        """

        def one(block: Block, number: Array, carried: PyTree) -> tuple[PyTree, PyTree]:
            return work(None if key is None else jax.random.fold_in(key, number), block, carried)

        parts = (self.data, self.number, carried)
        if len(self.number) == 1:  # spares the loop's copies
            result, statistic = one(*take_block(parts, 0))
            return jax.tree.map(lambda leaf: leaf[None], result), statistic
        results, statistics = jax.lax.map(lambda part: one(*part), parts)
        return results, jax.tree.map(lambda leaf: leaf.sum(axis=0), statistics)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Target(Generic[ModelT]):
    """A model's posterior in unconstrained space. Most kernels need only `log_density`.

    It is a pytree, so one compiled sampler serves every data set of the same padded shape.
    Fields named `local`, here and in samplers' states, have blocks as their first axis.

    A model with a target of its own overrides `log_users`, `generate` and `_shared_trace`, and may
    give a cheaper `curvature` or `diagonal_curvature`, or a better `start`.
    `HasNormal` is optional.
    """

    local: Blocks
    cell_arms: Int[Array, " cells"]
    power: Scalar  # an exponent for the likelihood, below 1 only early in warm-up
    model: ModelT = field(metadata={"static": True})

    # Of a step that `curvature` suggests, the share that is safe with no rejection to guard it.
    safe_share: ClassVar[float] = 1.0
    draws_theta: ClassVar[bool] = True  # whether `generate` gives all of theta
    has_one_mode: ClassVar[bool] = False  # and `start` is near it, so that warm-up can be short

    @classmethod
    def of(cls, model: ModelT, inputs: dict[str, PyTree], layout: Layout, cells: Cells) -> Self:
        """`inputs` have a row per user. `cells` are those of theta that the gate will monitor."""
        counts = ("trials", "successes")
        split = {
            # Padding has the first user's covariates, which any model can digest.
            name: rows.take(layout.split(np.arange(layout.users)))
            if name == "covariates"
            else layout.split(rows, name not in counts)
            for name, rows in inputs.items()
        }
        present = layout.split(np.ones(layout.users, bool))
        row, block = np.divmod(cells[0], layout.blocks)
        cell_rows = np.where(block == np.arange(layout.blocks)[:, None], row, -1)
        return cls._of_blocks(model, split, present, cell_rows, cells[1])

    @classmethod
    def _of_blocks(
        cls,
        model: ModelT,
        inputs: PyTree,
        present: PyTree,
        cell_rows: PyTree,
        cell_arms: PyTree,
        **more: PyTree,
    ) -> Self:
        """The arrays stay NumPy's until the runner places them on the device."""
        numbers: PyTree = np.arange(len(present), dtype=np.int32)
        zeros = np.zeros(len(present), np.float32)
        blocks = Blocks(Block(inputs, present), numbers, zeros, cell_rows.astype(np.int32))  # type: ignore[arg-type]
        return cls(blocks, cell_arms.astype(np.int32), np.float32(1), model, **more)  # type: ignore[arg-type]

    def log_density(self, position: Position) -> Scalar:
        """The log posterior. JAX can differentiate it in reverse mode.

        Its constant changes between steps, so a value must not be kept from one step to the next.
        """
        value = jax.custom_vjp(lambda position: self.value_and_grad(position)[0])
        value.defvjp(
            self.value_and_grad,
            lambda gradient, weight: (jax.tree.map(lambda leaf: weight * leaf, gradient),),
        )
        return value(position)

    def log_prior(self, shared: Sites) -> Scalar:
        return self._shared_trace(shared).log_prior()

    def log_users(self, shared: Sites, local: Sites, block: Block) -> Scalar:
        """One block's share of the log posterior."""
        trace = trace_at(self.model, block.inputs, shared | local)
        own = trace.log_users(observed=False)
        if local:
            # Padding is cut loose from the shared sites, whose mixing it would only slow.
            rows = (value.reshape(len(value), -1) for value in local.values())
            own = jnp.where(block.present, own, -sum((row**2).sum(axis=1) for row in rows) / 2)
        return (own + trace.log_users(observed=True)).sum()

    def value_and_grad(self, position: Position) -> tuple[Scalar, Position]:
        """`log_density` and its gradient, a block at a time so that memory stays small."""

        def visit(_: None, block: Block, carried: tuple) -> tuple[Sites, tuple]:
            local, baseline = carried
            value, (by_shared, by_local) = jax.value_and_grad(self.log_users, (0, 1))(
                position.shared, local, block
            )
            return by_local, (value - baseline, by_shared)

        by_local, users = self.local.map(visit, None, (position.local, self.local.baseline))
        prior = jax.value_and_grad(self.log_prior)(position.shared)
        value, by_shared = jax.tree.map(jnp.add, prior, users)
        return value, Position(by_shared, by_local)

    def metric(self, position: Position) -> Metric:
        """`curvature`, or in a wide target a diagonal, whose cost is linear in the arms."""
        if is_wide(self, position):
            return self.diagonal_curvature(position)
        return self.curvature(position)

    def diagonal_curvature(self, position: Position) -> Float[Array, " shared"]:
        size = len(ravel_pytree(position.shared)[0])
        return equilibrated(_hessian_product(self, position), size, LEAST_CURVATURE)

    def curvature(self, position: Position) -> Float[Array, "shared shared"]:
        """The Hessian in the flattened shared sites, with its eigenvalues made positive."""
        size = len(ravel_pytree(position.shared)[0])
        hessian = jax.lax.map(_hessian_product(self, position), jnp.eye(size))
        values, vectors = jnp.linalg.eigh(jnp.nan_to_num(hessian))
        precision = vectors * jnp.maximum(jnp.abs(values), LEAST_CURVATURE) @ vectors.T
        return precision + _DIAGONAL_SHARE * jnp.diag(jnp.diag(precision))

    def start(self, key: PRNGKeyArray) -> Position:
        """A uniform point near the origin, as in Stan and NumPyro, so that chains start apart."""
        shapes = jax.eval_shape(self._origin)

        def scattered(key: PRNGKeyArray, sites: Sites) -> Sites:
            flat, unravel = ravel_pytree({name: jnp.zeros(x.shape) for name, x in sites.items()})
            return unravel(jax.random.uniform(key, flat.shape, minval=-2, maxval=2))

        shared_key, local_key = jax.random.split(key)
        local, _ = self.local.map(
            lambda key, *_: (scattered(key, shapes.local), None), local_key, None
        )
        return Position(scattered(shared_key, shapes.shared), local)

    def placed(self, position: Position) -> Position:
        """A point of the model's unconstrained space, in any coordinates of this target's own."""
        return position

    def generate(
        self, key: PRNGKeyArray, position: Position
    ) -> tuple[GeneratedQuantities, ThetaByBlock | None]:
        """What is kept of one draw. Also all of theta, where the sampler has drawn it."""

        def visit(_: None, block: Block, carried: tuple) -> tuple[Array, tuple]:
            local, rows = carried
            trace = trace_at(self.model, block.inputs, position.shared | local)
            theta = trace.sites["theta"]["value"]
            cells = jnp.where(rows >= 0, theta[rows, self.cell_arms], 0)
            log_likelihood = (block.present * trace.log_users(observed=True)).sum()
            return theta, (log_likelihood, block.present @ theta, block.present.sum(), cells)

        carried = (position.local, self.local.cell_rows)
        theta, (log_likelihood, sums, users, cells) = self.local.map(visit, None, carried)
        shared = self._shared_trace(position.shared).values(per_user=False)
        arm_mean = sums / jnp.maximum(users, 1)
        return GeneratedQuantities(shared, log_likelihood, arm_mean, cells), theta

    def _shared_trace(self, shared: Sites) -> Trace:
        """A run whose shared sites are wanted. One user stands in for all."""
        inputs = jax.tree.map(lambda leaf: leaf[0, :1], self.local.data.inputs)
        return trace_at(self.model, inputs, shared)

    def _origin(self) -> Position:
        return trace_at(self.model, take_block(self.local.data.inputs, 0), {}).position()


class NormalLike(Protocol):
    @property
    def centre(self) -> Float[PyTree, " shared"]: ...

    @property
    def root(self) -> Float[PyTree, "shared shared"]:
        """Lower triangular. R'R is the covariance."""


@runtime_checkable
class HasNormal(Protocol):
    """A target that has found its own normal approximation, over the flattened sites."""

    @property
    def normal(self) -> NormalLike: ...


def scale_sites(target: Target) -> list[str]:
    """The shared sites that are positive and not bounded above."""
    found: list[str] = []
    jax.eval_shape(lambda: found.extend(target._shared_trace({}).scales()))  # noqa: SLF001
    return found


def block_baselines(target: Target, position: Position) -> Float[Array, " blocks"]:
    """Each block's log density. Taking it off keeps digits in a float32 sum over millions."""
    values, _ = target.local.map(
        lambda _, block, local: (target.log_users(position.shared, local, block), None),
        None,
        position.local,
    )
    return jnp.nan_to_num(values).astype(jnp.float32)


def with_baselines(target: Target, baselines: Array) -> Target:
    return replace(target, local=target.local._replace(baseline=baselines))


def is_wide(target: Target, position: Position) -> bool:
    """Whether there are so many arms that metrics should be diagonal."""
    arms = np.shape(target.local.data.inputs.get("trials", ()))[-1]
    values = sum(leaf.size for leaf in position.shared.values())
    # An anchored sample has several users a value, so a matrix costs no more than a gradient.
    return arms > _MOST_DENSE_ARMS and values > _MOST_DENSE_VALUES and not target.local.is_anchored


def empty_metric(target: Target, position: Position) -> Metric:
    size = sum(leaf.size for leaf in position.shared.values())
    return jnp.zeros(size if is_wide(target, position) else (size, size))


def _hessian_product(target: Target, position: Position) -> Callable[[Array], Array]:
    point, unravel = ravel_pytree(position.shared)

    def gradient(point: Array) -> Array:
        by_shared = target.value_and_grad(position._replace(shared=unravel(point)))[1].shared
        return ravel_pytree(by_shared)[0]

    return lambda vector: jax.jvp(gradient, (point,), (vector,))[1]


def take_block(blocks: PyTree, index: int | Array) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index], blocks)
