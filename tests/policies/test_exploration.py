"""Directed exploration, on beliefs whose shared doubt is a known normal."""

import numpy as np
import pytest
from scipy.stats import norm

from bayes_collab.inference.class_rates import ClassBelief
from bayes_collab.models.classes import Classes
from bayes_collab.policies.exploration import scores

DRAWS, SD, KAPPA = 2000, 0.05, 20


def spread_of_scores(signs, calls):
    """For a user in one of two equal classes, whose rates on arm 1 move by `signs` x the doubt."""
    rates = np.full((DRAWS, 2, 2), 0.5, np.float32)
    rates[..., 1] += SD * np.outer(norm.ppf((np.arange(DRAWS) + 0.5) / DRAWS), signs)
    rates[..., 0] = 0.01, 0.99  # the user's answers on arm 0 put them in the second class
    classes = Classes(np.full((DRAWS, 2), np.log(0.5), "f4"), rates, np.full(DRAWS, KAPPA, "f4"))
    belief = ClassBelief(classes, np.array([[50, calls]]), np.array([[50, calls // 2]]))
    return scores(belief, slice(None), "directed", DRAWS, np.random.default_rng(0))[:, 0, 1].std()


@pytest.mark.parametrize("calls", [0, 20, 180])
@pytest.mark.parametrize(
    ("signs", "scale"),
    [((1, 1), 0.75), ((-1, 1), 0.5)],
    ids=["about the arm", "about who suits it"],
)
def test_doubt_is_explored_by_its_kind_until_a_user_s_own_calls_settle_it(signs, scale, calls):
    expected = scale * SD * KAPPA / (KAPPA + calls)
    assert spread_of_scores(signs, calls) == pytest.approx(expected, rel=0.01)
