"""A readers-writer lock that keeps computation from disturbing latency benchmarks.

It covers all processes of one user on the machine. Computation holds it in shared mode, one step
at a time, and a benchmark holds it exclusively. A waiting benchmark also holds a turnstile lock,
so that overlapping steps cannot starve it.
"""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from optuna_probenas.utils.file_locks import acquire_lock


class _ThreadState(threading.local):
    holds_compute_lock = False


_thread_state = _ThreadState()


@contextlib.contextmanager
def compute_lock() -> Iterator[None]:
    """Hold the lock in shared mode during a short step of heavy computation. It is reentrant."""
    if _thread_state.holds_compute_lock:
        yield
        return
    with contextlib.ExitStack() as stack:
        with acquire_lock(_get_lock_path("turnstile")):
            stack.enter_context(acquire_lock(_get_lock_path("machine"), shared=True))
        _thread_state.holds_compute_lock = True
        try:
            yield
        finally:
            _thread_state.holds_compute_lock = False


@contextlib.contextmanager
def benchmark_lock() -> Iterator[None]:
    """Hold the lock exclusively during a latency benchmark.

    Raises:
        RuntimeError: If this thread holds `compute_lock`, because it would wait for itself.
    """
    if _thread_state.holds_compute_lock:
        raise RuntimeError("benchmark_lock() cannot be acquired inside compute_lock().")
    with acquire_lock(_get_lock_path("turnstile")), acquire_lock(_get_lock_path("machine")):
        yield


def _get_lock_path(name: str) -> Path:
    # Windows has no user ID, but a temporary directory for each user.
    user_id = os.getuid() if hasattr(os, "getuid") else ""
    return Path(tempfile.gettempdir(), f"probenas-{user_id}-{name}.lock")
