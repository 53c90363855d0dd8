"""What a simulated run is judged by."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bayes_collab.evaluation.loop import Trace

DROP_OFF_WEEKS = 16
_LOW_IN_A_ROW, _LOW_IN_ALL = 6, 9


class Measures(NamedTuple):
    """One run's results, as plain values that JSON can hold."""

    totals: list[tuple[str, str, float]]  # metric, group, value
    curves: list[tuple[str, int, float]]  # group, round, cumulative regret


def measure(trace: Trace, truth: np.ndarray, first_rounds: np.ndarray) -> Measures:
    """Totals for all users, each bucket of best probability, and late joiners, where any exist."""
    best, rounds = truth.max(axis=1), len(trace.regret)
    groups = {
        "all": np.ones(len(best), bool),
        "low": best < 0.2,
        "middle": (best >= 0.2) & (best <= 0.8),
        "high": best > 0.8,
        "late": first_rounds > 0,
    }
    is_followed = first_rounds + DROP_OFF_WEEKS <= rounds
    has_dropped = np.zeros(len(best), bool)
    if is_followed.any():
        weeks = first_rounds[is_followed] + np.arange(DROP_OFF_WEEKS)[:, None]
        has_dropped[is_followed] = drops_off(~trace.listened[weeks, np.flatnonzero(is_followed)])

    measures = Measures([], [])
    for group, members in groups.items():
        if not members.any():
            continue
        curve = trace.regret[:, members].sum(axis=1, dtype=float).cumsum()
        values = {"regret": curve[-1]}
        for metric in ("attempts", "calls", "reached"):
            total = getattr(trace, metric)[:, members].sum(dtype=float)
            values[metric] = total / (rounds - first_rounds[members]).sum()
        if (members & is_followed).any():
            values["drop_offs"] = has_dropped[members & is_followed].mean()
        measures.totals.extend((metric, group, float(value)) for metric, value in values.items())
        if group in ("all", "late"):
            measures.curves.extend((group, at, y) for at, y in enumerate(curve.tolist(), start=1))
    if trace.passed:
        measures.totals.append(("gate_passed", "all", float(np.mean(trace.passed))))
    measures.totals.append(("cpu_seconds", "all", trace.cpu_seconds))
    return measures


def drops_off(is_low: np.ndarray) -> np.ndarray:
    """Per column of 16 weeks: whether 6 in a row were low, or 9 in all."""
    in_a_row = sliding_window_view(is_low, _LOW_IN_A_ROW, axis=0).all(axis=-1).any(axis=0)
    return in_a_row | (is_low.sum(axis=0) >= _LOW_IN_ALL)
