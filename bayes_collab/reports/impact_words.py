"""A pilot's results in words and rounded figures, the same in the terminal and on the page."""

import numpy as np
import pandas as pd

from bayes_collab.evaluation.pilots.design import CONTROL, TREATMENT
from bayes_collab.evaluation.pilots.estimate import GainEstimate
from bayes_collab.evaluation.pilots.impact import COUNTS, Impact
from bayes_collab.evaluation.pilots.small_groups import FEWEST_PEOPLE

NAMES = {
    "delivered": "Messages delivered",
    "calls": "Calls dialled",
    "calls_per_delivery": "Calls per delivery",
    "engaged": "Engaged",
    "dropped_out": "Dropped out",
    "planned": "Still in the plan",
}
_TOO_FEW, _NO_RATIO = "too few", "none delivered"


def verdict(impact: Impact) -> str:
    """One of "gain", "loss", "unclear", "withheld" and, with no interval yet, "too early"."""
    if impact.withheld:
        return "withheld"
    if not impact.weeks or np.isnan((row := impact.overall.loc["delivered"])["low"]):
        return "too early"
    return "gain" if row["low"] > 0 else "loss" if row["high"] < 0 else "unclear"


def headline(impact: Impact) -> str:
    return {
        "gain": "The planned call times delivered more messages",
        "loss": "The planned call times delivered fewer messages",
        "unclear": "The pilot has not shown a difference in messages delivered",
        "too early": "It is too early to tell",
        "withheld": "There is no verdict, because the groups' calls did not come back alike",
    }[verdict(impact)]


def finding(impact: Impact) -> str:
    if not impact.weeks:
        return "No week of the pilot has all its calls in yet."
    if impact.withheld:
        return returns_in_words(impact)
    if verdict(impact) == "too early":
        return f"Each group needs at least {FEWEST_PEOPLE // 2} people."
    row = impact.overall.loc["delivered"]
    return (
        f"Over {impact.weeks} week{'s' * (impact.weeks > 1)}, {row['treatment']:.1%} of the "
        f"{row['treatment_people']:,.0f} people with planned times got their message in an average "
        f"week, against {row['control']:.1%} of the {row['control_people']:,.0f} in the control "
        f"group. The difference is {100 * row['gain']:+.1f} points, with a {100 * impact.level:g}% "
        f"interval of {100 * row['low']:+.1f} to {100 * row['high']:+.1f}. The control group was "
        f"called {impact.practice}."
    )


def size(estimate: GainEstimate) -> str:
    """The figure to quote."""
    chance = f"{estimate.chance:.0%}".replace("100%", "over 99%")
    return (
        f"A cautious estimate of the gain is {100 * estimate.mean:+.1f} points, with a "
        f"{100 * estimate.level:g}% chance that it is between {100 * estimate.low:+.1f} and "
        f"{100 * estimate.high:+.1f}. The chance that it is above {100 * estimate.matters:+g} is "
        f"{'under 1%' if chance == '0%' else chance}. Quote this estimate, since a difference "
        "that has only just become clear is usually too large. It starts from the view that a "
        f"gain above {100 * estimate.surprising:+g} points had one chance in 20."
    )


def returns_in_words(impact: Impact) -> str:
    totals = impact.returned.groupby("group").sum()
    shares = totals[["short", "extra"]].div(totals["planned"], axis=0)
    kind = shares.diff().iloc[-1].abs().idxmax()
    what = {"short": "no answer and fewer calls", "extra": "more calls"}[kind]
    return (
        f"In an average week, {shares.loc[CONTROL, kind]:.1%} of the control group had {what} in "
        f"the exports than were planned, against {shares.loc[TREATMENT, kind]:.1%} of the people "
        "with planned times. That could pass for a gain or hide one. Check that the whole plan "
        "was dialled as it stood, and add any exports that are missing."
    )


def returns(impact: Impact) -> pd.DataFrame:
    """The people whose calls did not come back as planned in each week, as text."""
    text = impact.returned.apply(
        lambda row: f"{row['short']:,} short and {row['extra']:,} over, of {row['planned']:,}",
        axis=1,
    )
    table = text.unstack().set_axis(["Control", "Planned"], axis=1)
    return table.rename(lambda week: f"Week {week}").rename_axis(None)


def notes(impact: Impact) -> list[str]:
    """What a reader must know to read the tables."""
    moved = (
        f"A change in the control group's share moved {impact.moved:,} people to the other group. "
        "They count only for the weeks before that."
    )
    weeks = len(impact.by_week.query("measure == 'delivered' & gain.isna() & control.notna()"))
    withheld = (
        f"In {weeks} week(s), the groups' planned calls did not come back alike, so no difference "
        "is given for those weeks alone."
    )
    return [
        "Messages, calls and engagement are per person and week. Everyone counts in the group "
        "that they were drawn for, whatever was dialled. Those who have left the plan count as "
        "not reached.",
        f"Dropping out means {impact.rule}, during the pilot.",
        "The intervals allow for looking at the results every week. They do not allow for picking "
        "the best of several rows, so judge the pilot by the messages delivered to everyone.",
        *[withheld] * (weeks > 0),
        *[moved] * bool(impact.moved),
    ]


def measures(impact: Impact) -> pd.DataFrame:
    """Every measure, as text."""
    rows = {NAMES[name]: _cells(row, name) for name, row in impact.overall.iterrows()}
    return pd.DataFrame(rows).T


def deliveries(table: pd.DataFrame) -> pd.DataFrame:
    """The messages delivered in each row of a breakdown, as text."""
    rows = table.xs("delivered", level="measure").iterrows()
    return pd.DataFrame({key: _cells(row, "delivered") for key, row in rows}).T


def breakdowns(impact: Impact) -> dict[str, pd.DataFrame]:
    """The messages delivered to the hardest to reach and by each column, by title."""
    tables = {}
    if len(impact.hardest):
        hardest = pd.concat({"Hardest fifth": impact.hardest})
        tables["The hardest to reach, as judged before the pilot"] = deliveries(hardest)
    for column in impact.by_column.index.unique("column"):
        tables[f"By {column}"] = deliveries(impact.by_column.xs(column, level="column"))
    return tables


def _cells(row: pd.Series, measure: str) -> dict[str, str]:
    is_count = measure in COUNTS
    is_few = min(row["control_people"], row["treatment_people"]) < FEWEST_PEOPLE / 2
    absent = _TOO_FEW if is_few else _NO_RATIO
    control, treatment = (
        absent if np.isnan(row[name]) else format(row[name], ".2f" if is_count else ".1%")
        for name in ("control", "treatment")
    )
    gain, low, high = (
        f"{round(row[name], 2) + 0.0:+.2f}"
        if is_count
        else f"{round(100 * row[name], 1) + 0.0:+.1f}"
        for name in ("gain", "low", "high")
    )
    return {
        "Control": control,
        "Planned": treatment,
        "Difference": "" if np.isnan(row["gain"]) else gain + " points" * (not is_count),
        "Interval": "" if np.isnan(row["low"]) else f"{low} to {high}",
    }
