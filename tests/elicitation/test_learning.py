import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bayes_collab as bc
from bayes_collab.cli.main import main
from bayes_collab.elicitation import PickUp
from bayes_collab.models.cluster.elicitation import ClusterFamily
from bayes_collab.models.priors import for_columns

ARMS = ["morning", "noon", "afternoon", "evening"]
TYPES = np.array([[0.8, 0.3, 0.1, 0.3], [0.2, 0.3, 0.1, 0.9]])
PEOPLE, CALLS = 60, 8


@pytest.fixture(scope="module")
def log():
    user, arm, _ = np.indices((PEOPLE, len(ARMS), CALLS)).reshape(3, -1)
    reward = np.random.default_rng(0).random(len(user)) < TYPES[user % 2, arm]
    return pd.DataFrame({"user": user, "arm": np.array(ARMS)[arm], "reward": reward.astype(int)})


@pytest.fixture(scope="module")
def posterior(log):
    return bc.fit(log, model=bc.LowRankMixture(rank=2))


def widths(prior):
    return (prior.implied["high"] - prior.implied["low"])[ARMS]


def test_tempering_is_exact_in_the_conjugate_case():
    # 300 successes in 1,000 calls, at a tenth of their weight, on a uniform prior.
    draws = np.random.default_rng(0).beta(301, 701, (200_000, 1, 1))
    family = ClusterFamily(bc.ClusterMixture(rank=1), pd.Index(["a"]))
    priors = family.tempered({"V": draws, "weights": np.ones((len(draws), 1))}, 0.1)
    assert [priors["alpha"].item(), priors["beta"].item()] == pytest.approx([31, 71], rel=0.01)


def test_the_default_model_learns_the_rates_and_the_routines(log):
    prior = bc.elicit(ARMS, past=log, strength=PEOPLE)
    observed = log.groupby("arm")["reward"].mean()
    assert prior.implied["mean"][ARMS].tolist() == pytest.approx(observed[ARMS].tolist(), abs=0.04)
    assert (widths(prior) < widths(bc.elicit(ARMS)) / 2).all()
    person = prior.draws.person
    assert np.corrcoef(person[0], person[3])[0, 1] < -0.5


def test_a_weaker_prior_is_wider(posterior):
    weak, strong = (bc.elicit(ARMS, past=posterior, strength=people) for people in (10, 40))
    ratios = widths(weak) / widths(strong)
    assert (ratios > 1.5).all()
    # A quarter of the people doubles the width, where the rates are far from 0 and 1.
    assert ratios["noon"] == pytest.approx(2, abs=0.3)
    assert "worth 10 of an earlier log's 60 people" in repr(weak)


def test_archetypes_survive_label_switching_and_follow_their_arms(posterior):
    arms = ["evening", "night", "morning"]
    model = for_columns(bc.elicit(arms, past=posterior, strength=PEOPLE).model, pd.Index(arms))
    alpha, beta = (np.array(model.settings()[name]) for name in ("alpha", "beta"))
    means = sorted((alpha / (alpha + beta)).tolist())
    assert means[0][0] < 0.35 and means[0][2] > 0.75 and means[1][0] > 0.75 and means[1][2] < 0.35
    assert (alpha[:, 1] == 1).all() and (beta[:, 1] == 1).all()


def test_statements_go_on_top_of_what_was_learnt(posterior):
    learnt = bc.elicit(ARMS, past=posterior, strength=20).implied
    both = bc.elicit(ARMS, PickUp("noon", low=0.4, high=0.6), past=posterior, strength=20).implied
    assert both.loc["noon", ["low", "high"]].tolist() == pytest.approx([0.4, 0.6], abs=0.01)
    assert both.loc["evening"].tolist() == pytest.approx(learnt.loc["evening"].tolist(), abs=0.01)


def test_bad_requests_are_refused(log, posterior):
    with pytest.raises(bc.InputError, match="offers only 60"):
        bc.elicit(ARMS, past=log, strength=61)
    with pytest.raises(bc.InputError, match="none is among"):
        bc.elicit(["night"], past=log)
    with pytest.raises(bc.InputError, match="another model"):
        bc.elicit(ARMS, past=posterior, model=bc.ClusterMixture())


def test_nothing_is_learnt_from_a_failed_fit(log):
    starved = {"sampler": bc.Gibbs(draws=5), "gate": bc.Gate(extensions=0)}
    with pytest.warns(bc.ConvergenceWarning):
        failed = bc.fit(log, model=bc.LowRankMixture(rank=2), **starved)
    with pytest.raises(bc.ConvergenceError, match="earlier log's fit failed"):
        bc.elicit(ARMS, past=failed)


def test_the_command_learns_from_a_log_unless_the_gate_fails(log, tmp_path):
    log.to_csv(tmp_path / "old.csv", index=False)
    out = tmp_path / "model.toml"
    command = ["elicit", "--past", str(tmp_path / "old.csv"), "--out", str(out)]
    command += ["--model", "lowrank", "--rank", "2", "--strength", "30"]
    assert CliRunner().invoke(main, [*command, "--chains", "1"]).exit_code == 3
    assert not out.exists()
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 0 and "worth 30 of" in result.stdout
    implied = bc.elicit(ARMS, model=bc.load_model(out)["model"]).implied["mean"][ARMS]
    assert implied.tolist() == pytest.approx(TYPES.mean(axis=0), abs=0.06)
