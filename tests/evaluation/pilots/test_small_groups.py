import numpy as np
import pandas as pd
import pytest

from bayes_collab.evaluation.pilots.small_groups import NOT_GIVEN, OTHERS, shown_groups


@pytest.mark.parametrize("seed", range(30))
def test_no_shown_group_is_small(seed):
    rng = np.random.default_rng(seed)
    values = pd.Series(rng.choice([*"abcdefg", None], 400, p=rng.dirichlet([0.4] * 8)))
    sides = rng.choice([-1, 0, 1], 400, p=[0.1, 0.3, 0.6])
    codes, labels = shown_groups(values)
    assert np.bincount(codes, minlength=len(labels)).min() >= 20
    named = np.take(labels, codes)
    values = values.fillna(NOT_GIVEN)
    is_large = values.map(values.value_counts()) >= 20
    assert (values == [name.removesuffix(" (with smaller groups)") for name in named])[
        is_large
    ].all()
    assert all(name.endswith("smaller groups)") for name in named[~is_large])
    codes, labels = shown_groups(values, sides)
    for side in (0, 1):
        assert np.bincount(codes[sides == side], minlength=len(labels)).min() >= 10


def test_a_column_of_names_shows_nobody():
    assert shown_groups(pd.Series([f"name {n}" for n in range(500)]))[1] == [OTHERS]


def test_numbers_are_cut_into_bands_that_hide_the_extremes():
    labels = shown_groups(pd.Series(np.arange(1, 101)))[1]
    assert labels == ["up to 25", "over 25, up to 50", "over 50, up to 75", "over 75"]
