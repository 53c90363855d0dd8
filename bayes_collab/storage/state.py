"""Saving and loading a policy, with all that the weekly job keeps beside it."""

import json
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_collab.data.ordered import OrderedCalls
from bayes_collab.errors import InputError
from bayes_collab.history.do_not_call import DoNotCall
from bayes_collab.policies.registry import POLICIES
from bayes_collab.policies.savable import SavablePolicy, Snapshot
from bayes_collab.progress import stage
from bayes_collab.storage import aliases, history_files, pilot_columns
from bayes_collab.storage import folder as folders
from bayes_collab.storage.folder import Commit, Files, Folder, as_npz, from_npz
from bayes_collab.storage.migrations import format_1
from bayes_collab.storage.programme import POSTERIOR, Programme

if TYPE_CHECKING:
    from bayes_collab.inference.posterior.queries import Posterior
    from bayes_collab.models.protocol import Model

    OwnModel = Model | Callable[..., object] | None

_FIT = f"{POSTERIOR}fit.bin"


@dataclass
class State:
    """A policy and its programme, with what is needed to save them safely."""

    policy: SavablePolicy
    programme: Programme = field(default_factory=Programme)
    commit: Commit | None = None  # the latest that it read or wrote
    commit_ids: set[str] = field(default_factory=set)  # all of them
    erased: DoNotCall | None = None  # the list that the programme has been cleared of

    def saved_posterior(self) -> "Posterior | None":
        """That of the latest fit, unless someone has been forgotten or an export dropped since."""
        return _posterior(self.programme.files, None)

    def erase_forgotten(self) -> None:
        """Take the people on the do-not-call list out of everything that the programme keeps."""
        history, programme = self.policy.history, self.programme
        before = (self.erased or DoNotCall()).hashes[:, 0]
        self.erased = history.do_not_call
        if np.isin(history.do_not_call.hashes[:, 0], before, kind="sort").all():
            return
        with stage("erasing from plans", len(programme.tables), "file") as bar:
            for name, content in programme.tables.items():
                programme.tables[name] = history_files.without_users(content, history.is_barred)
                bar.update()
        programme.files = {}


def load(folder: Folder, *, model: "OwnModel" = None) -> Any:
    """The policy that `policy.save` or `bayes-collab plan --state` left in a folder.

    Args:
        folder: The state's folder, which is only read.
        model: A model that you wrote yourself, again, because a state holds no code.

    Returns:
        A ThompsonSampling or RealBandit that carries on exactly as the saved one would have.
        Its `posterior` is that of the latest fit, and is read when it is first asked for.

    Example:
        policy = load("state"); policy.update(log); policy.save("state")
    """
    state = read_state(folder, model)
    if _FIT in (files := state.programme.files):
        state.policy.recall_posterior(partial(_posterior, files, model))  # type: ignore[attr-defined]
    _remember(state)
    return state.policy


def save(policy: SavablePolicy, folder: Folder, *, overwrite: bool = False) -> None:
    """Save a policy, with the programme of the state that it was loaded from, if any."""
    state = State(policy)
    if policy in _saved:
        earlier, position = _saved[policy]
        if earlier.erased is not policy.history.do_not_call:
            aliases.forget(policy, pd.Index([]), aliases.aliases_in([earlier.programme.carried()]))
        state = replace(earlier, policy=policy, programme=copy(earlier.programme))
        if position != _position(policy):
            state.programme.checkpoint = None
        state.programme.drop_posterior()  # the policy has it, if it still stands
    with folders.locked(folder):
        held = folders.commit_id(folder)
        if held is not None and held not in state.commit_ids and not overwrite:
            raise InputError(
                f"{folder} holds a state that this policy has not seen: either another policy's, "
                "or one that changed after this was loaded. Saving would destroy it, with its "
                "do-not-call list. Load it and carry on from there, or give overwrite=True"
            )
        write_state(folder, state)
    _remember(state)


def read_state(folder: Folder, model: "OwnModel" = None) -> State:
    """A state of any format. An earlier one is converted in memory, and on disk when saved."""
    if Path(folder, folders.MANIFEST).exists():
        return _current(folder, model)
    if (commit_id := folders.commit_id(folder)) is None:
        raise InputError(f"there is no saved state in {folder}: it has no {folders.MANIFEST}")
    old = format_1.read(path := Path(folder, folders.OLD_STATE))
    with folders.blaming_damage(path):
        policy = _policy_class(old.policy).restored(old.history, old.policy, model=model)
    users, checkpoint = len(old.history.counts.users), old.checkpoint
    old.history.join_spellings(old.history.rules)
    if len(old.history.counts.users) < users:
        policy.observe(old.history)
        checkpoint = checkpoint and checkpoint._replace(arrays={})
    return State(policy, Programme(seed=old.seed, checkpoint=checkpoint), commit_ids={commit_id})


def write_state(folder: Folder, state: State) -> None:
    """Commit. The caller holds the folder's lock."""
    state.erase_forgotten()
    pilot_columns.keep_named(state.programme, state.policy.covariates)
    programme, snapshot = state.programme, state.policy.snapshot()
    if (posterior := state.policy.posterior) is not None:
        programme.drop_posterior()
        programme.files |= _packed_posterior(posterior)
    history, files = history_files.packed(state.policy.history)
    record = {
        "history": history,
        "policy": snapshot.record,
        "reading": programme.reading,
        "seed": programme.seed,
        "rounds": programme.rounds,
        "checkpoint": programme.checkpoint and programme.checkpoint.record,
        "tables": sorted(programme.tables),
        "files": sorted(programme.files),
    }
    files["policy.npz"] = as_npz(snapshot.arrays)
    if programme.checkpoint:
        files["checkpoint.npz"] = as_npz(programme.checkpoint.arrays)
    files = dict(sorted((files | programme.tables | programme.files).items()))
    state.commit = folders.write(folder, record, files, state.commit).released()
    state.commit_ids.add(state.commit.id)


def _current(folder: Folder, model: "OwnModel") -> State:
    commit = folders.read(folder)
    record, files = commit.record, commit.files
    with folders.blaming_damage(Path(folder, folders.MANIFEST)):
        history = history_files.unpacked(record["history"], files)
        if record["policy"]["kind"] == "thompson":
            from bayes_collab.storage.migrations.dated_model import upgraded  # which needs JAX

            own = record["policy"]["policy"]
            own["settings"] = upgraded(own["settings"])
        snapshot = Snapshot(record["policy"], from_npz(files["policy.npz"]))
        start = record["checkpoint"]
        programme = Programme(
            record["reading"],
            record["seed"],
            record["rounds"],
            start and Snapshot(start, from_npz(files["checkpoint.npz"])),
            *({name: files[name] for name in record[kind]} for kind in ("tables", "files")),
        )
        policy = _policy_class(snapshot).restored(history, snapshot, model=model)
    return State(policy, programme, commit.released(), {commit.id}, history.do_not_call)


def _packed_posterior(posterior: "Posterior") -> Files:
    """Its calls in order stand apart, so that the folder holds them once with the history's."""
    from bayes_collab.storage.posterior_file import to_bytes  # which needs JAX

    ordered = posterior.fit.observations.ordered
    files = history_files.packed_order(ordered, POSTERIOR) if ordered else {}
    return files | {_FIT: pa.py_buffer(to_bytes(_with_order(posterior, None)))}


def _posterior(files: Files, model: "OwnModel") -> "Posterior | None":
    if _FIT not in files:
        return None
    from bayes_collab.storage.posterior_file import from_bytes

    try:
        posterior = from_bytes(memoryview(files[_FIT]), model=model)
    except InputError:  # the state's checksums held, so it is of an own model that has changed
        return None
    if any(name.startswith(POSTERIOR) and name != _FIT for name in files):
        return _with_order(posterior, history_files.unpacked_order(files, POSTERIOR))
    return posterior


def _with_order(posterior: "Posterior", ordered: OrderedCalls | None) -> "Posterior":
    fit = replace(posterior.fit, observations=replace(posterior.fit.observations, ordered=ordered))
    return type(posterior)(fit, posterior.verdict)


def _policy_class(snapshot: Snapshot) -> type[SavablePolicy]:
    if not (entry := POLICIES.get(kind := snapshot.record["kind"])) or not entry.savable:
        raise ValueError(f"its policy is {kind!r}")
    return entry.load()


# The state of each policy that Python has loaded or saved, less the policy, and where it stood.
_saved: WeakKeyDictionary[SavablePolicy, tuple[State, list[object]]] = WeakKeyDictionary()


def _remember(state: State) -> None:
    _saved[state.policy] = replace(state, policy=None), _position(state.policy)  # type: ignore[arg-type]


def _position(policy: SavablePolicy) -> list[object]:
    """It differs once the policy has moved on, so that its latest round cannot be made again."""
    history = policy.history
    segments = [(each.source, each.contents) for each in history.segments]
    sizes = [len(policy.counts.users), int(history.balance.trials.sum()), *policy.counts.arms]
    return [json.dumps(policy.snapshot().record), segments, sizes]
