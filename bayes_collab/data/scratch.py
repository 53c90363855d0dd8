"""A private temporary folder, which must not outlive its run: it may hold people's calls."""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX, _SPILL, _LOCK = "bayes-collab-", "database-spill", "lock"
_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def scratch_folder() -> Iterator[str]:
    """It goes at the end, or on a signal to stop. After a kill, the next run removes it."""
    _remove_abandoned()
    with ExitStack() as stack:
        # Once the lock is free, another run may be removing the folder too.
        made = tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(made))

        def end(number: int, _: object) -> None:
            shutil.rmtree(folder, ignore_errors=True)
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            os._exit(128 + number)  # the first process of a container outlives that

        for number in _ENDING if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:  # a program's own handler stands
                stack.callback(signal.signal, number, signal.signal(number, end))
        stack.enter_context(FileLock(folder / _LOCK))
        (folder / _SPILL).mkdir()  # only now, so that no other run takes it for abandoned
        yield str(folder / _SPILL)


def _remove_abandoned() -> None:
    """The system frees a lock when its process dies."""
    with suppress(OSError):
        for spill in list(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_SPILL}")):
            with suppress(OSError):  # in use, or another user's
                FileLock(spill.parent / _LOCK, blocking=False).acquire().lock.release()
                shutil.rmtree(spill.parent)
