"""Inter-process file locks. A lock is held until its `with` block or its process ends."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

import portalocker
import psutil

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.utils.deadline import Deadline, Stopwatch
from optuna_probenas.utils.files import translate_disk_errors

# How often a waiting process checks whether the holders of a lock are suspended.
HOLDER_CHECK_SECONDS = 5.0
FAST_POLL_SECONDS = 0.002
SLOW_POLL_SECONDS = 0.2
WAIT_REPORT_SECONDS = 0.25
_SUSPENDED_STATUSES = frozenset({psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP})

_wait_observer: ContextVar[Callable[[float], object] | None] = ContextVar(
    "wait_observer", default=None
)


@contextlib.contextmanager
def observe_lock_waits(callback: Callable[[float], object]) -> Iterator[None]:
    """Report the time that `acquire_lock` waits inside a `with` block, so a timeout can exclude it.

    Args:
        callback: Called every `WAIT_REPORT_SECONDS` of a wait, with the unreported seconds.
    """
    token = _wait_observer.set(callback)
    try:
        yield
    finally:
        _wait_observer.reset(token)


def acquire_lock(path: Path, *, shared: bool = False) -> contextlib.ExitStack:
    """Wait for a lock that protects a short critical section.

    The lock is broken if all its holders are suspended, for example by Ctrl-Z.

    Args:
        path: The lock file. Its directory must exist.
        shared: Whether other processes may hold the lock in shared mode at the same time.

    Returns:
        A context manager that releases the lock on exit.
    """
    observer = _wait_observer.get()
    unreported_wait = Stopwatch.start()
    next_check = Deadline.after(HOLDER_CHECK_SECONDS)
    while (lock := _try_lock(path, shared=shared)) is None:
        time.sleep(FAST_POLL_SECONDS)
        if observer and unreported_wait.get_elapsed_seconds() >= WAIT_REPORT_SECONDS:
            observer(unreported_wait.get_elapsed_seconds())
            unreported_wait = Stopwatch.start()
        if next_check.is_expired():
            _break_lock_if_suspended(path)
            next_check = Deadline.after(HOLDER_CHECK_SECONDS)
    return lock


def acquire_exclusive_lock(path: Path, *, busy_message: str | None = None) -> contextlib.ExitStack:
    """Acquire a lock that protects long-running work. It is never broken.

    Args:
        path: The lock file. Its directory is created.
        busy_message: The error message to raise if the lock is held. With None, wait for it.

    Returns:
        A context manager that releases the lock on exit.

    Raises:
        ProbeNASError: If the lock is held and `busy_message` is set.
    """
    with translate_disk_errors(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
    while (lock := _try_lock(path, shared=False)) is None:
        if busy_message is not None:
            raise ProbeNASError(busy_message)
        time.sleep(SLOW_POLL_SECONDS)
    return lock


def _try_lock(path: Path, *, shared: bool) -> contextlib.ExitStack | None:
    """Acquire the lock without waiting, or return None.

    The file stays open only while the lock is held, which distinguishes holders from waiters.
    """
    mode = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
    lock = portalocker.Lock(
        path, mode="a", timeout=0, fail_when_locked=True, flags=mode | portalocker.LOCK_NB
    )
    stack = contextlib.ExitStack()
    try:
        stack.enter_context(lock)
    except portalocker.AlreadyLocked:
        return None
    return stack


def _break_lock_if_suspended(path: Path) -> None:
    """Delete the lock file if all its holders are suspended, so that waiters lock a new file."""
    real_path = os.path.realpath(path)
    holder_statuses = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if any(file.path == real_path for file in process.open_files()):
                holder_statuses.add(process.status())
    if holder_statuses and holder_statuses <= _SUSPENDED_STATUSES:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            path.unlink()
