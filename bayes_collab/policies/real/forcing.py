"""The forced-sampling rule: how often an arm is drawn uniformly, whatever the estimates say."""

import math

from scipy.special import digamma, lambertw

from bayes_collab.errors import require_number, require_whole


def forced_probability(*, rho: float = 100.0, step: int = 1, steps: int = 1) -> float:
    """The chance that pull number `step` (from 1) is forced, or its mean over `steps` pulls.

    It is 1 up to step 2 rho log(rho), and then rho / (step - rho log(rho) + 1), capped at 1.
    """
    require_number("rho", rho, 2)
    require_whole("step", step, 1)
    require_whole("steps", steps, 1)
    shift = rho * math.log(rho)
    last_certain = math.floor(max(2 * shift, shift + rho - 1))
    first, end = max(step, last_certain + 1), step + steps
    if first >= end:
        return 1.0
    harmonic_sum = digamma(end - shift + 1) - digamma(first - shift + 1)
    return min(float(first - step + rho * harmonic_sum) / steps, 1.0)


def rho_forcing(pulls: float) -> float:
    """The rho under which the first `pulls` are all forced: 2 rho log(rho) = pulls."""
    return max(2.0, math.exp(lambertw(pulls / 2).real))
