"""The call model under the default sampler and gate, against the simulated programme's truth."""

from dataclasses import replace

import arviz as az
import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer import Predictive

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.data.ordered import DAY, Outcome
from bayes_collab.elicitation import HardToReach, PickUp
from bayes_collab.evaluation.programme.world import SLOTS
from bayes_collab.inference import (
    compare,
    loo,
    predictive_check,
    prior_predictive,
    sample_prior,
    sequence_check,
)
from bayes_collab.models.calls.summary import Result
from bayes_collab.models.calls.terms import expit, weighed
from bayes_collab.models.rates import log_choose
from tests.models.calls.logs import fitted, programme

WEEK = {"start": "2026-03-02", "schedule": (3, 2, 2, 2)}


def test_intervals_hold_peoples_true_chances():
    _, world, post = fitted()
    assert post.verdict.passed and isinstance(post.fit.model, bc.CallRegression)
    assert "answer[0]" in post.verdict.table.index
    truth = world.first_call_chances.reindex(post.mean().index).dropna()
    low, high = post.interval(users=truth.index)
    assert 0.85 < ((low <= truth) & (truth <= high)).mean(axis=None) < 0.95
    assert np.corrcoef(post.mean(users=truth.index).stack(), truth.stack())[0, 1] > 0.65


def test_a_belief_has_the_moments_of_its_draws_and_falls_with_each_miss():
    post = fitted()[2]
    users, rng = post.fit.table.users[:30], np.random.default_rng(0)
    belief = post.fit.rates.belief(users)
    draws = belief.draws(4000, rng)
    np.testing.assert_allclose(draws.mean(axis=0), belief.mean, atol=0.02)
    np.testing.assert_allclose(draws.std(axis=0), belief.variance() ** 0.5, atol=0.02)
    failed = np.zeros((30, 7), int)
    failed[:, 2] = 2
    assert (post.fit.rates.belief(users, failed).mean < belief.mean)[belief.mean > 0.15].all()
    assert post.sd(users=["stranger"]).mean(axis=None) > 1.2 * post.sd().mean(axis=None)


def planned_calls(post):
    """Missed calls on two days, and the planner's chance for each."""
    users, monday = post.fit.table.users[:20], pd.Timestamp(WEEK["start"])
    first = int(monday.timestamp()) // 60
    state, rows = post.fit.rates.plan_start(users, first).drawn(1)[0], []
    for arm, minute in ((1, 620), (1, 680), (5, 1100), (2, DAY + 730), (6, DAY + 1210)):
        call = np.array([[arm]]), np.array([[first + minute]])
        time = monday + pd.Timedelta(minutes=minute)
        columns = {"user": users, "arm": SLOTS[arm], "time": time, "reward": 0}
        rows.append(pd.DataFrame(columns | {"chance": state.chance(*call)[0]}))
        state = state.after_miss(*call)
    return pd.concat(rows, ignore_index=True)


def under_first_draw(post):
    shared = {name: x[:1, :1] for name, x in post.fit.draws.shared.items()}
    generated = post.fit.draws.generated._replace(shared=shared, log_likelihood=np.zeros((1, 1)))
    draws = post.fit.draws._replace(shared=shared, generated=generated)
    start, end, usual, _, *rest = post.fit.observations.timing
    seen = replace(post.fit.observations, timing=(start, end, usual, 10**6, *rest))
    return bc.Posterior(replace(post.fit, draws=draws, observations=seen), post.verdict)


def test_a_plans_chances_are_those_of_the_model_for_the_same_calls():
    post = under_first_draw(fitted(statuses=False)[2])
    calls = planned_calls(post)
    np.testing.assert_allclose(post.predict(calls), calls["chance"], atol=1e-4)


def test_planned_misses_average_over_the_ways_that_they_could_be_logged():
    """Against every sequence of statuses, each weighed by the model's chance of it."""
    rates, monday = fitted()[2].fit.rates, int(pd.Timestamp(WEEK["start"]).timestamp()) // 60
    users, shape = (
        fitted()[1].people.index.intersection(rates.observations.users)[:100],
        rates.shape,
    )
    state = rates.plan_start(users, monday).expected
    people, mass, unreached = rates.people(users).with_mornings(), np.ones(100), np.ones(100)
    for arm, minute in (
        (1, 620),
        (3, 860),
        (5, 1100),
        (2, DAY + 730),
        (6, DAY + 1210),
        (1, 2 * DAY + 650),
    ):
        people.wait(np.full(len(mass), monday + minute))
        terms = people.terms(np.full(len(mass), arm), shape, rates.timing)
        answered, off = (expit(weighed(terms, state.weights[x])).ravel() for x in shape.sites)
        call = np.array([[arm]]), np.array([[monday + minute]])
        planned = state.chance(*call)[0]
        exact = (mass * answered).reshape(-1, 100).sum(axis=0) / mass.reshape(-1, 100).sum(axis=0)
        assert abs(np.average(planned - exact, weights=unreached)) < 0.005
        assert np.average(abs(planned - exact), weights=unreached) < 0.01
        state, unreached = state.after_miss(*call), unreached * (1 - planned)
        people = people.take(np.tile(np.arange(len(mass)), 2))
        kinds = np.repeat([Outcome.RANG_OUT, Outcome.UNREACHABLE], len(mass))
        people.call(np.full(len(kinds), arm), Result.of(kinds))
        mass = (mass * (1 - answered) * [1 - off, off]).ravel()


def test_held_out_calls_take_their_places_among_the_fitted_ones():
    log, _, post = fitted()
    whole = post.predict(log)
    some = log.sample(100, random_state=0)
    np.testing.assert_allclose(post.predict(some), whole[some.index], atol=1e-5)
    assert whole.mean() == pytest.approx(log["reward"].mean(), abs=0.005)
    untimed = log.drop_duplicates("user").drop(columns="time")
    means = post.mean().stack()[list(zip(untimed["user"], untimed["arm"], strict=True))]
    assert abs(post.predict(untimed).to_numpy() - means).mean() < 0.03


def test_archetypes_summarise_the_fitted_rates():
    post = fitted()[2]
    blends, profiles = post.memberships(), post.archetypes()["mean"].unstack()
    assert blends.shape[1] == 8 and blends.sum(axis=1).to_numpy() == pytest.approx(1)
    assert (blends @ profiles - post.mean()).stack().std() < 0.35 * post.mean().stack().std()


def test_a_saved_fit_answers_as_it_did(tmp_path):
    post = fitted()[2]
    post.save(tmp_path / "fit.nc")
    again = bc.load_posterior(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(again.sd(), post.sd())
    assert again.extend(50).fit.shape == (4, post.fit.shape[1] + 50)


def test_the_declared_model_simulates_its_observed_sites():
    fit = fitted()[2].fit
    calls = fit.model.inputs(fit.observations, fit.table.users)["calls"]
    hidden = {site: x._replace(outcome=None) for site, x in calls.items()}
    draws = {site: x[0, :20] for site, x in fit.draws.shared.items()}
    drawn = Predictive(fit.model, draws)(jax.random.key(0), calls=hidden)
    assert drawn["answered"].mean() == pytest.approx(calls["answer"].outcome.mean(), abs=0.01)


@pytest.mark.slow
def test_the_prior_predictive_follows_the_prior():
    def simulated(**beliefs):
        data = prior_predictive(2, model=bc.CallRegression(**beliefs), users=20, calls=1)
        return {name: float(x.mean()) for name, x in data["prior_predictive"].data_vars.items()}

    rare, common = (simulated(unreachable_share=x) for x in ((0.01, 0.03), (0.7, 0.8)))
    assert rare["unreachable"] < 0.05 < 0.25 < common["unreachable"]
    assert simulated(arm_logit=-2.0)["successes"] < 0.25 < 0.4 < rare["successes"]


@pytest.mark.slow
def test_it_is_checked_reported_and_compared(tmp_path):
    log, _, post = fitted()
    check = predictive_check(post)
    assert check.passed and "users with no success" in check.table.index
    post.report(tmp_path / "report.html")
    assert "two hours later" in (tmp_path / "report.html").read_text()
    data = post.to_arviz(log_likelihood=True, predictive=True, prior=True)
    assert data["posterior"]["answer"].sel(answer_dim_0="slot 0").shape == post.fit.shape
    assert az.loo(data, pointwise=True).pareto_k.max() < 0.7
    # Cells' scores add up to the calls' own, each given those before it.
    counts, chances = post.fit.table, post.predict(log)
    constant = log_choose(counts).sum()
    in_sample = np.log(np.where(log["reward"], chances, 1 - chances)).sum() + constant
    elpd, _, p_loo = loo(post).table.iloc[0, :3]
    assert elpd + p_loo == pytest.approx(in_sample, rel=0.005) and 20 < p_loo < 150
    mixture = bc.fit(log, model=bc.HierarchicalMixture())
    table = compare({"calls": post, "mixture": mixture}).table
    assert table.loc["mixture", "elpd_diff"] < -2 * table.loc["mixture", "diff_se"]


def test_simulated_logs_expose_weights_that_forget_who_is_who():
    post = fitted()[2]
    labels, shared = pd.Index(post.fit.model.labels()["answer"]), dict(post.fit.draws.shared)
    shared["answer"] = shared["answer"] * labels.str.startswith("slot")
    generated = post.fit.draws.generated._replace(shared=shared)
    blind = replace(post.fit, draws=post.fit.draws._replace(generated=generated))
    table = sequence_check(bc.Posterior(blind, post.verdict)).table
    assert not table.loc[["the spread of users' rates", "attempt 5"], "passed"].any()


def test_covariates_reach_a_newcomers_rates_and_calendar():
    rng, users = np.random.default_rng(0), 400
    user, attempt = np.indices((users, 12)).reshape(2, -1)
    arm, people = rng.integers(2, size=len(user)), pd.DataFrame({"shift": ["day", "night"] * 205})
    reward = rng.random(len(user)) < np.where(arm == user % 2, 0.7, 0.2)
    times = pd.Timestamp("2026-01-05 09:00") + pd.to_timedelta(168 * attempt + 9 * arm, "h")
    arms = ["09:00", "18:00"]
    log = pd.DataFrame({"user": user, "arm": np.take(arms, arm), "reward": reward, "time": times})
    policy = bc.ThompsonSampling(arms, model=bc.CallRegression())
    policy.update(log, covariates=people)
    plan = policy.choose(range(400, 410), start="2026-03-30")
    assert plan["arm"].tolist() == arms * 5
    effect = policy.posterior.effects().loc[("shift", "night", "18:00")]
    assert 0.1 < effect["low"] < 0.25 < effect["high"] + 0.01


def test_for_engagement_it_plans_the_slot_in_which_people_listen():
    log = programme(150, slot_effect=0.0)[0]
    chance = np.where(log["arm"] == SLOTS[4], 0.9, 0.15)
    log["engaged"] = log["reward"] * (np.random.default_rng(0).random(len(log)) < chance)
    policy = bc.ThompsonSampling(SLOTS, goal="engagement")
    policy.update(log)
    for plan in (policy.choose(range(100), start=WEEK["start"]), policy.choose(range(100))):
        assert (plan["arm"] == SLOTS[4]).mean() > 0.8
    means = policy.posterior.arm_summary()["mean"]
    assert policy.verdict.passed and means[SLOTS[4]] > 3 * means.drop(SLOTS[4]).mean()


def test_counts_with_no_order_still_inform_each_person():
    log = programme(200, 12, turnover=0.0)[0]
    is_old = log["time"] < "2026-03-16"
    policy = bc.ThompsonSampling(SLOTS)
    policy.update(Counts.of(log[is_old]))
    policy.update(log[~is_old])
    policy.choose(range(5))
    recent = log[~is_old].groupby("user")["reward"].agg(["size", "sum"])
    alike = recent.index[(recent["sum"] == 2) & (recent["size"] <= 6)]
    old = log[is_old].groupby("user")["reward"].mean()[alike]
    assert np.corrcoef(old, policy.posterior.mean(users=alike).mean(axis=1))[0, 1] > 0.6


def test_a_large_log_is_fitted_on_whole_people(monkeypatch):
    log, _, whole = fitted()
    monkeypatch.setattr(bc.CallRegression, "most_calls", len(log) // 2)
    post = bc.fit(log)
    assert "a random" in post.verdict.notes[0]
    alone = log["user"].isin(post.fit.fitted_users)
    assert (
        len(
            post.fit.model.inputs(post.fit.observations, post.fit.fitted_users)["calls"][
                "answer"
            ].outcome
        )
        == alone.sum()
    )
    assert np.corrcoef(post.mean().stack(), whole.mean().stack())[0, 1] > 0.95


def test_people_explore_by_their_own_uncertainty():
    rates, rng = fitted()[2].fit.rates, np.random.default_rng(0)
    known = rates.observations.users[rates.observations.successes.sum(axis=1) >= 7]
    tilts = [
        rates.plan_start(users, rates.timing.end + 3 * DAY).explored(1, rng).tilt.std()
        for users in (known, pd.RangeIndex(-50, 0))
    ]
    assert tilts[1] > 1.1 * tilts[0] > 0


@pytest.mark.slow
def test_its_prior_is_elicited_from_statements_or_an_earlier_log():
    model = bc.CallRegression()
    prior = bc.elicit(SLOTS, [PickUp(SLOTS[0], low=0.3, high=0.5)], model=model).model
    rates = sample_prior(SLOTS, model=prior).arm_summary().loc[SLOTS[0]]
    assert rates[["low", "high"]].tolist() == pytest.approx([0.3, 0.5], abs=0.015)
    with pytest.raises(bc.InputError, match="learns how people differ"):
        bc.elicit(SLOTS, [HardToReach(0.2)], model=model)
    log, _, post = fitted()
    learnt = bc.elicit(SLOTS, past=post, strength=200)
    assert isinstance(learnt.model, bc.DefaultModel)
    # Totals would give the rate of all attempts, which is far lower.
    assert learnt.implied["mean"].iloc[-1] > 1.3 * log["reward"].mean()


def test_chains_that_start_far_out_in_a_tail_come_back():
    log, _, post = fitted()
    far = bc.fit(log, init={"answer": 1.0, "unreachable": -1.0})
    assert far.verdict.passed
    assert abs(far.mean() - post.mean()).max(axis=None) < 0.03
