"""What a policy would have gained on a log that another policy made."""

import warnings
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
from tqdm import tqdm

from bayes_collab.errors import Notice, require_number, require_one_of, require_whole
from bayes_collab.evaluation.catalogue import Policies, as_factories
from bayes_collab.evaluation.estimators import Estimate, estimate
from bayes_collab.evaluation.loop import play
from bayes_collab.evaluation.replay import LoggedCalls, Replay


class EvaluationWarning(Notice):
    """The log cannot tell what the policy would have done, or only under an assumption."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`table` has a row per policy and method.

    `rate` is the policy's successes per call, within `low` to `high`. `logged` is the log's own,
    and `gain` the difference, within `gain_low` to `gain_high`. `effective_calls` is what the
    matching calls are worth, and `gate_passed` the share of plans that passed, if there is a gate.
    Where the log cannot answer, the rate, the gain and their limits are NaN. See `warnings`.
    """

    table: pd.DataFrame
    warnings: tuple[str, ...]
    plans: int  # made by each policy
    learn_from: str  # "log" or "own"


def evaluate(
    log: pd.DataFrame,
    policies: Policies = "thompson",
    *,
    refits: int = 12,
    learn_from: str = "auto",
    level: float = 0.95,
    seed: int = 0,
    progress: bool = False,
) -> Evaluation:
    """Estimate each policy's success rate on the calls of `log`.

    Args:
        log: Columns `user`, `arm` and `reward`, and if known `time` and `propensity`.
        policies: A name, several, or a mapping from labels to functions of `(arms, seed)`.
        refits: The most periods that the log is cut into, by `time` or else by each user's row
            order. A policy plans each period from earlier ones alone.
        learn_from: "log" shows a policy all earlier calls, as if it took over then. "own" shows
            it only those that it chose, as if it had run from the start. "auto" is "own" if the
            log holds every arm on every occasion, and else "log".
        level: The intervals' coverage.
        seed: Of the policies.
        progress: Whether to show a bar on stderr.

    Returns:
        The estimates, and any warnings, which are also raised as `EvaluationWarning`.

    >>> log = pd.DataFrame({"user": range(400), "arm": ["am", "pm"] * 200, "reward": 0})
    >>> table = evaluate(log.assign(propensity=0.5), "shrunk").table
    >>> table.loc[0, ["rate", "low", "high"]].astype(float).round(2).tolist()
    [0.0, 0.0, 0.02]
    """
    require_whole("refits", refits, 1)
    require_one_of("learn_from", learn_from, ("auto", "log", "own"))
    require_number("level", level, 0.5, 0.9999)
    require_whole("seed", seed, 0)
    factories, calls = as_factories(policies), LoggedCalls.of(log, refits)
    if learn_from == "auto":
        learn_from = "own" if calls.is_complete else "log"
    # A log's own policy may have had this very seed, and shared coins would fake agreement.
    own_seed = int(np.random.default_rng([seed, 4]).integers(2**31))
    fresh = {name: make(calls.counts.arms.tolist(), own_seed) for name, make in factories.items()}

    plans, rows = int(calls.period.max()) + 1, []
    policies_by_reason: dict[str, list[str]] = {}
    with tqdm(total=plans * len(fresh), unit="plan", disable=not progress, leave=False) as bar:
        for name, policy in fresh.items():
            bar.set_description(name)
            choices, verdicts = Replay(calls, own_calls_only=learn_from == "own"), []
            for played in islice(play(policy, choices), plans):
                verdicts += [] if played.passed is None else [played.passed]
                bar.update()
            estimates, reasons = estimate(calls, choices, level)
            passed = float(np.mean(verdicts)) if verdicts else np.nan
            rows += [{"policy": name} | _row(found, passed) for found in estimates]
            if passed < 1:
                reasons.append(f"{verdicts.count(False)} of {plans} plans failed the gate")
            for reason in reasons:
                policies_by_reason.setdefault(reason, []).append(name)
    messages = tuple(
        f"{', '.join(names)}: {reason}" for reason, names in policies_by_reason.items()
    )
    for message in messages:
        warnings.warn(message, EvaluationWarning, stacklevel=2)
    return Evaluation(pd.DataFrame(rows), messages, plans, learn_from)


def _row(found: Estimate, passed: float) -> dict[str, str | float]:
    names = ("rate", "low", "high", "logged", "gain", "gain_low", "gain_high", "effective_calls")
    values = np.array([*found.rate, found.logged, *found.gain, found.effective_calls])
    numbers = {name: float(value) for name, value in zip(names, values, strict=True)}
    return {"method": found.method, **numbers, "gate_passed": passed}
