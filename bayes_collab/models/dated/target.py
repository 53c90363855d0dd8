"""The posterior of the dated model's shared sites, as a sampler sees it."""

from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Scalar

from bayes_collab.models.blocks import Layout
from bayes_collab.models.classes.likelihood import DeclaresClasses
from bayes_collab.models.classes.target import ClassTarget, counted
from bayes_collab.models.covariates import Design
from bayes_collab.models.dated.likelihood import KIND_SHARES, counts_log_likelihood, log_likelihood
from bayes_collab.models.draws import GeneratedQuantities
from bayes_collab.models.sites import Position, Sites
from bayes_collab.models.target import Block, Cells
from bayes_collab.models.tracing import Trace, trace_at


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DatedTarget(ClassTarget):
    """Its model takes `Sequences` as `calls`, and returns its classes and its dynamics.

    With no `calls` it has only the older counts, and gives no more than their likelihood.
    """

    followed: int = field(default=0, metadata={"static": True})  # a block's users who have calls

    @property
    def keeps_old_calls(self) -> bool:
        return False  # its window of recent calls slides

    @classmethod
    def of(
        cls, model: DeclaresClasses, inputs: dict[str, PyTree], layout: Layout, cells: Cells
    ) -> Self:
        others = {name: rows for name, rows in inputs.items() if name != "calls"}
        target = super().of(model, others, layout, cells)
        if "calls" not in inputs:
            return target
        data, calls = target.local.data, jax.tree.map(layout.split, inputs["calls"])
        data = data._replace(inputs=data.inputs | {"calls": calls})
        return replace(target, local=target.local._replace(data=data))

    def user_log_likelihoods(self, shared: Sites, block: Block) -> Float[Array, " users"]:
        if "calls" not in block.inputs:
            classes, dynamics = trace_at(self.model, block.inputs, shared).result
            return counts_log_likelihood(classes, dynamics, block.inputs["tally"])
        calls = block.inputs["calls"].following(self.followed)
        trace = trace_at(self.model, block.inputs | {"calls": calls}, shared)
        return trace.log_users(observed=True)

    def strata(self) -> Int[np.ndarray, "blocks users"]:
        strata = super().strata()
        if (calls := self.local.data.inputs.get("calls")) is not None:
            strata[np.any(calls.outcome, axis=(2, 3))] = 2
        return strata

    def scores(self, shared: Sites, block: Block) -> Float[Array, "users shared"]:
        point, unravel = ravel_pytree(shared)

        def own(point: Array, user: Array) -> Scalar:
            inputs = {
                name: rows._replace(numbers=rows.numbers[user], slots=rows.slots[user])
                if isinstance(rows, Design)
                else jax.tree.map(lambda leaf: leaf[user], rows)
                for name, rows in block.inputs.items()
                if name != "tally"
            }
            return trace_at(self.model, inputs, unravel(point)).log_users(observed=True)[0]

        return jax.vmap(jax.grad(own), (None, 0))(point, jnp.arange(len(block.present))[:, None])

    def generate(self, key: PRNGKeyArray, position: Position) -> tuple[GeneratedQuantities, None]:
        """A monitored cell is the long-run rate of a class that is drawn for its user."""

        def visit(_: None, block: Block, rows: Array) -> tuple[None, tuple]:
            others = dict(block.inputs)
            calls, tally = others.pop("calls").following(self.followed), others.pop("tally")
            classes, dynamics = trace_at(self.model, others, position.shared).result
            total, (on, off) = log_likelihood(classes, dynamics, calls, tally)
            sizes = (block.weight[:, None] * jnp.exp(classes.log_weights)).sum(axis=0)
            monitored = jnp.where(rows[:, None] >= 0, (on + off)[rows], 0)
            return None, (counted(block, total), sizes, monitored)

        _, (total, sizes, chances) = self.over_users(visit, None, self.local.cell_rows)
        trace = self._shared_trace(position.shared)
        classes, dynamics = trace.result
        level = dynamics.level(0.0, self.local.data.inputs["calls"].span[0, 0])
        time_on = level * (1 - dynamics.off_by_kind)
        rates = jnp.concatenate(time_on[:, None, None] * classes.rates)
        passed = chances.cumsum(axis=1)[:, :-1] < jax.random.uniform(key, (len(chances), 1))
        arm_mean = (time_on @ KIND_SHARES) * (sizes / sizes.sum()) @ classes.rates
        cells = rates[passed.sum(axis=1), self.cell_arms]
        return GeneratedQuantities(trace.values(per_user=False), total, arm_mean, cells), None

    def _shared_trace(self, shared: Sites) -> Trace:
        counts = {name: self.local.data.inputs[name][0, :1] for name in ("trials", "successes")}
        return trace_at(self.model, counts, shared)
