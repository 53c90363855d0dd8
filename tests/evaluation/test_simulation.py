import importlib.util
import math
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from bayes_collab import evaluation as ev
from bayes_collab.errors import InputError
from bayes_collab.evaluation.independent import drops_off
from bayes_collab.policies.baselines import ShrunkBeta

RIVALS = Path(__file__).parents[3] / "shared" / "rivals.py"


class Fixed:
    """Always plans the same arms, and keeps what it is shown."""

    def __init__(self, order):
        self.order, self.logs = order, []

    def choose(self, users, attempts=1):
        arms = np.tile(self.order[:attempts], len(users))
        return pd.DataFrame({"user": np.repeat(users, attempts), "arm": arms})

    def update(self, log):
        self.logs.append(log)


def run(matrix, policy, **options):
    result = ev.simulate(matrix, {"it": lambda arms, seed: policy}, seeds=1, **options)
    return result.summary.set_index(["metric", "group"])["mean"]


@pytest.mark.skipif(not RIVALS.exists(), reason="the reference problems in ../shared are absent")
@pytest.mark.parametrize("name", ["lowrank", "cluster", "mixture", "calls"])
def test_matrices_and_coins_are_those_of_the_reference(name):
    spec = importlib.util.spec_from_file_location("rivals", RIVALS)
    spec.loader.exec_module(rivals := importlib.util.module_from_spec(spec))
    matrix, rewards = rivals.problem(name, 3, users=50), []
    np.testing.assert_array_equal(ev.make_problem(name, users=50, seed=3).pickup, matrix)
    theirs = SimpleNamespace(choose=lambda: np.full(50, 2), learn=lambda _, y: rewards.append(y))
    regret, ours = rivals.regret(lambda *_: theirs, matrix, 3, rounds=4), Fixed([2])
    result = ev.simulate(name, {"it": lambda *_: ours}, seeds=[3], rounds=4, users=50)
    assert result.curves["mean"].iloc[-1] == pytest.approx(regret)
    np.testing.assert_array_equal([log["reward"] for log in ours.logs], rewards)


def test_regret_by_bucket_and_for_late_joiners():
    policy = Fixed([0])
    found = run(np.array([[0.0, 0.1], [0.2, 0.5], [0.4, 0.9]]), policy, rounds=5, cohorts={3: 1})
    regret = {"low": 0.5, "middle": 1.5, "high": 1.0, "late": 1.0, "all": 3.0}
    assert found["regret"].to_dict() == pytest.approx(regret)
    assert [len(log) for log in policy.logs] == [2, 2, 2, 3, 3]
    assert found["attempts", "low"] == 9
    assert found["attempts", "late"] == pytest.approx((1 - 0.6**9) / 0.4)


def test_attempts_stop_at_the_first_success():
    policy = Fixed([0, 1, 0])
    found = run(np.tile([0.2, 0.5], (4000, 1)), policy, rounds=1, attempts=3)
    assert found["calls", "all"] == pytest.approx(1 + 0.8 + 0.4, abs=4 * 0.75 / 4000**0.5)
    assert found["reached", "all"] == pytest.approx(1 - 0.32, abs=4 * 0.47 / 4000**0.5)
    (log,) = policy.logs
    assert len(log) == round(4000 * found["calls", "all"])
    assert not log["reward"][log["user"].duplicated(keep="last")].any()


def test_engagement_is_logged_measured_and_can_be_the_reward():
    problem = ev.Problem(np.tile([0.9, 0.5], (2000, 1)), np.tile([0.1, 0.4], (2000, 1)))
    policy = Fixed([0])
    assert run(problem, policy, rounds=1, goal="engagement")["regret", "all"] == pytest.approx(600)
    (log,) = policy.logs
    assert (log["engaged"] <= log["reward"]).all()
    assert log["engaged"].mean() == pytest.approx(0.1, abs=4 * 0.3 / 2000**0.5)
    policies = {"pickup": "pooled", "engagement": ev.on_engagement("pooled")}
    curves = ev.simulate(problem, policies, seeds=1, rounds=2, goal="engagement").curves
    assert curves.groupby("policy")["mean"].diff().dropna().round().tolist() == [600, 0]


def test_drop_offs():
    weeks = ["111111" + "0" * 10, "111110" + "1110" + "0" * 6, "10" * 7 + "11", "10" * 8]
    is_low = np.array([[mark == "1" for mark in user] for user in weeks]).T
    assert drops_off(is_low).tolist() == [True, False, True, False]
    matrix = np.array([[0.0], [1.0], [1.0], [1.0], [0.0]])
    found = run(matrix, Fixed([0]), rounds=23, cohorts={7: 1, 8: 1})
    assert found["drop_offs", "all"] == 1 / 4  # the last to join is followed for only 15 weeks


def test_the_share_of_rounds_that_pass_the_gate():
    class Gated(Fixed):
        verdict = property(lambda self: SimpleNamespace(passed=len(self.logs) > 0))

    assert run(np.ones((2, 1)), Gated([0]), rounds=4)["gate_passed", "all"] == 0.75


def test_standard_errors_are_over_seeds():
    problems = {"growing": lambda seed: np.array([[0, seed / 10]])}
    result = ev.simulate(problems, {"it": lambda *_: Fixed([0])}, seeds=[1, 2, 3], rounds=1)
    row = result.summary.query("metric == 'regret' and group == 'all'").iloc[0]
    assert [row["mean"], row["se"], row["seeds"]] == pytest.approx([0.2, 0.1 / 3**0.5, 3])


def test_a_run_is_reused_only_with_the_same_settings(tmp_path):
    def runs(policy="shrunk", problem="calls", **options):
        options = {"seeds": 1, "rounds": 2, "users": 10} | options
        result = ev.simulate({"p": problem}, {"it": policy}, folder=tmp_path, **options)
        return result.runs, len(list(tmp_path.iterdir()))

    first, _ = runs()
    again, files = runs()
    pd.testing.assert_frame_equal(first, again, check_exact=True)  # the CPU time too
    assert files == 1
    assert runs(seeds=2)[1] == 2
    changes = [{"rounds": 3}, {"users": 11}, {"attempts": 2}, {"cohorts": {1: 2}}]
    changes += [{"problem": "calls7"}, {"policy": partial(ShrunkBeta, strength=6)}]
    for rule in (lambda x: x, lambda x: 2 * x):
        changes.append({"policy": lambda *_, rule=rule: Holding(rule)})
    assert [runs(**change)[1] for change in changes] == list(range(3, 3 + len(changes)))
    for path in tmp_path.iterdir():
        path.write_text("{")
    with pytest.raises(InputError, match="damaged"):
        runs()


class Holding(Fixed):
    def __init__(self, model):
        super().__init__([0])
        self.model = model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"problems": "nonsense"}, "neither a file nor one of lowrank"),
        ({"problems": np.array([[0.5, np.nan]])}, "row 1, column 2"),
        ({"policies": "nonsense"}, "must be one of 'thompson'"),
        ({"policies": "shrunk:power=2"}, "no option 'power'; it has strength"),
        ({"policies": "shrunk:strength=-1"}, "strength must be"),
        ({"policies": {"it": ShrunkBeta([1])}}, "makes a fresh one"),
        ({"goal": "engagement"}, "no engagement matrix"),
        ({"cohorts": {35: 1}}, "from 1 to 34"),
        ({"cohorts": {5: 1000}}, "none to start"),
        ({"seeds": [1, 1]}, "none twice"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        ev.simulate(**options)


def test_bounds_match_values_worked_by_hand():
    assert ev.eluder_dimension(1000, 20, clusters=5) == 5200
    linear = ev.eluder_dimension(10, 3, clusters=2, norm=1, epsilon=0.5)
    assert linear == pytest.approx(12 * math.log(9) + 20)
    cover = 6 * math.log(100) + 10 * math.log(2)
    assert ev.regret_bound(10, 3, pulls=10, clusters=2) == pytest.approx((32 * cover * 10) ** 0.5)
    assert ev.regret_bound(10, 3, pulls=10, clusters=None) == 30
