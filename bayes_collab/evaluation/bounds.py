"""The theory of Thompson sampling on clustered users, from Dasgupta et al. (2025).

Constants and the logarithms hidden by the paper's O() are set to 1, so these show how regret
scales. They do not predict its size.
"""

import math

from bayes_collab.errors import require_number, require_whole


def eluder_dimension(
    users: int, arms: int, *, clusters: int = 5, norm: float | None = None, epsilon: float = 0.01
) -> float:
    """An upper bound: (2D + N) C for N users, C clusters and D finite arms.

    With `norm`, arms are linear in D = `arms` dimensions, with parameters of norm at most S, and
    the bound is 2 C D log(1 + 2S / epsilon^2) + C N.
    """
    _require_shape(users, arms, clusters, epsilon)
    if norm is None:
        return (2 * arms + users) * clusters
    require_number("norm", norm, 0)
    return 2 * clusters * arms * math.log1p(2 * norm / epsilon**2) + clusters * users


def log_covering_number(
    users: int, arms: int, *, clusters: int = 5, epsilon: float = 0.01
) -> float:
    """C D log(1 / epsilon) + N log C."""
    _require_shape(users, arms, clusters, epsilon)
    return clusters * arms * math.log(1 / epsilon) + users * math.log(clusters)


def regret_bound(
    users: int,
    arms: int,
    *,
    pulls: int = 35_000,
    clusters: int | None = 5,
    norm: float | None = None,
) -> float:
    """Bayesian regret after T pulls: sqrt(eluder dimension x log covering number x T).

    Both are taken at epsilon = 1 / T^2. `clusters=None` gives D sqrt(N T), for users treated alone.
    """
    require_whole("pulls", pulls, 1)
    epsilon = float(pulls) ** -2
    if clusters is None:
        _require_shape(users, arms, 1, epsilon)
        return arms * math.sqrt(users * pulls)
    dimension = eluder_dimension(users, arms, clusters=clusters, norm=norm, epsilon=epsilon)
    cover = log_covering_number(users, arms, clusters=clusters, epsilon=epsilon)
    return math.sqrt(dimension * cover * pulls)


def _require_shape(users: int, arms: int, clusters: int, epsilon: float) -> None:
    for name, value in (("users", users), ("arms", arms), ("clusters", clusters)):
        require_whole(name, value, 1)
    require_number("epsilon", epsilon, 1e-150, 1)
