"""The weekly job: exports and a saved state in; a plan, the new state and a report out."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from bayes_collab.errors import having, notify
from bayes_collab.io.atomic import drafts, remove
from bayes_collab.io.plan_file import write_plan
from bayes_collab.planning.scores import Scorer
from bayes_collab.policies.savable import SavablePolicy
from bayes_collab.storage import folder
from bayes_collab.storage.state import SavedState, read_state, write_state
from bayes_collab.workflow.importing import import_exports
from bayes_collab.workflow.job import Job
from bayes_collab.workflow.limits import for_dialler
from bayes_collab.workflow.machines import Machines, pooled
from bayes_collab.workflow.observing import observe
from bayes_collab.workflow.reporting import try_report
from bayes_collab.workflow.review import Review, review
from bayes_collab.workflow.rounds import Round, Task, keep_round, round_for, task_for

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
    task: Task
    round: Round
    review: Review | None  # of the round before
    seconds: dict[str, float]
    report_error: str | None

    @property
    def policy(self) -> SavablePolicy:
        return self.task.state.policy

    @property
    def passed(self) -> bool:
        """False only if the plan rests on a fit that failed the gate."""
        verdict = self.policy.verdict
        return verdict is None or verdict.passed or not len(self.round.plan.rows)


@contextmanager
def opened(path: Path | None) -> Iterator[SavedState | None]:
    """The state in this folder, if there is one. No other run can change it meanwhile."""
    with folder.locked(path) if path else nullcontext():
        yield read_state(path) if path and folder.commit_id(path) else None


def run(job: Job, saved: SavedState | None, machines: Machines, clock: Stopwatch) -> Week:
    """Run the job on the state that `opened` gave. Nothing is written until the plan is made."""
    imported = import_exports(job, saved)  # from exports to the history,
    observed = observe(job, saved, imported)  # which the policy observes,
    task = task_for(job, observed)
    last = review(task.state, task.position)
    clock.lap("read")
    scorer = fit(job, task, machines)  # to the posterior's scores,
    clock.lap("fit")
    task = pooled(job, machines, task, scorer)
    round_ = round_for(task, scorer)  # to the plan,
    clock.lap("choose")
    if job.dry_run:
        return Week(job, task, round_, last, clock.seconds, None)
    save(job, task, round_)
    clock.lap("save")
    report_error = try_report(job, task, round_, last)  # and to the report
    clock.lap("report")
    return Week(job, task, round_, last, clock.seconds, report_error)


def fit(job: Job, task: Task, machines: Machines) -> Scorer | None:
    """Fit and check, unless nothing needs it. A failed gate raises only under `on_fail="raise"`."""
    _, policy, programme = task.state
    # Forgetting someone deletes the posterior, from which `due` chooses a running week's retries.
    is_lost = job.is_amendment and "due" in programme.latest and not programme.files
    is_needed = not task.is_kept or bool(job.report) or is_lost
    if not machines.require_agreement(job, policy, task.treated, is_needed=is_needed):
        return None
    # A round that is made again starts where it first did.
    if task.observed.is_same_round and programme.checkpoint is not None:
        policy.rewind(programme.checkpoint)
    if job.seed not in (None, programme.seed):
        policy.reseed(job.seed or 0)
        programme.seed = job.seed
    programme.checkpoint = policy.checkpoint()
    if len(task.treated.users):  # a new posterior is coming, and the calls of this one take room
        programme.drop_posterior()
    return policy.fit(task.treated)


def save(job: Job, task: Task, round_: Round) -> None:
    """The state goes first: a lost plan can be had again from it, but not the other way round."""
    if job.state:
        keep_round(job, task, round_)
        with _naming_failure(job.state, _UNCHANGED):
            write_state(job.state, task.state)
        if task.observed.is_first:
            notify(
                f"began a new state in {job.state}, with no earlier calls or do-not-call list. "
                "If this is not the programme's first run, check --state"
            )
    outcome = "The state was saved, and a rerun gives the plan" if job.state else _UNCHANGED
    with _naming_failure(job.out, outcome):
        # Only the lock shows that no other run is writing.
        if job.state and (left := remove(drafts(job.out))):
            notify(f"could not remove {left[0]}, a half-written plan that a crash left")
        rows = for_dialler(round_.plan.rows, task.limits)
        write_plan(rows, job.out, user_header=task.limits.user_header)


@contextmanager
def _naming_failure(path: Path, outcome: str) -> Iterator[None]:
    with having(outcome):
        try:
            yield
        except OSError as error:
            raise OSError(f"cannot write {path}: {error.strerror or error}") from error
