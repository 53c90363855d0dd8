"""The list that a field worker takes: who needs a visit, most urgent first."""

import numpy as np
import pandas as pd

from bayes_collab.data.arrays import values
from bayes_collab.data.ordered import Outcome, is_answer
from bayes_collab.errors import InputError
from bayes_collab.evaluation.pilots.dropout import DropOutRule, dropout_risk
from bayes_collab.history import CallHistory, standing
from bayes_collab.history.dead_numbers import have_died
from bayes_collab.history.users import find
from bayes_collab.io.roster_details import DATES
from bayes_collab.storage.state import SavedState
from bayes_collab.workflow import outcomes
from bayes_collab.workflow.limits import Limits, for_dialler

_RECENT_CALLS = 6


def visits(state: SavedState, rule: DropOutRule, weeks: int) -> pd.DataFrame:
    """`dropout_risk` of the people in the latest plan, with what a visitor needs to know.

    Dead numbers lead, since no call will reach them. Then come those who can still be kept from
    dropping out, likeliest first, and then those who have dropped out, most lately first.
    """
    history, programme = state.history, state.programme
    limits, users = Limits.kept_by(programme), history.counts.users
    enrolled = limits.details_of(users, history.rules)[list(DATES)].to_numpy()
    panel = outcomes.weekly_panel(history, programme.rounds, enrolled=enrolled)
    if not len(panel.calls):
        raise InputError("the state holds no week of calls yet. Give `plan` an export first")
    risk = dropout_risk(panel, rule, weeks).assign(last_reached=_last_reached(history))
    risk = risk.assign(**_phones(history))
    if programme.rounds:  # as the plan spells them, since they are to be phoned
        planned = programme.planned_users(len(programme.rounds))
        rows = find(planned, users, history.rules)
        risk = risk.iloc[rows[rows >= 0]].set_axis(planned[rows >= 0])
    carried = for_dialler(pd.DataFrame({"user": risk.index}), limits).set_index("user")
    carried = carried.rename(columns={name: f"{name} in the roster" for name in risk})
    risk = risk.join(carried).rename_axis("user")
    lapsed = risk["missed_in_a_row"] * risk["already"]
    return risk.iloc[np.lexsort((-risk["chance"], lapsed, risk["already"], ~risk["is_dead"]))]


def _last_reached(history: CallHistory) -> pd.Series:
    """The date of each user's last answer, even one that no slot or window holds."""
    days, last = np.zeros(len(history.counts.users), np.int64), history.last_day or 0
    for batch in standing.entries(history.segments, ["user", "reward"]):
        day = history.view.days(batch)[0]
        is_yes = (values(batch["reward"]) == 1) & (day <= last)
        np.maximum.at(days, values(batch["user"])[is_yes], day[is_yes].astype(np.int64))
    return pd.Series(days.astype("datetime64[D]").astype(str), history.counts.users).where(days > 0)


def _phones(history: CallHistory) -> dict[str, np.ndarray]:
    """A phone is off if most of its last few calls were unreachable, and none was answered."""
    calls = history.ordered()
    recent, is_dead = calls.take(np.arange(len(calls.sizes)), _RECENT_CALLS), have_died(calls)
    answered, rang, off = (
        np.bincount(recent.rows, kind, len(is_dead))
        for kind in (
            is_answer(recent.outcome),
            recent.outcome == Outcome.RANG_OUT,
            recent.outcome == Outcome.UNREACHABLE,
        )
    )
    has_statuses = (calls.outcome == Outcome.UNREACHABLE).any()
    signs = [is_dead, (off > rang) & (answered == 0), answered + rang * has_statuses > 0]
    return {
        "phone_state": np.select(signs, ["dead", "off", "rings"], "unknown"),
        "is_dead": is_dead,
    }
