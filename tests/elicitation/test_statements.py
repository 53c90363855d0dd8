"""Elicited priors are judged on NumPyro's exact draws, and not the smooth ones of the search."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import distributions, handlers
from scipy import stats

import bayes_collab as bc
from bayes_collab.elicitation import ElicitationWarning, HardToReach, PickUp, Routine
from bayes_collab.elicitation.draws import Noise
from bayes_collab.models.priors import for_columns, priors_of
from bayes_collab.reports import plot_prior

ARMS = ["morning", "noon", "afternoon", "evening"]
DRAWS = 40_000  # the standard error of a share or a quantile is then 0.002 to 0.003
MODELS = [bc.HierarchicalMixture(), bc.LowRankMixture(), bc.ClusterMixture()]
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def numpyro_draws(model):
    """Draws x arms of the population's rate and of one person's, then V and the mean shares."""
    people = pd.Index(["other", "early"])
    own = {n: x.for_users(people, people) for n, x in priors_of(model).items() if x.is_per_user}
    lined_up, none = for_columns(model, pd.Index(ARMS)), np.zeros((2, len(ARMS)), int)

    def one(key):
        sites = handlers.trace(handlers.seed(lined_up, key)).get_trace(none, none, **own)
        values = {name: sites[name]["value"] for name in ("V", "U", "weights") if name in sites}
        return values, getattr(sites["successes"]["fn"], "classes", None)

    drawn = jax.lax.map(one, jax.random.split(jax.random.key(1), DRAWS))
    sites, classes = jax.tree.map(lambda leaf: np.asarray(leaf, float), drawn)
    if classes is None:
        V, U, shares = sites["V"], sites["U"][:, 0], sites["U"].mean(axis=0)
        return shares[0] @ V, np.einsum("dc,dca->da", U, V), V, shares
    rng = np.random.default_rng(1)
    chosen = (classes.log_weights + rng.gumbel(size=classes.log_weights.shape)).argmax(axis=1)
    person = classes.rates[np.arange(DRAWS), chosen]
    if (kappa := classes.concentration) is not None:
        person = rng.beta(kappa[:, None] * person, kappa[:, None] * (1 - person))
    population = np.einsum("dk,dka->da", np.exp(classes.log_weights), classes.rates)
    return population, person, sites["V"], sites["weights"].mean(axis=0)[None]


def ends(draws, sure=0.9):
    return np.quantile(draws, [(1 - sure) / 2, (1 + sure) / 2])


def close(expected):
    return pytest.approx(expected, abs=0.01)


@pytest.mark.slow
@each_model
def test_statements_come_back_from_the_real_model(model):
    said = [
        PickUp("evening", low=0.3, high=0.6),
        PickUp("afternoon", low=0.08, high=0.55, sure=0.5, of="person"),
        PickUp(["noon", "afternoon"], low=0.2, high=0.45, average=True),
        HardToReach(0.25),
        Routine("morning", share=0.3),
    ]
    if has_groups := isinstance(model, bc.LowRankMixture):
        said.append(Routine("morning", share=0.7, users=["early"]))
    prior = bc.elicit(ARMS, said, model=model, users=["early", "other"])
    assert not prior.problems and prior.table["met"].all()

    population, person, V, shares = numpyro_draws(prior.model)
    assert ends(population[:, 3]) == close([0.3, 0.6])
    assert ends(person[:, 2], 0.5) == close([0.08, 0.55])
    assert ends(population[:, 1:3].mean(axis=1)) == close([0.2, 0.45])
    assert (person.mean(axis=1) < 0.1).mean() == close(0.25)
    assert shares[:, 0] == close([0.3, 0.7] if has_groups else [0.3])
    assert V[:, 0, 1:].mean() / V[:, 0, 0].mean() == close(0.5)
    for column, arm in enumerate(ARMS):  # the morning's is the default prior, with no interval
        everyone = population[:, column]
        truth = [everyone.mean(), *ends(everyone), *ends(person[:, column])]
        assert prior.implied.loc[arm].tolist() == close(truth)


def test_a_narrow_interval_holds_for_each_arm_named_and_leaves_the_others_pooled():
    prior = bc.elicit(ARMS, [PickUp(["noon", "evening"], low=0.48, high=0.52)])
    stated = prior.implied.loc[["noon", "evening"], ["low", "high"]].to_numpy()
    assert stated.ravel() == close([0.48, 0.52] * 2)
    assert prior.model.settings()["arm_logit"]["arms"] == ["noon", "evening"]


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.floats(0.02, 0.6), st.floats(0.03, 0.38), st.floats(0.5, 0.95))
def test_one_archetype_gets_the_beta_with_those_quantiles(low, width, sure):
    said = PickUp(low=low, high=low + width, sure=sure)
    found = bc.elicit([7], said, model=bc.LowRankMixture(rank=1)).model.settings()
    beta = stats.beta(*(found[name]["values"][0][0] for name in ("alpha", "beta")))
    assert beta.interval(sure) == close((low, low + width))


@pytest.mark.parametrize("a, b", [(0.05, 1), (0.5, 0.5), (1, 1), (3, 40)])
def test_smooth_draws_have_the_beta_distribution(a, b):
    rng, law = np.random.default_rng(0), distributions.Beta(a, b).expand([100_000])
    noise = Noise([rng.normal(size=200_000), rng.exponential(size=600_000)])
    draws = noise.value({"type": "sample", "is_observed": False, "fn": law})
    points = np.linspace(0.01, 0.99, 50)
    shares = np.searchsorted(np.sort(draws), points) / len(draws)
    assert shares == pytest.approx(stats.beta(a, b).cdf(points), abs=0.006)


@each_model
def test_no_statements_leave_the_model_as_it_is(model):
    assert bc.elicit(ARMS, model=model).model == model


def test_a_conflict_names_both_sides_and_no_bystander():
    # If a quarter answer under 10% of all calls, evening pick-up cannot be over 85%.
    said = [PickUp("evening", low=0.88, high=0.95), HardToReach(0.25)]
    said.append(PickUp("noon", low=0.2, high=0.4))
    with pytest.warns(ElicitationWarning, match="conflicts with"):
        prior = bc.elicit(ARMS, said, model=bc.LowRankMixture())
    (message,) = prior.problems
    assert str(said[0]) in message and str(said[1]) in message and "noon" not in message
    assert prior.table["met"].tolist() == [False, False, True]


def test_a_statement_out_of_reach_is_told_from_a_conflict():
    with pytest.warns(ElicitationWarning, match="rank 1 cannot meet .* nearest found is 100%"):
        bc.elicit(ARMS, Routine("noon", share=0.5), model=bc.ClusterMixture(rank=1))


GROUP = Routine("noon", share=0.7, users=["a"])
LOW_RANK = {"model": bc.LowRankMixture(rank=2)}


@pytest.mark.parametrize(
    "said, options, message",
    [
        ([PickUp("night", low=0.1, high=0.2)], {}, "unknown arm 'night'"),
        (["evening is good"], {}, "a statement is a PickUp"),
        ([GROUP], {}, "Only LowRankMixture has priors per user"),
        ([GROUP, HardToReach(0.2)], LOW_RANK, "List them all in users"),
        ([GROUP, Routine("evening", share=0.6, users=["a", "b"])], LOW_RANK, "two different"),
        ([Routine(arm, share=0.2) for arm in ARMS[:3]], LOW_RANK, "Raise the rank"),
        ([Routine(ARMS, share=0.2)], {}, "names every arm"),
        ([PickUp(ARMS, low=0.1, high=0.5), PickUp(low=0.1, high=0.2)], {}, "covers no arm"),
        ([], {"model": bc.LowRankMixture(link="sigmoid")}, "link='exp'"),
        ([], {"model": print}, "knows the priors of"),
        ([], {"strength": 50}, "none was given"),
    ],
)
def test_bad_requests_are_refused(said, options, message):
    with pytest.raises(bc.InputError, match=message):
        bc.elicit(ARMS, said, **options)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"low": 30, "high": 60}, "low must be at most 1, not 30"),
        ({"low": 0.6, "high": 0.3}, "low must be below high"),
        ({"low": 0.3, "high": 0.6, "sure": 1}, "sure must be"),
        ({"low": 0.3, "high": 0.6, "of": "mother"}, "of must be 'population' or 'person'"),
    ],
)
def test_bad_intervals_are_refused(options, message):
    with pytest.raises(bc.InputError, match=message):
        PickUp("evening", **options)


def test_labels_stay_text_in_html_and_plots(tmp_path):
    arms = ["<b>x</b>", r"$\frac$"]
    prior = bc.elicit(arms, PickUp(arms[0], low=0.2, high=0.5), **LOW_RANK)
    assert "<b>x" not in prior._repr_html_() and "&lt;b&gt;x" in prior._repr_html_()
    figure = plot_prior(prior)
    figure.savefig(tmp_path / "prior.png")
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == arms
