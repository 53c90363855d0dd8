"""What a pilot changed: treatment against control, by intention to treat."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from bayes_collab.data.ids import located
from bayes_collab.errors import notify, require_number
from bayes_collab.evaluation.intervals import (
    Floats,
    Interval,
    difference,
    rate_interval,
    t_interval,
)
from bayes_collab.evaluation.pilots.design import Design
from bayes_collab.evaluation.pilots.dropout import DropOutRule
from bayes_collab.evaluation.pilots.estimate import (
    MATTERS,
    SURPRISING,
    GainEstimate,
    estimate_gain,
    require_sizes,
)
from bayes_collab.evaluation.pilots.looks import critical_value
from bayes_collab.evaluation.pilots.returns import Returns, engagement_differs
from bayes_collab.evaluation.pilots.small_groups import FEWEST_PEOPLE, shown_groups

MEASURES = ("delivered", "calls", "calls_per_delivery", "engaged", "dropped_out", "planned")
COUNTS = ("calls", "calls_per_delivery")  # the other measures are shares
COLUMNS = ["control", "treatment", "gain", "low", "high", "control_people", "treatment_people"]
_GAIN = slice(2, 5)  # of COLUMNS
_MOST_TILT = 3  # the factor by which adjusting may raise or lower a person's weight

_Rows = dict[str, Floats]  # for each measure, the values of COLUMNS


@dataclass(frozen=True, eq=False)
class Impact:
    """A pilot's results. Every table has a `measure` in its index, and the same columns.

    `control` and `treatment` are the groups' means, adjusted for earlier history. `gain` is
    treatment minus control, within `low` to `high`. They are NaN where people are too few, and
    for calls per delivery where nothing was delivered. Only the means are given where the groups'
    planned calls did not come back alike.

    Attributes:
        overall: All the weeks so far.
        looks: `overall` as it stood after each of the weeks counted, which are numbered from 1.
        by_week: Each week alone.
        hardest: The fifth who were hardest to reach before the pilot. Empty if nobody had history.
        by_column: Indexed by a roster's `column` and `level`. Small groups are merged.
        returned: By `week` and `group`, how many people were `planned` for, how many were `short`
            of their planned calls with no answer, and how many had `extra` calls.
        withheld: Whether those differ between the groups, so that `overall` has no gains.
        weeks: The number of weeks counted.
        moved: People whom a change of share has moved, and who count only until then.
        level: The chance that a row's interval holds its true value at every weekly look.
        rule: What counts as dropping out.
        errors: The standard error of the gain in `delivered` at each look.
        practice: How the control group was called, in words.
    """

    overall: pd.DataFrame
    looks: pd.DataFrame
    by_week: pd.DataFrame
    hardest: pd.DataFrame
    by_column: pd.DataFrame
    returned: pd.DataFrame
    withheld: bool
    weeks: int
    moved: int
    level: float
    rule: DropOutRule
    errors: pd.Series
    practice: str = "as usual"

    def estimate(
        self, *, surprising: float = SURPRISING, matters: float = MATTERS
    ) -> GainEstimate | None:
        """The gain in `delivered` under a sceptical prior, or None while there is no interval.

        Args:
            surprising: A gain that, before the pilot, you gave one chance in 20 of being passed.
            matters: The least gain that would be worth having.
        """
        require_sizes(surprising, matters)
        if not self.weeks or np.isnan(error := self.errors.iloc[-1]):
            return None
        gain = self.overall.loc["delivered", "gain"]
        return estimate_gain(gain, error, surprising=surprising, matters=matters, level=self.level)


class _Sums(NamedTuple):
    """One measure for each member, over some weeks."""

    outcome: Floats  # weighted
    weight: Floats
    reach: Floats  # deliveries as earlier history predicts them, unweighted and with any movers
    weeks: Floats


_Totals = TypeVar("_Totals", _Sums, Returns)


class _Means(NamedTuple):
    """One measure in each cell. Cell 2k is subgroup k's controls, and cell 2k + 1 the treated."""

    value: Floats
    influence: Floats  # each member's first-order effect on their cell's value
    weight: Floats


def measure_impact(
    design: Design,
    weeks: Iterable[tuple[int, pd.DataFrame]],
    *,
    by: pd.DataFrame | None = None,
    rule: DropOutRule | None = None,
    level: float = 0.95,
) -> Impact:
    """Compare the groups, with people as the independent units.

    Args:
        design: The assignment.
        weeks: In order, each finished week's number, from 0, and a frame indexed by user, with
            `planned`, `calls`, `delivered` and perhaps `engaged` and `due`, which is the calls to
            be made if none is answered. `engaged` is NaN for an answer that does not say. Members
            whom it lacks count as not reached, since the treatment may be why they left.
        by: Columns to break the results down by, indexed by user.
        rule: What counts as dropping out.
        level: The coverage, over all weekly looks together.
    """
    require_number("level", level, 0.5, 0.9999)
    rule, design = rule or DropOutRule(), design.enrolled()
    members = design.members
    side = (~design.began_as_control()).astype(np.intp)
    history = np.c_[history_features(design.earlier_rates()), members["joined"]]
    records, dropped = np.ones(len(members), np.int64), np.zeros(len(members), bool)
    totals: dict[str, _Sums] = {}
    last: dict[str, tuple[float, Floats]] = {}
    looks: dict[int, _Rows] = {}
    by_week: dict[int, _Rows] = {}
    returned: dict[int, pd.DataFrame] = {}
    errors: dict[int, float] = {}
    moved, is_withheld, returns = 0, False, Returns(*np.zeros((5, len(members)), np.float32))
    for look, (week, frame) in enumerate(weeks, 1):
        outcomes = _outcomes(members.index, frame)
        if "engaged" in outcomes and engagement_differs(outcomes, side):
            notify(
                f"week {look} of the pilot is left out of the engagement results, because the "
                "exports give engagement for more of one group's answered calls than of the other's"
            )
            del outcomes["engaged"]
        outcomes = {name: np.nan_to_num(outcome) for name, outcome in outcomes.items()}
        missed, due = outcomes["delivered"] == 0, outcomes.pop("due", outcomes["calls"])
        records = np.where(outcomes["planned"], rule.extended(records, missed), records)
        dropped |= rule.is_met(records)
        weight, enrolled = design.weights(week), members["joined"].to_numpy() <= week
        moved = int((enrolled & (weight == 0)).sum())
        reach = _predicted(outcomes["delivered"], history * enrolled[:, None])
        sums = {
            name: _Sums(weight * outcome, weight, reach, enrolled * 1.0)
            for name, outcome in (outcomes | {"dropped_out": dropped}).items()
        }
        own = Returns.of(outcomes, due, weight > 0)
        returned[look], returns = own.by_group(side), _plus(returns, own)
        by_week[look] = _compared(_means(sums, side), side, critical_value(look, level))[0]
        _withhold_if_unequal(by_week[look], own, side)

        totals |= {
            name: _plus(totals[name], new) if name in totals and name != "dropped_out" else new
            for name, new in sums.items()
        }
        means = _means(totals, side)
        for name, found in means.items():
            last[name] = _next_look(look, level, last.get(name), found.influence * (side - 0.5))
        looks[look] = _compared(means, side, {name: last[name][0] for name in means})[0]
        is_withheld = _withhold_if_unequal(looks[look], returns, side)
        # From the interval, which allows for shares near 0 or 1 and for small groups.
        errors[look] = float(np.ptp(looks[look]["delivered"][3:5])) / 2 / last["delivered"][0]

    def breakdown(codes: NDArray[np.intp]) -> list[_Rows]:
        cells = 2 * codes + side
        found = _compared(_means(totals, cells), cells, critical_value(len(looks), level))
        for rows in found if is_withheld else ():
            _withhold(rows)
        return found

    by_column: dict[tuple[str, str], _Rows] = {}
    if looks and by is not None:
        counted = np.where(totals["delivered"].weight > 0, side, -1)
        matched = by.reset_index(drop=True).reindex(located(by.index, members.index))
        for column, values in matched.items():
            codes, labels = shown_groups(values, counted)
            by_column |= zip([(column, label) for label in labels], breakdown(codes), strict=False)
    is_hardest = design.is_hardest()
    hardest = breakdown(is_hardest.astype(np.intp))[1] if looks and is_hardest.any() else {}
    return Impact(
        overall=_table({(): looks[max(looks)] if looks else {}}, []),
        looks=_table(looks, ["week"]),
        by_week=_table(by_week, ["week"]),
        hardest=_table({(): hardest}, []),
        by_column=_table(by_column, ["column", "level"]),
        returned=pd.concat(returned, names=["week", "group"]) if looks else pd.DataFrame(),
        withheld=is_withheld,
        weeks=len(looks),
        moved=moved,
        level=level,
        rule=rule,
        errors=pd.Series(errors, dtype=float).rename_axis("week"),
    )


def history_features(rates: Floats) -> Floats:
    """People x regressors, from earlier pick-up rates that are NaN where there was no call."""
    known = np.nan_to_num(rates, nan=1)
    return np.stack([np.ones(len(rates)), np.isnan(rates), known, np.log(known)], axis=1)


def _outcomes(members: pd.Index, frame: pd.DataFrame) -> dict[str, Floats]:
    rows = located(frame.index, members)
    return {name: np.append(column.to_numpy(float), 0)[rows] for name, column in frame.items()}


def _plus(first: _Totals, second: _Totals) -> _Totals:
    return type(first)(*map(np.add, first, second))


def _withhold_if_unequal(rows: _Rows, returns: Returns, side: NDArray[np.intp]) -> bool:
    if differ := returns.differ(side, np.abs(rows["delivered"][_GAIN]).max()):
        _withhold(rows)
    return differ


def _withhold(rows: _Rows) -> None:
    for row in rows.values():
        row[_GAIN] = np.nan


def _predicted(outcome: Floats, history: Floats) -> Floats:
    """One regression serves both groups, so it finds who is easy to reach, and not the gain."""
    return history @ (np.linalg.pinv(history.T @ history, hermitian=True) @ (outcome @ history))


def _mean(own: _Sums, cells: NDArray[np.intp]) -> _Means:
    """Each cell's people are reweighted to have the predicted reach of their whole subgroup.

    That is a regression's adjustment. But as an average of real outcomes, it cannot be impossible.
    """

    def total(values: Floats) -> Floats:
        return np.bincount(cells, values, 2 * (cells.max(initial=0) // 2 + 1)).astype(float)

    reach, weight = own.reach / np.maximum(own.weeks, 1), total(own.weight)
    both = total(own.reach).reshape(-1, 2).sum(axis=1) / total(own.weeks).reshape(-1, 2).sum(axis=1)
    centre = total(own.weight * reach) / weight
    offset = reach - centre[cells]
    spread = total(own.weight * offset**2) + 1e-9 * weight  # lest rounding pass for variation
    tilt = 1 + ((both.repeat(2) - centre) * weight / spread)[cells] * offset
    tilt = tilt.clip(1 / _MOST_TILT, _MOST_TILT)
    tilt /= total(tilt * own.weight)[cells]
    residual = own.outcome - (total(own.outcome) / weight)[cells] * own.weight
    residual -= (total(residual * offset) / spread)[cells] * offset * own.weight
    influence = np.nan_to_num(tilt * residual.round(9))
    value = np.where(weight > 0, total(tilt * own.outcome).round(9), np.nan)
    return _Means(value, influence, own.weight)


def _means(sums: Mapping[str, _Sums], cells: NDArray[np.intp]) -> dict[str, _Means]:
    with np.errstate(divide="ignore", invalid="ignore"):
        means = {name: _mean(own, cells) for name, own in sums.items()}
        calls, delivered = means["calls"], means["delivered"]
        divisor = np.where(delivered.value > 0, delivered.value, np.nan)
        ratio = calls.value / divisor
        influence = (calls.influence - ratio[cells] * delivered.influence) / divisor[cells]
        means["calls_per_delivery"] = _Means(ratio, np.nan_to_num(influence), calls.weight)
    return {name: means[name] for name in MEASURES if name in means}


def _next_look(
    look: int, level: float, last: tuple[float, Floats] | None, influence: Floats
) -> tuple[float, Floats]:
    """This look's critical value, and the influences that give its correlation with the next."""
    unit = influence / (np.linalg.norm(influence) or 1)
    if last is None:
        return critical_value(look, level), unit
    return critical_value(look, level, last[0], float(last[1] @ unit)), unit


def _compared(
    means: Mapping[str, _Means], cells: NDArray[np.intp], critical: float | Mapping[str, float]
) -> list[_Rows]:
    """Treatment against control, in each subgroup."""
    rows = []
    for name, (value, influence, weight) in means.items():
        people, total, squares, variance = (
            np.bincount(cells, part, len(value))
            for part in (weight > 0, weight, weight**2, influence**2)
        )
        tail = special.ndtr(-(critical[name] if isinstance(critical, Mapping) else critical))
        with np.errstate(divide="ignore", invalid="ignore"):
            units, se = total**2 / squares, np.sqrt(variance * people / (people - 2).clip(1))
            found = (t_interval if name in COUNTS else rate_interval)(value, se, units, tail)
        control, treated = (Interval(*(part[side::2] for part in found)) for side in (0, 1))
        numbers = np.c_[control.value, treated.value, *difference(treated, control)]
        numbers[people.reshape(-1, 2).min(axis=1) < FEWEST_PEOPLE / 2] = np.nan
        numbers[numbers[:, 3] == numbers[:, 4], 3:] = np.nan  # nothing varied, so there is no scale
        rows.append(np.c_[numbers, people.reshape(-1, 2)])
    return [dict(zip(means, subgroup, strict=True)) for subgroup in np.stack(rows, axis=1)]


def _table(parts: Mapping, keys: list[str]) -> pd.DataFrame:
    rows = [
        (*(key if isinstance(key, tuple) else [key]), name, *row[:-2], *row[-2:].astype(int))
        for key, part in parts.items()
        for name, row in part.items()
    ]
    return pd.DataFrame(rows, columns=[*keys, "measure", *COLUMNS]).set_index([*keys, "measure"])
