from dataclasses import dataclass
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from bayes_collab.planning.gain import expected_gain
from bayes_collab.policies.baselines import ShrunkBeta

ARMS = ["08h00-10h00", "12h00-14h00", "18h00-20h00"]
USERS = pd.RangeIndex(3000)
# Two people in three answer in the morning, and the third in the evening.
TRUTH = np.array([[0.7, 0.2, 0.1], [0.7, 0.2, 0.1], [0.1, 0.2, 0.9]])[USERS % 3]


class KnownRates:
    """Independent calls at known rates, of which each miss in a slot halves the next."""

    block = 700

    def belief(self, users, failed):
        return SimpleNamespace(mean=TRUTH[users] / 2.0**failed)


@dataclass
class Halving:
    rates: np.ndarray  # users x arms

    def chance(self, arm, minute):
        return np.take_along_axis(self.rates.T, arm, 0)

    def after_miss(self, arm, minute):
        return Halving(self.rates / (1 + (np.arange(3) == arm.T)))


class KnownDays(KnownRates):
    def plan_start(self, users, minute):
        return SimpleNamespace(expected=Halving(TRUTH[users]))


def gain_under(rates, **options):
    policy = ShrunkBeta(ARMS)
    request = policy.request(USERS, **options)
    plan = policy.plan(request, policy.fit(request)).rows
    plan["arm"] = np.take(ARMS, TRUTH.argmax(axis=1)[plan["user"]])
    return expected_gain(rates, slice(None), "pickup", request, plan)


def delivered(first, second):
    rows = np.arange(len(TRUTH))
    again = TRUTH[rows, second] / np.where(np.equal(first, second), 2, 1)
    return 1 - ((1 - TRUTH[rows, first]) * (1 - again)).mean()


@pytest.mark.parametrize(
    ("rates", "options"),
    [(KnownRates(), {"attempts": 2}), (KnownDays(), {"start": "2026-03-02", "schedule": (1, 1)})],
)
def test_the_rivals_are_those_found_by_trying_every_schedule(rates, options):
    found, best = gain_under(rates, **options), TRUTH.argmax(axis=1)
    every = [delivered(*pair) for pair in product(range(3), repeat=2)]
    assert found.planned == pytest.approx(delivered(best, best), abs=0.005)
    assert found.single == pytest.approx(max(every), abs=0.005)
    assert found.random == pytest.approx(np.mean(every), abs=0.015)
    assert sorted(found.schedule) == [ARMS[0], ARMS[2]]


def test_the_rivals_keep_to_the_allowed_slots():
    allowed = pd.DataFrame({ARMS[1]: False}, USERS)
    found = gain_under(KnownRates(), allowed=allowed)
    assert found.random == pytest.approx(TRUTH[:, [0, 2]].mean(), abs=0.005)
    assert found.single == pytest.approx(0.5, abs=0.02)
