"""Two planners that pool their limits, on threads, against one planner of everyone."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pandas as pd
import pytest

from bayes_collab.evaluation.programme.world import SLOTS
from bayes_collab.planning.plan import forecast
from bayes_collab.planning.pooling import POOLS, borrowed, with_borrowed
from bayes_collab.policies.baselines import ShrunkBeta
from tests.planning.test_calendar import WEEK, Informed, dialled

USERS = 600


def regions():
    """The easiest people to reach, the hardest, and both together."""
    easy, hard, whole = (Informed(SLOTS) for _ in range(3))
    ordered = whole.weights[np.argsort(whole.weights[:, :, 2].sum(axis=1))]
    easy.weights, hard.weights = ordered[:USERS], ordered[-USERS:]
    whole.weights = np.concatenate([easy.weights, hard.weights])
    return easy, hard, whole


def pool(policies, limits, pools=POOLS, standing=(None, None)):
    """Each planner's request, and what it borrowed."""
    barrier, sent = Barrier(2, timeout=120), [None, None]

    def take_part(number):
        def summed(values):
            sent[number] = values
            barrier.wait()
            total = np.sum(sent, axis=0)
            barrier.wait()
            return total

        request = policies[number].request(range(USERS), **WEEK, **limits[number])
        scorer = policies[number].fit(request)
        return request, borrowed(request, scorer, pools, summed, standing=standing[number])

    with ThreadPoolExecutor(2) as threads:
        return list(zip(*threads.map(take_part, range(2)), strict=True))


def plans(policies, requests, amounts):
    return [
        policy.plan(with_borrowed(request, own), policy.fit(request)).frame()
        for policy, request, own in zip(policies, requests, amounts, strict=True)
    ]


def loads(plan):
    return dialled(plan).groupby([plan["date"].astype(str), plan["arm"]]).sum()


def test_a_pooled_budget_is_spent_as_one_planner_of_everyone_spends_it():
    *policies, whole = regions()
    requests, amounts = pool(policies, [{"budget": 1500}] * 2)
    found = [forecast(plan)["mean"] for plan in plans(policies, requests, amounts)]
    alone = whole.choose(range(2 * USERS), **WEEK, budget=3000)
    for own, (_, part) in zip(found, alone.groupby(alone["user"] >= USERS), strict=True):
        np.testing.assert_allclose(own, forecast(part)["mean"], rtol=0.02)
    assert amounts[1][0] > 200
    assert 2970 < sum(own["calls"] for own in found) <= 3000.01


@pytest.mark.parametrize("pools", [POOLS, ["budget"], ["lines"]])
@pytest.mark.parametrize("has_failed_gate", [False, True])
def test_pooled_limits_hold_in_all_and_the_others_in_each(pools, has_failed_gate):
    rng, policies = np.random.default_rng(2 * has_failed_gate), list(regions()[:2])
    if has_failed_gate:
        policies[0] = ShrunkBeta(SLOTS)
    budgets, lines = USERS * rng.uniform(1, 3, 2), rng.integers(25, 120, 2)
    limits = [{"budget": x, "lines": y} for x, y in zip(budgets, lines.tolist(), strict=True)]
    own = [loads(plan) for plan in plans(policies, *pool(policies, limits, pools))]
    assert sum(x.sum() for x in own) <= budgets.sum() + 0.01
    assert own[0].add(own[1], fill_value=0).max() <= lines.sum() + 0.01
    assert "budget" in pools or all(x.sum() <= y + 0.01 for x, y in zip(own, budgets, strict=True))
    assert "lines" in pools or all(x.max() <= y + 0.01 for x, y in zip(own, lines, strict=True))


def test_lines_go_to_the_only_region_that_can_use_them():
    allowed = pd.DataFrame(False, range(USERS), [SLOTS[0]])
    _, amounts = pool(regions()[:2], [{"lines": 60, "allowed": allowed}, {"lines": 60}], ["lines"])
    assert amounts[0][1] == -60 and amounts[1][1] >= 59


def test_everyone_keeps_a_call_when_the_pool_has_no_more():
    policies = regions()[:2]
    for plan in plans(policies, *pool(policies, [{"budget": USERS}] * 2)):
        assert plan["user"].tolist() == list(range(USERS))


def test_a_plan_that_stands_keeps_what_it_borrowed_and_the_other_gets_the_rest():
    policies, limits = regions()[:2], [{"budget": 1500, "lines": 90}] * 2
    _, first = pool(policies, limits)
    _, again = pool(policies, limits, standing=(None, first[1]))
    np.testing.assert_array_equal(again[1], first[1])
    np.testing.assert_allclose(again[0], -first[1])
