import copy
import io
import json
import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayes_collab import InputError, RealBandit
from bayes_collab.data.counts import Counts
from bayes_collab.history import CallHistory
from bayes_collab.policies.real import AlternatingEstimator, ConvexEstimator
from bayes_collab.policies.real.memory import Memory
from bayes_collab.policies.savable import Snapshot

ARMS = list("abcdef")
TRUTH = np.random.default_rng(0).normal(size=(6, 2)) @ np.random.default_rng(1).normal(size=(2, 5))
USERS = [*range(100), *map(str, range(20))]
RATES = np.where(np.arange(6) == np.arange(len(USERS))[:, None] % 3, 0.85, 0.15)
VARIANTS = ["practical", "published"]


def play(policy, rounds, one_hot=False, units=1.0, reward_unit=1.0):
    plans = []
    for now in rounds:
        rng = np.random.default_rng([now, 9])
        x = rng.normal(size=(len(USERS), 5))
        features = None if one_hot else x * units
        plan = policy.choose(USERS, features=features)
        arm = pd.Index(ARMS).get_indexer(plan["arm"])
        if one_hot:
            plan["mean"] = RATES[np.arange(len(x)), arm]
            plan["reward"] = (rng.random(len(x)) < plan["mean"]).astype(int)
        else:
            plan["reward"] = ((TRUTH[arm] * x).sum(axis=1) + rng.normal(size=len(x))) * reward_unit
        policy.update(plan[["user", "arm", "reward"]], features=features)
        plans.append(plan)
    return pd.concat(plans, ignore_index=True)


def trained(one_hot=False, **options):
    policy = RealBandit(ARMS, rank=2, **options)
    play(policy, range(3), one_hot)
    return policy


def test_forced_pulls_follow_the_rule():
    rho, shift = 40, 40 * math.log(40)
    plans = play(RealBandit(ARMS, rank=2, rho=rho), range(24))
    steps = np.arange(1, len(plans) + 1)
    rule = np.where(steps <= 2 * shift, 1, rho / (steps - shift + 1))
    forced = (plans["source"] == "forced").to_numpy()
    assert forced[:240].all()
    for span in (slice(240, 600), slice(600, None)):
        assert abs(forced[span].sum() - rule[span].sum()) < 3.5 * math.sqrt(rule[span].sum())
    shares = plans["arm"][forced].value_counts()
    assert (abs(shares - forced.sum() / 6) < 3.5 * math.sqrt(forced.sum() / 6)).all()


@pytest.mark.parametrize("variant", VARIANTS)
def test_propensities_are_the_frequencies_and_forced_pulls_are_uniform(variant):
    policy, size = trained(variant=variant, rho=300), 12_000
    policy.retire_arms(["a"])
    allowed = pd.DataFrame(True, index=range(size), columns=ARMS).assign(b=False)
    plan = policy.choose(range(size), features=np.ones((size, 5)), allowed=allowed)
    by_arm = plan.groupby("arm")["propensity"]
    assert list(by_arm.groups) == list("cdef")
    assert by_arm.first().sum() == pytest.approx(1)
    assert by_arm.first().max() > 0.5
    np.testing.assert_allclose(by_arm.size() / size, by_arm.first(), atol=4 * 0.5 / size**0.5)
    forced = plan["arm"][plan["source"] == "forced"].value_counts()
    np.testing.assert_allclose(forced / size, by_arm.first().min(), atol=4 * 0.3 / size**0.5)


def test_published_algorithm_splits_by_time_and_filters_on_the_forced_pulls():
    estimator, rng = ConvexEstimator(strength=0.1), np.random.default_rng(0)
    options = {"variant": "published", "estimator": estimator, "noise": 1, "rho": 15, "gap": 0.5}
    policy = RealBandit(ARMS, rank=2, **options)
    x = rng.normal(size=(600, 5))
    log = policy.choose(range(600), features=x)
    arm = pd.Index(ARMS).get_indexer(log["arm"])
    is_forced = (log["source"] == "forced").to_numpy()
    # Free pulls tell another story, so that the two estimates disagree.
    log["reward"] = (TRUTH[np.where(is_forced, arm, 5 - arm)] * x).sum(axis=1)
    policy.update(log[["user", "arm", "reward"]], features=x)

    def algorithm_one(rows):
        early, late = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        base = estimator.estimate(log.iloc[early], features=x[early], noise=1)
        basis, own = np.linalg.svd(base)[2][:2].T, [late[arm[late] == one] for one in range(6)]
        fits = [np.linalg.lstsq(x[one] @ basis, log["reward"].iloc[one])[0] for one in own]
        return x @ basis @ np.transpose(fits)

    rough, fine = algorithm_one(np.flatnonzero(is_forced)), algorithm_one(np.arange(600))
    is_candidate = rough >= (rough.max(axis=1) - 0.25 * np.linalg.norm(x, axis=1))[:, None]
    expected = np.array(ARMS)[np.where(is_candidate, fine, -np.inf).argmax(axis=1)]
    plan = policy.choose(range(600), features=x)
    is_free = plan["source"] == "estimate"
    assert (plan["arm"] == expected)[is_free].all()
    assert (expected != np.array(ARMS)[fine.argmax(axis=1)]).mean() > 0.3


def test_defaults_do_not_depend_on_the_units_of_features_or_rewards():
    plain = play(RealBandit(ARMS, rank=2), range(4))
    units = np.array([1e5, 1, 1e-4, 30, 1])
    scaled = play(RealBandit(ARMS, rank=2), range(4), units=units, reward_unit=1e3)
    assert plain["arm"].equals(scaled["arm"])


@pytest.mark.parametrize(
    "options, least",
    [({}, 0.7), ({"estimator": AlternatingEstimator()}, 0.7), ({"variant": "published"}, 0.4)],
)
def test_one_hot_users_get_their_own_arms(options, least):
    plans = play(RealBandit(ARMS, rho=40, **options), range(16), one_hot=True)
    assert plans["mean"].tail(240).mean() > least  # the best arm for all gives 0.38
    assert plans["expected"].between(0, 1).all()


def pulls_held(policy):
    record, arrays = policy.snapshot()
    return Memory.restored(record["policy"], arrays).pulls.counts(policy.counts.arms)


@pytest.mark.parametrize("arms", [ARMS, ARMS[::-1]])
def test_the_ordered_pulls_follow_a_history_that_was_corrected_or_reslotted(arms):
    log = play(RealBandit(ARMS), range(3), one_hot=True)
    policy, revised = RealBandit(ARMS, variant="published"), CallHistory(arms)
    policy.update(log)
    revised.add(log.iloc[50:].assign(reward=log["reward"].iloc[50:].to_numpy()[::-1]))
    policy.observe(revised)
    kept = pulls_held(policy).for_users(revised.counts.users)
    assert pulls_held(policy).trials.sum() == len(log) - 50
    np.testing.assert_array_equal(kept.trials, revised.counts.trials)
    np.testing.assert_array_equal(kept.successes, revised.counts.successes)


def test_counts_and_logs_give_the_same_plan():
    log = play(RealBandit(ARMS), range(3), one_hot=True)
    from_log, from_counts = RealBandit(ARMS, rho=5), RealBandit(ARMS, rho=5)
    from_log.update(log)
    from_counts.update(Counts.of(log))
    assert from_log.choose([*USERS, "new"]).equals(from_counts.choose([*USERS, "new"]))
    published = RealBandit(ARMS, variant="published")
    published.update(Counts.of(log))
    kept = pulls_held(published).for_users(Counts.of(log).users)
    np.testing.assert_array_equal(kept.successes, Counts.of(log).successes)
    np.testing.assert_array_equal(kept.trials, Counts.of(log).trials)


def test_many_one_hot_users_take_little_memory_and_all_are_fitted():
    users, rng = pd.RangeIndex(150_000), np.random.default_rng(0)
    best = users.to_numpy() % 2
    trials = np.full((len(users), 6), 4, np.int32)
    successes = (4 * (rng.random(trials.shape) < 0.02)).astype(np.int32)
    successes[users, best] = 4
    policy = RealBandit(ARMS, rank=1, estimator=AlternatingEstimator())
    policy.update(Counts(users, pd.Index(ARMS), trials, successes))
    tracemalloc.start()
    plan = policy.choose(users)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * trials.size
    assert (plan["arm"] == np.array(ARMS)[best]).mean() > 0.97


def test_a_failed_call_moves_the_retry_and_capacity_holds():
    policy = trained(one_hot=True, rho=2)
    plan = policy.choose(USERS, attempts=9)
    assert plan[plan["source"] == "estimate"].groupby("user")["arm"].nunique().min() > 1
    limited = policy.choose(USERS, attempts=2, capacity=dict.fromkeys(ARMS, 20))
    assert (limited.groupby(["attempt", "arm"]).size() == 20).all()
    assert limited["propensity"].isna().all()


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"variant": "published", "gap": 0.5}, {"estimator": ConvexEstimator(), "gap": 1}],
)
def test_three_rounds_a_restore_and_three_more_equal_six(options, one_hot):
    straight, first = (trained(one_hot, rho=20, **options) for _ in range(2))
    x = None if one_hot else np.ones((len(USERS), 5))
    for policy in (straight, first):
        awaited = policy.choose(USERS, features=x).assign(reward=1)
    saved, arrays = first.snapshot()
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    file.seek(0)
    snapshot = Snapshot(json.loads(json.dumps(saved, allow_nan=False)), dict(np.load(file)))
    second = RealBandit.restored(first.history, snapshot)
    for policy in (straight, second):
        policy.update(awaited, features=x)
    plans = (play(policy, range(3, 6), one_hot) for policy in (straight, second))
    pd.testing.assert_frame_equal(*plans, check_exact=True)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("one_hot", [False, True])
def test_forgetting_users_equals_never_seeing_them(variant, one_hot):
    rng = np.random.default_rng(0)
    x, log = rng.normal(size=(360, 5)), play(RealBandit(ARMS), range(3), one_hot)
    kept = ~log["user"].isin(USERS[:30]).to_numpy()
    forgetful, ignorant = (RealBandit(ARMS, variant=variant, rho=2) for _ in range(2))
    forgetful.update(log, features=None if one_hot else x)
    ignorant.update(log[kept], features=None if one_hot else x[kept])
    features = None if one_hot else x[:120]
    forgetful.choose(USERS[:30], features=None if one_hot else x[:30])
    forgetful.forget(USERS[:30])
    planned = copy.deepcopy(forgetful).choose(USERS, features=features)["user"]
    assert [user for user in planned if isinstance(user, int)] == USERS[30:100]
    forgetful.readmit(USERS[:30])
    forgetful.rewind(ignorant.checkpoint())
    assert forgetful.snapshot().record == ignorant.snapshot().record
    assert forgetful.choose(USERS, features=features).equals(
        ignorant.choose(USERS, features=features)
    )


def test_a_new_arm_is_learnt_at_once_and_coefficients_keep_their_names():
    policy, x = trained(rho=30), np.random.default_rng(5).normal(size=(20, 5))
    policy.add_arms(["new"])
    log = pd.DataFrame({"user": "u", "arm": "new", "reward": x @ (TRUTH[0] - TRUTH[1])})
    policy.update(log, features=pd.DataFrame(x, columns=list("vwxyz")))
    found = policy.coefficients()
    assert (found.index.tolist(), found.columns.tolist()) == ([*ARMS, "new"], list("vwxyz"))
    error = np.linalg.norm(found.loc["new"] - (TRUTH[0] - TRUTH[1]))
    assert error < 0.25 * np.linalg.norm(TRUTH[0] - TRUTH[1])
    with pytest.raises(InputError, match="'z' where it had 'v'"):
        policy.choose([1], features=pd.DataFrame(x[:1], columns=list("zwxyv")))


@pytest.mark.parametrize(
    "change, features, message",
    [
        ({}, None, "learnt from 5 features"),
        ({}, np.ones((2, 4)), "5 columns before"),
        ({}, np.ones((3, 5)), "each of the 2"),
        ({}, np.ones(2), "shape"),
        ({}, [[1] * 5, [np.nan] * 5], "row 2 has nan"),
        ({}, pd.DataFrame([["north"] * 5] * 2), "real numbers"),
        ({"reward": [1, np.inf]}, np.ones((2, 5)), "row 2 has inf"),
        ({"arm": ["a", "z"]}, np.ones((2, 5)), "unknown arm 'z'"),
        ({"user": [1, None]}, np.ones((2, 5)), "needs an id"),
    ],
)
def test_a_bad_batch_changes_nothing(change, features, message):
    policy = trained()
    untouched = copy.deepcopy(policy)
    with pytest.raises(InputError, match=message):
        policy.update(
            pd.DataFrame({"user": [1, 2], "arm": "a", "reward": 1} | change), features=features
        )
    assert play(policy, range(2)).equals(play(untouched, range(2)))


def test_one_hot_users_cannot_be_mixed_with_features():
    policy = trained(one_hot=True)
    log = pd.DataFrame({"user": [1], "arm": "a", "reward": 0.5})
    with pytest.raises(InputError, match="one-hot"):
        policy.choose([1], features=np.ones((1, 5)))
    with pytest.raises(InputError, match="one-hot"):
        policy.update(log, features=np.ones((1, 5)))
    with pytest.raises(InputError, match="0 or 1"):
        policy.update(log)
    with pytest.raises(InputError, match="over 2 GiB"):
        RealBandit(ARMS).update(log, features=np.ones((1, 10_000)))


@pytest.mark.parametrize(
    "option",
    [{"rank": 0}, {"variant": "x"}, {"estimator": "x"}, {"rho": 1}, {"gap": -1}, {"noise": -1}],
)
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        RealBandit(ARMS, **option)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    arms=st.integers(1, 4),
    width=st.integers(0, 3),
    rows=st.integers(0, 12),
    variant=st.sampled_from(VARIANTS),
    estimator=st.sampled_from([AlternatingEstimator(), ConvexEstimator()]),
    noise=st.sampled_from([None, 0, 50]),
    seed=st.integers(0, 99),
)
def test_degenerate_data_gives_a_valid_plan(arms, width, rows, variant, estimator, noise, seed):
    rng = np.random.default_rng(seed)
    policy = RealBandit(
        range(arms), variant=variant, estimator=estimator, noise=noise, rho=2, gap=1
    )
    for _ in range(3):
        x = rng.integers(2, size=(rows, width)) * rng.integers(2, size=width) if width else None
        plan = policy.choose(range(rows), features=x)
        assert len(plan) == rows
        assert np.isfinite(plan["expected"]).all()
        assert ((plan["propensity"] > 0) & (plan["propensity"] <= 1)).all()
        policy.update(plan.assign(reward=rng.integers(1 + seed % 2, size=rows)), features=x)
