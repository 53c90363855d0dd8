"""Whether a fit's chances hold for retries, and after long runs of misses."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from bayes_collab.data.ordered import encoded, is_answer, log_order
from bayes_collab.errors import InputError
from bayes_collab.inference.checks.samples import against_replays, gate_caveat
from bayes_collab.inference.findings import Check
from bayes_collab.inference.posterior.fit import Fit, seeded
from bayes_collab.inference.posterior.prediction import predict
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.models.calls.simulation import stops_at_an_answer
from bayes_collab.models.calls.timing import ROUND_BREAK
from bayes_collab.models.optional import FollowsCalls
from bayes_collab.models.rates import spaced

ATTEMPT, RUN, ARM_RATE = "attempt ", "after ", "rate in arm "  # how the table's rows start
_ATTEMPTS = 9
_RUNS = {0: "an answer", 1: "1 miss", 2: "2 misses", 3: "3 to 5 misses", 6: "6 to 11 misses"}
_RUNS |= {12: "12 or more misses"}
_FLAGGED, _LEAST_ERROR = 0.01, 0.02  # with many calls, an error too small to matter is significant
_CHECKED_CALLS = 100_000
_SIMULATED_USERS, _SIMULATED_CALLS, _SIMULATIONS = 128, 40, 250
_SIMULATED_ERROR = 0.05  # a simulation keeps the log's slots, which may have suited the real people


def sequence_check(
    posterior: Posterior, calls: pd.DataFrame | None = None, *, seed: int = 0
) -> Check:
    """Compare each call's chance, given the ones before it, with what happened.

    A model that takes calls to be independent expects too much of late attempts, and fails this.

    Args:
        posterior: The fit to check.
        calls: Dated calls that came after the fitted ones. CallRegression can do without them. It
            is then checked on its own log, part of which is also simulated in order.
        seed: Seeds those simulations.

    Returns:
        A `Check` with a row for each attempt, each length of a run of misses and each arm. It has
        the `calls`, the `observed` and `expected` shares answered, and `low` and `high`, between
        which chance puts the share 90% of the time. A row fails if its `p_value` is under 0.01 and
        it is out by more than 0.02. Attempts count from an answer, or from three days with no call.
        `detail` has a row for each call.
    """
    user, arm, minute, answered, chance = (
        _own(posterior.fit) if calls is None else _later(posterior.fit, calls)
    )
    is_first = np.diff(user, prepend=-1) != 0
    starts_run = is_first | np.roll(answered, 1)
    starts_round = starts_run | (np.diff(minute, prepend=0) >= ROUND_BREAK)
    place = np.arange(len(user))
    misses, attempt = (place - np.maximum.accumulate(place * x) for x in (starts_run, starts_round))
    run = np.searchsorted(list(_RUNS), misses, side="right") - 1
    groups = {f"{ATTEMPT}{n + 1}": attempt == n for n in range(_ATTEMPTS)}
    groups |= {f"{RUN}{name}": (run == n) & ~is_first for n, name in enumerate(_RUNS.values())}
    groups |= {f"{ARM_RATE}{name}": arm == n for n, name in enumerate(posterior.fit.arms)}
    rows = {name: _compared(answered[x], chance[x]) for name, x in groups.items() if x.any()}
    if calls is None:
        rows |= _simulated(posterior.fit, seeded(seed))
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("statistic")
    reasons = tuple(_reason(str(name), row) for name, row in table[~table["passed"]].iterrows())
    return Check(
        name="Check of retries",
        passed=not reasons,
        reasons=reasons,
        notes=gate_caveat(posterior),
        table=table,
        detail=pd.DataFrame(
            {"attempt": attempt + 1, "misses": misses, "answered": answered, "chance": chance}
        ),
    )


def _reason(statistic: str, row: pd.Series) -> str:
    observed, expected = f"{row['observed']:.1%}", f"{row['expected']:.1%}"
    for start, opening in {ATTEMPT: "At attempt ", RUN: "After ", ARM_RATE: "In arm "}.items():
        if statistic.startswith(start):
            which = opening + statistic.removeprefix(start)
            return f"{which}, {observed} of calls were answered, and the model expected {expected}."
    return f"The log has {observed} for {statistic}, and simulated logs have {expected}."


def _own(fit: Fit) -> tuple[np.ndarray, ...]:
    if not fit.observations.ordered or not isinstance(fit.rates, FollowsCalls):
        raise InputError("this fit does not follow calls in order, so give it later `calls`")
    users = fit.observations.users
    most = max(1, len(users) * _CHECKED_CALLS // len(fit.observations.ordered))
    calls, chances = fit.rates.fitted_chances(users[spaced(len(users), most)])
    return calls.rows, calls.arm, calls.minute, is_answer(calls.outcome), chances


def _later(fit: Fit, calls: pd.DataFrame) -> tuple[np.ndarray, ...]:
    chances, (arms, minutes, outcomes) = predict(fit, calls).to_numpy(), encoded(calls, fit.arms)
    if not len(calls) or not (minutes > 0).all():
        raise InputError("this check needs calls that each have a date and time, in `time`")
    users = pd.factorize(calls["user"])[0]
    order = log_order(calls, users)
    order = order[np.argsort(users[order], kind="stable")]
    return tuple(x[order] for x in (users, arms, minutes, is_answer(outcomes), chances))


def _simulated(fit: Fit, rng: np.random.Generator) -> dict[str, dict[str, float]]:
    """How users differ, in their earliest calls and in simulations of those.

    Where rounds stop at an answer only their first calls count, since only those are sure to be
    dialled in both.
    """
    assert isinstance(fit.rates, FollowsCalls)
    users = fit.table.users[spaced(len(fit.table.users), _SIMULATED_USERS)]
    whole = fit.rates.calls(users)
    is_early = np.arange(len(whole)) - whole.starts[whole.rows] < _SIMULATED_CALLS
    calls = whole.where(is_early)
    counted = calls.is_first | (np.diff(calls.minute, prepend=0) > ROUND_BREAK)
    counted |= not stops_at_an_answer(calls)
    user = np.unique(calls.rows[counted], return_inverse=True)[1]
    if not (is_pair := np.diff(user) == 0).any():
        return {}

    def statistics(outcomes: np.ndarray) -> list[float]:
        answered = is_answer(outcomes[counted])
        rates = np.bincount(user, answered) / np.bincount(user)
        return [rates.std(), (rates == 0).mean(), (answered[1:] == answered[:-1])[is_pair].mean()]

    draws = fit.rates.theta_draws(_SIMULATIONS)
    replays = np.array([statistics(x) for x in fit.rates.simulate(users, calls, draws, rng)])
    names = "the spread of users' rates", "users with no success", "users repeating an outcome"
    table = against_replays(np.array(statistics(calls.outcome)), replays).set_axis(names)
    is_close = abs(table["observed"] - table["expected"]) <= _SIMULATED_ERROR
    table = table.assign(calls=len(user), passed=is_close | (table["p_value"] >= _FLAGGED))
    return table.to_dict("index")


def _compared(answered: np.ndarray, chances: np.ndarray) -> dict[str, float]:
    """Each error has mean zero given the calls before it, so their variances add up."""
    observed, expected = answered.mean(), chances.mean(dtype=float)
    sd = max(np.sqrt((chances * (1 - chances)).sum(dtype=float)), 1e-9) / len(chances)
    # With the continuity correction, as the last attempts may be few.
    p_value = 2 * ndtr(-max(abs(observed - expected) - 0.5 / len(chances), 0) / sd)
    low, high = (expected + sd * ndtri([0.05, 0.95])).clip(0, 1)
    passed = p_value >= _FLAGGED or abs(observed - expected) <= _LEAST_ERROR
    shares = {"observed": observed, "expected": expected, "low": low, "high": high}
    return {"calls": len(chances), **shares, "p_value": p_value, "passed": passed}
