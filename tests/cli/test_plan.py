import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bayes_collab as bc
from bayes_collab.cli.main import main
from bayes_collab.planning.scores import fixed_scorer
from bayes_collab.storage import folder as folders
from bayes_collab.workflow import weekly
from tests.storage.programme import (
    ARMS,
    LAX_GATE,
    TRUTH,
    USERS,
    calls,
    command,
    everything_in,
    skip_the_gate,
)

REAL = "--policy real --state state"
QUICK = "--model quick.toml --state state"


@pytest.fixture(autouse=True)
def exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for week in (1, 2, 3):
        calls(week).to_csv(f"week{week}.csv", index=False)
    sampler = bc.Gibbs(chains=2, warmup=10, draws=8)
    bc.save_model("quick.toml", bc.LowRankMixture(2), sampler=sampler, gate=bc.Gate(**LAX_GATE))


def plan(arguments, status=0):
    result = CliRunner().invoke(main, f"plan {arguments}", catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def written(path="plan.csv"):
    return pd.read_csv(path, dtype={"user": str})


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def results(out="plan.csv", state="state"):
    manifest = json.loads(Path(state, "manifest.json").read_bytes())
    return Path(out).read_bytes(), manifest["state"], manifest["files"]


def calls_held():
    return bc.load("state").counts.trials.sum()


def test_the_default_job_finds_each_users_slot():
    printed = plan("week1.csv week2.csv week3.csv --attempts 2").stdout
    first = written().query("attempt == 1")
    assert first["user"].tolist() == USERS
    assert (first["arm"] == ["dawn", "dusk"] * 20).mean() >= 0.9
    for part in ("1,200 calls to 40 users", "Convergence gate: passed", "fit ", "Wrote plan.csv"):
        assert part in printed
    assert not any(user in printed for user in USERS)
    assert re.search(rf"dawn +{(first['arm'] == 'dawn').sum()} ", printed)
    pattern = r"expects (.*)% of .* is (.*) points against the best single .* and (.*) against rand"
    ours, over_single, over_random = map(float, re.search(pattern, printed).groups())
    missed = (1 - written()["expected"]).groupby(written()["user"]).prod()
    assert "no interval, because the model takes retries to be independent" in printed
    assert ours == pytest.approx(100 * (1 - missed.mean()), abs=0.06)
    pairs = 100 * (1 - (1 - TRUTH[:, None]) * (1 - TRUTH[..., None])).mean(axis=0)
    assert ours - over_random == pytest.approx(pairs.mean(), abs=4 * 50 / 1200**0.5)
    assert ours - over_single == pytest.approx(pairs.max(), abs=4 * 50 / 1200**0.5)


def test_the_state_keeps_its_posterior_for_explain_and_python_until_a_forget(monkeypatch):
    skip_the_gate(monkeypatch)
    plan(f"week1.csv week2.csv {QUICK}")
    with monkeypatch.context() as patch:
        patch.setattr("bayes_collab.storage.posterior_file.from_bytes", None)
        assert "plan stands" in plan(QUICK).stdout  # and the job never loads it
        plan(f"week3.csv {QUICK}")
    monkeypatch.setattr("bayes_collab.policies.thompson.fit_posterior", None)
    policy, first = bc.load("state"), written().iloc[0]
    means = policy.posterior.mean()
    assert means.loc[first["user"], first["arm"]] == pytest.approx(first["expected"], abs=0.03)
    found = json.loads(command(f"explain {first['user']} --state state --json").stdout)
    rates = pd.DataFrame(found["rates"]).set_index("arm")
    np.testing.assert_allclose(rates["rate"], means.loc[first["user"], rates.index], atol=0.03)
    assert ((rates["low"] < rates["rate"]) & (rates["rate"] < rates["high"])).all()
    assert first["arm"] in found["reasons"][0] and len(found["calls"]) == 30
    policy.save("state")
    pd.testing.assert_frame_equal(bc.load("state").posterior.mean(), means)
    assert list(Path("state").rglob("*.bin"))
    plan(f"{QUICK} --forget {USERS[1]}")
    assert bc.load("state").posterior is None and not list(Path("state").rglob("*.bin"))
    assert "own calls alone" in command(f"explain {USERS[0]} --state state").stdout


def test_the_report_opens_as_the_summary_does_and_gives_the_same_gain(monkeypatch):
    skip_the_gate(monkeypatch)
    people = pd.DataFrame({"user": USERS, "shift": ["early", "<late>"] * 20})
    people.assign(name=[f"Name {number}" for number in range(40)]).to_csv("people.csv", index=False)
    plan(f"week1.csv {QUICK} --roster people.csv --control 0.25")
    printed = plan(f"week2.csv {QUICK} --roster people.csv --by shift --report report.html").stdout
    page = Path("report.html").read_text()
    (gain,) = (line for line in printed.splitlines() if "best single schedule" in line)
    assert printed.startswith("Last week") and gain in page
    assert re.search(r"against a forecast of [\d.]+% \([\d.]+% to ", printed)
    assert 0 < page.index(printed.splitlines()[0]) < page.index("<header")
    late = pd.concat([calls(1), calls(2)], keys=[1, 2])
    late = late[late["user"].isin(USERS[1::2])]
    reached = late.groupby([late.index.get_level_values(0), "user"])["reward"].max().mean()
    assert f"&lt;late&gt;</td><td>20</td><td>{reached:.1%}</td><td>10.00" in page
    assert "Name 1" not in page


def test_covariates_come_from_the_roster_and_are_remembered(monkeypatch):
    people = pd.DataFrame({"user": USERS, "Shift": ["early", "late"] * 20, "age": range(40)})
    people.to_csv("people.csv", index=False)
    people[["user"]].to_csv("bare.csv", index=False)

    def unfitted(_, request):
        return fixed_scorer(np.full((len(request.users), 4), 0.5), "prior")

    monkeypatch.setattr(bc.ThompsonSampling, "_scorer", unfitted)
    plan(f"week1.csv {QUICK} --roster people.csv --covariates shift,age")
    assert "plan stands" in plan(f"{QUICK} --roster people.csv").stdout
    people.assign(Shift="late").to_csv("people.csv", index=False)
    assert "planned again" in plan(f"{QUICK} --roster people.csv").stdout
    plan(f"week2.csv {QUICK} --roster bare.csv --forget {USERS[0]}")
    kept = bc.load("state").covariates
    assert kept.index.tolist() == USERS[1:] and set(kept["shift"]) == {"late"}
    assert kept["age"].tolist() == list(range(1, 40))
    assert "needs a --roster" in plan(f"{QUICK} --covariates district", 2).stderr
    plan(f"{QUICK} --roster people.csv --covariates age:category")
    plan(f"week3.csv {QUICK} --roster people.csv")
    assert bc.load("state").covariates.dtypes.to_dict() == {"age": "category"}
    people.assign(score=["1,5", "N/A"] * 20).to_csv("people.csv", sep=";", index=False)
    plan(f"{QUICK} --roster people.csv --covariates score")
    assert bc.load("state").covariates["score"].fillna(0).tolist() == ([1.5, 0] * 20)[1:]
    plan(f"{QUICK} --covariates none")
    assert bc.load("state").covariates is None


@pytest.mark.parametrize(("mode", "source"), [("fallback", "fallback"), ("warn", "posterior")])
def test_a_failed_gate_exits_3_and_still_writes_the_plan(mode, source):
    result = plan(f"week1.csv {QUICK} --chains 1 --on-fail {mode}", status=3)
    assert "FAILED" in result.stdout
    assert result.stderr.count("Warning: The convergence gate failed") == 1
    assert set(written()["source"]) == {source}
    assert not bc.load("state").verdict.passed
    assert "failed the convergence gate" in plan("--state state --quiet", status=3).stderr


@pytest.mark.slow
def test_a_fitted_state_loses_a_level_with_the_only_person_who_had_it():
    people = pd.DataFrame(
        {"user": [*USERS, "new"], "town": ["Rarely", *["a", "b"] * 19, "a", "Lone"]}
    )
    people.to_csv("people.csv", index=False)
    plan(f"week1.csv {QUICK} --roster people.csv --covariates town")
    for user, town in [("new", "Lone"), (USERS[0], "Rarely")]:
        assert town in bc.load("state").covariates["town"].cat.categories
        plan(f"--state state --forget {user}")
        assert town not in everything_in("state")
        plan(f"week{2 + (user != 'new')}.csv --state state --roster people.csv")
        assert town not in everything_in("state")
        assert town not in bc.load("state").covariates["town"].cat.categories


def test_on_fail_raise_writes_nothing():
    before = files()
    assert "One chain" in plan(f"week1.csv {QUICK} --chains 1 --on-fail raise", status=3).stderr
    assert files() == before


def test_a_plan_respects_the_roster_allowed_slots_capacity_and_arms():
    Path("roster.csv").write_text("user\nnew\n" + "\n".join(USERS[:9]))
    Path("allowed.csv").write_text(f"user,arm\n{USERS[0]},late\n")
    limits = "--roster roster.csv --allowed allowed.csv --capacity 3 --capacity dawn=1"
    arms = "--add-arm late --retire-arm night"
    printed = plan(f"week1.csv --policy real {limits} {arms} --attempts 2 --out p.parquet").stdout
    assert "1 of them have no history" in printed
    result = pd.read_parquet("p.parquet")
    assert result["user"].unique().tolist() == ["new", *USERS[:9]]
    assert set(result.loc[result["user"] == USERS[0], "arm"]) == {"late"}
    for _, attempt in result.groupby("attempt"):
        assert attempt["arm"].value_counts().to_dict() == {
            "dawn": 1,
            "noon": 3,
            "dusk": 3,
            "late": 3,
        }


def test_a_programme_can_start_from_a_roster_alone():
    Path("roster.csv").write_text("\n".join(USERS))
    plan(f"--roster roster.csv --arms {','.join(ARMS)} {QUICK}")
    assert written()["source"].tolist() == ["prior"] * 40


def test_listed_arms_are_the_only_ones_offered():
    Path("timed.csv").write_text("user,time,reward\na,2026-01-05 08:10,1\n")
    plan(f"timed.csv {REAL} --arms 08h00-09h43,18h18-20h00")
    assert bc.load("state").arms == ["08h00-09h43", "18h18-20h00"]
    plan("--state state --arms 18h18-20h00,late")
    assert bc.load("state").arms == ["18h18-20h00", "late"]


@pytest.mark.parametrize("first_run", [True, False])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.csv", "missing.csv"),
        ("week2.csv bad.csv", "line 3"),
        ("week2.csv --out week2.csv", "also an input"),
        ("week2.csv --roster week3.csv --out ./week3.csv", "also an input"),
        ("week2.csv --out nowhere/plan.csv", "does not exist"),
        ("week2.csv --out plan.xlsx", "must end in"),
        ("week2.csv --attempts 10", "--attempts must be"),
        ("week2.csv --capacity 2", "capacit"),
        ("week2.csv --retire-arm never", "unknown arm 'never'"),
        ("week2.csv --add-arm x --retire-arm x", "both added and retired"),
        ("strange.csv --arms dawn", "calls in arm 'midnight'"),
        ("week2.csv --model nothing", "neither a file nor"),
        ("week2.csv --rank 0", "rank must be"),
        ("week2.csv --exploration lots", "exploration must be"),
        ("week2.csv --max-users some", "--max-users must be"),
        ("week2.csv --goal engagement", "no log has an 'engaged' column"),
        ("week2.csv --policy real --sampler nuts", "real"),
        ("week2.csv --policy real --report report.html", "real"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(arguments, message, first_run, monkeypatch):
    monkeypatch.setattr("bayes_collab.inference.fitting.started", pytest.fail)
    Path("bad.csv").write_text("user,arm,reward\na,dawn,1\nb,dawn,2\n")
    Path("strange.csv").write_text("user,arm,reward\na,midnight,1\n")
    if not first_run:
        bc.ThompsonSampling(ARMS).save("state")
    before = files()
    result = plan(f"{arguments} --state state", status=2)
    assert message in result.stderr.splitlines()[-1]
    assert (result.stdout, files()) == ("", before)


def test_a_state_with_integer_ids_is_not_mixed_with_text():
    policy = bc.RealBandit(ARMS)
    policy.update(calls(0, users=[7]))
    policy.save("state")
    assert "integer ids" in plan("week1.csv --state state", status=2).stderr


def test_weeks_of_the_command_are_rounds_of_the_policy(monkeypatch):
    skip_the_gate(monkeypatch)
    arms = ["dawn", "dusk", "night", "noon"]
    policy = bc.ThompsonSampling(arms, **bc.load_model("quick.toml"), exploration=1, seed=5)
    # Settings are remembered, and a seed that is repeated does not restart the stream.
    for week, flags in enumerate(
        ["--model quick.toml --exploration 1 --seed 5", "", "--seed 5"], 1
    ):
        plan(f"week{week}.csv --state state {flags}")
        policy.update(calls(week))
        expected = policy.choose(USERS)
        assert written()["arm"].tolist() == expected["arm"].tolist()
        np.testing.assert_allclose(written()["expected"], expected["expected"], rtol=1e-6)


def test_a_rerun_makes_the_same_plan_and_adds_no_verdict(monkeypatch):
    skip_the_gate(monkeypatch)
    plan(f"week1.csv {QUICK}")
    command = "week2.csv --state state --exploration 1 --seed 9 --retire-arm noon"
    plan(command)
    first = results()
    bc.load("state").save("state")
    assert "latest plan stands" in plan(command).stdout
    assert results() == first
    assert "planned again" in plan(f"{command} --attempts 2").stdout
    plan(f"{command} --attempts 1")
    assert results() == first
    plan("--state state --draws 9")
    assert results()[0] != first[0]
    assert len(bc.load("state").verdicts) == 2


def test_an_export_counts_once_even_after_python_has_saved_the_state():
    plan(f"week1.csv {REAL}")
    policy = bc.load("state")
    policy.update(calls(9, 1))
    policy.save("state")
    assert "No call is new" not in plan("week1.csv --state state").stdout
    plan("week1.csv week2.csv week2.csv --state state")
    assert calls_held() == 400 + 40 + 400


def test_a_forgotten_user_stays_forgotten(monkeypatch):
    skip_the_gate(monkeypatch)
    plan(f"week1.csv {QUICK}")
    Path("leavers.csv").write_text(USERS[2])
    forget = f"--forget {USERS[1]} --forget-list leavers.csv --roster week2.csv"
    assert "history of 2 user" in plan(f"week2.csv --state state {forget}").stdout
    for _ in range(2):
        assert not any(user in everything_in("state") for user in USERS[1:3])
        assert USERS[3] in everything_in("state")
        assert set(written()["user"]) == set(USERS) - set(USERS[1:3])
        plan("week1.csv week2.csv --state state")
    assert calls_held() == 38 * 20


def test_the_lock_is_held_for_the_whole_run(monkeypatch):
    refusals = []

    def trying_to_save(stage):
        def run(*arguments, **options):
            with pytest.raises(bc.InputError, match="another run") as refusal:
                bc.RealBandit(ARMS).save("state")
            refusals.append(refusal)
            return stage(*arguments, **options)

        return run

    for name in ("import_exports", "write_plan"):
        monkeypatch.setattr(weekly, name, trying_to_save(getattr(weekly, name)))
    plan(f"week1.csv {REAL}")
    assert len(refusals) == 2
    with folders.locked("state"):
        assert "another run" in plan(f"week2.csv {REAL}", status=2).stderr


def test_a_failed_report_does_not_lose_the_plan(monkeypatch):
    skip_the_gate(monkeypatch)
    monkeypatch.setattr("bayes_collab.reports.page.write_report", lambda *_, **__: 1 / 0)
    result = plan(f"week1.csv {QUICK} --report report.html")
    assert "no report: division by zero" in result.stderr
    assert len(written()) == 40


@pytest.mark.slow
def test_the_demo_leaves_a_calendar_and_a_report():
    assert "CallRegression" in command("demo --users 60").stdout
    plan = written("demo/plan.csv")
    assert (plan["user"].nunique(), plan["date"].min()) == (60, "2026-03-02")
    assert bc.forecast(plan).loc["calls", "mean"] == pytest.approx(149, abs=1.1)
    assert "<h2>Retries</h2>" in Path("demo/report.html").read_text(encoding="utf-8")
    command("report demo/synthetic-calls.csv")
    assert "<h2>Retries</h2>" in Path("report.html").read_text(encoding="utf-8")


def test_help_lists_each_option_once_by_task_and_the_usual_ones_first():
    sections = plan("--help").stdout.split("\n\n")
    flags = {
        section.partition(":")[0]: re.findall(r"^  (--[\w-]+)", section, re.MULTILINE)
        for section in sections
    }
    assert flags["Start here"][:3] == ["--state", "--out", "--report"]
    assert flags["Running unattended"] == ["--config", "--json", "--quiet", "--help"]
    assert not any("[LOG]" in section for section in sections[1:])
    listed = [flag for own in flags.values() for flag in own]
    assert len(set(listed)) == len(listed) == len(main.get_command(None, "plan").params)


def test_help_imports_no_jax():
    script = (
        "import sys; from bayes_collab.cli.main import main;"
        "main(['--help'], standalone_mode=False); sys.exit('jax' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
