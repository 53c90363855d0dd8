"""The state folder: files that never change, a manifest that names them, and the writer's lock.

A commit writes its new files and then replaces the manifest in one rename. Until that rename the
folder holds the old state, and after it the new one. The very first manifest waits under another
name while its files are written, which tells a crash in that save from a manifest that was lost.
"""

import hashlib
import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from bayes_collab.errors import InputError, is_out_of_memory, notify
from bayes_collab.io.atomic import drafts, remove, replacing, sha256_of, sync_folder

VERSION = 2
FORMAT = "bayes-collab state"
MANIFEST = "manifest.json"
OLD_STATE = "state.zip"  # format 1
_FIRST = "first-manifest.json"
_FILES = "files"
_LOCK = "state.lock"
_HASHED_BYTES = 2**30  # of Parquet files on each reading, so that it does not slow as they grow
_OURS = re.compile(r"[\w-]+\.[0-9a-f]{16}\.\w+|\..+\.part")

Folder = str | os.PathLike[str]
Record = dict[str, Any]  # JSON values
Files = dict[str, pa.Buffer]  # by a name such as "calls-3.parquet", perhaps after a "prefix/"


@dataclass(frozen=True, eq=False)
class Commit:
    """`digests` has each file's SHA-256, and `id` is that of the manifest."""

    id: str
    record: Record
    files: Files
    digests: dict[str, str]

    def __getstate__(self) -> Record:
        """A copy's files lie elsewhere in memory, so they have to be hashed again."""
        return vars(self) | {"files": {}}

    def released(self) -> "Commit":
        """The same, but each file leaves memory when nothing else needs it."""
        return replace(self, files=cast(Files, WeakValueDictionary(self.files)))


@contextmanager
def locked(folder: Folder) -> Iterator[None]:
    """Be the folder's only writer. The system frees the lock when its process dies."""
    path = Path(folder)
    if path.exists() and not path.is_dir():
        raise InputError(f"cannot keep state in {folder}: it is a file, not a folder")
    commit_id(path)  # which refuses a damaged folder before the lock can touch it
    made = [each for each in (path, *path.parents) if not each.exists()]
    path.mkdir(0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path / _LOCK, blocking=False, mode=0o600))
        except Timeout:
            raise InputError(
                f"another run is writing to {folder}. Try again when it has finished"
            ) from None
        try:
            yield
        finally:
            if _head(path) is None:  # a first run that fails leaves nothing behind
                for leftover in (path / _FILES, path / _LOCK, *made):
                    with suppress(OSError):
                        leftover.rmdir() if leftover.is_dir() else leftover.unlink()


def commit_id(folder: Folder) -> str | None:
    """What the folder holds now, in either format, or None if it holds no state."""
    # In this order, so that a first save that ends meanwhile is not taken for damage.
    has_lost_files = bool(_stored(Path(folder))) and not Path(folder, _FIRST).exists()
    if (head := _head(Path(folder))) is None and has_lost_files:
        raise InputError(
            f"{folder} holds a state's files, but its {MANIFEST} is missing. Restore the state "
            "from a backup, or rebuild it from the exports in a new folder and forget again those "
            "who had opted out"
        )
    return None if head is None else sha256_of(head)


def read(folder: Folder) -> Commit:
    """The folder's commit, with its files checked and mapped into memory. It needs no lock."""
    path = Path(folder, MANIFEST)
    content = path.read_bytes()
    with blaming_damage(path):
        manifest = json.loads(content)
        if manifest["format"] != FORMAT:
            raise ValueError("it is another kind of file")
        is_newer = manifest["version"] > VERSION
    if is_newer:
        raise InputError(
            f"{path} has format version {manifest['version']}, and this release reads up to "
            f"{VERSION}. Upgrade bayes-collab to open this newer state"
        )
    try:
        with blaming_damage(path):
            if manifest.pop("sha256") != _checksum(manifest):
                raise ValueError("its checksum is wrong")
            digests = manifest["files"]
            files = _checked(folder, digests, content)
    except InputError:
        if path.read_bytes() != content:  # a writer has just cleared the files that it replaced
            return read(folder)
        raise
    if (old := Path(folder, OLD_STATE)).exists() and sha256_of(old) != manifest["replaces"]:
        raise InputError(
            f"{folder} holds two states: {MANIFEST}, and a {OLD_STATE} from an earlier release. "
            "Move away the one that you do not want"
        )
    return Commit(hashlib.sha256(content).hexdigest(), manifest["state"], files, digests)


def write(folder: Folder, record: Record, files: Files, earlier: Commit | None = None) -> Commit:
    """Commit. The caller holds the lock. Files that `earlier` has are not hashed again."""
    path, old = Path(folder), Path(folder, OLD_STATE)
    known, digests = {}, {}
    if earlier:
        known = {(x.address, x.size): earlier.digests[name] for name, x in earlier.files.items()}
    for name, content in files.items():
        if (place := (content.address, content.size)) not in known:
            known[place] = hashlib.sha256(content).hexdigest()
        digests[name] = known[place]
    manifest = {"format": FORMAT, "version": VERSION, "state": record, "files": digests}
    manifest["replaces"] = sha256_of(old) if old.exists() else None
    text = json.dumps(manifest | {"sha256": _checksum(manifest)}, allow_nan=False).encode()
    held = commit_id(path)
    is_undisturbed = earlier is not None and earlier.id == held
    _make_private(path)
    _clear_garbage(path)
    try:
        if held is None:
            with replacing(path / _FIRST, private=True) as file:
                file.write(text)
        for name, digest in digests.items():
            target = _path(path, name, digest)
            if not (target.exists() and (is_undisturbed or sha256_of(target) == digest)):
                with replacing(target, private=True) as file:
                    file.write(files[name])
        if held is None:
            (path / _FIRST).replace(path / MANIFEST)
            sync_folder(path)
        else:
            with replacing(path / MANIFEST, private=True) as file:
                file.write(text)
    finally:
        left = _clear_garbage(path)
    if left:
        notify(
            f"the state was saved, but {len(left)} file(s) that it replaced could not be removed, "
            f"such as {left[0]}. They may hold people who were forgotten. The next save tries again"
        )
    return Commit(hashlib.sha256(text).hexdigest(), record, files, digests)


@contextmanager
def blaming_damage(path: Folder) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # JSON, zipfile, Arrow and NumPy raise a dozen kinds on bad bytes
        if isinstance(error, PermissionError | InputError) or is_out_of_memory(error):
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{path} is damaged ({cause}). Restore the state from a backup, or rebuild it from "
            "the exports in a new folder"
        ) from error


def as_npz(arrays: Mapping[str, Any]) -> pa.Buffer:
    file = io.BytesIO()
    np.savez(file, **arrays)
    return pa.py_buffer(file.getbuffer())


def from_npz(content: pa.Buffer) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return dict(arrays)


def _head(folder: Path) -> Path | None:
    return next(filter(os.path.lexists, (folder / MANIFEST, folder / OLD_STATE)), None)


def _stored(folder: Path) -> list[Path]:
    return [path for path in (folder / _FILES).glob("*") if _OURS.fullmatch(path.name)]


def _path(folder: Folder, name: str, digest: str) -> Path:
    """Equal files whose names differ only in a prefix are stored once."""
    stem, suffix = name.rpartition("/")[2].split(".")
    if not _OURS.fullmatch(stored := f"{stem}.{digest[:16]}.{suffix}"):
        raise ValueError(f"{name!r} cannot be the name of a state's file")
    return Path(folder, _FILES, stored)


def _checked(folder: Folder, digests: dict[str, str], manifest: bytes) -> Files:
    """A large state's Parquet files are hashed a few at a time, and others after each commit.

    Their pages have checksums of their own, so whatever is read from them is checked all the same.
    """
    paths = {name: _path(folder, name, digest) for name, digest in digests.items()}
    expected = {paths[name]: digest for name, digest in digests.items()}
    mapped, hashed = {}, 0
    for path in sorted(expected, key=lambda x: hashlib.sha256(manifest + x.name.encode()).digest()):
        # A mapping outlives the file, so a loaded policy survives a later run's clearing up.
        with pa.memory_map(str(path)) as file:
            mapped[path] = file.read_buffer()
        is_parquet = path.suffix == ".parquet"
        if is_parquet and hashed >= _HASHED_BYTES:
            pq.read_metadata(path)  # which a file that was cut short has lost
        elif sha256_of(path) != expected[path]:
            raise ValueError(f"{_FILES}/{path.name} has changed")
        hashed += is_parquet * mapped[path].size
    return {name: mapped[path] for name, path in paths.items()}


def _checksum(manifest: Record) -> str:
    return hashlib.sha256(json.dumps(manifest).encode()).hexdigest()


def _make_private(folder: Path) -> None:
    """The folder itself is left as it is if it holds anything else."""
    (folder / _FILES).mkdir(0o700, exist_ok=True)
    ours = [folder / name for name in (MANIFEST, OLD_STATE, _FIRST, _LOCK, _FILES)]
    is_all_ours = all(each in ours or _OURS.fullmatch(each.name) for each in folder.iterdir())
    for path in (*ours, *_stored(folder), *[folder] * is_all_ours):
        with suppress(OSError):  # it may be absent, or on a file system with no modes
            path.chmod(0o700 if path.is_dir() else 0o600)


def _clear_garbage(folder: Path) -> list[Path]:
    """Remove replaced files, and those of killed runs. Returns any that could not be removed."""
    kept, replaced = set(), None
    if (folder / MANIFEST).exists():
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            kept = {_path(folder, *entry) for entry in manifest["files"].items()}
            replaced = manifest["replaces"]
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return []  # its files may be all that is left of a damaged state
    garbage = [path for path in _stored(folder) if path not in kept]
    if replaced and (old := folder / OLD_STATE).exists() and sha256_of(old) == replaced:
        garbage.append(old)
    garbage += [draft for name in (MANIFEST, OLD_STATE, _FIRST) for draft in drafts(folder / name)]
    return remove(garbage) or remove([folder / _FIRST])  # last, as it vouches for the others
