"""Saving and loading a policy, with all that the weekly job keeps beside it."""

import json
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
import pyarrow as pa

from bayes_collab.data import covariates
from bayes_collab.data.ordered import OrderedCalls
from bayes_collab.errors import InputError
from bayes_collab.history import CallHistory
from bayes_collab.history.erasure import erase
from bayes_collab.io.aliases import aliases_in
from bayes_collab.policies.registry import POLICIES
from bayes_collab.policies.savable import PackedPosterior, SavablePolicy, Snapshot
from bayes_collab.storage import folder as folders
from bayes_collab.storage import history_files, pilot_columns
from bayes_collab.storage.folder import Files, Folder, as_npz, from_npz
from bayes_collab.storage.migrations import format_1
from bayes_collab.storage.programme import POSTERIOR, Programme

if TYPE_CHECKING:
    from bayes_collab.inference.posterior.queries import Posterior
    from bayes_collab.models.protocol import Model

    OwnModel = Model | Callable[..., object] | None

_FIT = f"{POSTERIOR}fit.bin"


class SavedState(NamedTuple):
    """All that a folder holds. The policy has observed this history."""

    history: CallHistory
    policy: SavablePolicy
    programme: Programme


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
    _, policy, programme = read_state(folder, model)
    policy.posterior = PackedPosterior(programme.files, model)
    policy.programme = replace(programme, position=_position(policy))
    return policy


def save(policy: SavablePolicy, folder: Folder, *, overwrite: bool = False) -> Programme:
    """Save a policy with any programme that it was loaded with, and return that as it now is."""
    history, programme = policy.history, copy(policy.programme or Programme())
    if programme.erased is not history.do_not_call and "carried.parquet" in programme.tables:
        erased = erase(history, pd.Index([]), aliases_in([programme.carried()]))
        if len(erased.users):
            policy.discard(erased.users)
    if programme.position != (position := _position(policy)):
        programme.checkpoint, programme.position = None, position
    programme.drop_posterior()  # the policy has it, if it still stands
    with folders.locked(folder):
        held = folders.commit_id(folder)
        if held is not None and held not in programme.commit_ids and not overwrite:
            raise InputError(
                f"{folder} holds a state that this policy has not seen: either another policy's, "
                "or one that changed after this was loaded. Saving would destroy it, with its "
                "do-not-call list. Load it and carry on from there, or give overwrite=True"
            )
        write_state(folder, SavedState(history, policy, programme))
    return programme


def read_state(folder: Folder, model: "OwnModel" = None) -> SavedState:
    """A state of any format. An earlier one is converted in memory, and on disk when saved."""
    if Path(folder, folders.MANIFEST).exists():
        return _current(folder, model)
    if (commit_id := folders.commit_id(folder)) is None:
        raise InputError(f"there is no saved state in {folder}: it has no {folders.MANIFEST}")
    old = format_1.read(path := Path(folder, folders.OLD_STATE))
    with folders.blaming_damage(path):
        policy = _restored(old.history, old.policy, model)
    programme = Programme(seed=old.seed, checkpoint=old.checkpoint, commit_ids={commit_id})
    users = len(old.history.counts.users)
    old.history.join_spellings(old.history.rules)
    if len(old.history.counts.users) < users:
        policy.observe(old.history)
        programme.drop_chains()
    return SavedState(old.history, policy, programme)


def write_state(folder: Folder, state: SavedState) -> None:
    """Commit. The caller holds the folder's lock."""
    history, policy, programme = state
    programme.erase_forgotten(history)
    pilot_columns.keep_named(programme, history.covariates)
    snapshot = policy.snapshot()
    if history.covariates is not None:
        snapshot.arrays["covariates"] = covariates.to_bytes(history.covariates)
    if (posterior := policy.posterior) is not None:
        programme.drop_posterior()
        programme.files |= _packed_posterior(posterior)
    described, files = history_files.packed(history)
    record = {
        "history": described,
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
    programme.commit = folders.write(folder, record, files, programme.commit).released()
    programme.commit_ids.add(programme.commit.id)


def _current(folder: Folder, model: "OwnModel") -> SavedState:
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
            tables={name: files[name] for name in record["tables"]},
            files={name: files[name] for name in record["files"]},
            erased=history.do_not_call,
            commit=commit.released(),
            commit_ids={commit.id},
        )
        policy = _restored(history, snapshot, model)
    return SavedState(history, policy, programme)


def _packed_posterior(posterior: "Posterior") -> Files:
    """Its calls in order stand apart, so that the folder holds them once with the history's."""
    from bayes_collab.storage.posterior_file import to_bytes  # which needs JAX

    ordered = posterior.fit.observations.ordered
    files = history_files.packed_order(ordered, POSTERIOR) if ordered else {}
    return files | {_FIT: pa.py_buffer(to_bytes(_with_order(posterior, None)))}


def unpacked_posterior(packed: PackedPosterior) -> "Posterior | None":
    """That of the latest fit, unless someone has been forgotten or an export dropped since."""
    files, model = packed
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


def trusted_posterior(programme: Programme) -> "Posterior | None":
    """That of the latest fit, if it passed the gate and can still give rates."""
    from bayes_collab.storage.migrations.dated_model import DatedMixture

    found = unpacked_posterior(PackedPosterior(programme.files))
    is_trusted = found and found.verdict.passed and not isinstance(found.fit.model, DatedMixture)
    return found if is_trusted else None


def _with_order(posterior: "Posterior", ordered: OrderedCalls | None) -> "Posterior":
    fit = replace(posterior.fit, observations=replace(posterior.fit.observations, ordered=ordered))
    return type(posterior)(fit, posterior.verdict)


def _restored(history: CallHistory, snapshot: Snapshot, model: "OwnModel") -> SavablePolicy:
    if not (entry := POLICIES.get(kind := snapshot.record["kind"])) or not entry.savable:
        raise ValueError(f"its policy is {kind!r}")
    if "covariates" in snapshot.arrays:
        history.covariates = covariates.from_bytes(snapshot.arrays["covariates"])
    return entry.load().restored(history, snapshot, model=model)


def _position(policy: SavablePolicy) -> list[object]:
    """It differs once the policy has moved on, so that its latest round cannot be made again."""
    history = policy.history
    segments = [(each.source, each.contents) for each in history.segments]
    sizes = [len(policy.counts.users), int(history.balance.trials.sum()), *policy.counts.arms]
    return [json.dumps(policy.snapshot().record), segments, sizes]
