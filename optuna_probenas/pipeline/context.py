"""The resources that the stages of the pipeline share, and the models directory's lock."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from optuna_probenas.parallel.pool import WorkerPool
from optuna_probenas.pipeline.data_cache import CACHE_FILE_PATTERN, TrainingDataCache
from optuna_probenas.pipeline.policy import DEFAULT_POLICY, BudgetPolicy
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.storage.bundles import validate_bundle_replaceable
from optuna_probenas.storage.finalists import read_finalist_metadata
from optuna_probenas.storage.trained_front import validate_trained_front_replaceable
from optuna_probenas.utils.deadline import Clock
from optuna_probenas.utils.file_locks import acquire_exclusive_lock
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress


@dataclass(frozen=True, kw_only=True)
class PipelineContext:
    """The resources of one command.

    Attributes:
        models_directory: Output directory of the bundles. The command holds its lock.
        pool: The worker processes.
        data_cache: The decoded images.
        aspect_ratio: Typical aspect ratio of the images, which sets the teacher's input shape.
        policy: Budget parameters.
        progress: Receives progress events.
        clock: Returns the current time in seconds.
    """

    models_directory: Path
    pool: WorkerPool
    data_cache: TrainingDataCache
    aspect_ratio: float
    policy: BudgetPolicy = DEFAULT_POLICY
    progress: ProgressCallback = ignore_progress
    clock: Clock = time.monotonic


@contextlib.contextmanager
def open_pipeline_context(
    spec: TrainingSpec,
    models_directory: Path,
    *,
    pool: WorkerPool,
    aspect_ratio: float,
    policy: BudgetPolicy = DEFAULT_POLICY,
    progress: ProgressCallback = ignore_progress,
) -> Iterator[PipelineContext]:
    """Create a `PipelineContext` with a data cache for `spec`, and clean it up on exit."""
    with TrainingDataCache(spec, models_directory, progress=progress) as data_cache:
        try:
            yield PipelineContext(
                models_directory=models_directory,
                pool=pool,
                data_cache=data_cache,
                aspect_ratio=aspect_ratio,
                policy=policy,
                progress=progress,
            )
        finally:
            # Jobs must end before the files that they read are deleted.
            pool.cancel_jobs()


def validate_models_directory(models_directory: Path) -> None:
    """Check that training would not replace files of a newer release or of another program.

    Raises:
        ProbeNASError: If it would.
    """
    read_finalist_metadata(models_directory)
    validate_trained_front_replaceable(models_directory)
    for bundle in models_directory.glob("trial-*"):
        validate_bundle_replaceable(bundle)


@contextlib.contextmanager
def lock_models_directory(models_directory: Path) -> Iterator[None]:
    """Hold the lock of `models_directory`, and delete the image caches of killed processes.

    Raises:
        ProbeNASError: If another process holds the lock.
    """
    busy_message = f"Another training is running in {str(models_directory)!r}."
    with acquire_exclusive_lock(models_directory / ".lock", busy_message=busy_message):
        for stale_file in models_directory.glob(CACHE_FILE_PATTERN):
            stale_file.unlink()
        yield


def preserve_previous_model(spec: TrainingSpec, models_directory: Path) -> TrainingSpec:
    """Copy the previous model into `models_directory`, and return a `spec` that uses the copy.

    The original may be replaced by this training, or belong to another run. The caller must hold
    the lock of `models_directory`.
    """
    if spec.previous_model is None:
        return spec
    return dataclasses.replace(spec, previous_model=spec.previous_model.copy_to(models_directory))
