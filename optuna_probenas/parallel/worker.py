"""The parent's side of one long-lived worker process.

The process is started by loky, which does not run the user's script again. Handlers and jobs are
serialized by cloudpickle, which includes the classes that a script or a notebook defines.
"""

import contextlib
import multiprocessing
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import psutil
from loky.backend import get_context, spawn

from optuna_probenas.exceptions import ProbeNASError, UnsupportedNetworkError
from optuna_probenas.parallel.channel import HandlerMessage, JobStarted, LockWait, MessageCallback
from optuna_probenas.parallel.outcome import Failure, Outcome, Success
from optuna_probenas.parallel.worker_loop import serve_jobs

# Time beyond a job's timeout that a worker gets to import its libraries and unpickle the job.
STARTUP_SECONDS = 60.0
WORKER_ENVIRONMENT = {
    # One thread per worker makes scores independent of the number of workers.
    "OMP_NUM_THREADS": "1",
    # glibc keeps freed memory, which it would otherwise page in again at every training step.
    "MALLOC_MMAP_THRESHOLD_": str(2**24),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    # oneDNN compiles and caches kernels per shape, and the next candidate has other shapes.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "400",
    "LRU_CACHE_CAPACITY": "400",
}
# A user or the kernel's out-of-memory killer sends these, so the job may not be the cause.
_EXTERNAL_SIGNAL_NAMES = ("SIGKILL", "SIGTERM")


@dataclass(frozen=True, kw_only=True)
class SerializedJob:
    """A job in the form that a worker receives.

    Attributes:
        handler_bytes: A pickled `SetHandler`.
        job_bytes: A pickled `RunJob`.
        timeout: Seconds after which the job fails.
        on_message: Called in the parent with each message from the handler.
    """

    handler_bytes: bytes
    job_bytes: bytes
    timeout: float
    on_message: MessageCallback | None


class Worker:
    """A process that runs one job at a time, and is restarted if a job ends it.

    Args:
        preload_modules: Names of modules that the process imports before its first job.

    Attributes:
        connection: Call `receive` whenever it is readable.
        remaining_seconds: Time until the current job times out. The pool decreases it.
    """

    def __init__(self, preload_modules: Sequence[str]) -> None:
        self.remaining_seconds = 0.0
        self._preload_modules = tuple(preload_modules)
        self._start_process()

    def submit(self, job: SerializedJob) -> None:
        """Start a job. Its handler is sent only if the process does not have it yet."""
        self._job = job
        self._is_retry = False
        self._send_job()

    def receive(self) -> Outcome[object] | None:
        """Process one message from the worker.

        Returns:
            The outcome of the job, or None if it is still running.

        Raises:
            ProbeNASError: If the job failed because of the machine or the settings.
        """
        try:
            message = self.connection.recv()
        except (EOFError, OSError):
            return self._handle_exit()
        match message:
            case Success() | Failure():
                return message
            case ProbeNASError():
                raise message
            case JobStarted():
                self.remaining_seconds = self._job.timeout
            case LockWait(seconds):
                self.remaining_seconds = min(self.remaining_seconds + seconds, self._job.timeout)
            case HandlerMessage():
                self._dispatch_message(message)
        return None

    def time_out(self) -> Failure:
        """End the current job by restarting the process, and return its failure."""
        self.restart()
        return Failure(f"Timed out: no result in {self._job.timeout:g} s.")

    def measure_resident_bytes(self) -> int:
        """Return the resident set size of the process, which is 0 if it has ended."""
        try:
            return self._process_handle.memory_info().rss
        except psutil.NoSuchProcess:
            return 0

    def restart(self) -> None:
        """Replace the process with a new one."""
        self.close()
        self._start_process()

    def close(self) -> None:
        """Kill the process, and wait until it has ended."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process_handle.kill()
        self._process.join()
        self.connection.close()
        self._liveness_pipe.close()

    def _start_process(self) -> None:
        self.connection, child_connection = multiprocessing.Pipe()
        child_liveness_pipe, self._liveness_pipe = multiprocessing.Pipe(duplex=False)
        self._process = get_context("loky").Process(
            target=serve_jobs,
            args=(child_connection, child_liveness_pipe, self._preload_modules),
            daemon=True,
            env=WORKER_ENVIRONMENT,
        )
        with child_connection, child_liveness_pipe, _block_sigint():
            self._process.start()
        self._process_handle = psutil.Process(self._process.pid)
        self._sent_handler_bytes: bytes | None = None

    def _send_job(self) -> None:
        self.remaining_seconds = self._job.timeout + STARTUP_SECONDS
        with contextlib.suppress(ConnectionError):  # `receive` reports that the process ended.
            if self._job.handler_bytes is not self._sent_handler_bytes:
                self.connection.send_bytes(self._job.handler_bytes)
                self._sent_handler_bytes = self._job.handler_bytes
            self.connection.send_bytes(self._job.job_bytes)

    def _dispatch_message(self, message: HandlerMessage) -> None:
        """Call the job's callback, and send its result if the handler waits for one."""
        on_message = self._job.on_message
        try:
            reply = None if on_message is None else on_message(message.content)
        except UnsupportedNetworkError as error:
            reply = error
        if message.expects_reply:
            with contextlib.suppress(ConnectionError):
                self.connection.send(reply)

    def _handle_exit(self) -> Failure | None:
        """Restart a process that ended during a job. Retry the job once if it was killed."""
        self._process.join()
        exit_code = self._process.exitcode or 0
        self.restart()
        if exit_code >= 0:
            return Failure(f"The worker process ended with status {exit_code}.")
        signal_name = signal.Signals(-exit_code).name
        if signal_name not in _EXTERNAL_SIGNAL_NAMES:
            return Failure(f"The worker process ended with signal {signal_name}.")
        if self._is_retry:
            return Failure(
                f"The worker process ended with signal {signal_name} twice, probably for lack of"
                " memory."
            )
        self._is_retry = True
        self._send_job()
        return None


@contextlib.contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT, so that a child inherits the mask and only the parent handles Ctrl-C.

    Ignoring the signal instead would lose a Ctrl-C that arrives in the meantime.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            # This starts the resource trackers, which would unblock the signal as they start.
            spawn.get_preparation_data("worker", init_main_module=False)
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        yield
