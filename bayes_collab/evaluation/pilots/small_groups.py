"""Tables by a roster's column that say nothing of any one person."""

from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayes_collab.data.ids import located
from bayes_collab.evaluation.pilots.panel import Panel

FEWEST_PEOPLE = 20
OTHERS, NOT_GIVEN = "(smaller groups)", "(not given)"
_MOST_LEVELS = 12  # of a column of numbers, beyond which it is cut into bands
_BANDS = 4


def shown_groups(
    values: pd.Series, sides: NDArray[np.integer] | None = None
) -> tuple[NDArray[np.intp], list[str]]:
    """Each person's group as a position in the labels, which are also returned.

    Groups of under `FEWEST_PEOPLE` are merged and lose their names. If they are too few even
    together, they join the next smallest group, or subtraction from the total would reveal them.

    Args:
        values: A column of a roster.
        sides: Each person's side of a comparison, 0 or 1, or -1 if they are not counted. Each side
            of a group then needs half of `FEWEST_PEOPLE`.

    >>> shown_groups(pd.Series(["north"] * 30 + ["south"] * 25 + ["isle"] * 2))[1]
    ['north', 'south (with smaller groups)']
    """
    codes, levels = pd.factorize(_banded(values), sort=True)
    labels = np.array([*map(_label, levels), NOT_GIVEN], object)
    codes = np.where(codes < 0, len(levels), codes)
    parts = [codes] if sides is None else [codes[sides == side] for side in (0, 1)]
    sizes = np.array([np.bincount(part, minlength=len(labels)) for part in parts])
    fewest = FEWEST_PEOPLE / len(parts)
    merged = sizes.min(axis=0) < fewest
    pooled, label = sizes[:, merged].sum(axis=1), OTHERS
    if pooled.any() and pooled.min() < fewest and not merged.all():
        host = np.where(merged, np.inf, sizes.sum(axis=0)).argmin()
        merged[host], label = True, f"{labels[host]} (with smaller groups)"
    places = np.where(merged, (~merged).sum(), (~merged).cumsum() - 1)
    return places[codes], [*labels[~merged], *[label] * bool(merged[codes].any())]


def reach_by(values: pd.Series, panel: Panel) -> pd.DataFrame:
    """For each group of a column indexed by user, over the weeks in which its people were called.

    Returns:
        `people`, the share `reached` in a week, and the `calls` a person and week.
    """
    rows = located(panel.users, values.index)
    is_called = np.append(panel.calls.any(axis=0), False)[rows]
    codes, labels = shown_groups(values[is_called])
    calls, answers = (table[:, rows[is_called]] for table in (panel.calls, panel.answers))
    weeks, reached, dialled = (
        np.bincount(codes, table.sum(axis=0), len(labels))
        for table in (calls > 0, answers > 0, calls)
    )
    people = np.bincount(codes, minlength=len(labels))
    table = pd.DataFrame(
        {"people": people, "reached": reached / weeks, "calls": dialled / weeks}, labels
    )
    return table[people >= FEWEST_PEOPLE]


def _banded(values: pd.Series) -> pd.Series:
    if not pd.api.types.is_numeric_dtype(values) or values.nunique() <= _MOST_LEVELS:
        return values
    # An exact value is one person's, so the cuts are rounded and the outer bands are open.
    quantiles = values.quantile(np.arange(1, _BANDS) / _BANDS, interpolation="lower")
    cuts = np.unique([float(f"{cut:.4g}") for cut in quantiles])
    names = [f"up to {cuts[0]:g}"]
    names += [f"over {low:g}, up to {high:g}" for low, high in pairwise(cuts)]
    return pd.cut(values, [-np.inf, *cuts, np.inf], labels=[*names, f"over {cuts[-1]:g}"])


def _label(level: object) -> str:
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)
