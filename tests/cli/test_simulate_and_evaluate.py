from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bayes_collab as bc
from bayes_collab.cli.main import main
from bayes_collab.evaluation import simulate
from bayes_collab.planning.scores import fixed_scorer
from bayes_collab.reports.curves import plot_regret

SMALL = ["--seeds", "2", "--rounds", "3", "--users", "20"]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_simulate_prints_draws_and_resumes():
    Path("$\\odd{$.csv").write_text("id,am,pm\nx,0.2,0.7\ny,0.6,0.6\n")
    arguments = ["simulate", "calls", "$\\odd{$.csv", "-p", "ucb", "-p", "altmin:rank=2", *SMALL]
    arguments += ["--runs", "runs", "--by-bucket", "--attempts", "2", "--cohort", "1", "1"]
    first = command(*arguments, "--out", "first.csv")
    assert first.exit_code == 0
    assert first.stdout.index("ucb") < first.stdout.index("altmin:rank=2")
    assert all(word in first.stdout for word in ("regret", "attempts", "middle", "late", "±"))
    assert Path("regret.png").read_bytes().startswith(b"\x89PNG")
    assert len(list(Path("runs").iterdir())) == 8
    command(*arguments, "--out", "second.csv")
    assert Path("first.csv").read_text() == Path("second.csv").read_text()  # CPU times included


def test_simulate_runs_the_contextual_problem():
    shape = ["--shape", "4", "3", "1", "--steps", "400", "--seeds", "1"]
    result = command("simulate", "contextual", "-p", "oful", *shape, "--out", "out.csv")
    assert result.exit_code == 0
    assert "regret" in set(pd.read_csv("out.csv")["metric"])


def test_the_curves_are_the_mean_regret():
    curves = simulate("alike", {"_hidden": "uniform"}, seeds=2, rounds=3, users=5).curves
    figure = plot_regret(curves)
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_ydata(), curves["mean"])
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_hidden"]


def test_evaluate_finds_the_gain_of_a_plainly_better_slot():
    rng = np.random.default_rng(0)
    arms = rng.choice(["am", "pm"], 4000)
    log = {"user": np.arange(4000) % 200, "arm": arms, "reward": arms == "pm", "propensity": 0.5}
    pd.DataFrame(log).to_csv("log.csv", index=False)
    result = command("evaluate", "log.csv", "-p", "pooled", "--refits", "20", "--out", "out.csv")
    assert result.exit_code == 0
    assert "doubly robust" in result.stdout
    assert "Warning" not in result.stderr
    gain = (19 * 1 + 0.5) / 20 - 0.5  # the first plan is random, and the others right
    np.testing.assert_allclose(pd.read_csv("out.csv")["gain"], gain, atol=4 * 0.5 / 4000**0.5)


def test_evaluate_warns_when_the_log_cannot_tell():
    Path("log.csv").write_text("user,arm,reward\na,am,1\nb,pm,0\n")
    result = command("evaluate", "log.csv", "-p", "shrunk")
    assert result.exit_code == 0
    assert "overlap is too poor" in result.stderr
    assert "cannot answer" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["simulate", "nowhere.csv"], "neither a file"),
        (["simulate", "-p", "best"], "must be one of"),
        (["simulate", "-p", "shrunk:strength=much"], "strength must be a number"),
        (["simulate", "--steps", "5"], "--steps does not apply"),
        (["simulate", "contextual", "--rounds", "5"], "--rounds does not apply"),
        (["simulate", "contextual", "calls"], "alone"),
        (["simulate", "--plot", "missing/curves.png"], "does not exist"),
        (["simulate", "--seeds", "0"], "at least one seed"),
        (["simulate", "-p", "ucb", "--rank", "2"], "--rank applies to the policy thompson"),
        (["evaluate", "log.csv", "--out", "log.csv"], "also an input"),
        (["evaluate", "log.csv", "-p", "shrunk"], "no calls"),
    ],
)
def test_bad_input_is_one_message_and_writes_nothing(arguments, message):
    Path("log.csv").write_text("user,arm,reward\n")
    result = command(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert [path.name for path in Path().iterdir()] == ["log.csv"]


@pytest.mark.parametrize(
    ("arguments", "goal"),
    [
        (["simulate", "engagement", "--goal", "engagement", *SMALL], "engagement"),
        (["evaluate", "log.csv"], "pickup"),
    ],
)
def test_thompson_sampling_gets_the_model_file_and_the_goal(arguments, goal, monkeypatch):
    used = set()

    def unfitted(policy, request):
        used.add(tuple(map(policy.settings().get, ("model", "sampler", "goal"))))
        return fixed_scorer(np.full((len(request.users), len(policy.arms)), 0.5), "prior")

    monkeypatch.setattr(bc.ThompsonSampling, "_scorer", unfitted)
    Path("log.csv").write_text("user,arm,reward\na,am,1\nb,pm,0\n")
    bc.save_model("model.toml", bc.ClusterMixture(3), sampler=bc.SGLD(draws=5))
    assert command(*arguments, "--model", "model.toml", "--chains", "2").exit_code == 0
    assert list(used) == [(bc.ClusterMixture(3), bc.SGLD(draws=5, chains=2), goal)]
