"""The files in fixtures/dated were written by release 7833bd0, from a synthetic log."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bayes_collab as bc
from tests.storage.programme import command

FILES = Path(__file__).parent / "fixtures/dated"
EVENING = {"18h00-20h00": 0.8}


def test_model_files_carry_on_and_name_what_is_lost():
    with pytest.warns(bc.Notice, match="has no use for off_share, spell_days$"):
        loaded = bc.load_model(FILES / "dated.toml")
    assert loaded["model"] == bc.CallRegression(rank=6, arm_logit=EVENING)
    assert loaded["sampler"] == bc.Gibbs(chains=2, warmup=20, draws=8)
    with pytest.warns(bc.Notice, match="has no use for gate.ignore, gate.monitor$"):
        assert bc.load_model(FILES / "watching.toml")["gate"] == bc.Gate()
    assert bc.load_model(FILES / "handing-over.toml")["model"] == bc.DefaultModel(
        4, arm_logit=EVENING
    )
    assert bc.load_model(FILES / "counts-only.toml")["model"] == bc.HierarchicalMixture()


def test_a_posterior_gives_its_draws_data_and_verdict(tmp_path):
    bc.load_posterior(FILES / "dated.nc").save(tmp_path / "again.nc")
    for path in (FILES / "dated.nc", tmp_path / "again.nc"):
        post = bc.load_posterior(path)
        data = post.to_arviz()
        np.testing.assert_allclose(data["posterior"]["off_share"][:, 0], [0.16801427, 0.23341691])
        assert (
            int(data["constant_data"]["trials"].sum()) == len(post.fit.observations.ordered) == 223
        )
        assert post.arm_summary()["mean"].iloc[0] == pytest.approx(0.338347, abs=1e-6)
        assert "DatedMixture" in repr(post) and "worst R-hat 1.911" in repr(post.verdict)
        for query in (post.mean, post.archetypes, post.extend):
            with pytest.raises(bc.InputError, match="fit the log again"):
                query()


def test_a_posterior_of_the_default_on_counts_answers_everything():
    post = bc.load_posterior(FILES / "counts.nc")
    assert post.fit.settings.model == bc.HierarchicalMixture()
    assert post.mean().shape == (24, 7)


@pytest.mark.filterwarnings("ignore::bayes_collab.Notice")
@pytest.mark.parametrize(
    "name", ["dated-state", pytest.param("default-state", marks=pytest.mark.slow)]
)
def test_a_state_carries_on_under_the_call_model(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FILES / name, "state")
    assert "DatedMixture" in repr(bc.load("state").posterior)
    assert json.loads(command("explain m0 --state state --json").stdout)["plan"]
    shutil.copy(FILES / "week-3.csv", ".")
    said = command("plan week-3.csv --state state --start 2026-01-26 --chains 4 --draws 400").stdout
    assert "CallRegression" in said and "gate: passed" in said
    policy = bc.load("state")
    assert len(policy.posterior.fit.observations.ordered) == policy.counts.trials.sum() > 300
    assert len(policy.verdicts) == 2


@pytest.mark.filterwarnings("ignore::bayes_collab.Notice")
def test_due_runs_the_plan_that_the_release_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FILES / "dated-state", "state")
    Path("results.csv").write_text("user,arm,time,reward\nm0,12h00-14h00,2026-01-19 12:05,0\n")
    command("due --state state --at '2026-01-19 12:00' --out now.csv")
    assert "\nm0,1,12h00-14h00," in Path("now.csv").read_text()
    command("due results.csv --state state --at '2026-01-19 18:00' --out now.csv")
    assert "\nm0,2,18h00-20h00," in Path("now.csv").read_text()
