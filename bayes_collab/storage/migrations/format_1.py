"""Format 1: one ZIP file of JSON and arrays, with counts and a hash of each call counted."""

import json
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_collab.data.ids import TEXT, as_ids
from bayes_collab.history import CallHistory
from bayes_collab.history.old_ledger import OldFile, OldLedger
from bayes_collab.policies.savable import Arrays, Snapshot
from bayes_collab.storage.folder import FORMAT, blaming_damage
from bayes_collab.storage.history_files import checked_counts

_EARLIEST_DAY = 18_262  # 2020. Some archivers and builders reset a file's date to 1970 or 1980.


class OldState(NamedTuple):
    """The history is as it was saved, with one user for each spelling."""

    history: CallHistory
    policy: Snapshot
    seed: int | None
    checkpoint: Snapshot | None


def read(path: Path) -> OldState:
    with blaming_damage(path), zipfile.ZipFile(path) as archive:
        record = json.loads(archive.read("state.json"))
        if (record["format"], record["version"]) != (FORMAT, 1):
            raise ValueError("it is another kind of file")
        arrays = {name: _array(archive, name) for name in record["arrays"]}
        history = CallHistory(record["arms"])
        users, arms = _users(_within("counts/users", arrays)), history.counts.arms
        history.counts = history.balance = checked_counts(users, arms, _within("counts", arrays))
        hashes = arrays["ledger/call_ids"], arrays["ledger/timed_calls"]
        files = [OldFile(**file) for file in record["ledger"]["exports"]]
        if files or any(map(len, hashes)):
            day = int(path.stat().st_mtime // 86_400)
            history.old_ledger = OldLedger.of(*hashes, files, day if day > _EARLIEST_DAY else None)
        policy = {key: record[key] for key in ("kind", "retired", "random", "policy")}
        if record["kind"] == "thompson":
            _update_defaults(record["policy"]["settings"])
        start = record["round_start"]
        return OldState(
            history,
            Snapshot(policy, _within("policy", arrays)),
            record["seed"],
            start and Snapshot(start, _within("round_start", arrays)),
        )


def _update_defaults(settings: dict) -> None:
    """The format cannot tell a default from a choice, and these were the defaults."""
    if settings["model"]["kind"] == "hierarchical":
        settings["model"]["kind"] = "default"
    if settings["max_users"] == 2048:
        settings["max_users"] = None


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # the checksum is tested only at a member's end
            raise ValueError(f"{name} is longer than its header says")
    return array


def _within(prefix: str, arrays: Arrays) -> Arrays:
    start = f"{prefix}/"
    return {name.removeprefix(start): x for name, x in arrays.items() if name.startswith(start)}


def _users(arrays: Arrays) -> pd.Index:
    if "integers" in arrays:
        return as_ids(arrays["integers"], "user")
    if "json" in arrays:
        return as_ids(json.loads(arrays["json"].tobytes()), "user")
    offsets = arrays["offsets"].astype(np.int64, copy=False)
    buffers = map(pa.py_buffer, (offsets, arrays["utf8"]))
    text = pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)
    text.validate(full=True)
    return as_ids(text.to_pandas().astype(TEXT), "user")
