"""The weekly job on one machine, or on several that fit together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_collab.errors import InputError
from bayes_collab.planning.pooling import borrowed, is_pooled, with_borrowed
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer
from bayes_collab.policies.savable import SavablePolicy
from bayes_collab.workflow.job import Job
from bayes_collab.workflow.limits import borrowed_in
from bayes_collab.workflow.rounds import Task

if TYPE_CHECKING:  # one machine needs no JAX
    from bayes_collab.samplers.joining import ProcessGroup

_COMPARED_IDS = 2**16
_OTHER_KINDS = (
    "has other fitting options, slots or covariates than this one, or has those in another order. "
    "A covariate must be a number in all or a category in all. Also, all or none must have calls, "
    "times of day, and users to plan for"
)
_OTHER_POOLS = "the processes must have the same --pool and days, and limit the same pooled slots"


@dataclass
class Machines:
    """Each has users and files of its own. With no `group`, there is nothing to agree on."""

    group: "ProcessGroup | None" = None
    has_compared: bool = False

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Wait for the others. Bad input on any of them, before the fit, then stops them all."""
        if self.group is None:
            yield
            return
        self.group.join()
        try:
            yield
        except Exception:
            if not self.has_compared:
                self.group.peers.all_agree(None)
            raise

    def require_agreement(
        self, job: Job, policy: SavablePolicy, request: Request, *, is_needed: bool
    ) -> bool:
        """Stop unless the machines can make one fit. Returns whether any of them needs it."""
        if self.group is None:
            return is_needed
        peers, pooling, counts = self.group.peers, _pooling(job, request), policy.counts
        settings = policy.snapshot().record["policy"]["settings"]
        known = {} if policy.covariates is None else policy.covariates
        covariates = [(name, column.dtype == float) for name, column in known.items()]
        has = [bool(counts.trials.any()), bool(policy.history.ordered()), len(request.users) > 0]
        self.has_compared = True
        if not peers.all_agree([settings, counts.arms.tolist(), covariates, has]):
            raise InputError(f"another process failed, or {_OTHER_KINDS}")
        if not peers.all_agree(pooling):
            raise InputError(_OTHER_POOLS)
        # The same people have the smallest hashes everywhere, so a few stand for all.
        hashes = pd.util.hash_array(counts.users.astype(str).to_numpy(), categorize=False)
        least = peers.joined(np.sort(hashes)[:_COMPARED_IDS])
        if len(np.unique(least)) < len(least):
            raise InputError("two processes have some of the same users, who would get two plans")
        return bool(peers.summed(np.array(is_needed)))


def pooled(job: Job, machines: Machines, task: Task, scorer: Scorer | None) -> Task:
    """With what this machine borrows from the others under `--pool`, or lends to them."""
    rounds, kept = task.state.programme.rounds, task.is_kept
    earlier = rounds[task.position] if task.position < len(rounds) else {}
    if job.pool and machines.group:
        standing = np.array(earlier["borrowed"]) if kept else None
        amounts = borrowed(
            task.treated, scorer, job.pool, machines.group.peers.summed, standing=standing
        )
    elif "pool" in earlier and task.limits.calendar == task.earlier_limits.calendar:
        # The others' plans stand, so what was lent to them cannot be spent again.
        amounts = borrowed_in(earlier, task.treated.arms)
    else:
        return task
    try:
        treated = task.treated if kept else with_borrowed(task.treated, amounts)
    except InputError as error:
        raise InputError(
            f"the other processes' plans stand, and took some of this one's limits, so {error}"
        ) from None
    pooling = {"pool": sorted(set(job.pool)) or earlier["pool"], "borrowed": amounts.tolist()}
    return replace(task, treated=treated, pooling=pooling)


def _pooling(job: Job, request: Request) -> list[object]:
    """What must be the same on all the machines for them to pool their limits."""
    if not job.pool:
        return []
    for name in job.pool:
        if request.calendar is None or not is_pooled(request.calendar, [name]).any():
            raise InputError(f"--pool {name} needs --{name}, which this process brings to the pool")
    assert request.calendar is not None
    return [is_pooled(request.calendar, job.pool).tolist(), request.calendar.midnights.tolist()]
