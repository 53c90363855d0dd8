"""Formulas on synthetic calls, against quadrature, maximum likelihood and the truth."""

from dataclasses import replace
from functools import cache

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.interpolate import BSpline
from scipy.special import expit, log_expit, logit, logsumexp, softmax

import bayes_collab as bc
from bayes_collab import inference, reports
from bayes_collab.elicitation import Effect, PickUp
from tests.models.calls.logs import programme

AGENTS = {"ann": 0.0, "bo": 0.8, "cy": -0.4}
DISTRICTS = dict(zip("abcdef", np.linspace(-1, 1, 6), strict=True))


@cache
def calls(users=400, weeks=15):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"district": rng.choice(list(DISTRICTS), users)})
    log = pd.DataFrame({"user": np.tile(people.index, weeks)})
    log = log.assign(
        arm=rng.choice(["am", "pm"], len(log)),
        agent=rng.choice(list(AGENTS), len(log), p=[0.15, 0.7, 0.15]),
        load=rng.uniform(0, 50, len(log)),
        time=pd.Timestamp("2026-01-05 09:00") + pd.to_timedelta(log.index // users * 7, "D"),
    )
    home = log["user"].map(people["district"]).map(DISTRICTS)
    log["truth"] = -0.5 + log["agent"].map(AGENTS) + home
    return log.assign(reward=(rng.random(len(log)) < expit(log["truth"])) * 1), people


@cache
def multilevel():
    log, people = calls()
    model = bc.CallRegression("(1 | agent) + (1 | district)", history=False)
    return bc.fit(log, model=model, covariates=people, sampler=bc.Laplace())


def test_the_verdict_says_when_varying_effects_rest_on_a_sample():
    (log, people), whole = calls(), multilevel()
    options = {"model": whole.fit.settings.model, "sampler": bc.Laplace(), "covariates": people}
    assert "sampled users alone" in bc.fit(log, max_users=300, **options).verdict.notes[-1]
    assert "sampled users alone" not in str(whole.verdict)


def test_calibration_does_not_pass_a_formula_that_it_never_saw():
    with pytest.raises(bc.InputError, match="formula cannot be calibrated"):
        inference.simulation_based_calibration(bc.CallRegression("(1 | user)"))


def quick(log, formula, **options):
    model = bc.CallRegression(formula, history=False, **options)
    return bc.fit(log, model=model, sampler=bc.Laplace(draws=500))


def draws_of(post, site):
    return post.to_arviz()["posterior"][site].stack(sample=["chain", "draw"])


def test_interactions_and_splines_agree_with_maximum_likelihood():
    log = calls()[0].drop(columns="time")
    post = quick(log, "C(agent) * arm + bs(load, df=4)")
    knots = np.pad(np.quantile(log["load"], [0, 0.5, 1]), 3, "edge")
    spline = BSpline.design_matrix(log["load"], knots, 3).toarray()[:, 1:]
    x = np.hstack([pd.get_dummies(log["agent"] + log["arm"], dtype=float), spline])
    signs = 2 * log["reward"].to_numpy() - 1
    best = optimize.minimize(lambda beta: -log_expit(signs * (x @ beta)).sum(), 0 * x[0]).x
    assert post.verdict.passed
    assert abs(post.predict(log) - expit(x @ best)).max() < 0.01
    bo = draws_of(post, "C(agent)").sel({"C(agent)_dim_0": "bo"})
    covariance = np.linalg.inv(x.T * (expit(x @ best) * expit(-x @ best)) @ x)
    assert bo.mean() == pytest.approx(best[2] - best[0], abs=0.02)
    assert bo.std() == pytest.approx(
        np.sum(covariance[::2, ::2][:2, :2] * [[1, -1], [-1, 1]]) ** 0.5, rel=0.1
    )


@pytest.mark.parametrize(
    ("sampler", "each"),
    [pytest.param(bc.Gibbs(draws=1000), 4, marks=pytest.mark.slow), (bc.Laplace(draws=1000), 60)],
)
def test_a_varying_intercepts_sd_agrees_with_quadrature(sampler, each):
    rng = np.random.default_rng(1)
    answers = rng.binomial(each, expit(rng.normal(-0.5, 0.6, 12)))
    log = pd.DataFrame({"user": np.repeat(range(12), each), "arm": "am"})
    log["reward"] = (log.index % each < answers[log["user"]]) * 1
    post = bc.fit(log, model=bc.CallRegression("(1 | user)", history=False), sampler=sampler)
    mu, sd, z = np.meshgrid(*(np.linspace(*x, 90) for x in ((-4, 3), (0.01, 4), (-5, 5))))
    by_user = stats.binom.logpmf(answers[:, None, None, None], each, expit(mu + sd * z))
    total = logsumexp(by_user - z**2 / 2, axis=-1).sum(axis=0)
    mu, sd = mu[..., 0], sd[..., 0]
    weights = softmax(total - sd**2 / 2 - mu**2 / (1.5**2 + 1.5**2) / 2)
    mean = (weights * sd).sum()
    found, spread = draws_of(post, "1|user_sigma"), (weights * (sd - mean) ** 2).sum() ** 0.5
    assert post.verdict.passed
    assert found.mean() == pytest.approx(mean, abs=0.1 * spread)
    assert found.std() == pytest.approx(spread, rel=0.1)


def test_effects_are_on_the_scale_of_pick_up():
    log, table = calls()[0], multilevel().effects(by_arm=False, level=0.999)
    for agent, own in AGENTS.items():
        given = expit(log["truth"] - log["agent"].map(AGENTS) + own).mean()
        row = table.loc["agent", agent]
        assert row["low"] < given - expit(log["truth"]).mean() < row["high"]
    assert table.loc["district", "effect"].is_monotonic_increasing
    assert len(reports.plot_effects(multilevel(), by_arm=False).axes) == 2
    assert len(reports.plot_effects(multilevel()).axes) == 2


def test_rates_assume_the_logs_average_call_and_the_persons_own_district():
    (log, people), post = calls(), multilevel()
    observed = log.groupby(log["user"].map(people["district"]))["reward"].mean()
    assert abs(post.mean().mean(axis=1) - people["district"].map(observed)).max() < 0.02
    assert "average call for agent" in repr(post.verdict)


def test_a_kept_column_that_never_changes_for_a_person_is_theirs_in_a_plan():
    log, people = calls()
    post = quick(log.join(people, on="user"), "district")
    truth = expit(log["truth"]).groupby(log["user"].map(people["district"])).mean()
    assert abs(post.mean().mean(axis=1) - people["district"].map(truth)).max() < 0.05
    # In midweek, calls come from the history without their columns.
    seen = post.fit.observations
    bare = replace(seen.ordered, columns=None)
    later = replace(post.fit, observations=seen.after(seen.table, bare, np.zeros(len(bare), bool)))
    assert bc.Posterior(later, post.verdict).mean().equals(post.mean())


def test_an_unseen_level_is_as_unsure_as_the_levels_differ():
    later = pd.DataFrame({"district": ["c", "new"]}, [1000, 1001])
    sd = multilevel().sd(users=later.index, covariates=later)["am"]
    assert sd[1000] < 0.03 and sd[1001] > 0.12
    log = calls()[0][:3].assign(user=0, agent=["cy", "zed", "bo"], arm="am")
    assert multilevel().predict(log).is_monotonic_increasing
    with pytest.raises(bc.InputError, match="'agent'"):
        multilevel().predict(log.drop(columns="agent"))


def test_a_new_groups_arms_vary_apart():
    (log, people), model = calls(100, 8), bc.CallRegression("(0 + arm | district)", history=False)
    post = bc.fit(log, model=model, covariates=people, sampler=bc.Laplace(draws=500))
    later = pd.DataFrame({"district": ["new"]}, [1000])
    effects = draws_of(post, "arm|district").to_pandas()
    am, pm = effects.loc[["am, (new)", "pm, (new)"]].to_numpy()
    slots = draws_of(post, "answer").to_numpy()
    best = post.best_arm_probability(users=[1000], covariates=later, draws=2000).loc[1000, "am"]
    assert best == pytest.approx((slots[0] + am > slots[1] + pm).mean(), abs=0.02)
    assert abs(np.corrcoef(am, pm)[0, 1]) < 0.15


@pytest.mark.parametrize("formula", ["district", "load"])
def test_the_logs_value_comes_before_a_covariates(formula):
    log, people = calls(100, 8)
    people = people.assign(load=np.arange(100.0))
    log = log.drop(columns="load").join(people, on="user")
    stale = people[50:].copy()
    stale[:10] = people[:10].to_numpy()
    stale.loc[1000] = people.loc[0]
    model = bc.CallRegression(formula, history=False)
    post = bc.fit(log, model=model, covariates=stale.infer_objects(), sampler=bc.Laplace(draws=500))
    np.testing.assert_allclose(post.mean(), quick(log, formula).mean(), atol=0.005)
    np.testing.assert_allclose(*post.mean(users=[0, 1000]).to_numpy(), atol=1e-6)


@pytest.mark.filterwarnings("ignore::bayes_collab.ConvergenceWarning")
@pytest.mark.parametrize("formula", ["day", "poly(day, 2)"])
def test_large_numbers_keep_their_last_digits(formula):
    log = calls(100, 8)[0].drop(columns="time")
    day = log["agent"].map({"cy": 1, "ann": 2, "bo": 3})
    small, large = (quick(log.assign(day=day + x), formula).effects() for x in (0, 20260100))
    assert large.index.unique("value").tolist() == ["20260101", "20260102", "20260103"]
    np.testing.assert_allclose(large, small, atol=0.005)


def test_a_large_logs_levels_are_those_of_the_users_who_are_fitted(monkeypatch):
    monkeypatch.setattr(bc.CallRegression, "most_calls", 240)
    fit = quick(calls(100, 8)[0], "(1 | user)").fit
    assert fit.terms["1|user"] == [*map(str, fit.fitted_users), "(new)"]


def test_a_saved_fit_predicts_and_is_checked_as_before(tmp_path):
    post, log = multilevel(), calls()[0][:50]
    post.save(tmp_path / "fit.nc")
    saved = bc.load_posterior(tmp_path / "fit.nc")
    assert saved.predict(log).equals(post.predict(log))
    assert inference.predictive_check(saved).passed
    assert inference.loo(saved, max_cells=100).table.equals(
        inference.loo(post, max_cells=100).table
    )


@pytest.mark.slow
def test_log_priors_and_outside_draws_are_on_the_natural_scale():
    post, (log, people) = multilevel(), calls()
    exported = post.to_arviz(prior=True, users=[0])
    samples = {name: x.to_numpy() for name, x in exported["posterior"].items()}
    expected = stats.halfnorm.logpdf(samples["1|agent_sigma"])
    np.testing.assert_allclose(exported["log_prior"]["1|agent_sigma"], expected, atol=1e-4)
    again = bc.Posterior.from_samples(samples, log, model=post.fit.asked, covariates=people)
    fits = (x.fit.draws.generated.log_likelihood for x in (post, again))
    np.testing.assert_allclose(*fits, atol=0.1)


def test_a_tight_prior_holds_its_coefficient():
    post = quick(calls()[0], "C(agent, ref='cy')", priors={"C(agent,ref='cy')[ann]": (-1, 0.001)})
    found = draws_of(post, "C(agent, ref='cy')").mean("sample").to_series()
    assert found["ann"] == pytest.approx(-1, abs=0.01) and found["bo"] > 0


def test_elicited_effects_hold_in_draws_from_the_prior():
    beliefs = [
        PickUp(low=0.29, high=0.31),
        Effect("agent[bo]", low=0.0, high=0.1),
        Effect("1 | district", low=-0.1, high=0.15, sure=0.8),
    ]
    prior = bc.elicit(["am", "pm"], beliefs, model=bc.CallRegression("agent + (1 | district)"))
    (mean, sd), (_, scale) = prior.model.priors.values()
    noise = np.random.default_rng(0).standard_normal((2, 100_000))
    bo, district = expit(logit(0.3) + np.array([mean + sd * noise[0], scale * noise.prod(axis=0)]))
    assert np.quantile(bo, [0.05, 0.95]) == pytest.approx([0.3, 0.4], abs=0.01)
    assert ((district > 0.2) & (district < 0.45)).mean() == pytest.approx(0.8, abs=0.02)
    assert prior.table["met"].tolist() == [True] * 3


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("voice", "'voice'.* --keep"),
        ("duration", "only after a call"),
        ("reward", "only after a call"),
        ("bs(agent)", "needs numbers"),
        ("log(load - 10)", "undefined where load"),
        ("C(load)", "over 500"),
        ("(1 | load)", "varying effects"),
        ("(bs(load) | agent)", "cannot vary"),
        ("C(agent, ref='zed')", "no call has the level"),
        ("time", "datetime"),
    ],
)
def test_a_formula_that_does_not_suit_the_log_is_refused(formula, message):
    with pytest.raises(bc.InputError, match=message):
        quick(calls()[0].assign(duration=1.0), formula)


def own(calls, summary):
    x = jnp.hstack([calls["arm"], calls["agent"], summary["reach"], summary["chance"]])
    return x @ numpyro.sample("beta", dist.Normal().expand([x.shape[1]]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda calls, summary: calls["voice"], "reads 'voice'"),
        (lambda calls, summary: calls["arm"], "log odds"),
        (lambda calls, summary: calls["load"] - calls["load"].mean(), "other calls"),
        (lambda calls, summary: numpyro.deterministic("x", calls["load"]), "records 'x'"),
    ],
)
def test_an_own_model_that_would_be_misread_is_refused(function, message):
    with pytest.raises(bc.InputError, match=message):
        bc.fit(calls()[0], model=bc.CallModel(function, formula="load"))


def slots_under(sd):
    """A model that reads the list `sd` each time that it runs."""

    def slots(calls, summary):
        return calls["arm"] @ numpyro.sample("beta", dist.Normal(0, sd[0]).expand([2]))

    return bc.CallModel(slots)


def test_an_own_models_prior_follows_a_variable_that_it_reads():
    model = slots_under(sd := [None])
    for sd[0] in (1.0, 0.1):
        prior = inference.sample_prior(2, model=model)
        assert float(draws_of(prior, "beta").std()) == pytest.approx(sd[0], rel=0.05)


@pytest.mark.slow
def test_an_own_models_fit_follows_a_variable_that_it_reads():
    log, model = calls(100, 8)[0], slots_under(sd := [None])
    rate = log.query("arm == 'am'")["reward"]
    for sd[0] in (1.0, 0.01):
        found = draws_of(bc.fit(log, model=model), "beta")[0].std()
        assert float(found) == pytest.approx(
            (sd[0] ** -2 + len(rate) * rate.var()) ** -0.5, rel=0.2
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [bc.CallRegression("(1 | agent)"), bc.CallModel(own, formula="agent")]
)
def test_a_plans_chances_are_those_that_its_calls_would_be_given(model, tmp_path):
    log = programme(100, 6)[0].drop(columns="unreachable").assign(agent="ann")
    log.loc[0, "agent"] = "bo"  # so the average call is all but ann's
    policy = bc.ThompsonSampling(sorted(set(log["arm"])), model=model, exploration=0)
    policy.update(log)
    plan = policy.choose(log["user"].unique()[:40], start="2026-02-16", schedule=[2, 2])
    assert policy.verdict.passed and (plan["source"] == "posterior").all()
    time = pd.to_datetime(plan["date"].astype(str) + " " + plan["time"].astype(str))
    missed = plan[["user", "arm"]].assign(time=time, reward=0, agent="ann")
    assert abs(policy.posterior.predict(missed) - plan["expected"]).mean() < 0.015
    policy.save(tmp_path)
    saved = bc.load(tmp_path, model=model if isinstance(model, bc.CallModel) else None)
    assert saved.posterior.predict(missed).equals(policy.posterior.predict(missed))
