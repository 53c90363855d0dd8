"""Exact Gibbs sweeps for ClusterMixture."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from bayes_collab.models.classes.target import ClassTarget, block_log_joint
from bayes_collab.models.conditionals import Conditionals, Move
from bayes_collab.models.distributions import log_gamma_draw
from bayes_collab.models.sites import Position
from bayes_collab.models.target import Block


@dataclass(frozen=True, eq=False)
class ClusterConditionals(Conditionals[ClassTarget]):
    """Draw every user's cluster; V and the weights are then conjugate."""

    alpha: Float[np.ndarray, "#rank #columns"]
    beta: Float[np.ndarray, "#rank #columns"]
    concentration: Float[np.ndarray, " rank"]

    sweeps_per_draw = 8

    def sweep(
        self, target: ClassTarget, key: PRNGKeyArray, position: Position, tuning: None, move: Move
    ) -> tuple[Position, None]:
        user_key, rate_key, weight_key, total_key = jax.random.split(key, 4)
        classes = target.classes(position.shared)

        def assign(key: PRNGKeyArray, block: Block, _: None) -> tuple[None, tuple]:
            log_joint = block_log_joint(classes, block.inputs)[0]
            cluster = jax.random.categorical(key, target.power * log_joint)
            members = jax.nn.one_hot(cluster, len(classes.rates)).T * block.present
            successes = block.inputs["successes"].astype(float)
            failures = block.inputs["trials"] - successes
            exposure = jnp.zeros(len(members))
            if "covariates" in block.inputs:
                # A user's weights are size x odds / their total. Given a draw of Exponential(total)
                # for each user, the sizes are Gamma again.
                odds = jax.nn.softmax(block.inputs["covariates"])
                waits = jax.random.exponential(jax.random.fold_in(key, 1), (len(odds),))
                exposure = block.present * waits / (odds @ jnp.exp(position.shared["size"])) @ odds
            return None, (members.sum(axis=1), members @ successes, members @ failures, exposure)

        _, (sizes, successes, failures, exposure) = target.local.map(assign, user_key, None)
        shapes = [self.alpha + target.power * successes, self.beta + target.power * failures]
        hit, miss = log_gamma_draw(rate_key, jnp.stack(shapes))
        # The weights' Gamma variates have a total that the data say nothing about.
        log_sizes = log_gamma_draw(weight_key, self.concentration + target.power * sizes)
        log_weights = jax.nn.log_softmax(log_sizes - jnp.log1p(target.power * exposure))
        log_total = log_gamma_draw(total_key, jnp.array([self.concentration.sum()]))
        # softplus^-1(-log V) is -logit(V).
        return Position({"v": miss - hit, "size": log_weights + log_total}, {}), None
