"""Plans on the calendar, by the simple rule and by prices, through `choose`."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from bayes_collab import cores
from bayes_collab.errors import InputError
from bayes_collab.evaluation.programme import Programme
from bayes_collab.evaluation.programme.callers import Limits, RandomSlots
from bayes_collab.evaluation.programme.world import SLOTS, World
from bayes_collab.io.plan_file import write_plan
from bayes_collab.planning import priced
from bayes_collab.planning.plan import forecast
from bayes_collab.planning.scores import LookAhead
from bayes_collab.policies.baselines import ShrunkBeta, Uniform
from tests.planning.truths import Hidden

MONDAY = "2026-03-02"
WEEK = {"start": MONDAY, "schedule": (3, 2, 2, 2)}
SPLIT = [f"{days}-{span}" for days in ("weekday", "weekend") for span in SLOTS[:3]]


class Informed(Uniform):
    """Looks ahead with the truth: 3 classes, and users who differ by `variety`."""

    def __init__(self, arms, *, seed=0, variety=1.0):
        super().__init__(arms, seed=seed)
        rng = np.random.default_rng(1)
        self.rates = rng.uniform(0.2, 0.9, (3, len(arms))) * [[1], [0.7], [0.25]]
        self.weights = rng.dirichlet(np.full(6, 0.3 / variety), 5000).reshape(-1, 2, 3)
        self.off_share = np.array([0.05, 0.4])

    errors = (0,)

    def start(self, rows, minute):
        return Hidden.start(self.weights[rows], self.rates, self.off_share, minute, self.errors)

    def fit(self, request):
        return super().fit(request)._replace(look_ahead=LookAhead(self.start, 0))


class Unsure(Informed):
    """Its 8 draws disagree about the classes' rates."""

    errors = np.random.default_rng(2).normal(0, 0.04, (8, 1, 1))


both = pytest.mark.parametrize("kind", [ShrunkBeta, Informed])


def dialled(plan):
    """Each row's chance of being dialled."""
    missed = (1 - plan["expected"].astype(float)).groupby(plan["user"]).cumprod()
    return missed.groupby(plan["user"]).shift(fill_value=1.0)


def moments(plan):
    return pd.to_datetime(plan["date"].astype(str) + " " + plan["time"].astype(str))


def with_history(policy, weeks=3):
    world = World(Programme(), 100, 1000)
    caller = RandomSlots(world, 100, Limits())
    policy.update(pd.concat([caller.call() for _ in range(weeks)]))
    return policy


@both
@pytest.mark.parametrize("seed", range(12))
def test_every_plan_keeps_the_calendar_and_its_limits(kind, seed):
    rng = np.random.default_rng(seed)
    users, gap = int(rng.choice([1, 7, 150])), int(rng.choice([1, 45, 200]))
    schedule = rng.multinomial(rng.integers(4, 10), np.ones(5) / 5)
    allowed = pd.DataFrame(rng.random((users, 6)) < 0.5, columns=SPLIT)
    allowed[[SPLIT[0], SPLIT[4]]] = True
    budget, lines = users * rng.uniform(1, 3), int(users * rng.uniform(0.4, 1)) + 1
    plan = kind(SPLIT, seed=seed).choose(
        range(users),
        allowed=allowed,
        start="2026-03-05",
        schedule=schedule,
        least_gap=gap,
        budget=budget,
        lines=lines,
        rest_days="Sun",
        holidays=["2026-03-06"],
    )
    times, dates = moments(plan), ["05", "07", "09", "10", "11"]
    most = pd.Series(schedule, [f"2026-03-{day}" for day in dates])
    each_day = plan.groupby(["user", plan["date"].astype(str)]).size()
    assert (each_day.to_numpy() <= most[each_day.index.get_level_values(1)].to_numpy()).all()
    assert plan["user"].unique().tolist() == list(range(users))
    assert (plan["attempt"] == plan.groupby("user").cumcount() + 1).all()
    assert (times.groupby(plan["user"]).diff().dropna() >= pd.Timedelta(minutes=gap)).all()
    assert (plan["arm"].str.startswith("weekend") == (times.dt.day_of_week == 5)).all()
    assert (times.dt.hour - plan["arm"].str[8:10].astype(int)).isin([0, 1]).all()
    assert allowed.to_numpy()[plan["user"], pd.Index(SPLIT).get_indexer(plan["arm"])].all()
    assert dialled(plan).sum() <= budget + 1e-3
    assert dialled(plan).groupby([times.dt.day, plan["arm"]]).sum().max() <= lines + 1e-3
    assert plan["expected"].between(0, 1).all()
    assert plan["propensity"].dropna().between(0, 1, inclusive="right").all()


@both
@pytest.mark.parametrize("budget", [1000, 1500, 2500])
def test_a_budget_is_spent_to_within_a_percent(kind, budget):
    plan = with_history(kind(SLOTS)).choose(range(1000), **WEEK, budget=budget)
    assert 0.99 * budget <= forecast(plan).loc["calls", "mean"] <= budget + 0.01
    assert plan["propensity"].notna().all()


@pytest.mark.filterwarnings("ignore::bayes_collab.Notice")
@pytest.mark.parametrize("stray", ["2026-02-25 09:00", "2026-06-01 09:00"])
def test_a_stray_date_does_not_hide_the_recent_weeks_pickup(stray):
    policy = with_history(ShrunkBeta(SLOTS))
    before = policy.request(range(1000), **WEEK).pickup_by_attempt
    policy.update(
        pd.DataFrame({"user": [0], "arm": SLOTS[0], "reward": 0, "time": pd.Timestamp(stray)})
    )
    after = policy.request(range(1000), **WEEK).pickup_by_attempt
    assert np.isfinite(before).all() and np.array_equal(after, before)


def test_prices_from_samples_meet_the_limits_of_many_blocks(monkeypatch):
    monkeypatch.setattr(priced, "_MOST_USERS", 300)
    plan = Informed(SLOTS).choose(range(2500), **WEEK, budget=5000, lines=300)
    loads = dialled(plan).groupby([plan["date"].astype(str), plan["arm"]]).sum()
    assert 4950 <= loads.sum() <= 5000.01
    assert 280 < loads.max() <= 300


def test_a_samples_draws_give_the_forecast_that_everyones_would(monkeypatch):
    monkeypatch.setattr(priced, "_MOST_USERS", 150)
    policy = Unsure(SLOTS)
    plan = policy.choose(range(4800), start=MONDAY, schedule=(1,), lines=1500)
    call = pd.Index(SLOTS).get_indexer(plan["arm"])[None], np.zeros((1, 1), int)
    delivered = np.array([x.chance(*call).sum() for x in policy.start(np.arange(4800), 0).drawn(8)])
    mean, low, high = forecast(plan).loc["delivered"]
    assert mean == pytest.approx(delivered.mean() / (1 + policy.errors.mean()), rel=0.001)
    sd = np.sqrt(delivered.var(ddof=1) * 9 / 8 + mean * (1 - mean / 4800))
    assert high - low == pytest.approx(2 * 1.645 * sd, rel=0.15)
    assert plan["arm"].value_counts().max() <= 1500


@pytest.mark.parametrize(
    ("kind", "users", "options"),
    [
        (Unsure, 2500, WEEK | {"budget": 5000, "lines": 280}),
        (ShrunkBeta, 15000, {"start": MONDAY, "schedule": (2,)}),
        (ShrunkBeta, 15000, {"attempts": 2}),
        (ShrunkBeta, 15000, {"capacity": dict.fromkeys(SLOTS, 2200)}),
    ],
)
def test_a_seed_gives_one_plan_on_any_number_of_cores(monkeypatch, kind, users, options):
    monkeypatch.setattr(priced, "_MOST_USERS", 150)
    plans = []
    for count in (1, 5):
        monkeypatch.setattr(cores, "cores", lambda count=count: count)
        plans.append(kind(SLOTS).choose(range(users), **options))
    pd.testing.assert_frame_equal(*plans, check_exact=True)


@both
def test_lines_are_used_but_seldom_exceeded(kind):
    plan = with_history(kind(SLOTS)).choose(range(1000), **WEEK, lines=110)
    slots, rng, loads = [plan["date"].astype(str), plan["arm"]], np.random.default_rng(0), []
    for _ in range(100):
        answered = pd.Series(rng.random(len(plan)) < plan["expected"])
        is_dialled = answered.groupby(plan["user"]).cumsum() == answered
        loads.append(is_dialled.groupby(slots).sum())
    assert np.mean(np.array(loads) > 110) < 0.03
    assert plan.groupby(slots).size().max() > 150  # as a retry counts by its chance


def test_without_dates_the_rule_counts_every_retry_as_dialled():
    policy = ShrunkBeta(SLOTS)
    policy.update(pd.DataFrame({"user": range(100), "arm": SLOTS[0], "reward": 1}))
    assert len(policy.choose(range(100), **WEEK, budget=250)) == 250


@both
def test_lines_that_just_cover_one_call_each_are_met(kind):
    plan = kind(SLOTS).choose(range(140), **WEEK, lines=5)
    assert plan["user"].nunique() == 140
    assert plan.groupby([plan["date"].astype(str), "arm"]).size().max() == 5


def test_a_weeks_loss_is_close_to_the_least_over_all_weeks():
    policy, arms = Informed(SLOTS[:3]), np.arange(3)
    plan = policy.choose(range(60), start=MONDAY, schedule=(1, 1, 1), lean=0)

    def loss(user, week):
        weights, off_share = policy.weights[user], policy.off_share[:, None]
        on, off, total = weights * (1 - off_share), weights * off_share, 0
        for arm in week:
            if arm >= 0:
                total += priced.LEAST_PRICE * (on + off).sum()
                on = on * (1 - policy.rates[:, arm])
            switched = (1 - np.exp(-1 / 5)) * (off_share * (on + off) - off)
            on, off = on - switched, off + switched
        return total + (on + off).sum()

    weeks = np.full((60, 3), -1)
    weeks[plan["user"], plan["date"].cat.codes] = pd.Index(SLOTS).get_indexer(plan["arm"])
    every = np.array(
        [[loss(user, x) for x in product([-1, *arms], repeat=3)] for user in range(60)]
    )
    excess = [loss(user, week) for user, week in enumerate(weeks)] - every.min(axis=1)
    assert excess.mean() < 0.005
    assert (np.median(every, axis=1) - every.min(axis=1)).mean() > 0.1


def test_propensities_under_lines_make_weighted_counts_unbiased():
    policy = Informed(SLOTS, variety=1e-6)  # so that every user has the same chances
    plan = policy.choose(range(2000), start=MONDAY, schedule=(1,), lines=700)
    shares = plan["arm"].value_counts(normalize=True)
    common = shares.index[shares > 0.1]
    assert len(common) > 2
    np.testing.assert_allclose(
        (1 / plan["propensity"]).groupby(plan["arm"]).sum()[common], 2000, 0.15
    )


def test_leaning_gives_the_hardest_to_reach_more_of_a_budget():
    policy = Informed(SLOTS)
    ease = np.einsum("ukc,k,c->u", policy.weights, 1 - policy.off_share, policy.rates.mean(1))[:600]
    hardest = np.flatnonzero(ease < np.quantile(ease, 0.2))
    plans = [policy.choose(range(600), **WEEK, budget=1100, lean=lean) for lean in (0, 3)]
    even, leaning = (dialled(plan)[plan["user"].isin(hardest)].sum() for plan in plans)
    assert leaning > 1.1 * even


def test_a_forecasts_interval_matches_simulated_weeks():
    plan = Informed(SLOTS).choose(range(400), **WEEK, budget=900)
    table = plan.pivot(index="user", columns="attempt", values="expected").to_numpy()
    answers = np.random.default_rng(0).random((4000, *table.shape)) < table
    calls = (~np.isnan(table) & (answers.cumsum(axis=2) == answers)).sum(axis=(1, 2))
    seen = np.quantile([answers.any(axis=2).sum(axis=1), calls], [0.5, 0.05, 0.95], axis=1)
    np.testing.assert_allclose(forecast(plan), seen.T, rtol=0.005)


def test_the_file_has_dates_and_times_as_a_dialler_reads_them(tmp_path):
    policy = Uniform(["late", "18:00"])
    plan = policy.choose(["a"], start=MONDAY, schedule=[3], slot_times={"late": "21:30"})
    write_plan(plan, tmp_path / "plan.csv")
    rows = [line.split(",")[:5] for line in (tmp_path / "plan.csv").read_text().splitlines()]
    assert rows[1:] == [["a", "1", "18:00", MONDAY, "18:00"], ["a", "2", "late", MONDAY, "21:30"]]


@both
def test_nobody_to_call_gives_an_empty_plan(kind):
    plan = kind(SLOTS).choose([], **WEEK, budget=10)
    assert plan.empty
    assert {"date", "time"} < set(plan)
    assert not forecast(plan).to_numpy().any()


def test_part_of_a_request_has_its_share_of_the_limits():
    request = Uniform(SLOTS).request(range(100), **WEEK, budget=250, lines=52)
    part = request.part(np.arange(100) < 20)
    assert (len(part.asked), part.calendar.budget, part.calendar.lines[0]) == (20, 50, 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 99}, "100 users need a budget of 100 or more"),
        ({"lines": 3}, "room for 84 calls.*give those slots 4 lines or more"),
        ({"lines": dict.fromkeys(SLOTS, 0)}, r"user 0 \(and 99 more\) has no slot"),
        ({"lines": {"noon": 5}}, "unknown arm 'noon'"),
        ({"start": "03/02/2026"}, "start must be a date, written as in 2026-03-02"),
        ({"start": "9999-12-30", "timezone": "Asia/Kolkata"}, "start must be in the years"),
        ({"start": None}, "schedule needs start"),
        ({"schedule": (5, 5)}, "1 to 9 attempts"),
        ({"schedule": "3,2"}, "must list each day's attempts"),
        ({"attempts": 2}, "attempts or schedule, not both"),
        ({"capacity": {SLOTS[0]: 5}}, "limit its calls with lines"),
        ({"rest_days": ["S"]}, "a rest day must be a day of the week"),
        ({"slot_times": {SLOTS[0]: "22:00-02:00"}}, "needs to know the times of arm"),
        ({"budget": float("nan")}, "budget must be a number"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(options, message):
    with pytest.raises(InputError, match=message):
        Uniform(SLOTS).request(range(100), **(WEEK | options))


def test_the_lines_that_an_error_asks_for_are_enough():
    assert Uniform(SLOTS).choose(range(100), **WEEK, lines=4)["user"].nunique() == 100


def test_a_plan_keeps_the_spelling_that_was_asked_for():
    policy, typed, plain = ShrunkBeta(SLOTS), "+91 98765 43210", "+919876543210"
    policy.update(pd.DataFrame({"user": [plain] * 50, "arm": SLOTS[2], "reward": 1}))
    plan = policy.choose([typed], allowed=pd.DataFrame({SLOTS[2]: False}, index=[plain]))
    assert plan["user"].tolist() == [typed]
    assert plan["arm"][0] != SLOTS[2]
    assert policy.choose([typed])["arm"][0] == SLOTS[2]
    with pytest.raises(InputError, match="are one person"):
        policy.choose([typed, plain])
