import numpy as np
import pandas as pd

from bayes_collab.planning.calendar import Calendar
from bayes_collab.planning.draft import Draft
from bayes_collab.planning.shared_phones import kept_apart


def on_one_phone(slots, calls):
    """`calls` has each person's slots and minutes on one day. The least gap is 30 minutes."""
    arms, people = pd.Index(slots), len(calls)
    calendar = Calendar.of(arms, np.zeros(len(arms), bool), start="2026-03-02", schedule=[3])
    draft = Draft(people, calendar)
    draft.arm[:], draft.minute[:] = np.moveaxis(calls, 2, 0)
    plan = draft.plan(pd.RangeIndex(people), arms, "test")
    return kept_apart(plan, np.zeros(people, int), calendar, arms)


def times(plan):
    return plan.rows["time"].astype(str).groupby(plan.rows["user"]).agg(list).tolist()


def test_only_a_retry_in_the_crowded_stretch_is_left_out():
    calls = [[(0, 480), (0, 510), (1, 1080)], [(0, 490), (1, 1140), (2, 1260)]]
    plan = on_one_phone(["08h00-09h00", "18h00-20h00", "21h00-22h00"], calls)
    assert times(plan) == [["08:00", "18:00"], ["08:30", "19:00", "21:00"]]
    assert plan.rows["attempt"].tolist() == [1, 2, 1, 2, 3]
    assert not plan.warnings


def test_first_calls_that_clash_cost_no_retry_that_has_room():
    plan = on_one_phone(
        ["08h00", "12h00-14h00", "18h00-20h00"], [[(0, 480), (1, 720), (2, 1080)]] * 2
    )
    assert times(plan) == [["08:00", "12:00", "18:00"], ["08:00", "12:30", "18:30"]]
    assert plan.warnings[0].startswith("1 first call(s)")


def test_every_gap_is_kept_unless_a_warning_says_not():
    rng = np.random.default_rng(0)
    for _ in range(40):
        slots = np.sort([rng.choice(4, 3, replace=False) for _ in range(rng.integers(2, 5))])
        calls = np.stack([slots, 480 + 75 * slots + rng.integers(45, size=(len(slots), 1))], 2)
        plan = on_one_phone(["08h00-08h45", "09h15-10h00", "10h30-11h15", "11h45-12h30"], calls)
        minutes = plan.rows["time"].cat.codes
        assert plan.rows["user"].nunique() == len(slots)
        assert (
            plan.rows["time"]
            .astype(str)
            .str.replace(":", "h")
            .between(plan.rows["arm"].str[:5], plan.rows["arm"].str[6:], inclusive="left")
            .all()
        )
        assert (np.diff(np.sort(minutes)).min() < 30) == bool(plan.warnings)
