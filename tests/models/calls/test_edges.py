"""Logs at the edges of what the call model meets. Each must give a sound fit and a plan."""

import numpy as np
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.evaluation.programme.world import SLOTS
from tests.models.calls.logs import programme

LOG = programme(30, 3, statuses=False)[0]
WEEK = {"start": "2026-01-26", "schedule": (2, 1)}


def numbered(log):
    week = log["time"].dt.isocalendar().week
    return log.assign(attempt=log.groupby(["user", week]).cumcount() + 1).drop(columns="time")


LOGS = {
    "one call": [LOG[:1]],
    "nobody answers": [LOG.assign(reward=0)],
    "everyone answers": [LOG.assign(reward=1)],
    "one time for a whole batch": [
        LOG.assign(time=LOG["time"].dt.normalize() + pd.Timedelta("9h"))
    ],
    "dates alone": [LOG.assign(time=LOG["time"].dt.normalize())],
    "attempts alone": [numbered(LOG)],
    "no order": [LOG.drop(columns="time")],
    "attempts and then times": [numbered(LOG[:200]), LOG[200:]],
    "years ago": [LOG.assign(time=LOG["time"] - pd.Timedelta(weeks=150))],
    "a stray date": [LOG, LOG[:1].assign(time=pd.Timestamp("2026-11-02 09:00"))],
}


@pytest.mark.filterwarnings("ignore::bayes_collab.Notice")
@pytest.mark.parametrize("name", LOGS)
def test_it_fits_and_plans(name):
    policy = bc.ThompsonSampling(SLOTS, model=bc.CallRegression())
    for log in LOGS[name]:
        policy.update(log)
    plan = policy.choose(range(32), **WEEK)
    post, log = policy.posterior, pd.concat(LOGS[name])
    assert post.verdict.passed and plan["user"].nunique() == 32
    first = plan["expected"][plan["attempt"] == 1].mean()
    extremes = {"nobody answers": (0, 0.1), "everyone answers": (0.9, 1), "one call": (0.5, 0.8)}
    low, high = extremes.get(name, (0.15, 0.7))
    assert low < first < high and low < post.mean().mean(axis=None) < high
    assert np.isfinite(post.interval(draws=50)).all() and (post.sd() > 0).all(axis=None)
    assert post.predict(log).between(0, 1).all()
    assert post.memberships().notna().all(axis=None)
    assert len(policy.choose(range(32), attempts=3)) == 96


@pytest.mark.slow
@pytest.mark.parametrize(
    "arms", [["09:00"], [f"{x // 4}:{15 * (x % 4):02}" for x in range(32, 80)]], ids=len
)
def test_any_number_of_slots(arms):
    policy = bc.ThompsonSampling(arms)
    policy.update(LOG.assign(arm=np.random.default_rng(0).choice(arms, len(LOG))))
    assert policy.choose(range(32), **WEEK)["user"].nunique() == 32
    assert policy.verdict.passed and policy.posterior.best_arm_probability().shape[1] == len(arms)


@pytest.mark.slow
def test_weekend_slots_are_learnt_apart_and_new_slots_are_tried():
    arms = [f"{days}-{slot}" for days in ("weekday", "weekend") for slot in SLOTS[:2]]
    user, week, arm = np.indices((100, 4, 4)).reshape(3, -1)
    hours = pd.to_timedelta(168 * week + 120 * (arm // 2) + 9 + 2 * (arm % 2), "h")
    reward = np.random.default_rng(0).random(len(arm)) < np.take([0.6, 0.2, 0.2, 0.6], arm)
    columns = {"user": user, "arm": np.take(arms, arm), "reward": reward}
    policy = bc.ThompsonSampling(arms)
    policy.update(pd.DataFrame(columns | {"time": pd.Timestamp("2025-12-29") + hours}))
    for start, best in (("2026-01-30", arms[0]), ("2026-01-31", arms[3])):
        assert (policy.choose(range(100), start=start)["arm"] == best).mean() > 0.8
    policy.add_arms([new := f"weekday-{SLOTS[5]}"])
    policy.retire_arms(arms[:1])
    chosen = policy.choose(range(100), start="2026-01-30")["arm"]
    assert (chosen == new).mean() > 0.2 and arms[0] not in set(chosen)
