"""The weekly job: exports and a saved state in; a plan, the new state and a report out."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from bayes_collab.errors import InputError, having, notify
from bayes_collab.io.atomic import drafts, remove
from bayes_collab.io.plan_file import write_plan
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer
from bayes_collab.policies.savable import SavablePolicy
from bayes_collab.storage import folder
from bayes_collab.storage.state import State, read_state, write_state
from bayes_collab.workflow.forgetting import Departures, forget_leavers
from bayes_collab.workflow.importing import Imported, import_exports
from bayes_collab.workflow.job import Job
from bayes_collab.workflow.limits import for_dialler
from bayes_collab.workflow.machines import Machines, pooled
from bayes_collab.workflow.observing import Observed, observe, require_text_ids, start_round
from bayes_collab.workflow.reporting import try_report
from bayes_collab.workflow.review import Review, review
from bayes_collab.workflow.rounds import Round, Task, keep_round, kept_round, new_round, task_for

_UNCHANGED = "Nothing was changed"


@dataclass
class Stopwatch:
    seconds: dict[str, float] = field(default_factory=dict)
    since: float = field(default_factory=time.perf_counter)

    def lap(self, step: str) -> None:
        now = time.perf_counter()
        self.seconds[step], self.since = now - self.since, now


@dataclass(frozen=True)
class Week:
    """What a run did."""

    job: Job
    is_first: bool
    imported: Imported
    departures: Departures
    observed: Observed
    task: Task
    round: Round
    review: Review | None  # of the round before
    seconds: dict[str, float]
    report_error: str | None

    @property
    def policy(self) -> SavablePolicy:
        return self.observed.state.policy

    @property
    def passed(self) -> bool:
        """False only if the plan rests on a fit that failed the gate."""
        verdict = self.policy.verdict
        return verdict is None or verdict.passed or not len(self.round.plan.rows)


@contextmanager
def opened(path: Path | None) -> Iterator[State | None]:
    """The state in this folder, if there is one. No other run can change it meanwhile."""
    with folder.locked(path) if path else nullcontext():
        yield read_state(path) if path and folder.commit_id(path) else None


def run(job: Job, saved: State | None, machines: Machines, clock: Stopwatch) -> Week:
    """Run the job on the state that `opened` gave. Nothing is written until the plan is made."""
    if saved:
        require_text_ids(saved.history)
    elif not job.logs and not job.roster:
        raise InputError("give a call log, a --roster, or a --state that has been saved")

    imported = import_exports(job, saved)
    departures = forget_leavers(job, saved, imported)
    observed = observe(job, saved, imported, departures.users)
    task = task_for(job, observed)
    state, kept = observed.state, kept_round(job, observed, task)
    last = review(state, task.position, task.last_day)
    clock.lap("read")

    scorer = _fit(job, observed, task.treated, machines, is_needed=not kept or bool(job.report))
    clock.lap("fit")

    task = pooled(job, machines, state.programme, task, scorer, kept)
    round_ = kept or new_round(state, task, scorer)
    for warning in round_.plan.warnings:
        notify(warning)
    clock.lap("choose")

    _save(job, observed, task, round_, is_first=not saved)
    clock.lap("save")

    report_error = try_report(job, state, task, round_, last) if job.report else None
    if report_error:
        notify(f"the plan was written, but no report: {report_error}")
    clock.lap("report")
    return Week(
        job,
        not saved,
        imported,
        departures,
        observed,
        task,
        round_,
        last,
        clock.seconds,
        report_error,
    )


def _fit(
    job: Job, observed: Observed, request: Request, machines: Machines, is_needed: bool
) -> Scorer | None:
    """Fit and check. A failed gate raises only under `on_fail="raise"`."""
    policy = observed.state.policy
    is_needed = machines.require_agreement(job, policy, request, is_needed=is_needed)
    if is_needed:
        start_round(job, observed)
        if len(request.users):  # a new one is coming, and the calls of this one take room
            observed.state.programme.drop_posterior()
    return policy.fit(request) if is_needed else None


def _save(job: Job, observed: Observed, task: Task, round_: Round, *, is_first: bool) -> None:
    """The state goes first: a lost plan can be had again from it, but not the other way round."""
    if job.state:
        keep_round(job, observed, task, round_)
        with _naming_failure(job.state, _UNCHANGED):
            write_state(job.state, observed.state)
        if is_first:
            notify(
                f"began a new state in {job.state}, with no earlier calls or do-not-call list. "
                "If this is not the programme's first run, check --state"
            )
    outcome = "The state was saved, and a rerun gives the plan" if job.state else _UNCHANGED
    with _naming_failure(job.out, outcome):
        # Only the lock shows that no other run is writing.
        if job.state and (left := remove(drafts(job.out))):
            notify(f"could not remove {left[0]}, a half-written plan that a crash left")
        write_plan(
            for_dialler(round_.plan.rows, task.limits), job.out, user_header=task.limits.user_header
        )


@contextmanager
def _naming_failure(path: Path, outcome: str) -> Iterator[None]:
    with having(outcome):
        try:
            yield
        except OSError as error:
            raise OSError(f"cannot write {path}: {error.strerror or error}") from error
