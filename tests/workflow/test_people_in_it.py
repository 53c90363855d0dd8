"""Dead numbers, the list for visits, dates of enrolment, shared phones and other weekends."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_collab as bc
from bayes_collab.data.slots import Slots
from bayes_collab.policies.baselines import ShrunkBeta
from tests.storage.programme import command
from tests.workflow.dialler import as_json, written
from tests.workflow.vendors import Centre

MONDAY = pd.Timestamp("2026-01-05")
ARMS = ["08h00-12h00", "12h00-18h00"]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def calls_to(user, weeks):
    """Each week has an answer (a), or four calls that ring out (r) or are unreachable (u)."""
    rows = [
        (
            user,
            ARMS[day % 2],
            MONDAY + pd.Timedelta(days=7 * week + day, hours=9 + 4 * (day % 2)),
            x,
        )
        for week, x in enumerate(weeks)
        for day in range({"a": 1, "-": 0}.get(x, 4))
    ]
    log = pd.DataFrame(rows, columns=["user", "arm", "time", "kind"])
    kind = log.pop("kind")
    return log.assign(reward=1 * (kind == "a"), unreachable=1 * (kind == "u"))


WEEKS = {
    "dead": "aauuuuuuuu",
    "revived": "uuuuuuuuua",
    "off": "aaaaaaauuu",
    "ignores": "arrrrrrrrr",
    "slipping": "aaaaarrrrr",
    **{f"fine{n}": "aaraaaaraa" for n in range(5)},
}
LOG = pd.concat([calls_to(*each) for each in WEEKS.items()], ignore_index=True)


@pytest.mark.parametrize(
    "options", [{"attempts": 4}, {"start": "2026-03-16", "schedule": (2, 2), "budget": 30}]
)
@pytest.mark.parametrize("has_statuses", [True, False])
def test_only_a_number_that_has_long_been_dead_is_cut_to_one_call(options, has_statuses):
    policy = ShrunkBeta(ARMS)
    policy.update(LOG if has_statuses else LOG.drop(columns="unreachable"))
    sizes = policy.choose([*WEEKS, "new"], **options).groupby("user").size()
    assert set(sizes.index[sizes == 1]) == ({"dead"} if has_statuses else {"dead", "ignores"})


def test_the_list_for_visits():
    LOG.to_csv("calls.csv", index=False)
    pd.DataFrame({"user": list(WEEKS), "village": "=Rampur"}).to_csv("people.csv", index=False)
    options = "--state state --policy real --attempts 3 --roster people.csv --carry village"
    assert as_json(f"plan calls.csv {options}")["dead_numbers"] == 1
    assert "1 number(s) have long been dead" in command("at-risk --state state").stdout
    command("at-risk --state state --min-chance 0 --out visits.csv")
    listed = pd.read_csv("visits.csv", index_col="user")
    assert [*listed.index[:3], listed.index[-1]] == ["dead", "slipping", "off", "ignores"]
    listed = listed.loc[["dead", "off", "ignores", "revived"]]
    assert listed["phone_state"].tolist() == ["dead", "off", "rings", "rings"]
    assert listed["last_reached"].tolist() == [
        "2026-01-12",
        "2026-02-16",
        "2026-01-05",
        "2026-03-09",
    ]
    assert set(listed["village"]) == {"'=Rampur"}


def test_misses_before_enrolment_do_not_count():
    LOG.to_csv("calls.csv", index=False)
    Path("people.csv").write_text("user,enrolled\nignores,2026-03-01\nslipping,\n")
    command("plan calls.csv --state state --policy real --roster people.csv")
    risk = pd.DataFrame(as_json("at-risk --state state --min-chance 0")["at_risk"])
    assert risk.set_index("user")["missed"].to_dict() == {"ignores": 2, "slipping": 5}


def with_dates(centre, form="%Y-%m-%d"):
    """Each tenth of the people has other dates, in days from the plan's Monday."""
    spans = [(-30, -1), (7, 90), (2, 90), (-30, 1), (1, 1), (-30, 0), *[(np.nan, np.nan)] * 4]
    days = pd.DataFrame(spans * (len(centre.users) // 10), centre.users, ["enrolled", "leaves"])
    dates = days.apply(lambda x: centre.world.monday + pd.to_timedelta(x, "D"))
    text = {name.title(): x.dt.strftime(form).to_numpy() for name, x in dates.items()}
    centre.roster.assign(**text).to_csv("people.csv", index=False)
    return dates


def require_within(calls, dates, column):
    days, own = pd.to_datetime(calls[column]).dt.normalize().to_numpy(), dates.loc[calls["user"]]
    assert not ((days < own["enrolled"]) | (days > own["leaves"])).any()
    assert set(calls["user"]) == set(dates.index[np.arange(len(dates)) % 10 > 1])


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%d %b %Y", "%Y-%m-%d 00:00:00"])
def test_nobody_is_planned_outside_their_dates(form):
    dates = with_dates(centre := Centre(), form)
    assert centre.plan("--lines 30")["not_enrolled"] == 24
    require_within(written(), dates, "date")


@pytest.mark.slow
def test_the_call_model_and_due_keep_to_dates_and_dead_numbers():
    dates = with_dates(centre := Centre(people=400, weeks=7))
    past = pd.read_csv("past.csv")
    dead = LOG.query("user == 'dead'").drop(columns="arm").assign(user="m00009")
    dead["time"] -= pd.Timedelta(weeks=3)
    pd.concat([past[past["user"] != "m00009"], dead]).to_csv("past.csv", index=False)
    centre.plan("--budget 900", policy="thompson")
    require_within(plan := written(), dates, "date")
    assert (plan["user"] == "m00009").sum() == 1 and set(plan["source"]) == {"posterior"}
    centre.world.ring = lambda who, slot: (np.zeros(len(who), bool), np.ones(len(who), bool))
    require_within(calls := centre.week(), dates, "time")
    assert (calls["user"] == "m00009").sum() == 1 and len(calls) <= 900


def test_forgetting_someone_in_midweek_keeps_those_who_have_left_since_monday():
    with_dates(centre := Centre())
    centre.plan()
    plan, at = written(), centre.world.monday + pd.Timedelta(hours=56)
    centre.world.begin_day()
    centre.due(at)
    centre.due(at + pd.Timedelta(hours=2), [centre.export(centre.dial(at))])
    command("plan --state state --forget m00009")
    assert written().equals(plan[plan["user"] != "m00009"].reset_index(drop=True))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("03/04/2026,", "could have the day or the month first"),
        ("2026-01-01,soon\nb,,2026-05-01", "'soon' is not a date"),
        ("2026-02-01,2026-01-01", "leaves before enrolling"),
    ],
)
def test_bad_dates_are_named(cells, message):
    Path("people.csv").write_text(f"user,enrolled,leaves\na,{cells}\n")
    assert message in command("plan --roster people.csv --arms x --policy real", 2).stderr


def test_a_column_called_enrolled_that_holds_no_dates_is_passed_over():
    Path("people.csv").write_text("user,enrolled\na,yes\nb,1\n")
    assert as_json("plan --roster people.csv --arms x --policy real")["planned_users"] == 2


@settings(max_examples=6, deadline=None, derandomize=True)
@given(sharing=st.integers(2, 4), gap=st.sampled_from([10, 30, 39]), seed=st.integers(0, 9))
def test_calls_to_a_shared_phone_keep_the_gap_and_their_slots(sharing, gap, seed):
    phones = [f"+91 98000 {n // sharing:05d}".replace(" ", " " * (n % 2)) for n in range(24)]
    roster = pd.DataFrame({"user": [f"m{n}" for n in range(24)], "Mobile": phones})
    roster.to_csv("people.csv", index=False)
    command(
        "plan --roster people.csv --arms 08h00-10h00,10h00-12h00 --policy real --start 2030-01-07 "
        f"--schedule 3,2 --least-gap {gap} --seed {seed}"
    )
    plan = written()
    moment, phone = (
        pd.to_datetime(plan["date"] + " " + plan["time"]),
        plan["user"].str[1:].astype(int),
    )
    assert moment.sort_values().groupby(phone // sharing).diff().min() >= pd.Timedelta(minutes=gap)
    assert (moment.dt.hour // 2 * 2 == plan["arm"].str[:2].astype(int)).all()
    assert plan["attempt"].equals(plan.groupby("user").cumcount() + 1) and phone.nunique() == 24
    assert (moment.groupby(phone).diff().dropna() > pd.Timedelta(0)).all()


@pytest.mark.parametrize("typed", ["fri-sat", "Friday,Saturday", "sat,fri"])
def test_a_weekend_of_friday_and_saturday(typed):
    times = pd.date_range("2026-03-02 09:00", periods=7)
    pd.DataFrame({"user": "a", "time": times, "reward": 0}).to_csv("calls.csv", index=False)
    arms = bc.read_log("calls.csv", weekend=typed, slot_edges="8,20")["arm"]
    assert arms.str[:7].tolist() == ["sun-thu"] * 4 + ["fri-sat"] * 2 + ["sun-thu"]
    options = "--state state --policy real --slot-edges 8,20 --start 2030-01-07 --attempts 7"
    command(f"plan calls.csv {options} --split-weekend")
    command(f"plan --state state --weekend {typed}")  # the calls held move to the new slots
    assert written()["arm"].tolist() == arms.tolist()
    assert bc.load("state").counts.trials.tolist() == [[5, 2]]


def test_weekends_by_name():
    assert Slots.of("8,20", False, "saturday").labels == ["sun-fri-08h00-20h00", "sat-08h00-20h00"]
    assert Slots.of("8,20", False, "sat-sun").labels == Slots.of("8,20", True).labels
    for typed in ("", "fr", "mon-thu", "fri,sat,sun,mon"):
        with pytest.raises(bc.InputError, match="days in a row"):
            Slots.of(None, False, typed)
