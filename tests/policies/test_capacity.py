import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog

from bayes_collab.errors import InputError
from bayes_collab.planning.capacity import assign, require_feasible


def linear_programme(scores, limits):
    """The best total score, or None if there is no assignment."""
    users, arms = np.nonzero(np.isfinite(scores))
    ones, cells = np.ones(len(users)), np.arange(len(users))
    result = linprog(
        -scores[users, arms],
        A_ub=sparse.coo_array((ones, (arms, cells)), shape=(len(limits), len(cells))),
        b_ub=limits,
        A_eq=sparse.coo_array((ones, (users, cells))),
        b_eq=np.ones(len(scores)),
    )
    return -result.fun if result.success else None


def make_scores(kind, users, arms, rng, forbidden):
    shape = (users, arms)
    scores = {
        "independent": lambda: rng.random(shape),
        "low rank": lambda: rng.random((users, 2)) @ rng.random((2, arms)),
        "alike": lambda: np.tile(rng.random(arms), (users, 1)),
        "nearly alike": lambda: rng.random(arms) + 0.01 * rng.random(shape),
        "three values": lambda: rng.integers(3, size=shape) / 2,
        "all tied": lambda: np.ones(shape),
        "one great arm": lambda: 0.01 * rng.random(shape) + (np.arange(arms) == 0),
    }[kind]().astype(np.float32)
    is_forbidden = rng.random(shape) < forbidden
    is_forbidden[np.arange(users), rng.integers(arms, size=users)] = False
    return np.where(is_forbidden, np.float32(-np.inf), scores)


KINDS = ["independent", "low rank", "alike", "nearly alike", "three values", "all tied"]
KINDS += ["one great arm"]


def check_against_the_programme(scores, limits, rng):
    best, arms = linear_programme(scores, limits), pd.RangeIndex(len(limits))
    if best is None:
        with pytest.raises(InputError, match="capacity cannot be met"):
            require_feasible(np.isfinite(scores), limits, arms)
        return
    require_feasible(np.isfinite(scores), limits, arms)
    chosen = assign(scores, limits, rng)
    assert (np.bincount(chosen, minlength=len(limits)) <= limits).all()
    assert scores[np.arange(len(scores)), chosen].sum() >= 0.99 * best - 1e-6


@pytest.mark.parametrize("forbidden", [0, 0.6])
@pytest.mark.parametrize("kind", KINDS)
def test_assignment_is_within_one_percent_of_the_linear_programme(kind, forbidden):
    rng = np.random.default_rng(0)
    limits = np.array([3, 200, 100, 100, 100, 97, 50, 50])
    scores = make_scores(kind, limits.sum(), len(limits), rng, forbidden)
    limits[1:] += 10 * (forbidden > 0)
    check_against_the_programme(scores, limits, rng)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(KINDS), st.integers(1, 90), st.integers(1, 6), st.integers(0, 999))
def test_any_small_problem_is_solved_or_rightly_refused(kind, users, arms, seed):
    rng = np.random.default_rng(seed)
    scores = make_scores(kind, users, arms, rng, rng.choice([0, 0.3, 0.8]))
    limits = rng.multinomial(users + rng.integers(users), rng.dirichlet(np.full(arms, 3)))
    check_against_the_programme(scores, limits, rng)


def test_the_error_names_the_arms_that_are_short():
    allowed = np.array([[1, 1, 0]] * 5 + [[1, 0, 0]] * 2 + [[0, 1, 1]] * 3, bool)
    with pytest.raises(InputError, match=r"7 users can only take 'a', 'b', .* room for 6 "):
        require_feasible(allowed, np.array([3, 3, 9]), pd.Index(["a", "b", "c"]))


def test_a_place_in_the_list_gives_no_claim_on_the_best_arm():
    scores = np.tile(np.float32([1, 0]), (2000, 1))
    chosen = assign(scores, np.array([1000, 2000]), np.random.default_rng(0))
    assert abs((chosen[:1000] == 0).sum() - 500) < 4 * np.sqrt(125)  # hypergeometric


def test_indifferent_users_spread_over_the_arms_with_room():
    limits = np.array([100, 4000, 4000, 4000])
    chosen = assign(np.zeros((4000, 4), np.float32), limits, np.random.default_rng(0))
    assert np.abs(np.bincount(chosen)[1:] - 1300).max() < 4 * np.sqrt(3900 * 2 / 9)
