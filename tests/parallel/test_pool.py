import itertools
import os
import signal
import sys
import time

import pytest

from optuna_probenas.exceptions import DeviceError, InfrastructureError, ProbeNASError
from optuna_probenas.parallel.outcome import Failure, Success
from optuna_probenas.parallel.pool import WorkerPool
from optuna_probenas.utils.deadline import Deadline
from optuna_probenas.utils.file_locks import acquire_lock


@pytest.fixture
def pool():
    with WorkerPool(1) as pool:
        yield pool


def run_job(pool, handler, job=None, **options):
    (outcome,) = pool.run_jobs(handler, [job], deadline=Deadline.after(90), **options)
    return outcome


def raise_job(error, channel):
    raise error


def test_handler_keeps_its_state_until_another_is_submitted(pool):
    class CountCalls:
        call_count = 0

        def __call__(self, job, channel):
            self.call_count += 1
            return self.call_count

    first = CountCalls()
    second = CountCalls()
    outcomes = [run_job(pool, handler) for handler in (first, first, second)]
    assert outcomes == [Success(1), Success(2), Success(1)]


def test_worker_imports_preload_modules():
    with WorkerPool(1, preload_modules=["wave"]) as pool:
        assert run_job(pool, lambda job, channel: "wave" in sys.modules) == Success(True)


def test_request_returns_reply_or_raises_unsupported_network_error(pool):
    def double(number):
        if number < 0:
            raise DeviceError("Negative.")
        return 2 * number

    outcomes = pool.run_jobs(
        lambda job, channel: channel.request(job),
        [21, -1],
        deadline=Deadline.after(90),
        on_message=double,
    )
    assert outcomes == [Success(42), Failure("DeviceError: Negative.")]


def test_collect_raises_errors_that_the_job_did_not_cause(pool):
    assert run_job(pool, raise_job, MemoryError("large")) == Failure("MemoryError: large")
    with pytest.raises(InfrastructureError, match="Disk failed"):
        run_job(pool, raise_job, OSError("Disk failed"))
    pool.cancel_jobs()
    with pytest.raises(ProbeNASError, match="Bad setting"):
        run_job(pool, raise_job, ProbeNASError("Bad setting"))


def test_killed_job_is_retried_once(pool):
    attempts = []

    def kill_worker(job, channel):
        channel.request(job)
        os.kill(os.getpid(), signal.SIGKILL)

    outcome = run_job(pool, kill_worker, on_message=attempts.append)
    assert "SIGKILL twice" in outcome.message
    assert len(attempts) == 2


def test_timeout_ends_job_that_keeps_sending_messages(pool):
    def notify_forever(job, channel):
        for index in itertools.count():
            channel.notify(index)
            time.sleep(0.02)

    assert run_job(pool, notify_forever, timeout=0.3) == Failure("Timed out: no result in 0.3 s.")
    assert run_job(pool, lambda job, channel: job, "next") == Success("next")


def test_run_jobs_cancels_jobs_at_deadline(pool):
    outcomes = pool.run_jobs(
        lambda job, channel: time.sleep(job), [3600, 0], deadline=Deadline.after(0.2)
    )
    assert outcomes == [None, None]
    assert pool.free_count == 1


def test_timeout_excludes_time_spent_waiting_for_lock(pool, tmp_path):
    lock_path = tmp_path / "lock"
    messages = []

    def wait_for_lock(job, channel):
        channel.notify("started")
        with acquire_lock(lock_path):
            return job

    def collect_until(handle, is_done):
        while not is_done():
            for _, outcome in pool.collect([handle], timeout=0.1):
                return outcome
        return None

    with acquire_lock(lock_path):
        handle = pool.submit(wait_for_lock, "result", timeout=0.8, on_message=messages.append)
        assert collect_until(handle, lambda: messages) is None
        assert collect_until(handle, Deadline.after(1.5).is_expired) is None
    assert collect_until(handle, Deadline.after(60).is_expired) == Success("result")


def test_restart_large_workers_keeps_workers_within_limit(pool):
    process_ids = []
    for max_bytes in (1e12, 1e6, 1e12):
        process_ids.append(run_job(pool, lambda job, channel: os.getpid()).value)
        pool.restart_large_workers(max_bytes)
    assert process_ids[0] == process_ids[1] != process_ids[2]
