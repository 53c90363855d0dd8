"""How covariates shift a user's prior in the built-in models, and how Gibbs samples that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Scalar

from bayes_collab.models.conditionals import Conditionals, Move, blended
from bayes_collab.models.covariates import Design
from bayes_collab.models.sites import Position, Sites
from bayes_collab.models.target import Block, Target

_TOTAL_SCALE, _LOG_SCALE_SD = 0.5, 1.2
_LEAPFROG_STEPS = 9

Offsets = Float[Array, "users offsets"]
Loading = tuple[tuple[float, ...], ...]  # effects x offsets


@dataclass(frozen=True)
class Effects:
    """Each term of a Design has some effects, which add up to a user's offsets.

        log_scale[f] ~ Normal(log(0.5 / sqrt(covariates)), 1.2)
        effect[e, t] = exp(log_scale[covariate of t]) z[e, t]        z ~ Normal(0, 1)

    So the levels of one covariate are pooled, and one that predicts nothing shrinks away. Each of
    the `groups`, such as "archetype" and "reach", has scales of its own. All the sites are on the
    real line, so their natural and unconstrained values are the same.
    """

    terms: tuple[int, ...]  # how many each covariate has
    groups: tuple[tuple[str, Loading], ...]

    @property
    def sites(self) -> list[tuple[str, str]]:
        """The names of each group's z and log scale."""
        return [(f"{name}_effect_z", f"{name}_effect_log_scale") for name, _ in self.groups]

    def sample(self) -> Sites:
        log_median = np.log(_TOTAL_SCALE / len(self.terms) ** 0.5)
        scale_prior = dist.Normal(log_median, _LOG_SCALE_SD).expand([len(self.terms)]).to_event()
        sites = {}
        for (z, log_scale), (_, loading) in zip(self.sites, self.groups, strict=True):
            z_prior = dist.Normal().expand([len(loading), sum(self.terms)]).to_event()
            sites[z] = numpyro.sample(z, z_prior)
            sites[log_scale] = numpyro.sample(log_scale, scale_prior)
        return sites

    def own(self, shared: Mapping[str, PyTree]) -> dict[str, PyTree]:
        return {name: shared[name] for pair in self.sites for name in pair}

    def offsets(self, sites: Sites, covariates: Design | Offsets) -> Offsets:
        """`covariates` are the offsets already, while Gibbs holds the effects still."""
        if not isinstance(covariates, Design):
            return covariates
        effects = [sites[z] * jnp.exp(self.by_term(sites[scale])) for z, scale in self.sites]
        return covariates.times(jnp.concatenate(effects).T) @ self.loading

    def drawn_offsets(
        self, draws: Mapping[str, np.ndarray], design: Design
    ) -> Float[np.ndarray, "draws offsets users"]:
        """The same in NumPy, for sites that have draws on their first axis."""
        effects = [
            draws[z] * np.exp(self.by_term(draws[scale]))[:, None] for z, scale in self.sites
        ]
        table = np.concatenate(effects, axis=1)
        summed = np.asarray(design.times(table.reshape(-1, table.shape[-1]).T))
        return self.loading.T @ summed.T.reshape(*table.shape[:2], -1)

    def by_term(self, by_covariate: PyTree) -> PyTree:
        return by_covariate[..., np.repeat(np.arange(len(self.terms)), self.terms)]

    @property
    def loading(self) -> Float[np.ndarray, "effects offsets"]:
        return np.concatenate([loading for _, loading in self.groups], dtype=np.float32)


class Tuning(NamedTuple):
    inner: PyTree
    log_step: Float[Array, " 1"]
    information: Sites  # the data's, about each effect, under the name of its z
    scale_sd: Sites


@dataclass(frozen=True, eq=False)
class WithEffects(Conditionals[Target]):
    """A model's own sweep with the effects held still, and then a move of all the effects.

    Hundreds of districts make thousands of effects, too many for a dense metric. Given the other
    sites they are nearly independent, so each is simply scaled to a posterior sd of about 1.
    """

    inner: Conditionals
    effects: Effects

    @property
    def can_temper(self) -> bool:
        return self.inner.can_temper

    def init(self, target: Target, position: Position) -> Tuning:
        zeros = jax.tree.map(jnp.zeros_like, self.effects.own(position.shared))
        information, scale_sd = (
            {pair[n]: zeros[pair[n]] for pair in self.effects.sites} for n in (0, 1)
        )
        inner = self.inner.init(*self._held(target, position))
        return Tuning(inner, jnp.full(1, -1.0), information, scale_sd)

    def retune(self, target: Target, position: Position, tuning: Tuning) -> Tuning:
        held, rest = self._held(target, position)
        latest = self._information(target, replace(held, power=jnp.ones(())), rest)
        information, scale_sd = {}, {}
        for (z, scale), (_, loading) in zip(self.effects.sites, self.effects.groups, strict=True):
            own, latest = latest[: len(loading)], latest[len(loading) :]
            # Archetypes trade places as a chain moves, so each gets some of the others' stiffness.
            information[z] = blended(tuning.information[z], (own + own.mean(axis=0)) / 2)
            pinned = 1 - self._shrinkage(position.shared[scale], information[z]) ** 2
            by_covariate = self.effects.by_term(np.eye(len(self.effects.terms))) @ (pinned**2).sum(
                0
            )
            scale_sd[scale] = (2 / _LOG_SCALE_SD**2 + 2 * by_covariate) ** -0.5
        inner = self.inner.retune(held, rest, tuning.inner)
        return Tuning(inner, tuning.log_step, information, scale_sd)

    def sweep(
        self, target: Target, key: PRNGKeyArray, position: Position, tuning: Tuning, move: Move
    ) -> tuple[Position, Tuning]:
        inner_key, move_key = jax.random.split(key)
        held, rest = self._held(target, position)

        def inner_sweep(index: Array, state: tuple) -> tuple:
            own_key = jax.random.fold_in(inner_key, index)
            return self.inner.sweep(held, own_key, state[0], state[1], move)

        sweeps = self.inner.sweeps_per_draw
        rest, inner = jax.lax.fori_loop(0, sweeps, inner_sweep, (rest, tuning.inner))

        power = target.power if self.can_temper else 1
        information, whitened = {z: power * x for z, x in tuning.information.items()}, {}
        for z, scale in self.effects.sites:
            log_scale = position.shared[scale]
            whitened[z] = position.shared[z] / self._shrinkage(log_scale, information[z])
            whitened[scale] = log_scale / tuning.scale_sd[scale]
        point, unravel = ravel_pytree(whitened)

        def sites_at(column: Array) -> tuple[Sites, Scalar]:
            """Also the log Jacobian."""
            sites, log_jacobian = unravel(column[:, 0]), jnp.zeros(())
            for z, scale in self.effects.sites:
                sites[scale] *= tuning.scale_sd[scale]
                shrinkage = self._shrinkage(sites[scale], information[z])
                sites[z] *= shrinkage
                log_jacobian += jnp.log(shrinkage).sum()
            return sites, log_jacobian

        def value_and_grad(column: Array) -> tuple[Array, Array]:
            (sites, log_jacobian), pullback = jax.vjp(sites_at, column)
            value, gradient = target.value_and_grad(rest._replace(shared=rest.shared | sites))
            by_sites = self.effects.own(gradient.shared)
            return (value + log_jacobian)[None], pullback((by_sites, jnp.ones(())))[0]

        moved, log_step = move(
            move_key, point[:, None], value_and_grad, tuning.log_step, _LEAPFROG_STEPS
        )
        shared = rest.shared | sites_at(moved)[0]
        return Position(shared, rest.local), tuning._replace(inner=inner, log_step=log_step)

    def _shrinkage(self, log_scale: Array, information: Array) -> Array:
        """About the posterior sd of z: 1 where the data say little, and less as the scale grows."""
        return jax.lax.rsqrt(1 + jnp.exp(2 * self.effects.by_term(log_scale)) * information)

    def _held(self, target: Target, position: Position) -> tuple[Target, Position]:
        """The posterior of the other sites, with each user's offsets as part of their data."""
        sites, data = self.effects.own(position.shared), target.local.data
        offsets = jax.vmap(self.effects.offsets, (None, 0))(sites, data.inputs["covariates"])
        data = data._replace(inputs=data.inputs | {"covariates": offsets})
        others = {name: value for name, value in position.shared.items() if name not in sites}
        held = replace(target, local=target.local._replace(data=data))
        return held, Position(others, position.local)

    def _information(
        self, target: Target, held: Target, rest: Position
    ) -> Float[Array, "effects terms"]:
        """The users' squared scores, summed."""

        def visit(_: None, block: Block, carried: tuple[Sites, Design]) -> tuple[None, Array]:
            def log_users(offsets: Offsets) -> Scalar:
                inputs = block.inputs | {"covariates": offsets}
                return held.log_users(
                    rest.shared, local, block.for_scores()._replace(inputs=inputs)
                )

            local, (numbers, slots, centre) = carried
            squares = (
                jax.grad(log_users)(block.inputs["covariates"]) @ self.effects.loading.T
            ) ** 2
            by_term = jnp.zeros((centre.size, squares.shape[1])).at[slots].add(squares[:, None])
            by_term = by_term.at[: numbers.shape[1]].set(numbers.T**2 @ squares)
            return None, by_term.T * (1 - centre).clip(0)

        carried = rest.local, target.local.data.inputs["covariates"]
        return jnp.nan_to_num(held.local.map(visit, None, carried)[1])
