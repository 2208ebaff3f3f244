"""Setup of the commands that search: `search` and `run`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from optuna_probenas.cli.imports import prepare_imports
from optuna_probenas.cli.next_command import format_warm_start_command
from optuna_probenas.cli.options.compute import ComputeOptions
from optuna_probenas.cli.options.search import SearchOptions
from optuna_probenas.cli.options.storage import StorageOptions
from optuna_probenas.cli.options.target import TargetOptions
from optuna_probenas.exceptions import CannotResumeError
from optuna_probenas.utils import process
from optuna_probenas.utils.deadline import Stopwatch

if TYPE_CHECKING:
    from optuna_probenas.optimization.config import SearchConfig


@contextlib.contextmanager
def prepare_search(
    run_path: Path,
    *,
    data: str | None,
    n_trials: int | None,
    time_limit: float | None,
    search: SearchOptions,
    storage: StorageOptions,
    target: TargetOptions,
    compute: ComputeOptions,
) -> Iterator[SearchConfig]:
    """Start the worker pool, import PyTorch and yield the configuration of the search.

    The first worker imports PyTorch while this process does. Both count towards `time_limit`.

    Raises:
        CannotResumeError: If the body raises it. The message gains a command that warm-starts.
    """
    stopwatch = Stopwatch.start()
    from optuna_probenas.optimization.preload import WORKER_PRELOAD_MODULES
    from optuna_probenas.parallel.pool import WorkerPool

    with WorkerPool(compute.n_workers, preload_modules=WORKER_PRELOAD_MODULES) as pool:
        # A worker inherits sys.path, which importing a custom search space may still change.
        if not search.has_custom_space:
            pool.add_worker()
        with prepare_imports():
            from optuna_probenas.hardware.target import Target
            from optuna_probenas.optimization.config import SearchConfig

            process.tune_process_for_training()  # It imports PyTorch.
        config = SearchConfig(
            space=search.space,
            data=data,
            output_directory=run_path,
            trials=n_trials,
            time=time_limit,
            limits=search.limits,
            objectives=search.objectives,
            donors=search.base_models,
            teacher=search.teacher,
            resolution=search.resolutions,
            input_shape=search.input_shape,
            target=Target(**target.get_overrides()),  # type: ignore[arg-type]
            input=search.input_kind,
            estimator=search.estimator,
            sampler=search.sampler,
            workers=compute.n_workers,
            trial_timeout=search.trial_timeout,
            storage=storage.storage_url,
            study_name=storage.study_name,
            device=compute.device,
            seed=compute.seed,
            task=search.task,
            from_run=search.from_run,
            stopwatch=stopwatch,
            worker_pool=pool,
        )
        try:
            yield config
        except CannotResumeError as error:
            if storage.storage_url:  # `--from` reads only a study that is in its run directory.
                raise
            command = format_warm_start_command(sys.argv[1:], run_path)
            raise CannotResumeError(
                f"{error} To warm-start a new run from this one: {command}"
            ) from error
