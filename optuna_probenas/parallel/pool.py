"""`WorkerPool`: the worker processes of one command."""

from __future__ import annotations

import functools
import math
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Self, cast

import cloudpickle

from optuna_probenas.parallel.channel import Handler, MessageCallback, RunJob, SetHandler
from optuna_probenas.parallel.outcome import Outcome
from optuna_probenas.parallel.worker import SerializedJob, Worker
from optuna_probenas.utils.deadline import Deadline, Stopwatch
from optuna_probenas.utils.validation import validate_integer

POLL_SECONDS = 1.0
MAX_DEFAULT_WORKER_COUNT = 4  # Each worker can use about 1 GB of memory.


@dataclass(frozen=True, eq=False)
class JobHandle[JobT, ResultT]:
    """Identifies one submission of `job`, whose handler returns a `ResultT`."""

    job: JobT


class WorkerPool:
    """Runs jobs in worker processes, so that a crash or a timeout fails only one job.

    Processes start when they are first needed, and end when the `with` block does. The pool has
    no queue and no thread: `submit` needs a free worker, and `collect` processes the messages.

    Args:
        n_workers: The largest number of processes. With None, one per usable core, up to
            `MAX_DEFAULT_WORKER_COUNT`.
        preload_modules: Names of modules that each process imports before its first job.
    """

    def __init__(self, n_workers: int | None, *, preload_modules: Sequence[str] = ()) -> None:
        if n_workers is not None:
            validate_integer("workers", n_workers)
        self._n_workers = n_workers
        self._preload_modules = preload_modules
        self._idle_workers: list[Worker] = []
        self._busy_workers: dict[object, Worker] = {}  # By job handle.
        self._last_handler: weakref.ref[object] | None = None
        self._last_handler_bytes = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    @functools.cached_property
    def size(self) -> int:
        """The largest number of jobs that can run at the same time."""
        if self._n_workers is not None:
            return self._n_workers
        # This module loads PyTorch, and the first worker must be able to start before that.
        from optuna_probenas.utils.threads import get_usable_thread_count

        return min(get_usable_thread_count(), MAX_DEFAULT_WORKER_COUNT)

    @property
    def free_count(self) -> int:
        """The number of jobs that can be submitted now."""
        return self.size - len(self._busy_workers)

    def start(self, count: float = math.inf) -> None:
        """Have up to `count` processes running, so that they import their libraries in parallel."""
        while len(self._idle_workers) + len(self._busy_workers) < min(count, self.size):
            self.add_worker()

    def add_worker(self) -> None:
        """Start one process. Unlike `start`, this never loads PyTorch in the calling process."""
        # Jobs go to the end of the list first, where the workers have loaded their libraries.
        self._idle_workers.insert(0, Worker(self._preload_modules))

    def restart_large_workers(self, max_bytes: float) -> None:
        """Restart idle workers that use over `max_bytes`, to clear their libraries' caches."""
        for worker in self._idle_workers:
            if worker.measure_resident_bytes() > max_bytes:
                worker.restart()

    def submit[JobT, ResultT](
        self,
        handler: Handler[JobT, ResultT],
        job: JobT,
        *,
        timeout: float = math.inf,
        on_message: MessageCallback | None = None,
    ) -> JobHandle[JobT, ResultT]:
        """Start `handler(job, channel)` in a worker. `free_count` must be positive.

        Args:
            handler: A picklable callable. While the same object is passed, it is pickled once and
                sent once to each worker, where it keeps its state between jobs.
            job: Its picklable first argument.
            timeout: Seconds after which the job fails. It counts only the time that `collect`
                waits, less the worker's startup and its waits for locks.
            on_message: Called by `collect` with each message from the handler. Its result is the
                reply to a request.

        Returns:
            The handle to pass to `collect`.
        """
        serialized_job = SerializedJob(
            handler_bytes=self._serialize_handler(handler),
            job_bytes=cloudpickle.dumps(RunJob(job)),
            timeout=timeout,
            on_message=on_message,
        )
        self.start(len(self._busy_workers) + 1)
        handle: JobHandle[JobT, ResultT] = JobHandle(job)
        self._busy_workers[handle] = self._idle_workers.pop()
        self._busy_workers[handle].submit(serialized_job)
        return handle

    def collect[JobT, ResultT](
        self, handles: Iterable[JobHandle[JobT, ResultT]], *, timeout: float = POLL_SECONDS
    ) -> Iterator[tuple[JobHandle[JobT, ResultT], Outcome[ResultT]]]:
        """Wait for the next messages from running jobs, and yield the jobs that have finished.

        It may return before `timeout` without a finished job, so call it in a loop.

        Args:
            handles: The running jobs. The collection may be modified during the iteration.
            timeout: The longest time to wait, in seconds.

        Raises:
            ProbeNASError: If a job failed because of the machine or the settings.
        """
        workers = {handle: self._busy_workers[handle] for handle in handles}
        for worker in workers.values():
            timeout = min(timeout, max(worker.remaining_seconds, 0))
        stopwatch = Stopwatch.start()
        readable = wait([worker.connection for worker in workers.values()], timeout)
        # Any time beyond `timeout` was spent suspended, which must not make a job time out.
        waited_seconds = min(stopwatch.get_elapsed_seconds(), timeout)
        for handle, worker in workers.items():
            worker.remaining_seconds -= waited_seconds
            outcome = worker.receive() if worker.connection in readable else None
            if outcome is None and worker.remaining_seconds <= 0:
                outcome = worker.time_out()
            if outcome is not None:
                self._idle_workers.append(self._busy_workers.pop(handle))
                yield handle, cast("Outcome[ResultT]", outcome)

    def run_jobs[JobT, ResultT](
        self,
        handler: Handler[JobT, ResultT],
        jobs: Sequence[JobT],
        *,
        deadline: Deadline,
        submit_deadline: Deadline | None = None,
        timeout: float = math.inf,
        on_message: MessageCallback | None = None,
    ) -> list[Outcome[ResultT] | None]:
        """Run jobs in order, as many at a time as there are workers.

        Args:
            handler: As for `submit`.
            jobs: The jobs.
            deadline: When running jobs are canceled.
            submit_deadline: When the last job may start. The default is `deadline`.
            timeout: As for `submit`.
            on_message: As for `submit`.

        Returns:
            The outcome of each job, or None if it did not finish.
        """
        submit_deadline = submit_deadline or deadline
        outcomes: list[Outcome[ResultT] | None] = [None] * len(jobs)
        pending = deque(enumerate(jobs))
        running: dict[JobHandle[JobT, ResultT], int] = {}
        while (remaining_seconds := deadline.get_remaining_seconds()) > 0:
            if pending and self.free_count and not submit_deadline.is_expired():
                index, job = pending.popleft()
                running[self.submit(handler, job, timeout=timeout, on_message=on_message)] = index
            elif running:
                wait_seconds = min(remaining_seconds, POLL_SECONDS)
                for handle, outcome in self.collect(running, timeout=wait_seconds):
                    outcomes[running.pop(handle)] = outcome
            else:
                break
        self.cancel_jobs()
        return outcomes

    def cancel_jobs(self) -> None:
        """Kill the workers that are running jobs. The handles of those jobs become invalid."""
        while self._busy_workers:
            _, worker = self._busy_workers.popitem()
            worker.close()

    def close(self) -> None:
        """Kill all workers. A later job starts a new one."""
        self.cancel_jobs()
        while self._idle_workers:
            self._idle_workers.pop().close()

    def _serialize_handler[JobT, ResultT](self, handler: Handler[JobT, ResultT]) -> bytes:
        """Pickle a handler, unless it is the previous one."""
        if self._last_handler is None or self._last_handler() is not handler:
            self._last_handler_bytes = cloudpickle.dumps(SetHandler(handler))
            self._last_handler = weakref.ref(handler)  # It may hold large tensors.
        return self._last_handler_bytes
