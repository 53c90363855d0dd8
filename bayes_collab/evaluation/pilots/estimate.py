"""How large a pilot's gain is, under a sceptical prior.

A programme stops when its figure first looks good, so the figure that it quotes is too large. A
posterior does not depend on why the pilot stopped, and a prior centred on no gain takes off most
of that luck. Its tails are heavy, so that clear evidence of a large gain overrules it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayes_collab.errors import require_number

SURPRISING, MATTERS = 0.03, 0.01  # the first is twice the gain of the one published field trial
_SURPRISE, _DEGREES = 0.05, 3
_KNOTS = np.linspace(-10, 10, 1001)


@dataclass(frozen=True)
class GainEstimate:
    """The posterior of the gain in the share delivered. Gains are shares: 0.01 is one point.

    Attributes:
        mean: The figure to quote.
        low, high: The central interval that holds `level` of the posterior.
        chance: That the gain is above `matters`.
        surprising: The prior gave one chance in 20 to a gain above this.
    """

    mean: float
    low: float
    high: float
    level: float
    chance: float
    matters: float
    surprising: float


def require_sizes(surprising: float, matters: float) -> None:
    require_number("the surprising gain, as a share (0.03 for three points),", surprising, 1e-4, 1)
    require_number("the gain that matters, as a share (0.01 for one point),", matters, 0, 0.5)


def estimate_gain(
    gain: float,
    error: float,
    *,
    surprising: float = SURPRISING,
    matters: float = MATTERS,
    level: float = 0.95,
) -> GainEstimate:
    """From a measured gain and its standard error, under a Student t prior about 0.

    >>> round(estimate_gain(0.03, 0.01).mean, 3)
    0.022
    """
    require_sizes(surprising, matters)
    scale = surprising / special.stdtrit(_DEGREES, 1 - _SURPRISE)
    # Knots on both scales, since either may be far the narrower.
    knots = np.r_[gain + error * _KNOTS, scale * np.sinh(_KNOTS), -1, 1]
    edges = np.unique(knots.clip(-1, 1))
    middles = (edges[1:] + edges[:-1]) / 2
    log_prior = -(_DEGREES + 1) / 2 * np.log1p((middles / scale) ** 2 / _DEGREES)
    masses = special.softmax(
        log_prior - ((gain - middles) / error) ** 2 / 2 + np.log(np.diff(edges))
    )
    below = np.r_[0, masses.cumsum()]
    low, high = np.interp([(1 - level) / 2, (1 + level) / 2], below, edges).tolist()
    chance = max(0.0, float(1 - np.interp(matters, edges, below)))
    return GainEstimate(float(masses @ middles), low, high, level, chance, matters, surprising)
