"""One person's calls, what the saved posterior makes of them, and why their plan is as it is."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from bayes_collab.data.ids import as_ids
from bayes_collab.data.ordered import DAY
from bayes_collab.errors import InputError
from bayes_collab.evaluation.pilots.design import CONTROL
from bayes_collab.history import CallHistory, standing
from bayes_collab.history.users import find
from bayes_collab.models.optional import FollowsCalls
from bayes_collab.storage.folder import Record
from bayes_collab.storage.state import SavedState, trusted_posterior
from bayes_collab.workflow import outcomes
from bayes_collab.workflow.importing import require_text_ids

if TYPE_CHECKING:
    from bayes_collab.inference.posterior.queries import Posterior

LEVEL = 0.9
_LIMITS = {"capacity": "the slots' capacity", "lines": "the lines", "budget": "the budget"}


@dataclass(frozen=True, eq=False)
class Explanation:
    """`rates` has a row for each arm on offer, from their own calls alone unless `is_modelled`."""

    user: str
    calls: pd.DataFrame
    rates: pd.DataFrame
    is_modelled: bool
    phone_off: float | None  # when the latest plan starts, if the model and the statuses can tell
    plan: pd.DataFrame
    reasons: list[str]


def explain(state: SavedState, user: str) -> Explanation:
    """Nothing is fitted: this reads the posterior that the state keeps."""
    history, policy, programme = state
    asked = as_ids([user.strip()], "user")
    require_text_ids(history)
    if history.is_barred(asked)[0]:
        raise InputError(f"user {user!r} has been forgotten, so the state holds nothing about them")
    plan = programme.plan(len(programme.rounds))
    if plan is None:
        plan = pd.DataFrame(columns=["user", "arm"])
    else:
        planned = programme.planned_users(len(programme.rounds))
        rows = find(asked, planned, history.rules, strict=True)
        plan = plan[plan["user"].isin(planned[rows[rows >= 0]])]
    if find(asked, history.counts.users, history.rules, strict=True)[0] < 0 and not len(plan):
        raise InputError(f"user {user!r} is in neither the calls nor the latest plan")
    known, record = history.known_as(asked), programme.latest
    posterior = trusted_posterior(programme)
    rates = _rates(state, known, posterior)
    reasons = _reasons(state, known, plan, rates, record)
    if posterior is None and policy.verdict is not None:
        reasons.append(
            "The state has no usable fit that passed the gate, so these rates are not the model's."
        )
    calls = _calls_to(known, history).drop(columns=["user", "export"]).dropna(axis=1, how="all")
    phone_off = None
    if posterior is not None and isinstance(posterior.fit.rates, FollowsCalls):
        day = outcomes.day_number(record["start"]) if record.get("start") else None
        day = day or (history.last_day or 0) + 1
        chance = posterior.fit.rates.unreachable(known, day * DAY + DAY // 2)
        phone_off = None if chance is None else float(chance[0])
    plan = plan.drop(columns="user")
    return Explanation(known[0], calls, rates, posterior is not None, phone_off, plan, reasons)


def _calls_to(user: pd.Index, history: CallHistory) -> pd.DataFrame:
    numbers = np.where(history.counts.users == user[0], 0, -1)
    own = [segment.renumbered(numbers) for segment in history.segments]
    return standing.as_frame(own, history.view, user)


def _rates(state: SavedState, user: pd.Index, posterior: "Posterior | None") -> pd.DataFrame:
    own, tails = state.history.counts.for_users(user), np.array([[1 - LEVEL], [1 + LEVEL]]) / 2
    table = pd.DataFrame({"calls": own.trials[0], "answered": own.successes[0]}, own.arms)
    if posterior is None:
        wins, losses = 1 + own.successes[0], 1 + (own.trials - own.successes)[0]
        low, high = special.betaincinv(wins, losses, tails)
        table = table.assign(rate=wins / (wins + losses), low=low, high=high)
    else:
        low, high = posterior.interval(level=LEVEL, users=user)
        found = {"rate": posterior.mean(users=user), "low": low, "high": high}
        found["best"] = posterior.best_arm_probability(users=user)
        table = table.assign(**{name: frame.iloc[0] for name, frame in found.items()})
    return table.loc[state.policy.arms].rename_axis("arm")


def _reasons(
    state: SavedState, user: pd.Index, plan: pd.DataFrame, rates: pd.DataFrame, record: Record
) -> list[str]:
    if not len(plan):
        return [
            "They are not in the latest plan: not on its roster, or long absent from the exports."
        ]
    first, rules = plan.iloc[0], state.history.rules
    if first["source"] == CONTROL:
        practice = "its fixed schedule" if record["pilot"]["rota"] else "random slots"
        return [f"They are in the control group, which gets {practice} whatever their rates."]
    reasons, open_rates = [], rates["rate"]
    if (allowed := state.programme.table("allowed")) is not None:
        rows = find(user, pd.Index(allowed["user"]), rules)
        row = allowed.iloc[rows[rows >= 0]].drop(columns="user")
        if closed := [
            arm for arm in rates.index if not row.get(f"arm {arm}", pd.Series(True)).all()
        ]:
            reasons.append(f"They may not be called in {', '.join(closed)}.")
            open_rates = open_rates.drop(closed)
    if first["source"] == "fallback":
        reasons.append("The fit failed the gate, so a simple rule chose from their own calls.")
    elif first["source"] not in ("posterior", "prior"):
        reasons.append(
            "The policy chose from its own estimates, and tries some slots in order to learn."
        )
    elif "best" in rates and first["arm"] in open_rates:
        reasons.append(_first_attempt(first["arm"], open_rates, "date" in plan))
    if not rates["calls"].any():
        reasons.append("They have no calls yet, so everything rests on other people's.")
    if len(plan) > 1:
        reasons.append(
            "Each retry is dialled only if the earlier calls fail, and is chosen for that case."
        )
    if limits := [
        name for key, name in _LIMITS.items() if (record | record.get("calendar", {})).get(key)
    ]:
        reasons.append(f"The plan also had to share out {' and '.join(limits)}.")
    return reasons


def _first_attempt(arm: str, rates: pd.Series, is_dated: bool) -> str:
    best = rates.idxmax()
    if rates[arm] == rates[best]:
        return f"The first call is in {arm}, where their rate looks highest ({rates[arm]:.0%})."
    why = (
        "A day's calls are chosen as a set and dialled in clock order"
        if is_dated
        else "The planner also tries slots that may prove better, in order to learn"
    )
    return (
        f"The first call is in {arm} ({rates[arm]:.0%}), though {best} looks best "
        f"({rates[best]:.0%}). {why}."
    )
