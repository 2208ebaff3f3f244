import signal
import subprocess
import sys
import threading
import time

import pytest

from optuna_probenas.utils import file_locks
from optuna_probenas.utils.machine_lock import benchmark_lock, compute_lock

LOCK_HOLDER_CODE = """
import pathlib, sys
from optuna_probenas.utils.file_locks import acquire_lock
with acquire_lock(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


@pytest.mark.parametrize("is_suspended", [True, False])
def test_acquire_lock_breaks_lock_only_if_holder_is_suspended(tmp_path, monkeypatch, is_suspended):
    lock_path = tmp_path / "lock"
    break_lock_if_suspended = file_locks._break_lock_if_suspended
    check_count = 0

    def release_running_holder_after_five_checks(path):
        nonlocal check_count
        break_lock_if_suspended(path)
        check_count += 1
        if check_count == 5 and not is_suspended:
            holder.communicate(b"\n")

    monkeypatch.setattr(file_locks, "HOLDER_CHECK_SECONDS", 0)
    monkeypatch.setattr(
        file_locks, "_break_lock_if_suspended", release_running_holder_after_five_checks
    )
    command = [sys.executable, "-c", LOCK_HOLDER_CODE, lock_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        if is_suspended:
            holder.send_signal(signal.SIGSTOP)
        with file_locks.acquire_lock(lock_path):
            holder_is_alive = holder.poll() is None
            holder.kill()
    assert holder_is_alive == is_suspended


def test_benchmark_lock_excludes_compute_steps_without_starving():
    stop = threading.Event()
    active_threads = set()
    concurrency_per_step = []

    def run_steps():
        while not stop.is_set():
            with compute_lock():
                active_threads.add(threading.get_ident())
                time.sleep(0.005)
                concurrency_per_step.append(len(active_threads))
                active_threads.remove(threading.get_ident())

    for _ in range(3):
        threading.Thread(target=run_steps, daemon=True).start()
    try:
        for _ in range(5):
            time.sleep(0.03)
            with benchmark_lock():
                step_count = len(concurrency_per_step)
                time.sleep(0.02)
                assert not active_threads
                assert len(concurrency_per_step) == step_count
    finally:
        stop.set()
    assert max(concurrency_per_step) > 1
