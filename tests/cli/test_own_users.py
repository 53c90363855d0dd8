"""Two processes with users of their own, in two network namespaces that a cable joins."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.models.registry import MODELS
from bayes_collab.planning.plan import forecast
from tests.cli.test_machines import COMMAND, DOOMED, alone

pytestmark = pytest.mark.slow

ADDRESSES = ("10.77.0.1", "10.77.0.2")
ROUTINES = np.array([[0.7, 0.55, 0.25], [0.25, 0.4, 0.65]])
READING = "--slot-edges 8,12,16,20"
BUDGETED = "--start 2026-01-19 --budget 100"


@pytest.fixture(scope="module")
def namespaces():
    names = [f"bc{os.getpid()}{side}" for side in "ab"]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]]).returncode:
        pytest.skip("network namespaces need iproute2 and root")
    commands = [
        f"netns add {names[1]}",
        f"link add cable netns {names[0]} type veth peer name cable netns {names[1]}",
    ]
    for name, address in zip(names, ADDRESSES, strict=True):
        settings = (f"addr add {address}/24 dev cable", "link set cable up", "link set lo up")
        commands += [f"-n {name} {setting}" for setting in settings]
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@pytest.fixture
def together(namespaces, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def start(number, program, arguments):
        # JAX listens at the host name's address, so that is what each host is named.
        named = f"import socket; socket.sethostname({ADDRESSES[number]!r})\n{program}"
        team = f"--coordinator {ADDRESSES[0]}:7700 --processes 2 --process-id {number}"
        own = f"--own-users --listen {ADDRESSES[number]} --state state{number} --out {number}.csv"
        host = ["ip", "netns", "exec", namespaces[number], "unshare", "--uts", sys.executable]
        flags = f"plan {arguments} {team} {own}".split()
        return subprocess.Popen(
            [*host, "-c", named, *flags],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(*arguments, programs=(COMMAND, COMMAND)):
        started = list(map(start, range(2), programs, arguments))
        try:
            return [(each.communicate(timeout=900)[0], each.returncode) for each in started]
        finally:
            for each in started:
                each.kill()

    return run


def write_region(name, users, share, week=0):
    """`share` of the region has the first routine, so neither region alone is like both."""
    rng = np.random.default_rng([ord(name), 0])
    rates = ROUTINES[(rng.random(users) > share).astype(int)] * rng.uniform(0.5, 1.3, (users, 1))
    rates, rng = (
        rng.beta(12 * rates, 12 * (1 - rates)),
        np.random.default_rng([ord(name), week + 1]),
    )
    user, day = np.indices((users, 8)).reshape(2, -1)
    arm = rng.integers(3, size=len(user))
    hours = pd.to_timedelta(24 * (day + 8 * week) + 9 + 4 * arm, "h")
    log = {
        "user": [f"{name}{number}" for number in user],
        "time": pd.Timestamp("2026-01-05") + hours,
        "reward": (rng.random(len(user)) < rates[user, arm]).astype(int),
    }
    pd.DataFrame(log).to_csv(f"{name}{week}.csv", index=False)


@pytest.mark.parametrize("kind", [kind for kind in MODELS if not MODELS[kind].reads_order])
def test_each_plans_its_own_users_from_the_posterior_of_all(together, kind):
    write_region("a", 10_000, 0.8)
    write_region("b", 7_000, 0.2)
    Path("m.toml").write_text(f'[model]\nkind = "{kind}"\nrank = 2')
    job = f"{READING} --model m.toml"
    results = together(f"a0.csv {job}", f"b0.csv {job}")
    assert [status for _, status in results] == [0, 0], results
    assert alone(f"a0.csv b0.csv {job} --state whole").exit_code == 0

    whole = bc.load("whole").posterior.fit.arm_means
    for number, (name, users) in enumerate((("a", 10_000), ("b", 7_000))):
        post, plan = bc.load(f"state{number}").posterior, pd.read_csv(f"{number}.csv")
        assert set(plan["user"]) == set(post.mean().index) == {f"{name}{n}" for n in range(users)}
        assert "all 17,000 users" in post.verdict.notes[0]
        found = post.fit.arm_means
        np.testing.assert_array_equal(found, bc.load("state0").posterior.fit.arm_means)
        assert len(np.unique(post.fit.draws.generated.log_likelihood[:, -1])) == 4
        sd = np.maximum(found.std(axis=0), whole.std(axis=0))
        assert (abs(found.mean(axis=0) - whole.mean(axis=0)) < 0.6 * sd).all()
        with pytest.raises(bc.InputError, match="other machines"):
            post.extend()


def test_covariates_are_read_on_common_scales_and_a_budget_is_pooled(together):
    rng, people = np.random.default_rng(0), []
    for name, users, share, towns in (("a", 3000, 0.9, "xy"), ("b", 2000, 0.1, "zy")):
        write_region(name, users, share)
        columns = {"town": rng.choice(list(towns), users), "age": rng.normal(30 * share, 5, users)}
        people.append(pd.DataFrame(columns, [f"{name}{n}" for n in range(users)]))
        people[-1].to_csv(f"{name}.csv", index_label="user")
    Path("m.toml").write_text('[model]\nkind = "calls"')
    job = f"{READING} --model m.toml --covariates town,age --start 2026-01-19 --schedule 2,1"
    jobs = [f"{name}0.csv --roster {name}.csv {job} --budget 4000" for name in "ab"]
    results = together(*(f"{own} --pool budget" for own in jobs))
    assert [status for _, status in results] == [0, 0], results
    assert all("Pooling changed the budget by" in printed for printed, _ in results)

    def calls(path):
        return forecast(pd.read_csv(path)).loc["calls", "mean"]

    spent = [calls(f"{number}.csv") for number in range(2)]
    assert 7900 < sum(spent) <= 8000.1
    assert spent[0] / 3000 == pytest.approx(spent[1] / 2000, rel=0.1)  # the regions are as hard

    everyone, newcomers = pd.concat(people), pd.DataFrame({"town": ["x", "z"], "age": [27.0, 3.0]})
    posteriors = [bc.load(f"state{number}").posterior for number in range(2)]
    np.testing.assert_array_equal(*(post.fit.draws.shared["answer"] for post in posteriors))
    for post in posteriors:
        town, age = post.fit.observations.covariates.columns
        shares = everyone["town"].value_counts(normalize=True)
        np.testing.assert_allclose(town.shares, shares[town.levels])
        np.testing.assert_allclose(age[3:], [everyone["age"].mean(), everyone["age"].std(ddof=0)])
        # Each process has seen only one of these towns.
        means = post.mean(users=newcomers.index, covariates=newcomers).to_numpy()
        np.testing.assert_allclose(
            means, 0.9 * np.array([[9, 1], [1, 9]]) / 10 @ ROUTINES, atol=0.05
        )

    # Planned again alone, the lender does not spend what the other was given.
    assert alone(f"{jobs[1]} --state state1 --out again.csv --seed 1").exit_code == 0
    assert calls("again.csv") == pytest.approx(spent[1], rel=0.02)


def test_a_killed_process_loses_nothing_and_one_that_is_ahead_still_helps(together):
    for name, week in (("a", 0), ("b", 0), ("a", 1), ("b", 1)):
        write_region(name, 1500, 0.5, week)
    job = f"{READING} --model cluster --rank 2"
    assert [status for _, status in together(f"a0.csv {job}", f"b0.csv {job}")] == [0, 0]
    saved = [Path(f"state{number}/manifest.json").read_bytes() for number in range(2)]
    shutil.copytree("state1", "behind")

    assert all(status for _, status in together("a1.csv", "b1.csv", programs=(COMMAND, DOOMED)))
    assert [Path(f"state{number}/manifest.json").read_bytes() for number in range(2)] == saved

    assert [status for _, status in together("a1.csv", "b1.csv")] == [0, 0]
    plans = [Path(f"{number}.csv").read_bytes() for number in range(2)]
    shutil.rmtree("state1")  # as if it had died after the fit, and before saving
    shutil.move("behind", "state1")
    assert [status for _, status in together("a1.csv", "b1.csv")] == [0, 0]
    assert [Path(f"{number}.csv").read_bytes() for number in range(2)] == plans


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("a0.csv", "a0.csv b0.csv", "same users"),
        ("a0.csv", "b0.csv --rank 3", "other fitting options"),
        ("a0.csv --max-users 50", "b0.csv --max-users 50", "--max-users all"),
        (f"a0.csv {BUDGETED} --pool budget", f"b0.csv {BUDGETED}", "the same --pool"),
    ],
)
def test_shares_that_cannot_be_fitted_together_stop_both(together, first, second, message):
    write_region("a", 50, 0.5)
    write_region("b", 50, 0.5)
    for printed, status in together(f"{first} {READING}", f"{second} {READING}"):
        assert status == 2
        assert message in printed
    assert not list(Path().glob("[01].csv"))
