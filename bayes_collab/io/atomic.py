"""Writing a file so that a reader, or a crash, sees the old one or the new one and no other."""

import glob
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bayes_collab.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block ends without an error.

    A file keeps the permissions of the one it replaces. A new `private` one is its owner's alone.
    """
    target = Path(path).resolve()
    if Path(path).exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is a folder or a device, not a file")
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.part")
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        file = os.fdopen(os.open(draft, flags, 0o600 if private else 0o666), "wb")
    except OSError as error:  # name the file that was asked for, not the draft
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with file:
            with suppress(OSError):  # a private file stays private
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except BaseException:
        remove([draft])
        raise
    sync_folder(target.parent)


def drafts(path: Path) -> list[Path]:
    """What killed writers of `path` left behind, which may hold users who are forgotten later."""
    target = path.resolve()
    return list(target.parent.glob(f".{glob.escape(target.name[:50])}.*.part"))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remove(paths: Iterable[Path]) -> list[Path]:
    """Returns those that stay. Windows, for one, cannot remove a file that is open or mapped."""
    left = []
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError:
            left.append(path)
    return left


def sync_folder(folder: Path) -> None:
    """Make the rename survive a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
