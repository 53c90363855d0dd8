"""The Laplace approximation, nested as in INLA (Rue et al., 2009) where a model learns scales.

A multilevel model's joint mode is far from its mass, and its posterior is a funnel. But given the
scales the rest is nearly normal. So each scale is walked along a grid, with a Laplace approximation
of the rest at each knot. Those give the scale's marginal, and are interpolated between the knots.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.special import softmax

from bayes_collab.models.target import HasNormal, scale_sites
from bayes_collab.samplers.flat_density import FlatDensity, Point, Points
from bayes_collab.samplers.importance import Approximation, Proposal
from bayes_collab.samplers.normal import Expansion, Normal, expansion, log_density
from bayes_collab.samplers.protocol import Warmup

_MOST_SCALES, _MOST_KNOTS, _BINS = 8, 24, 512
_FIRST_STEP, _LONGEST_STEP = 0.5, 1.5
# Falls in a scale's log density from its peak: of the bulk, of its tails, and where a search stops.
_BULK, _TAILS, _PAST_THE_PEAK = 3.0, 6.0, 0.5
_FLATTENING = 0.85  # a power, since a proposal should be wider than its target


@dataclass(frozen=True, kw_only=True)
class Laplace(Approximation):
    """A quick, approximate fit: a normal about the mode, corrected by importance resampling.

    Up to 8 shared positive scales, such as the sd of varying intercepts, are integrated over. The
    gate judges the fit by Pareto k. There is no warm-up.

    Example:
        >>> Laplace(draws=500)
        Laplace(chains=4, warmup=0, draws=500)
    """

    warmup: Warmup = 0

    def fitted(self, density: FlatDensity, start: Point, rng: np.random.Generator) -> Proposal:
        if isinstance(target := density.target, HasNormal):
            return Normal(
                *(np.asarray(x, float) for x in (target.normal.centre, target.normal.root))
            )
        is_scale = density.flags(scale_sites(target))
        if 0 < is_scale.sum() <= min(_MOST_SCALES, density.size - 1):
            return _nested(density, start, is_scale)
        return expansion(density, start, np.ones_like(is_scale)).normal


class _Axis(NamedTuple):
    """One scale's knots, in order, with the other scales at their peaks."""

    place: int
    knots: list[Expansion]

    @property
    def values(self) -> np.ndarray:
        return np.array([knot.mode[self.place] for knot in self.knots])

    @property
    def falls(self) -> np.ndarray:
        masses = np.array([knot.log_mass for knot in self.knots])
        return masses.max() - masses

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        edges, width = np.linspace(self.values[0], self.values[-1], _BINS + 1, retstep=True)
        falls = PchipInterpolator(self.values, self.falls)(edges[1:] - width / 2)
        chances = softmax(-_FLATTENING * falls)
        bins = rng.choice(_BINS, count, p=chances)
        return edges[bins] + width * rng.random(count), np.log(chances[bins] / width)


class _Nested(NamedTuple):
    """The scales are proposed independently, and their effects on the normal are added up."""

    peak: Normal
    axes: list[_Axis]
    is_scale: Bool[np.ndarray, " values"]

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Points, Float[np.ndarray, " n"]]:
        noise = rng.standard_normal((count, len(self.peak.centre)))
        points, total = np.empty((count, len(self.is_scale))), np.zeros(count)
        normals, weights = [self.peak], [np.full(count, 1.0 - len(self.axes))]
        for axis in self.axes:
            points[:, axis.place], log_chance = axis.draw(rng, count)
            total += log_chance
            normals += [knot.normal for knot in axis.knots]
            spline = CubicSpline(axis.values, np.eye(len(axis.knots)))
            weights += list(spline(points[:, axis.place]).T)
        points[:, ~self.is_scale] = sum(
            weight[:, None] * (centre + noise @ root)
            for weight, (centre, root) in zip(weights, normals, strict=True)
        )
        diagonal = np.transpose(weights) @ [np.diag(normal.root) for normal in normals]
        return points, total + log_density(noise, diagonal)


def _nested(density: FlatDensity, start: Point, is_scale: np.ndarray) -> _Nested:
    peak, places = expansion(density, start, ~is_scale), np.flatnonzero(is_scale).tolist()
    for place in places if len(places) > 1 else ():
        axis = _walked(density, peak, place, is_scale, _PAST_THE_PEAK)
        peak = axis.knots[axis.falls.argmin()]
    axes = [_walked(density, peak, place, is_scale, _TAILS) for place in places]
    return _Nested(peak.normal, axes, is_scale)


def _walked(
    density: FlatDensity, start: Expansion, place: int, is_scale: np.ndarray, depth: float
) -> _Axis:
    """Add knots until both ends have fallen by `depth`, and none of the bulk's gaps is steep."""
    axis = _Axis(place, [start])
    for _ in range(_MOST_KNOTS):
        values, falls = axis.values, axis.falls
        gaps, lower = np.diff(values), np.minimum(falls[1:], falls[:-1])
        is_steep = (lower < min(depth, _BULK) / 2) & (abs(np.diff(falls)) > _BULK)
        if min(falls[0], falls[-1]) < depth:
            near, sign, index = (0, -1, 0) if falls[0] < depth else (-1, 1, len(values))
            is_flat = len(gaps) and abs(np.diff(falls)[near]) < _BULK / 2
            step = min(1.5 * gaps[near], _LONGEST_STEP) if is_flat else _FIRST_STEP
            value = values[near] + sign * step
        elif is_steep.any():
            near = int(is_steep.argmax())
            value, index = values[near] + gaps[near] / 2, near + 1
        else:
            break
        point = axis.knots[near].mode.copy()
        point[place] = value
        axis.knots.insert(index, expansion(density, point, ~is_scale, axis.knots[near].normal.root))
    return axis
