import tomllib

import numpy as np
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import bayes_collab as bc
from bayes_collab.inference.settings import from_table, to_table


def good(seed=0, chains=4, draws=400):
    return np.random.default_rng(seed).normal(size=(chains, draws))


def cells(count=40):
    return {f"cell {index}": good(index + 1) for index in range(count)}


def apart(seed=0, gap=3):
    return good(seed) + np.array([0, 0, 0, gap])[:, None]


def with_value(value):
    draws = good()
    draws[2, 17] = value
    return draws


def test_independent_draws_pass_with_a_row_for_each_quantity():
    verdict = bc.Gate().check({"mean": good()}, cells=cells())
    assert verdict.passed
    assert verdict.reasons == ()
    assert len(verdict.table) == 41
    assert verdict.table["rhat"].between(0.99, 1.01).all()
    assert verdict.table["ess_bulk"].between(1100, 2200).all()


def test_ess_matches_the_closed_form_of_an_autoregression():
    draws = good(draws=20_000)
    for step in range(1, draws.shape[1]):
        draws[:, step] += 0.8 * draws[:, step - 1]
    ess = bc.Gate().check({"x": draws}).table.loc["x", "ess_bulk"]
    assert ess == pytest.approx(draws.size * 0.2 / 1.8, rel=0.1)


@pytest.mark.parametrize(
    ("draws", "reason"),
    [
        (good(chains=1), "One chain"),
        (good(draws=3), "Fewer than 4 draws"),
        (np.ones((4, 400)), "constant"),
        (np.arange(4.0)[:, None] * np.ones(400), "constant|disagree"),
        (with_value(np.nan), "not all finite"),
        (with_value(np.inf), "not all finite"),
    ],
)
def test_defective_draws_fail_with_a_clear_reason(draws, reason):
    verdict = bc.Gate().check({"mean": draws})
    assert not verdict.passed
    assert any(words in verdict.reasons[0] for words in reason.split("|"))
    assert len(verdict.reasons) == 1 or "disagree" in reason


def test_starved_chains_fail_and_are_told_to_draw_more():
    verdict = bc.Gate().check({"mean": good(draws=10)})
    assert not verdict.passed
    assert "too few effective draws" in " ".join(verdict.reasons)
    assert "more warm-up and draws" in verdict.reasons[-1]


def test_chains_that_mix_alone_but_disagree_are_told_to_change_the_rank():
    verdict = bc.Gate().check({"mean": apart()})
    assert not verdict.passed
    assert "lower rank" in verdict.reasons[-1]
    assert "a higher one" in verdict.reasons[-1]


def test_drifting_chains_are_not_mistaken_for_separate_modes():
    verdict = bc.Gate().check({"mean": good().cumsum(axis=1)})
    assert not verdict.passed
    assert "lower rank" not in verdict.reasons[-1]
    assert verdict.diagnosis == "too few draws"


@pytest.mark.parametrize("memory", [0.3, 0.9, 0.99])
def test_short_chains_in_one_mode_are_not_said_to_be_in_separate_modes(memory):
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(size=(8, 4, 50))
        noise[..., 0] *= 2 / np.sqrt(1 - memory**2)  # dispersed starts
        draws = dict(enumerate(lfilter([1], [1, -memory], noise)))
        assert bc.Gate(ess=200).check(draws).diagnosis == "too few draws"


def test_a_model_without_a_rank_is_not_told_to_change_it():
    verdict = bc.Gate().check({"mean": apart()}, has_rank=False)
    assert verdict.diagnosis == "separate modes"
    assert "rank" not in repr(verdict)


@pytest.mark.parametrize(
    ("log_likelihood", "bad_cells", "diagnosis"),
    [
        (good(99), 0, "parameters only"),
        (apart(99), 0, "separate modes"),
        (good(99), 3, "separate modes"),
    ],
)
def test_a_symmetry_is_named_only_if_the_rates_agree(log_likelihood, bad_cells, diagnosis):
    monitored = cells() | {f"cell {index}": apart(index) for index in range(bad_cells)}
    quantities = {"log_likelihood": log_likelihood, "w": apart()}
    assert bc.Gate().check(quantities, cells=monitored).diagnosis == diagnosis
    ignoring = bc.Gate(ignore="w").check(quantities, cells=monitored)
    assert ignoring.passed is (diagnosis == "parameters only")
    assert ignoring.notes == ("The gate was told to ignore w.",)


def test_ignore_and_monitor_survive_a_model_file():
    gate = bc.Gate.strict(ignore=["w"], monitor="size")
    assert from_table("gate", tomllib.loads(tomli_w.dumps(to_table("gate", gate)))) == gate


@pytest.mark.parametrize(("bad", "passed"), [(2, True), (3, False)])
def test_five_percent_of_cells_may_fall_short(bad, passed):
    monitored = cells(40) | {f"cell {index}": apart(index, 0.85) for index in range(bad)}
    assert bc.Gate().check({"mean": good()}, cells=monitored).passed is passed


def test_one_non_finite_cell_is_never_among_those_forgiven():
    monitored = cells(40) | {"cell 0": with_value(np.nan)}
    assert not bc.Gate().check({"mean": good()}, cells=monitored).passed


@pytest.mark.parametrize(("diverged", "passed"), [(15, True), (16, False)])
def test_divergences_must_stay_under_one_percent(diverged, passed):
    diverging = (np.arange(1600) < diverged).reshape(4, 400)
    assert bc.Gate().check({"mean": good()}, diverging=diverging).passed is passed


def test_the_strict_preset_asks_for_more():
    draws = {"mean": good(draws=80)}
    assert bc.Gate().check(draws).passed
    assert not bc.Gate.strict().check(draws).passed


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 99), st.floats(0.01, 100), st.floats(0, 1))
def test_the_verdict_ignores_units_and_the_order_of_chains(seed, scale, gap):
    draws = good(seed, draws=100) + np.array([0, 0, gap, 0])[:, None]
    plain, changed = (bc.Gate().check({"x": x}) for x in (draws, 5 + scale * draws[::-1]))
    assert plain.passed == changed.passed
    assert changed.table["rhat"].item() == pytest.approx(plain.table["rhat"].item(), abs=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"rhat": 0.9},
        {"rhat": np.nan},
        {"ess": -1},
        {"extensions": 1.5},
        {"on_fail": "x"},
        {"ignore": [1]},
        {"monitor": print},
        {"ignore": "theta"},
        {"ignore": ["arm_mean[a]"]},
        {"ignore": "log_likelihood"},
        {"ignore": "w", "monitor": "w"},
    ],
)
def test_bad_settings_are_refused_by_name(options):
    with pytest.raises(bc.InputError, match=next(iter(options))):
        bc.Gate(**options)
