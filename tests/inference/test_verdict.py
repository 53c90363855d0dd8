import json

import numpy as np
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.inference.verdict import Verdict


def with_bad_cells(bad, gap=0.85):
    draws = np.random.default_rng(0).normal(size=(41, 4, 400))
    draws[1 : 1 + bad, 0] += gap
    cells = {f"cell {index}": values for index, values in enumerate(draws[1:])}
    return bc.Gate().check({"mean": draws[0]}, cells=cells)


def test_a_pass_shows_figures_within_the_limits_and_counts_the_cells_that_fell_short():
    verdict = with_bad_cells(2)
    assert verdict.passed
    assert verdict.table["rhat"].max() > 1.05
    assert "worst R-hat 1.00" in verdict.headline()
    assert "apart from 2 of 40 cells that fell short" in verdict.headline()


def test_a_failure_on_cells_shows_their_figures():
    verdict = with_bad_cells(3)
    assert f"worst R-hat {verdict.table['rhat'].max():.3f}" in verdict.headline()
    assert "with 3 of 40 cells" in verdict.headline()
    assert "where 5% may, up to an R-hat of 1.1" in with_bad_cells(1, gap=3).headline()


@pytest.mark.parametrize(
    "verdict",
    [with_bad_cells(3), bc.Gate().check({"x": np.ones((1, 9))}), Verdict(passed=True)],
    ids=["judged", "unjudged", "empty"],
)
def test_a_verdict_survives_strict_json(verdict):
    record, statistics = verdict.to_plain()
    back = Verdict.from_plain(json.loads(json.dumps(record, allow_nan=False)), statistics)
    assert (repr(back), back.diagnosis) == (repr(verdict), verdict.diagnosis)
    pd.testing.assert_frame_equal(back.table, verdict.table)


def test_a_record_without_a_diagnosis_loads():
    record, statistics = with_bad_cells(3).to_plain()
    del record["diagnosis"]
    assert Verdict.from_plain(record, statistics).diagnosis is None
