"""Simulation-based calibration: does this sampler draw from this model's posterior?"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import Id
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import DAY, WEEK, OrderedCalls, Outcome
from bayes_collab.errors import InputError, require_number, require_whole
from bayes_collab.inference.checks.prior import no_calls
from bayes_collab.inference.findings import Check
from bayes_collab.inference.fitting import fit_observations, fit_posterior
from bayes_collab.inference.gate import Gate
from bayes_collab.inference.posterior.fit import Fit, seeded
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.inference.settings import FitSettings
from bayes_collab.inference.verdict import Verdict
from bayes_collab.models.optional import FollowsCalls, columns_read
from bayes_collab.models.protocol import as_model
from bayes_collab.models.rates import binomial_log_likelihood
from bayes_collab.models.tracing import NumPyroModel
from bayes_collab.samplers.protocol import Sampler

_MOST_REPLICATIONS = 4000
_DEGREE = 4
_NULL_RUNS = 50_000
_CORRELATED = 0.2
_LARGE = 0.6
# By the degree of the departure, and then by whether it is positive.
_FAULTS = {0: ("too high", "too low"), 1: ("too wide", "too narrow")}


@dataclass(frozen=True, kw_only=True)
class _Unchecked(Gate):
    """The gate would cost more than these small fits, and dropping fits would bias the ranks."""

    def check(self, quantities: Mapping[str, Any], **_: Any) -> Verdict:
        return Verdict(passed=True)


def simulation_based_calibration(
    model: NumPyroModel | None = None,
    *,
    sampler: Sampler | None = None,
    users: int = 16,
    arms: int | Iterable[Id] = 4,
    calls: int = 4,
    replications: int = 100,
    kept: int = 20,
    alpha: float = 0.01,
    simulate_from: NumPyroModel | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Check:
    """Ask whether a sampler draws from a model's posterior.

    Each replication draws theta from the prior and calls from theta, fits them, and ranks the truth
    among the draws. With a sound sampler those ranks are uniform, for every quantity.

    Args:
        model: A built-in model or a NumPyro function. The default is HierarchicalMixture.
        sampler: The default is the one that `fit` would use.
        users: How many users each replication has.
        arms: The arms' ids, or how many there are.
        calls: How many calls each user gets in each arm. Under CallRegression it is the number
            of weeks, in each of which the arms are tried in turn until one is answered.
        replications: How many logs to simulate and fit.
        kept: About how many evenly spaced draws to rank the truth among.
        alpha: The greatest chance of failing a sound sampler.
        simulate_from: Another model to draw the truth from, to see what a wrong prior does.

    Returns:
        A `Check` whose `table` has a row a quantity, and whose `detail` has the ranks.
    """
    for name, value, low in (("users", users, 2), ("calls", calls, 1), ("kept", kept, _DEGREE)):
        require_whole(name, value, low)
    require_whole("replications", replications, 10, _MOST_REPLICATIONS)
    require_number("alpha", alpha, 0.001, 0.5)
    settings = FitSettings.of(model, sampler, _Unchecked(extensions=0), "pickup", None)
    if settings.sampler.chains * settings.sampler.draws < kept:
        raise InputError(f"the sampler takes fewer than the {kept} draws that are to be kept")
    source = settings if simulate_from is None else replace(settings, model=as_model(simulate_from))
    if columns_read(settings.model) or columns_read(source.model):
        raise InputError("simulated calls have no columns, so a formula cannot be calibrated")
    rng, empty = seeded(seed), no_calls(users, arms)
    prior = fit_posterior(source, Observations.of(empty, source.goal), rng)[0]
    picks = rng.permutation(prior.fit.rates.total)[:replications]
    fits: Iterator[tuple[pd.DataFrame, pd.Series]]
    if prior.fit.model.reads_order:
        fits = (_of_calls(settings, prior.fit, pick, calls, kept, rng) for pick in picks)
    else:
        fits = _of_counts(settings, prior, picks, calls, kept, rng)
    ranks, correlations = [], []
    for drawn, truth in tqdm(fits, "calibrating", replications, unit="fit", disable=not progress):
        drawn, truth = drawn.align(truth, join="inner", axis=1)
        ranks.append(_ranks(drawn, truth, rng))
        correlations.append(_lag_correlation(drawn))
    return _conclusion(pd.DataFrame(ranks), len(drawn), pd.DataFrame(correlations).mean(), alpha)


def _of_counts(
    settings: FitSettings,
    prior: Posterior,
    picks: np.ndarray,
    calls: int,
    kept: int,
    rng: np.random.Generator,
) -> Iterator[tuple[pd.DataFrame, pd.Series]]:
    """For each of the prior's draws: the quantities of a fit to counts from it, and its own."""
    empty = prior.fit.table
    truths = prior.fit.theta(empty.users, picks, rng)
    if not np.isfinite(truths).all():
        raise InputError("the model's prior gives values of theta that are not finite")
    for pick, truth in zip(picks[:, None], truths[:, None], strict=True):
        successes = rng.binomial(calls, truth[0].clip(0, 1)).astype(np.int32)
        counts = Counts(empty.users, empty.arms, empty.trials + calls, successes)
        posterior = fit_posterior(settings, Observations.of(counts, settings.goal), rng)[0]
        draws = posterior.fit.rates.spread(kept)
        drawn = _quantities(posterior, draws, posterior.fit.theta(counts.users, draws, rng), counts)
        yield drawn, _quantities(prior, pick, truth, counts).iloc[0]


def _of_calls(
    settings: FitSettings, prior: Fit, pick: int, weeks: int, kept: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.Series]:
    """The same for calls in order. Each week a user's arms are tried in turn, until an answer."""
    assert isinstance(prior.rates, FollowsCalls)
    users, arms = prior.table.users, prior.arms
    row, week, arm = np.indices((len(users), weeks, len(arms))).reshape(3, -1)
    minute = prior.rates.timing.start + WEEK * week + 1 + arm * (DAY // 2 // len(arms))
    design = OrderedCalls.of(row, arm, minute, np.full(len(row), Outcome.MISSED), users=len(users))
    outcome = prior.rates.simulate(users, design, np.array([pick]), rng)[0]
    calls = OrderedCalls.of(
        *(x[outcome >= 0] for x in (row, arm, minute, outcome)), users=len(users)
    )
    told = calls.tally(len(arms)).mT.astype(np.int32)
    counts = Counts(users, arms, told.sum(axis=0), told[Outcome.ANSWERED])
    seen = replace(prior.observations, table=counts, ordered=calls)
    fit = fit_observations(settings, seen, rng)[0].fit

    def quantities(source: Fit, draws: np.ndarray) -> pd.DataFrame:
        found = {"log likelihood": source.cell_log_likelihood(counts, draws).sum(axis=1)}
        found |= {name: source.rates.of_shared(x)[draws] for name, x in source.scalars.items()}
        for site, labels in source.terms.items():
            weights = source.rates.of_shared(source.draws.shared[site])[draws]
            found |= {f"{site}[{labels[at]}]": weights[:, at] for at in (0, -1)}
        return pd.DataFrame(found)

    truth = quantities(replace(prior, observations=seen), np.array([pick])).iloc[0]
    return quantities(fit, fit.rates.spread(kept)), truth


def uniformity(ranks: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Neyman's smooth test of replications x quantities ranks from 0 to `top`.

    Returns the p-values, from a simulated null, and the z-scores by polynomial degree.
    """
    basis, triangle = np.linalg.qr(np.vander(np.linspace(-1, 1, top + 1), _DEGREE + 1, True))
    basis = (basis * np.sign(np.diag(triangle)))[:, 1:] * np.sqrt((top + 1) / len(ranks))
    scores = basis[ranks].sum(axis=0)
    uniform = np.full(top + 1, 1 / (top + 1))
    null = np.random.default_rng(0).multinomial(len(ranks), uniform, _NULL_RUNS) @ basis
    below = np.searchsorted(np.sort((null**2).sum(axis=1)), (scores**2).sum(axis=1) - 1e-9)
    return (_NULL_RUNS - below + 1) / (_NULL_RUNS + 1), scores


def _quantities(
    posterior: Posterior, draws: np.ndarray, theta: np.ndarray, counts: Counts
) -> pd.DataFrame:
    """None depends on labels. The log likelihood catches a sampler that ignores the data."""
    scalars = {
        name: posterior.fit.rates.of_shared(x)[draws] for name, x in posterior.fit.scalars.items()
    }
    return pd.DataFrame(
        {
            "log likelihood": binomial_log_likelihood(counts, theta).sum(axis=(1, 2)),
            "mean rate": theta.mean(axis=(1, 2)),
            "first arm's mean": theta[:, :, 0].mean(axis=1),
            "spread between users": theta.std(axis=1).mean(axis=1),
            "first cell": theta[:, 0, 0],
            "last user's best rate": theta[:, -1].max(axis=1),
        }
        | scalars
    )


def _ranks(drawn: pd.DataFrame, truth: pd.Series, rng: np.random.Generator) -> pd.Series:
    """Ties are broken at random. A fit that is not finite has no rank."""
    values, true = drawn.to_numpy(), truth.to_numpy()
    ranks = (values < true).sum(axis=0) + rng.integers((values == true).sum(axis=0) + 1)
    return pd.Series(ranks, truth.index).where(np.isfinite(values).all(axis=0))


def _lag_correlation(drawn: pd.DataFrame) -> pd.Series:
    centred = drawn - drawn.mean()
    return (centred * centred.shift()).sum() / (centred**2).sum() + 1 / len(drawn)


def _conclusion(ranks: pd.DataFrame, top: int, correlation: pd.Series, alpha: float) -> Check:
    finite = ranks.dropna().astype(int)
    table = pd.DataFrame(index=ranks.columns.rename("quantity"))
    p_values, scores = np.full(len(table), np.nan), np.full((len(table), _DEGREE), np.nan)
    if len(finite):
        p_values, scores = uniformity(finite.to_numpy(), top)
    table = table.assign(
        bias_z=-scores[:, 0], narrowness_z=scores[:, 1], autocorrelation=correlation
    ).assign(p_value=p_values, passed=p_values > alpha / len(table))
    reasons = [
        f"The posterior of {name} is {_fault(row)} (p = {p_value:.1g})."
        for name, row, p_value in zip(table.index, scores, p_values, strict=True)
        if p_value <= alpha / len(table)
    ]
    if len(finite) < len(ranks):
        reasons.append(f"{len(ranks) - len(finite)} of the {len(ranks)} fits were not finite.")
    notes = [f"{len(ranks)} replications, each ranking the truth among {top} draws."]
    if correlation.max() > _CORRELATED:
        notes.append(
            f"The kept draws of {correlation.idxmax()} are still correlated, which looks like too "
            "narrow a posterior. Take more draws, or keep fewer."
        )
    ranks.attrs["draws"] = top
    return Check(
        name="Simulation-based calibration",
        passed=not reasons,
        reasons=tuple(reasons),
        notes=tuple(notes),
        table=table,
        detail=ranks,
    )


def _fault(scores: np.ndarray) -> str:
    # Ranks piled at one end raise every degree's score, so the lowest large one is the cause.
    degree = int((np.abs(scores) >= _LARGE * np.abs(scores).max()).argmax())
    return _FAULTS[degree][int(scores[degree] > 0)] if degree in _FAULTS else "of the wrong shape"
