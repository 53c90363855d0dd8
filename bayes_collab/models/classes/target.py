"""The target of a class model, whose users are summed out."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Scalar

from bayes_collab.models.anchor import Anchor
from bayes_collab.models.blocks import Layout
from bayes_collab.models.classes.likelihood import Classes, DeclaresClasses
from bayes_collab.models.classes.tally import rising_sums, rising_totals, tally_blocks
from bayes_collab.models.covariates import Design
from bayes_collab.models.distributions import beta_draw, inside
from bayes_collab.models.draws import GeneratedQuantities
from bayes_collab.models.sites import Position, Sites
from bayes_collab.models.target import (
    LEAST_CURVATURE,
    Block,
    Cells,
    Target,
    is_wide,
)
from bayes_collab.models.tracing import Trace, model_edits, trace_at

# With few users a class, their scores span too few directions to be a metric on their own.
_DIAGONAL_SHARE = 0.05


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ClassTarget(Target[DeclaresClasses]):
    safe_share: ClassVar[float] = 0.4  # a class's curvature grows with its weight, which drifts
    draws_theta = False

    @classmethod
    def of(
        cls, model: DeclaresClasses, inputs: dict[str, PyTree], layout: Layout, cells: Cells
    ) -> Self:
        target = super().of(model, inputs, layout, cells)
        if _has_concentration(model, inputs["trials"].shape[-1], model_edits()):
            split = target.local.data.inputs
            split["tally"] = tally_blocks(split["trials"], split["successes"])
        return target

    def with_anchor(self, anchor: Anchor) -> Self:
        data = self.local.data._replace(anchor=anchor)
        return replace(self, local=self.local._replace(data=data))

    def classes(self, shared: Sites) -> Classes:
        return self._shared_trace(shared).result

    def log_users(self, shared: Sites, local: Sites, block: Block) -> Scalar:
        return self.power * counted(block, self.user_log_likelihoods(shared, block))

    def user_log_likelihoods(self, shared: Sites, block: Block) -> Float[Array, " users"]:
        inputs = self._offset(shared, block.inputs)
        log_joint, common = block_log_joint(self.classes(shared), inputs)
        return jax.nn.logsumexp(log_joint, axis=1) + common

    def curvature(self, position: Position) -> Float[Array, "shared shared"]:
        information, prior = self.information(position)
        return information + jnp.diag(prior + _DIAGONAL_SHARE * jnp.diag(information))

    def diagonal_curvature(self, position: Position) -> Float[Array, " shared"]:
        return self.score_sums(position)[1] + self.prior_precision(position.shared)

    def information(
        self, position: Position
    ) -> tuple[Float[Array, "shared shared"], Float[Array, " shared"]]:
        """The two parts of the flattened sites' precision: the data's, and the prior's diagonal.

        The first is the outer product of the users' scores, which is far cheaper than the Hessian.
        """

        def visit(_: None, block: Block, __: None) -> tuple[None, Array]:
            scores = self.scores(position.shared, block)
            if block.anchor is not None:
                scores *= block.anchor.for_scores().weight[:, None]
            return None, scores.T @ scores

        information = self.power * jnp.nan_to_num(self.local.map(visit, None, None)[1])
        return information, self.prior_precision(position.shared)

    def score_sums(self, position: Position) -> Float[Array, "2 shared"]:
        """Of the users' scores, and of their squares, which are the information's diagonal."""

        def visit(_: None, block: Block, __: None) -> tuple[None, Array]:
            scores = self.scores(position.shared, block)
            weight = jnp.ones(len(scores)) if block.anchor is None else block.anchor.weight
            return None, jnp.stack([weight @ scores, weight @ scores**2])

        return self.power * jnp.nan_to_num(self.local.map(visit, None, None)[1])

    def prior_precision(self, shared: Sites) -> Float[Array, " shared"]:
        """The Hessian's diagonal. A wide target takes a site's values to be independent."""
        point, unravel = ravel_pytree(shared)
        groups = np.arange(len(point))
        if is_wide(self, Position(shared, {})):
            groups = np.repeat(range(len(shared)), [x.size for x in jax.tree.leaves(shared)])
        probes = jax.nn.one_hot(groups, groups[-1] + 1, axis=0)
        gradient = jax.grad(lambda point: self.log_prior(unravel(point)))
        products = jax.vmap(lambda probe: jax.jvp(gradient, (point,), (probe,))[1])(probes)
        return jnp.maximum(-products[groups, np.arange(len(point))], LEAST_CURVATURE)

    def scores(self, shared: Sites, block: Block) -> Float[Array, "users shared"]:
        """The gradient of each user's log likelihood in the flattened sites."""
        point, unravel = ravel_pytree(shared)

        def parts(point: Array) -> tuple[Classes, Sites]:
            return self.classes(unravel(point)), unravel(point)

        def log_likelihood(parts: tuple[Classes, Sites], user: dict[str, PyTree]) -> Scalar:
            classes, shared = parts
            if "covariates" in user:
                classes = classes.shifted(self._offset(shared, user)["covariates"])
            return jax.nn.logsumexp(classes.log_joint(user["trials"], user["successes"]))

        values, pullback = jax.vjp(parts, point)
        users = {name: rows for name, rows in block.inputs.items() if name != "tally"}
        axes: PyTree = dict.fromkeys(users, 0)
        if isinstance(users.get("covariates"), Design):
            axes["covariates"] = Design._make([0, 0, None])
        score = jax.vmap(lambda user: pullback(jax.grad(log_likelihood)(values, user))[0], (axes,))
        return score(users)

    def generate(self, key: PRNGKeyArray, position: Position) -> tuple[GeneratedQuantities, None]:
        trace = self._shared_trace(position.shared)
        log_weights, rates, kappa = classes = trace.result

        def visit(_: None, block: Block, rows: Array) -> tuple[None, tuple]:
            inputs, sizes = self._offset(position.shared, block.inputs), []
            log_joint, common = block_log_joint(classes, inputs)
            if "covariates" in inputs:
                own = classes.shifted(inputs["covariates"]).log_weights
                sizes.append(block.weight @ jnp.exp(own))
            monitored = (
                jnp.where(rows[:, None] >= 0, log_joint[rows], 0),
                jnp.where(rows >= 0, block.inputs["trials"][rows, self.cell_arms], 0),
                jnp.where(rows >= 0, block.inputs["successes"][rows, self.cell_arms], 0),
            )
            return None, (
                counted(block, jax.nn.logsumexp(log_joint, axis=1) + common),
                *monitored,
                *sizes,
            )

        _, (log_likelihood, log_joint, trials, successes, *sizes) = self.local.map(
            visit, None, self.local.cell_rows
        )
        class_key, rate_key = jax.random.split(key)
        totals = jax.nn.softmax(log_joint, axis=1) @ jnp.tri(len(rates)).T
        passed = totals[:, :-1] < jax.random.uniform(class_key, (len(totals), 1))
        cells = rates[passed.sum(axis=1), self.cell_arms]
        if kappa is not None:
            failures = trials - successes
            cells = beta_draw(rate_key, kappa * cells + successes, kappa * (1 - cells) + failures)
        shares = sizes[0] / sizes[0].sum() if sizes else jnp.exp(log_weights)
        shared, arm_mean = trace.values(per_user=False), shares @ rates
        return GeneratedQuantities(shared, log_likelihood, arm_mean, cells), None

    def _shared_trace(self, shared: Sites) -> Trace:
        arms = self.local.data.inputs["trials"].shape[-1]

        def shared_sites() -> Classes:
            classes = self.model.classes(arms)
            if self.model.effects is not None:
                self.model.effects.sample()
            return classes

        return trace_at(shared_sites, {}, shared)

    def _offset(self, shared: Sites, inputs: dict[str, PyTree]) -> dict[str, PyTree]:
        """The inputs, with any covariates turned into offsets."""
        if (effects := self.model.effects) is None:
            return inputs
        return inputs | {"covariates": effects.offsets(shared, inputs["covariates"])}

    def _origin(self) -> Position:
        return self._shared_trace({}).position()


def counted(block: Block, log_likelihoods: Float[Array, " users"]) -> Scalar:
    """The block's share of everyone's log likelihood. An anchor's own is taken off."""
    return (log_likelihoods if block.anchor is None else block.anchor.terms(log_likelihoods)).sum()


def block_log_joint(
    classes: Classes, inputs: dict[str, PyTree]
) -> tuple[Float[Array, "users classes"], Float[Array, " #users"]]:
    """A fast `classes.log_joint`, and a term that it leaves out of every class.

    Any covariates in `inputs` must be offsets already, as they are for a model's conditionals.
    """
    if "covariates" in inputs:
        others = {name: rows for name, rows in inputs.items() if name != "covariates"}
        unweighted = classes._replace(log_weights=jnp.zeros_like(classes.log_weights))
        log_likelihood, common = block_log_joint(unweighted, others)
        return classes.shifted(inputs["covariates"]).log_weights + log_likelihood, common
    log_weights, rates, kappa = classes
    if kappa is None:
        successes, rates = inputs["successes"].astype(float), inside(rates).T
        failures = inputs["trials"] - successes
        log_joint = log_weights + successes @ jnp.log(rates) + failures @ jnp.log(1 - rates)
        return log_joint, jnp.zeros(1)
    tally, shapes = inputs["tally"], kappa * jnp.concatenate([rates.T, 1 - rates.T])
    return rising_sums(log_weights, shapes, tally), -rising_totals(kappa, tally)


@lru_cache(maxsize=32)
def _has_concentration(model: DeclaresClasses, arms: int, edits: int) -> bool:
    classes = jax.eval_shape(lambda: trace_at(model.classes, {"arms": arms}, {}).result)
    return classes.concentration is not None
