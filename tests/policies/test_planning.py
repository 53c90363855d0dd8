import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayes_collab.errors import InputError
from bayes_collab.planning.scores import Scorer, Scores, choice_probabilities, fixed_scorer
from bayes_collab.policies.base import BasePolicy

COLUMNS = ["user", "attempt", "arm", "expected", "propensity", "source"]
ARMS = ["a", "b", "c"]
USERS = 6000


class Scripted(BasePolicy):
    """Gives every user the same draws."""

    def __init__(self, draws, **rule):
        super().__init__(ARMS)
        self.draws, self.rule, self.fits = np.array(draws, np.float32), rule, 0

    def _scorer(self, request):
        self.fits += 1

        def score(rows, failed, rng):
            draws = self.draws[:, None] - 10 * failed
            return Scores(draws, np.tile([0.1, 0.2, 0.3], (len(failed), 1)), **self.rule)

        return Scorer(score, "script", block=700)


def assert_shares(plan, chances):
    for arm, chance in zip(ARMS, chances, strict=True):
        chosen = plan[plan["arm"] == arm]
        assert abs(len(chosen) - len(plan) * chance) <= 4 * np.sqrt(len(plan) * chance)
        np.testing.assert_allclose(chosen["propensity"], chance, rtol=1e-5)


@pytest.mark.parametrize("capacity", [None, {"a": USERS - 1}])
@pytest.mark.parametrize(
    ("draws", "rule", "chances"),
    [
        ([[3, 1, 2], [3, 1, 2], [0, 1, 2], [0, 5, 2]], {}, [1 / 2, 1 / 4, 1 / 4]),
        ([[1, 1, 0], [0, 1, 0]], {}, [1 / 4, 3 / 4, 0]),
        ([2 * np.log([1, 2, 5])], {"temperature": 2}, [1 / 8, 2 / 8, 5 / 8]),
        ([[0, 0, 1]], {"epsilon": 0.3}, [0.1, 0.1, 0.8]),
    ],
)
def test_propensities_are_the_chances_of_the_choices(draws, rule, chances, capacity):
    assert_shares(Scripted(draws, **rule).choose(range(USERS), capacity=capacity), chances)


@pytest.mark.parametrize("how", ["allowed", "retired", "no capacity"])
def test_propensities_are_among_the_open_arms(how):
    policy = Scripted([[0, 1, 9]], epsilon=0.5)
    options = {
        "allowed": {"allowed": pd.DataFrame({"c": False}, range(USERS))},
        "no capacity": {"capacity": {"c": 0}},
    }.get(how, {})
    if how == "retired":
        policy.retire_arms(["c"])
    assert_shares(policy.choose(range(USERS), **options), [0.25, 0.75, 0])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from([1, 3, 300]), st.integers(1, 5), st.sampled_from([2, 10**6]), st.integers(0))
def test_probabilities_match_a_count_by_hand(draws, arms, values, seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(values, size=(draws, 4, arms))
    allowed = rng.random((4, arms)) < 0.7
    allowed[:, rng.integers(arms)] = True
    counted = np.zeros((4, arms))
    for draw, user in np.ndindex(draws, 4):
        row = np.where(allowed[user], scores[draw, user], -1)
        counted[user] += (row == row.max()) / (row == row.max()).sum() / draws
    np.testing.assert_allclose(choice_probabilities(Scores(scores, counted), allowed), counted)


def test_a_plan_keeps_ids_and_order_and_retries_know_the_failures():
    plan = Scripted([[1, 3, 2]]).choose([7, "007", "7"], attempts=4)
    assert list(plan) == COLUMNS
    assert plan["user"].tolist() == [7] * 4 + ["007"] * 4 + ["7"] * 4
    assert plan["attempt"].tolist() == [1, 2, 3, 4] * 3
    assert plan["arm"].tolist() == list("bcab") * 3
    np.testing.assert_allclose(plan["expected"][:4], [0.2, 0.3, 0.1, 0.2])
    assert set(plan["source"]) == {"script"}


def test_no_users_give_an_empty_plan_without_a_fit():
    policy = Scripted([[1, 2, 3]])
    plan = policy.choose([], attempts=3, allowed=pd.DataFrame(), capacity={"a": 1})
    assert (list(plan), len(plan), policy.fits) == (COLUMNS, 0, 0)


def test_only_a_false_forbids():
    allowed = pd.DataFrame({"c": [False, False], "b": [True, False]}, ["x", "stranger"])
    assert Scripted([[1, 2, 3]]).choose(["y", "x"], allowed=allowed)["arm"].tolist() == ["c", "b"]


def test_capacity_holds_on_each_attempt_and_hides_the_propensities():
    capacity = {"a": 500, "b": 500, "c": 600}
    allowed = pd.DataFrame({"a": False, "b": False}, range(550))
    plan = Scripted([[1, 2, 3]]).choose(range(1500), attempts=3, allowed=allowed, capacity=capacity)
    assert (pd.crosstab(plan["attempt"], plan["arm"]) <= pd.Series(capacity)).all(axis=None)
    assert set(plan["arm"][plan["user"] < 550]) == {"c"}
    assert plan["propensity"].isna().all()


def test_a_limit_that_might_have_bound_hides_the_propensities_too():
    plan = Scripted([[0, 0, 0]]).choose(range(300), capacity={"a": 125})
    assert (plan["arm"] == "a").sum() < 125
    assert plan["propensity"].isna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attempts": 10}, "from 1 to 9"),
        ({"allowed": pd.DataFrame(False, [2], ARMS)}, "user 2 has no arm"),
        ({"allowed": pd.DataFrame({"z": [True]})}, "unknown arm 'z'"),
        ({"allowed": pd.DataFrame({"a": [True, None]})}, "None for user 1 and arm 'a'"),
        ({"allowed": pd.DataFrame({"a": ["no"]})}, "True or False"),
        ({"allowed": pd.DataFrame({"a": [False]}, ["1"])}, "user 1 under another type"),
        ({"allowed": pd.DataFrame({"a": False}, [1, 1])}, "listed twice"),
        ({"allowed": np.ones((3, 3), bool)}, "DataFrame"),
        ({"capacity": {"z": 1}}, "unknown arm 'z'"),
        ({"capacity": {"a": -1}}, "capacity of arm 'a'"),
        ({"capacity": 5}, "must map arms"),
        ({"capacity": {"a": 1, "b": 1, "c": 0}}, "3 users .* room for 2 "),
    ],
)
def test_a_bad_request_is_refused_before_any_fit(options, message):
    policy = Scripted([[1, 2, 3]])
    with pytest.raises(InputError, match=message):
        policy.choose([1, 2, 3], **options)
    assert policy.fits == 0


@pytest.mark.parametrize("capacity", [None, {"a": 1}])
def test_a_nan_score_never_becomes_a_plan(capacity):
    with pytest.raises(FloatingPointError):
        Scripted([[1, np.nan, 3]]).choose([1, 2], capacity=capacity)


def test_point_estimates_move_on_to_a_close_runner_up_only():
    scorer = fixed_scorer(np.array([[0.6, 0.55], [0.6, 0.2]]), "fixed")
    scores = scorer.score(slice(0, 2), np.array([[1, 0], [1, 0]], np.int8), None)
    np.testing.assert_allclose(scores.draws[0], [[0.5, 0.55], [0.5, 0.2]])
