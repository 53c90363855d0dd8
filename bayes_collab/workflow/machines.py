"""The weekly job on one machine, or on several that fit together."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_collab.data.recent import RECENT_CALLS
from bayes_collab.errors import InputError
from bayes_collab.policies.savable import SavablePolicy

if TYPE_CHECKING:  # one machine needs no JAX
    from bayes_collab.samplers.joining import ProcessGroup

_COMPARED_IDS = 2**16
_OTHER_INPUTS = "was given other logs, state or options than this one"
_OTHER_KINDS = (
    "has other slots, or another order of them, or other fitting options than this one. Also, all "
    "or none must have calls, times of day, and users to plan for"
)


@dataclass
class Machines:
    """With no `group`, there is one machine and nothing to agree on.

    Either all have the same inputs and process 0 writes, or each has users and files of its own.
    """

    group: "ProcessGroup | None" = None
    has_compared: bool = False

    @property
    def leads(self) -> bool:
        return self.group is None or self.group.own_users or self.group.process_id == 0

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Wait for the others. Bad input on any of them, before the fit, then stops them all."""
        if self.group is None:
            yield
            return
        from bayes_collab.samplers.joining import all_agree

        self.group.join()
        try:
            yield
        except (InputError, OSError):
            if not self.has_compared:
                all_agree([])
            raise

    def require_agreement(
        self, policy: SavablePolicy, seed: int | None, *, has_users: bool, is_needed: bool
    ) -> bool:
        """Stop unless the machines can make one fit. Returns whether any of them needs it."""
        if self.group is None:
            return is_needed
        from bayes_collab.samplers import exchange
        from bayes_collab.samplers.joining import all_agree

        self.has_compared, (record, arrays) = True, policy.snapshot()
        counts, recent, tables = policy.counts, policy.history.recent(RECENT_CALLS), []
        if self.group.own_users:
            kinds = [counts.arms.tolist(), bool(counts.trials.any()), bool(recent)]
            facts, fault = [record["policy"]["settings"], kinds, has_users], _OTHER_KINDS
        else:
            facts, fault = [record, seed, has_users, is_needed], _OTHER_INPUTS
            tables = [*counts.tables, *vars(recent).values(), *arrays.values()]
        parts = (np.ascontiguousarray(table).data for table in tables)
        if not all_agree([json.dumps(facts).encode(), *parts]):
            raise InputError(f"another process failed, or {fault}")
        if self.group.own_users:
            # The same people have the smallest hashes everywhere, so a few stand for all.
            hashes = pd.util.hash_array(counts.users.astype(str).to_numpy(), categorize=False)
            least = exchange.joined(np.sort(hashes)[:_COMPARED_IDS])
            if len(np.unique(least)) < len(least):
                raise InputError(
                    "two processes have some of the same users, who would get two plans"
                )
        return bool(exchange.summed(np.array(is_needed)))
