"""The code that runs in a worker process."""

import contextlib
import gc
import importlib
import os
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection

from optuna_probenas.exceptions import (
    InfrastructureError,
    ProbeNASError,
    format_error,
    raise_if_infrastructure_error,
)
from optuna_probenas.parallel.channel import (
    Handler,
    JobStarted,
    LockWait,
    ParentChannel,
    SetHandler,
)
from optuna_probenas.parallel.outcome import Failure, Outcome, Success
from optuna_probenas.utils.file_locks import observe_lock_waits
from optuna_probenas.utils.process import release_freed_memory


def serve_jobs(
    connection: Connection, parent_liveness_pipe: Connection, preload_modules: Sequence[str]
) -> None:
    """Run jobs until the parent process ends.

    Args:
        connection: Receives `SetHandler` and `RunJob`, and sends each job's messages and outcome.
        parent_liveness_pipe: A pipe that the parent never writes to. It closes with the parent.
        preload_modules: Names of modules to import before the first job.
    """
    threading.Thread(target=_exit_with_parent, args=(parent_liveness_pipe,), daemon=True).start()
    _load_libraries(preload_modules)
    has_handler = False
    with contextlib.suppress(EOFError, OSError):  # The parent has ended.
        while True:
            command = connection.recv()
            if isinstance(command, SetHandler):
                handler = command.handler
                if has_handler:
                    gc.unfreeze()  # The previous handler may hold hundreds of megabytes in cycles.
                has_handler = True
                gc.collect()
                gc.freeze()  # Later collections skip the handler and the imported modules.
                continue
            connection.send(JobStarted())
            connection.send(_run_job(handler, command.job, connection))
            gc.collect()
            release_freed_memory()  # Otherwise the process keeps at least its peak memory.


def _load_libraries(preload_modules: Sequence[str]) -> None:
    """Import and configure PyTorch, and import `preload_modules`.

    This is not done at module level, because the parent imports this module to start its workers
    before it loads PyTorch itself.
    """
    gc.disable()
    import torch

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for name in preload_modules:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()


def _exit_with_parent(parent_liveness_pipe: Connection) -> None:
    """End this process when the parent ends, even in the middle of a job."""
    with contextlib.suppress(EOFError, OSError):
        parent_liveness_pipe.poll(None)
    os._exit(1)


def _run_job[JobT, ResultT](
    handler: Handler[JobT, ResultT], job: JobT, connection: Connection
) -> Outcome[ResultT] | ProbeNASError:
    """Return the outcome of a job, or an error for the parent to raise."""
    try:
        with observe_lock_waits(lambda seconds: connection.send(LockWait(seconds))):
            return Success(handler(job, ParentChannel(connection)))
    except Exception as error:
        return _classify_error(error)


def _classify_error(error: Exception) -> Failure | ProbeNASError:
    """Return a `Failure` if the job caused `error`, and not the machine or the settings."""
    try:
        raise_if_infrastructure_error(error)
    except InfrastructureError as infrastructure_error:
        return InfrastructureError(str(infrastructure_error))
    if type(error) is ProbeNASError:
        return ProbeNASError(str(error))
    return Failure(format_error(error))
