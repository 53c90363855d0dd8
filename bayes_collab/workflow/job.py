"""What one run of the weekly job is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from bayes_collab.data.ids import as_distinct_ids, as_ids
from bayes_collab.errors import InputError, require_number, require_whole
from bayes_collab.evaluation.pilots.design import HIGHEST_SHARE, LOWEST_SHARE
from bayes_collab.planning.calendar import MAX_ATTEMPTS
from bayes_collab.policies.base import BasePolicy
from bayes_collab.storage.folder import Record


@dataclass(frozen=True)
class ArmChanges:
    """Each change may be asked for again, so that a command can be rerun as it stands."""

    listed: Sequence[str] | None = None  # all the arms to offer
    added: Sequence[str] = ()
    retired: Sequence[str] = ()

    def __post_init__(self) -> None:
        as_distinct_ids(self.listed or (), "arm")
        if both := sorted(set(self.added) & set(self.retired)):
            raise InputError(f"arm {both[0]!r} cannot be both added and retired")

    @property
    def offered(self) -> pd.Index:
        return as_distinct_ids(dict.fromkeys([*(self.listed or ()), *self.added]), "arm")

    def apply(self, policy: BasePolicy) -> None:
        offered = self.offered
        policy.add_arms(offered[~offered.isin(policy.arms)])
        unlisted = [] if self.listed is None else [a for a in policy.arms if a not in offered]
        policy.retire_arms([*unlisted, *self.retired])


@dataclass(frozen=True, kw_only=True)
class Job:
    """The options of `bayes-collab plan`, which describes them.

    `settings` are keywords for the policy of this `kind`, and `reading` for `read_log`. Both go on
    top of those that the state has. `calendar` has those keywords of `choose` that were given, as
    JSON values, but with `lines` as they were typed, and a `start` that may be a weekday.
    """

    logs: Sequence[str]
    out: Path
    kind: str
    settings: Mapping[str, object] = field(default_factory=dict)
    seed: int | None = None
    reading: Record = field(default_factory=dict)
    no_overlap: bool = False
    accept_unusual: bool = False
    arms: ArmChanges = field(default_factory=ArmChanges)
    attempts: int | None = None
    roster: Path | None = None
    allowed: Path | None = None
    capacity: Sequence[str] = ()
    calendar: Record = field(default_factory=dict)
    pool: Sequence[str] = ()
    carry: Sequence[str] = ()
    user_header: str | None = None
    no_limits: bool = False
    absent_weeks: int | None = None
    control: float | None = None
    control_slots: Sequence[str] = ()
    by: Sequence[str] = ()
    covariates: Mapping[str, bool] | None = None  # whether each was declared a category
    forget: Sequence[str] = ()
    forget_list: Path | None = None
    readmit: Sequence[str] = ()
    state: Path | None = None
    report: Path | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        if self.attempts is not None:
            require_whole("--attempts", self.attempts, 1, MAX_ATTEMPTS)
        require_whole("--absent-weeks", self.absent_weeks or 0, 0)
        if self.control:
            require_number("--control, a share,", self.control, LOWEST_SHARE, HIGHEST_SHARE)
            if self.state is None:
                raise InputError("--control needs --state, which remembers who is in which group")

    @property
    def is_amendment(self) -> bool:
        """Whether it names people to forget or to readmit."""
        return bool(self.forget or self.forget_list or self.readmit)


def typed_ids(users: Sequence[str]) -> pd.Index:
    return as_ids([user.strip() for user in users], "user").unique()
