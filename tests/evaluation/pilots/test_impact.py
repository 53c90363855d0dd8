import numpy as np
import pandas as pd
import pytest

from bayes_collab.data.counts import Counts
from bayes_collab.errors import InputError
from bayes_collab.evaluation.pilots.design import Design
from bayes_collab.evaluation.pilots.dropout import DropOutRule
from bayes_collab.evaluation.pilots.impact import measure_impact
from bayes_collab.evaluation.pilots.panel import Panel
from bayes_collab.evaluation.pilots.power import pilot_size


def pilot(seed, *, people=600, shares=(0.5,) * 4, gain=0.0, earlier=4):
    """People differ lastingly, and `gain` adds to the chance of those who are treated."""
    rng, users = np.random.default_rng(seed), pd.RangeIndex(people)
    reach, design, weeks = 0.8 * rng.beta(1, 0.6, people), Design(), []
    answers = rng.binomial(earlier, reach)[:, None]
    counts = Counts(users, pd.Index(["am"]), np.full_like(answers, earlier), answers)
    for week, share in enumerate(shares):
        design = design.enrol(week, share, users, counts, rng)
        delivered = rng.random(people) < reach + gain * ~design.is_control(users)
        frame = {"planned": 1, "calls": np.where(delivered, 2, 5), "delivered": delivered}
        weeks.append((week, pd.DataFrame(frame)))
    return design, weeks


def test_without_history_it_is_the_difference_of_peoples_means():
    design, weeks = pilot(0, people=4000, gain=0.1, earlier=0, shares=(0.3,))
    found = measure_impact(design, weeks).overall
    groups = weeks[0][1].groupby(~design.began_as_control())
    means, se = groups.mean(), np.sqrt((groups.sem() ** 2).sum())
    for name in ("delivered", "calls"):
        np.testing.assert_allclose(found.loc[name, ["control", "treatment"]], means[name])
        half = (found.loc[name, "high"] - found.loc[name, "low"]) / 2
        assert half == pytest.approx(2.838 * se[name], rel=0.02)
    per_delivery = found.loc["calls_per_delivery", ["control", "treatment"]]
    np.testing.assert_allclose(per_delivery, means["calls"] / means["delivered"])


def test_earlier_history_narrows_the_interval():
    plain, adjusted = (
        measure_impact(*pilot(0, people=3000, earlier=weeks)).overall.loc["delivered"]
        for weeks in (0, 10)
    )
    assert adjusted["high"] - adjusted["low"] < 0.85 * (plain["high"] - plain["low"])


def test_the_first_looks_limits_are_as_wide_as_the_estimates_vary():
    tables = pd.concat(
        measure_impact(*pilot(seed, shares=(0.3,), gain=0.1), level=0.5).overall
        for seed in range(120)
    )
    for name in ("delivered", "calls", "calls_per_delivery"):
        table = tables.loc[name]
        se = (table["high"] - table["low"]).mean() / (2 * 2.0)  # the look spends 0.5 / 11
        assert se == pytest.approx(table["gain"].std(), rel=0.2)
    delivered = tables.loc["delivered", "gain"]
    assert abs(delivered.mean() - 0.1) < 3 * delivered.sem()


@pytest.mark.slow
def test_weekly_looks_cover_the_gain_at_the_promised_power():
    rng = np.random.default_rng(0)
    answers = rng.random((12, 20_000)) < 0.8 * rng.beta(1, 0.6, 20_000)
    panel = Panel(pd.RangeIndex(20_000), np.ones_like(answers, np.uint8), answers.astype(np.uint8))
    people = pilot_size(panel, gain=0.05, control=0.5).table.loc[6, "people"]
    runs = [pilot(seed, people=people, shares=(0.5,) * 6, gain=0.05) for seed in range(200)]
    looks = [measure_impact(*run).looks.xs("delivered", level="measure") for run in runs]
    assert np.mean([((look["low"] < 0.05) & (look["high"] > 0.05)).all() for look in looks]) >= 0.95
    assert np.mean([look.loc[6, "low"] > 0 for look in looks]) == pytest.approx(0.8, abs=0.09)


def test_a_changed_share_biases_nothing_though_times_change_and_effects_linger():
    rng, design, weeks = np.random.default_rng(0), Design(), []
    no_calls, was_treated = Counts.empty(pd.Index(["am"])), np.zeros(60_000, bool)
    for week, share in enumerate([0.1, 0.6, 0.3]):
        users = pd.RangeIndex(20_000 * (week + 1))
        design = design.enrol(week, share, users, no_calls, rng)
        was_treated[users] |= ~design.is_control(users)
        chance = 0.7 - 0.15 * week - 0.1 * (users // 20_000) + 0.2 * was_treated[users]
        delivered = rng.random(len(users)) < chance
        weeks.append((week, pd.DataFrame({"planned": 1, "calls": 1, "delivered": delivered})))
    found = measure_impact(design, weeks)
    assert found.overall.loc["delivered", "gain"] == pytest.approx(0.2, abs=0.012)
    assert found.moved == pytest.approx(20_000 * (0.5 + 0.3), abs=10)


def test_people_who_leave_the_plan_still_count():
    design, _ = pilot(0, shares=(0.5,) * 3)
    reached = pd.Series(np.arange(600) % 2 == 0)
    everyone = pd.DataFrame({"planned": 1, "calls": 1, "delivered": reached})
    dropped = ~reached & design.began_as_control()  # judged on the rest, controls would look better
    weeks = enumerate([everyone, everyone[~dropped], everyone[~dropped]])
    found = measure_impact(design, weeks, rule=DropOutRule(in_a_row=2)).overall
    assert found.loc["delivered", "low"] < 0 < found.loc["delivered", "high"]
    assert found.loc["planned", "low"] > 0.2
    assert found.loc["dropped_out", "control"] == pytest.approx(0, abs=0.02)
    assert found.loc["dropped_out", "treatment"] == pytest.approx(0.5, abs=0.07)


def test_no_drop_outs_yet_is_not_certainty():
    row = measure_impact(*pilot(0)).overall.loc["dropped_out"]
    assert row["gain"] == 0
    assert row["low"] < -3 / 300 and row["high"] > 3 / 300


def test_later_weeks_leave_earlier_looks_as_they_were():
    design, weeks = pilot(0)
    early, late = measure_impact(design, weeks[:2]), measure_impact(design, weeks)
    pd.testing.assert_frame_equal(early.overall, late.looks.loc[2])


def test_breakdowns_find_where_the_gain_is_and_hide_small_groups():
    district = pd.Series(["north"] * 3000 + ["south"] * 2900 + ["isle"] * 5 + ["cape"] * 95)
    design, weeks = pilot(0, people=6000, gain=0.15 * (district == "north").to_numpy())
    found = measure_impact(design, weeks, by=district.to_frame("district")[::-1])
    table = found.by_column.xs("delivered", level="measure").loc["district"]
    assert table.index.tolist() == ["north", "south", "cape (with smaller groups)"]
    assert table.loc["south", "low"] < 0 < table.loc["south", "high"] < table.loc["north", "low"]
    assert table.loc["north", "low"] < 0.15 < table.loc["north", "high"]
    assert found.hardest.loc["delivered", "control"] < 0.35
    weekly = found.by_week.xs("delivered", level="measure")["gain"]
    assert weekly.mean() == pytest.approx(found.overall.loc["delivered", "gain"])


def test_too_few_people_or_no_weeks_give_no_figures():
    design, weeks = pilot(0, people=15)
    assert measure_impact(design, weeks).overall[["control", "gain", "low"]].isna().all(axis=None)
    assert measure_impact(design, []).overall.empty


@pytest.mark.parametrize("seed", range(5))
def test_adjusting_never_leaves_the_range_of_the_real_outcomes(seed):
    design, _ = pilot(seed, people=200, shares=(0.5,) * 2, earlier=3)
    is_treated, half = ~design.began_as_control(), np.arange(200) % 2
    frame = {"planned": 1, "calls": 3 - 2 * is_treated, "delivered": is_treated}
    frame = pd.DataFrame(frame | {"engaged": is_treated & (design.earlier_rates() > 0.5)})
    found = measure_impact(design, enumerate([frame] * 2), by=pd.DataFrame({"half": half}))
    for table in (found.overall, found.looks, found.by_week, found.by_column, found.hardest):
        for (*_, name, control, treatment), row in zip(
            table.iloc[:, :2].reset_index().to_numpy(), table.itertuples(), strict=True
        ):
            if name == "delivered":
                assert (control, treatment, row.gain, row.high) == (0, 1, 1, 1)
            elif name == "calls":
                assert (control, treatment) == (3, 1)
            elif name == "calls_per_delivery":
                assert treatment == 1 and np.isnan([control, row.gain, row.low, row.high]).all()
            elif name == "engaged":
                assert control == 0 <= treatment <= 1


def exported(seed, fault, control, treatment, *, lift=0.0, people=1000):
    """Four weeks of four attempts, with a fault that strikes each group at its own rate."""
    design, _ = pilot(seed, people=people)
    rng, is_treated, weeks = np.random.default_rng(seed), ~design.began_as_control(), []
    chance = (0.5 * design.earlier_rates() * (1 + lift * is_treated))[:, None]
    for week in range(4):
        luck = rng.random((people, 1 if fault == "people" else 4))
        is_hit = luck < np.where(is_treated, treatment, control)[:, None]
        is_hit = is_hit & (np.arange(4) >= 2 * (fault in ("retries", "extra")))
        dialled = {"extra": is_hit | (np.arange(4) < 2), "rows": True}.get(fault, ~is_hit)
        answered = dialled & (rng.random((people, 4)) < chance)
        kept = dialled & (answered.cumsum(axis=1) == answered) & ~(is_hit & (fault == "rows"))
        frame = {"calls": kept.sum(axis=1), "delivered": (kept & answered).any(axis=1)}
        due = 2 if fault == "extra" else 4
        weeks.append((week, pd.DataFrame(frame | {"planned": 1, "due": due})))
    return measure_impact(design, weeks)


@pytest.mark.parametrize("fault", ["rows", "skipped", "people", "retries", "extra"])
def test_gains_are_withheld_if_a_fault_strikes_one_group_but_not_if_it_strikes_both(fault):
    for rates in ((1 / 3, 0), (0, 0.1), (0.4, 0.1)):
        found = exported(0, fault, *rates)
        assert found.withheld and found.overall["control"].notna().all()
        for table in (found.overall, found.hardest):
            assert table[["gain", "low", "high"]].isna().all(axis=None)
    for people in (2000, 50_000):
        found = exported(0, fault, 0.2, 0.2, lift=0.5, people=people)
        assert not found.withheld and found.overall.loc["delivered", "low"] > 0


def test_a_loss_too_small_to_matter_withholds_nothing_however_sure_it_is():
    found = exported(0, "rows", 0.002, 0, lift=0.5, people=50_000)
    assert found.returned.xs("control", level="group")["short"].sum() > 200
    assert not found.withheld


def test_pilot_size_matches_the_textbook_for_one_week_and_needs_variation():
    answers = (np.arange(1000) % 2).astype(np.uint8)[None]
    panel = Panel(pd.RangeIndex(1000), np.ones_like(answers), answers)
    size = pilot_size(panel, gain=0.02, control=0.2)
    textbook = (2.8376 + 0.8416) ** 2 * 0.25 / (0.2 * 0.8 * 0.02**2)
    assert size.table.loc[1, "people"] == pytest.approx(textbook, rel=1e-3)
    assert size.weeks is None
    with pytest.raises(InputError, match="some were not"):
        pilot_size(Panel(panel.users, panel.calls, panel.calls), gain=0.02, control=0.2)
