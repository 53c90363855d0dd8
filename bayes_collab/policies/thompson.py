"""Thompson sampling on a collaborative model, checked before every choice."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_collab.data.covariates import require_same_spelling
from bayes_collab.data.ids import Id
from bayes_collab.data.observations import outcome_count
from bayes_collab.errors import InputError, require_number
from bayes_collab.history import CallHistory
from bayes_collab.inference.fitting import fit_posterior
from bayes_collab.inference.gate import Gate
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.inference.settings import FitSettings
from bayes_collab.inference.verdict import Verdict
from bayes_collab.models.optional import columns_read
from bayes_collab.models.priors import treats_arms_alike, without_users
from bayes_collab.models.prospects import LooksAhead
from bayes_collab.planning.plan import Plan
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import LookAhead, Scorer, Scores
from bayes_collab.policies.exploration import DIRECTED, ExplorationRule
from bayes_collab.policies.savable import SavablePolicy, Snapshot
from bayes_collab.policies.shrinkage import shrunk_scorer
from bayes_collab.policies.thompson_snapshot import (
    as_snapshot,
    chains_as_arrays,
    chains_from_arrays,
    from_snapshot,
)
from bayes_collab.progress import shown
from bayes_collab.samplers.chain import WarmStart
from bayes_collab.samplers.peers import ALONE
from bayes_collab.samplers.protocol import Sampler

_DRAWN_CELLS = 2**22  # draws x users x arms over a whole plan, within the bounds below
_FEWEST_DRAWS, _MOST_DRAWS = 16, 128
_PRIOR_BLOCKS = 64
_DIRECTED_SCALE = 0.3  # of a user's own uncertainty, on a calendar. Tuned on seeds of 100 and above

_CONSEQUENCES = {
    "fallback": "This plan comes from the shrunk Beta rule instead.",
    "warn": "This plan comes from the unconverged draws.",
}


class ThompsonSampling(SavablePolicy):
    """Each `choose` samples the posterior, checks it with the gate, and only then chooses.

    With a number for `exploration`, a user plays the arm with the best mean + exploration x
    (draw - mean): 1 is textbook Thompson sampling and 0 is greedy. With few calls a user, 1
    explores far too much. The default, "directed", has less regret: it samples only what all users
    share, and adds to each arm the worth of what calling it would teach about that user. An arm
    that could still be the best for the population keeps a floor of calls.

    `model`, `sampler`, `gate`, `goal` and `max_users` are as in `fit`.
    """

    kind = "thompson"

    def __init__(
        self,
        arms: Iterable[Id],
        *,
        model: Any = None,
        sampler: Sampler | None = None,
        gate: Gate | None = None,
        exploration: float | str = DIRECTED,
        goal: str = "pickup",
        max_users: int | None = None,
        seed: int = 0,
        progress: bool = False,
    ) -> None:
        super().__init__(arms, seed=seed)
        self._fitting = FitSettings.of(model, sampler, gate, goal, max_users)
        self._fitting.lined_up(self.counts.arms)
        self._exploration = checked_exploration(exploration)
        self._progress, self._peers = progress, ALONE
        self._warm: WarmStart | None = None
        self._fitted = self.counts.users, self.counts.arms  # the rows and columns of the chains
        self._verdicts: list[Verdict] = []
        self._had_retries = False

    @property
    def verdict(self) -> Verdict | None:
        """Of the latest choice."""
        return self._verdicts[-1] if self._verdicts else None

    @property
    def verdicts(self) -> tuple[Verdict, ...]:
        """Of every choice so far, oldest first."""
        return tuple(self._verdicts)

    def observe(self, history: CallHistory) -> None:
        super().observe(history)
        now = self.counts.users, self.counts.arms
        if not all(ids[: len(old)].equals(old) for ids, old in zip(now, self._fitted, strict=True)):
            # Users were erased or calls re-slotted, and the chains and posterior still hold them.
            self._warm, self._posterior, self._fitted = None, None, now

    def discard(self, users: pd.Index) -> None:
        """Also deletes any prior that names them, and the chains and posterior that held them."""
        super().discard(users)
        if self.covariates is not None:  # it may hold those of someone who was never called
            self._posterior = None
        model = without_users(self._fitting.model, users)
        if model != self._fitting.model:
            self._fitting, self._posterior = replace(self._fitting, model=model), None

    def settings(self) -> dict[str, Any]:
        names = ("model", "sampler", "gate", "goal", "max_users")
        fitting = {name: getattr(self._fitting, name) for name in names}
        return fitting | {"exploration": self._exploration}

    def reconfigure(self, **settings: Any) -> None:
        """A new model or goal starts the chains afresh."""
        given = self.settings() | settings
        self._peers = given.pop("peers", self._peers)
        progress, exploration = given.pop("progress", self._progress), given.pop("exploration")
        exploration, fitting = checked_exploration(exploration), FitSettings.of(**given)
        fitting.lined_up(self.counts.arms)
        if self.covariates is not None:
            fitting.require_takes_covariates()
        if (fitting.model, fitting.goal) != (self._fitting.model, self._fitting.goal):
            self._warm = None
        self._fitting, self._exploration, self._progress = fitting, exploration, progress

    def checkpoint(self) -> Snapshot:
        record = super().checkpoint().record | {"verdicts": len(self._verdicts)}
        record["had_retries"] = self._had_retries
        return Snapshot(record, chains_as_arrays(self._warm))

    def rewind(self, checkpoint: Snapshot) -> None:
        super().rewind(checkpoint)
        self._warm = chains_from_arrays(checkpoint.arrays)
        self._had_retries = checkpoint.record.get("had_retries", False)
        del self._verdicts[checkpoint.record["verdicts"] :]

    def plan(self, request: Request, scorer: Scorer) -> Plan:
        with shown() if self._progress else nullcontext():
            return super().plan(request, scorer)

    def _call_columns(self) -> tuple[str, ...]:
        return columns_read(self._fitting.model)

    def _require_usable(self, covariates: pd.DataFrame | None) -> None:
        if covariates is not None:
            self._fitting.require_takes_covariates()

    def _snapshot(self) -> Snapshot:
        snapshot = as_snapshot(self.settings(), self._warm, self._verdicts)
        snapshot.record["had_retries"] = self._had_retries
        return snapshot

    def _restore(self, snapshot: Snapshot, model: Any) -> None:
        settings, warm, self._verdicts = from_snapshot(snapshot, model)
        self._had_retries = snapshot.record.get("had_retries", False)
        self.reconfigure(**settings)
        self._warm, self._fitted = warm, (self.counts.users, self.counts.arms)

    def _scorer(self, request: Request) -> Scorer:
        self._posterior = None  # frees the last round's draws first
        fitting = self._fitting
        seen = self._history.observations(
            fitting.goal, in_order=fitting.model.reads_order, columns=self._call_columns()
        )
        if seen.covariates is not None:
            require_same_spelling(seen.covariates.table.index, request.users)
        posterior, self._warm = fit_posterior(
            fitting,
            seen,
            self._rng,
            had_retries=self._had_retries,
            is_calendar=request.calendar is not None,
            warm=self._warm,
            peers=self._peers,
            progress=self._progress,
        )
        self._posterior, self._fitted = posterior, (self.counts.users, self.counts.arms)
        self._verdicts.append(posterior.verdict)
        self._had_retries |= posterior.fit.has_retries
        gate = self._fitting.gate
        gate.enforce(posterior.verdict, _CONSEQUENCES.get(gate.on_fail, ""))
        if not posterior.verdict.passed and gate.on_fail == "fallback":
            return shrunk_scorer(
                posterior.fit.goal_counts, request.users, self._rng, source="fallback"
            )
        return self._posterior_scorer(posterior, request)

    def _posterior_scorer(self, posterior: Posterior, request: Request) -> Scorer:
        rates, columns, users = posterior.fit.rates, posterior.fit.columns, request.users
        rule = ExplorationRule(self._exploration, posterior.fit, request)
        cells = len(users) * len(self.counts.arms)
        count = int(np.clip(_DRAWN_CELLS // cells, _FEWEST_DRAWS, _MOST_DRAWS))
        is_prior = not len(self.counts.users)
        exploration, block = self._exploration, rates.block
        is_toss_up = is_prior and exploration != 0 and treats_arms_alike(posterior.fit.model)
        if is_prior:
            # Users look alike now, so a few draws shared by all would crowd them onto a few arms.
            block = min(block, max(32, len(users) // _PRIOR_BLOCKS))

        def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
            # An unanswered call is not engaged either.
            failures = np.tile(failed, outcome_count(self._fitting.goal))
            turn = int(rng.integers(2**16)) if is_prior and exploration else 0
            belief = rates.belief(users[rows], failures, turn=turn)
            mean = belief.mean[:, columns]
            if is_toss_up and not failed.any():  # scores would differ only by Monte Carlo error
                return Scores(np.zeros_like(mean)[None], mean)
            return Scores(rule.scores(belief, count, rng), mean)

        scorer = Scorer(score, "prior" if is_prior else "posterior", block)
        if not isinstance(rates, LooksAhead):
            return scorer
        scale = _DIRECTED_SCALE if isinstance(exploration, str) else exploration
        ahead = LookAhead(lambda rows, minute: rates.plan_start(users[rows], minute), scale)
        return scorer._replace(look_ahead=ahead)


def checked_exploration(exploration: Any) -> float | str:
    if not isinstance(exploration, str):
        require_number("exploration", exploration, 0)
        return float(exploration)
    if exploration != DIRECTED:
        raise InputError(f"exploration must be a number or {DIRECTED!r}, not {exploration!r}")
    return exploration
