"""Files that wait in a hidden folder until the state has recorded their calls.

They are then moved into place one by one. After a crash, those still waiting are exactly the ones
that no dialler has seen. Asterisk looks at files in its spool, and not into folders there.
"""

import hashlib
import secrets
import shutil
from collections.abc import Collection
from itertools import count, takewhile
from pathlib import Path

from bayes_collab.errors import InputError
from bayes_collab.io.atomic import sha256_of, sync_folder
from bayes_collab.io.diallers import Calls, Format


class Outbox:
    """`owner` tells apart the programmes that write to one place."""

    def __init__(self, out: Path, layout: Format, owner: Path) -> None:
        self._out, self._layout = out, layout
        self._files: list[Path] = []
        self._place = (out.parent if layout.suffixes else out).resolve()
        self._prefix = f".due-{hashlib.sha256(bytes(owner.resolve())).hexdigest()[:8]}-"
        self._token = secrets.token_hex(6)
        self.folder = self._place / f"{self._prefix}{self._token}"

    def require_replaceable(self, ours: Collection[str]) -> None:
        """`ours` has the digests of the lists that were written before."""
        for path in self._earlier():
            if path.stat().st_size and digest(path) not in ours:
                raise InputError(
                    f"cannot write {path}: it exists, and is not a list as `due` wrote it for this "
                    "state. Give --out another name, or delete the file if it is not needed"
                )

    def fill(self, calls: Calls) -> list[str]:
        """Returns the digests of any lists. One is written even for no calls."""
        self.folder.mkdir(0o700)
        size, is_list = self._layout.rows_a_file, bool(self._layout.suffixes)
        suffix = self._out.suffix.lower() if is_list else ".call"
        starts = range(0, max(len(calls.plan), is_list), size)
        self._files = [self.folder / f"{part}{suffix}" for part in range(len(starts))]
        if not is_list:
            self._layout.write(calls, self.folder)
        for start, path in zip(starts, self._files, strict=True):
            if is_list:
                self._layout.write(calls.take(slice(start, start + size)), path)
            path.chmod(0o600)
        sync_folder(self.folder)
        return [digest(path) for path in self._files if is_list]

    def deliver(self) -> list[Path]:
        """An earlier list goes first, as any further parts of it would be dialled again."""
        for path in reversed(self._earlier()):
            path.unlink()
        placed = [path.replace(self._name(part)) for part, path in enumerate(self._files)]
        sync_folder(self._place)
        for folder in self._place.glob(f"{self._prefix}*"):
            shutil.rmtree(folder)
        return placed

    def _name(self, part: int) -> Path:
        if not self._layout.suffixes:
            return self._out / f"{self._token}-{part}.call"
        return self._out.with_stem(f"{self._out.stem}.part{part + 1}") if part else self._out

    def _earlier(self) -> list[Path]:
        if not self._layout.suffixes:
            return []
        later = takewhile(Path.exists, map(self._name, count(1)))
        return [path for path in (self._out, *later) if path.exists()]


def waiting_parts(folder: Path) -> list[int]:
    return [int(path.stem) for path in folder.glob("[0-9]*")]


def digest(path: Path) -> str:
    return sha256_of(path)[:16]
