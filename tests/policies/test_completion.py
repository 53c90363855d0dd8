import numpy as np
import pytest

from bayes_collab.policies.completion import complete, shrink_singular_values


def by_svd(matrix, amount):
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return left * np.maximum(values - amount, 0) @ right


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    trials = rng.poisson(1.5, (80, 6))
    return trials, rng.binomial(trials, rng.random((2, 6))[rng.integers(2, size=80)])


@pytest.mark.parametrize("shape", [(9, 4), (4, 9)])
def test_shrinking_matches_the_svd(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_allclose(shrink_singular_values(matrix, 2), by_svd(matrix, 2), atol=1e-10)


@pytest.mark.parametrize("centred", [True, False])
def test_the_solution_is_that_of_proximal_gradient(counts, centred):
    trials, successes = counts
    fit = complete(trials, successes, penalty=0.5, centred=centred)
    weight = 0.5 * 0.5 * (np.sqrt(trials.sum() / 6) + np.sqrt(trials.sum() / 80))
    exact, step = np.zeros(trials.shape), 1 / trials.max()
    for _ in range(500):
        exact = by_svd(exact - step * (trials * (fit.arm_means + exact) - successes), step * weight)
    assert np.abs(exact).max() > 0.2
    np.testing.assert_allclose(fit.low_rank, exact, atol=0.015)


def test_a_warm_start_from_fewer_users_and_arms_ends_at_the_same_place(counts):
    trials, successes = counts
    start = complete(trials[:50, :5], successes[:50, :5])
    warm, cold = complete(*counts, start=start), complete(*counts)
    np.testing.assert_allclose(warm.estimate, cold.estimate, atol=0.015)
    np.testing.assert_allclose(warm.for_rows(np.array([3, -1])), [warm.estimate[3], warm.arm_means])


def test_no_data_gives_even_chances():
    zeros = np.zeros((3, 2), int)
    assert (complete(zeros, zeros).estimate == 0.5).all()
