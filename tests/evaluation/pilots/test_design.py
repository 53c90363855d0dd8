import numpy as np
import pandas as pd
import pytest

from bayes_collab.data.counts import Counts
from bayes_collab.errors import InputError
from bayes_collab.evaluation.pilots.design import Design

NO_CALLS = Counts.empty(pd.Index(["am"]))


def enrolled(steps, seed=0, covariates=None, counts=NO_CALLS):
    design, rng = Design(), np.random.default_rng(seed)
    for week, (share, users) in enumerate(steps):
        design = design.enrol(week, share, pd.Index(users), counts, rng, covariates)
    return design


def test_groups_last_and_newcomers_get_their_share():
    old, new = pd.Index(range(500)), pd.Index(range(500, 700))
    first = enrolled([(0.2, old)])
    later = enrolled([(0.2, old), (0.2, old[::-2]), (0.2, new.append(old))])
    assert (first.is_control(old) == later.is_control(old)).all()
    assert abs(first.is_control(old).sum() - 100) <= 2
    assert abs(later.is_control(new).sum() - 40) <= 2


@pytest.mark.parametrize("share", [0.1, 0.2, 0.5])
def test_groups_are_balanced_over_covariates_matched_by_id(share):
    rng = np.random.default_rng(1)
    people = pd.DataFrame(
        {"phone": rng.choice(["own", "shared", None], 6000), "age": rng.normal(25, 4, 6000)}
    )
    design = enrolled([(share, people.index)], covariates=people.sample(frac=1, random_state=0))
    surplus = pd.Series(design.is_control(people.index) - share)
    assert surplus.groupby(people["phone"].fillna("")).sum().abs().max() < 3  # coins: about 20
    assert surplus.groupby(pd.qcut(people["age"], 5), observed=True).sum().abs().max() < 6


def test_numbers_of_any_size_come_back_as_numbers_and_codes_as_text():
    people = pd.DataFrame({"score": [0.5, -3e-5, 1.25e16, np.nan], "code": ["007", "1e5"] * 2})
    found = enrolled([(0.5, people.index)], covariates=people).covariates()
    pd.testing.assert_series_equal(found["score"], people["score"])
    assert found["code"].tolist() == people["code"].tolist()


def test_everyone_has_the_same_chance_whatever_their_place_or_traits():
    people = pd.DataFrame({"district": list("aaabbc")})
    steps = [(0.3, people.index)]
    picked = [enrolled(steps, seed, people).is_control(people.index) for seed in range(300)]
    np.testing.assert_allclose(np.mean(picked, axis=0), 0.3, atol=3.5 * np.sqrt(0.21 / 300))


def test_a_new_share_moves_as_few_as_it_can_and_weights_make_up_for_them():
    old, everyone = pd.Index(range(3000)), pd.Index(range(4000))
    before = enrolled([(0.5, old)]).is_control(old)
    design = enrolled([(0.5, old), (0.2, everyone), (0.3, everyone)])
    assert before[design.is_control(old)].all()
    assert design.is_control(everyone).mean() == pytest.approx(0.3, abs=0.002)
    weights, began = design.weights(2), design.began_as_control()
    for cohort in (slice(3000), slice(3000, None)):
        for group in (began[cohort], ~began[cohort]):
            assert weights[cohort][group].sum() == pytest.approx(len(group), rel=0.01)
    assert not weights[began != design.is_control(everyone)].any()
    assert not design.weights(0)[3000:].any()


def test_planning_a_week_again_keeps_every_draw_and_enrols_only_those_planned():
    design, rng = enrolled([(0.2, range(100)), (0.2, range(50, 200))]), np.random.default_rng(9)
    shorter = design.enrol(1, 0.2, pd.Index(range(150)), NO_CALLS, rng)
    assert shorter.shares == design.shares
    pd.testing.assert_frame_equal(shorter.enrolled().members, design.members.loc[:149])
    for week in (1, 2):
        members = shorter.enrol(week, 0.2, pd.Index(range(200)), NO_CALLS, rng).enrolled().members
        assert members["draw"].equals(design.members["draw"])
        assert members["joined"].tolist() == [0] * 100 + [1] * 50 + [week] * 50


def test_the_hardest_are_judged_on_calls_before_joining():
    users = np.repeat(np.arange(10), 10)
    log = pd.DataFrame({"user": users, "arm": "am", "reward": np.arange(100) % 10 < users})
    design = enrolled([(0.5, range(12))], counts=Counts.of(log))
    assert design.members.index[design.is_hardest()].tolist() == [0, 1]


@pytest.mark.parametrize("share", [-0.2, 1, 20, np.nan])
def test_a_bad_share_is_refused(share):
    with pytest.raises(InputError, match="share"):
        enrolled([(share, range(5))])
