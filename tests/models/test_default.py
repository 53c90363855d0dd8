"""Which model the default stands for."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import OrderedCalls
from bayes_collab.models.default import chosen_model

CALLS, MIXTURE = bc.CallRegression(), bc.HierarchicalMixture()


def rounds(hours, *, apart=168, stops=True, users=60, count=8, seed=0):
    """Each round has a call at each of these hours, in a slot that moves it by up to ten more."""
    rng, (user, number, attempt) = (
        np.random.default_rng(seed),
        np.indices((users, count, len(hours))).reshape(3, -1),
    )
    arm = rng.integers(3, size=len(user))
    offset = pd.to_timedelta(
        apart * number + np.take(hours, attempt) + 5 * arm * (len(hours) == 1), "h"
    )
    log = pd.DataFrame(
        {
            "user": user,
            "arm": arm,
            "reward": 1 * (rng.random(len(user)) < 0.4),
            "attempt": attempt + 1,
        }
    )
    log["time"] = pd.Timestamp("2026-01-05 09:00") + offset
    answers = log.groupby([user, number])["reward"].cumsum() - log["reward"]
    return log[(answers == 0) | (not stops)]


def choice(log, model=bc.DefaultModel(), **options):  # noqa: B008
    counts = Counts.of(log)
    calls = OrderedCalls.of_log(log, counts.users, counts.arms)
    return chosen_model(model, replace(Observations.of(counts), ordered=calls), **options)


FORMS = {
    "times": lambda log: log.drop(columns="attempt"),
    "dates": lambda log: log.drop(columns="attempt").assign(time=log["time"].dt.normalize()),
    "attempts": lambda log: log.drop(columns="time"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("design", "wanted"),
    [
        ({"hours": [0, 2, 4]}, CALLS),
        ({"hours": [0, 24, 48]}, CALLS),
        ({"hours": [0, 3, 6], "apart": 24, "stops": False}, CALLS),
        ({"hours": [0]}, MIXTURE),
        ({"hours": [0], "apart": 24}, MIXTURE),
    ],
    ids=["retries", "next-day retries", "prompts", "weekly", "daily"],
)
def test_retries_and_close_calls_get_the_call_model(form, seed, design, wanted):
    found = choice(FORMS[form](rounds(**design, seed=seed)))
    assert found.model == wanted and found.reason


def test_a_stray_second_call_or_a_log_with_no_order_gets_the_mixture():
    log = rounds([0])
    assert (
        choice(pd.concat([log, log[:3].assign(time=log["time"] + pd.Timedelta("1h"))])).model
        == MIXTURE
    )
    assert choice(rounds([0, 2])[["user", "arm", "reward"]]).model == MIXTURE


def test_settings_carry_over_and_a_named_model_stands():
    model = bc.DefaultModel(5, arm_logit={0: 1.0}, kappa=(5, 1))
    assert choice(rounds([0, 2]), model).model == bc.CallRegression(rank=5, arm_logit={0: 1.0})
    assert choice(rounds([0]), model).model == bc.HierarchicalMixture(
        5, arm_logit={0: 1.0}, kappa=(5, 1)
    )
    assert choice(rounds([0, 2]), MIXTURE) == (MIXTURE, None, False)


def test_a_first_calendar_comes_from_the_call_model_and_its_choice_never_flips_back(tmp_path):
    policy, times = bc.ThompsonSampling(range(3)), {arm: f"{9 + 5 * arm}:00" for arm in range(3)}
    plan = policy.choose(range(90), start="2025-12-01", slot_times=times)
    assert policy.posterior.fit.settings.model == CALLS
    assert plan["arm"].value_counts().min() > 15
    first = rounds([0, 2], count=1)
    policy.update(first.assign(time=first["time"] - pd.Timedelta(weeks=1)))
    policy.choose([0])
    policy.save(tmp_path)
    policy = bc.load(tmp_path)
    policy.update(rounds([0], count=25))
    policy.choose([0])
    assert (
        policy.verdict.notes[-1]
        == "The default model is CallRegression, as this programme has had retries."
    )
