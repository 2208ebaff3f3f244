"""Execution of one rung of successive halving on the workers."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from optuna_probenas.models.architecture import Architecture
from optuna_probenas.parallel.outcome import Success
from optuna_probenas.parallel.pool import JobHandle
from optuna_probenas.pipeline.budget import plan_rung_timeouts
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.jobs import RungJob
from optuna_probenas.pipeline.selection import load_architecture
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.pipeline.worker import TrainingWorker, prepare_training_worker
from optuna_probenas.schemas.selection import RungFailure, RungOutcome, RungResult
from optuna_probenas.storage.trials import TrialResult
from optuna_probenas.tasks.recipe import Recipe
from optuna_probenas.utils.deadline import Deadline, Stopwatch
from optuna_probenas.utils.progress import ProgressEvent, ProgressTracker


@dataclass(frozen=True, kw_only=True)
class Rung:
    """One rung of successive halving.

    Attributes:
        index: Position of the rung, from 0.
        candidates: The trials, in the order in which they start.
        n_slots: Number of candidates that are guaranteed to start. The others start only if
            these finish early.
        deadline: The time by which the rung should end.
    """

    index: int
    candidates: Sequence[TrialResult]
    n_slots: int
    deadline: Deadline


def run_rung(
    rung: Rung, spec: TrainingSpec, context: PipelineContext
) -> Iterator[tuple[TrialResult, RungOutcome]]:
    """Train and evaluate the candidates of `rung`.

    Yields:
        Each candidate that was started, with its outcome, in the order in which they finish.
    """
    if not rung.candidates:
        return
    architectures = [load_architecture(trial) for trial in rung.candidates]
    worker = prepare_training_worker(spec, context, architectures)
    profile = spec.task.resource_profile
    timeouts = plan_rung_timeouts(
        [trial.require_metric("macs") for trial in rung.candidates],
        rung.deadline.get_remaining_seconds(),
        n_slots=rung.n_slots,
        n_workers=context.pool.size,
        macs_exponent=profile.rung_time_macs_exponent,
        max_ratio=profile.max_rung_time_ratio,
    )
    epoch_fraction = context.policy.rung_epoch_fractions[rung.index]
    jobs = {}
    for trial, architecture, timeout in zip(rung.candidates, architectures, timeouts, strict=True):
        recipe = _get_recipe(spec, architecture, rung=rung, epoch_fraction=epoch_fraction)
        jobs[trial] = create_rung_job(
            architecture, recipe, spec, context, worker=worker, timeout=timeout
        )
    yield from run_rung_jobs(
        jobs,
        worker,
        context,
        stage=f"Successive halving, rung {rung.index + 1}",
        n_slots=rung.n_slots,
        deadline=rung.deadline,
    )


def create_rung_job(
    architecture: Architecture,
    recipe: Recipe,
    spec: TrainingSpec,
    context: PipelineContext,
    *,
    worker: TrainingWorker,
    timeout: float,
) -> RungJob:
    """Create the job in which `worker` trains `architecture` for at most `timeout` seconds."""
    return RungJob(
        architecture=architecture,
        recipe=recipe,
        holdout_count=spec.splits.holdout_count,
        holdout_gap_count=spec.splits.holdout_gap_count,
        validation_images=context.data_cache.load_validation_images(worker.training_images.shape),
        timeout=timeout,
    )


def _get_recipe(
    spec: TrainingSpec, architecture: Architecture, *, rung: Rung, epoch_fraction: float
) -> Recipe:
    """Return the recipe of a full training, with fewer epochs and a seed for each rung."""
    # The previous model must not initialize a candidate: it was trained on the holdout images.
    recipe = dataclasses.replace(spec, previous_model=None).get_recipe(architecture)
    return dataclasses.replace(
        recipe, epochs=math.ceil(epoch_fraction * recipe.epochs), seed=recipe.seed + rung.index + 1
    )


def run_rung_jobs[K](
    jobs: Mapping[K, RungJob],
    worker: TrainingWorker,
    context: PipelineContext,
    *,
    stage: str,
    n_slots: int,
    deadline: Deadline | None = None,
) -> Iterator[tuple[K, RungOutcome]]:
    """Run the first `n_slots` jobs, and further ones while an average job fits before `deadline`.

    Yields:
        The key of each job that was started, with its outcome, in the order in which they finish.
    """
    deadline = deadline or Deadline.never()
    pool = context.pool
    handler = worker.handle_rung_job
    stopwatch = Stopwatch.start(clock=context.clock)
    pending = deque(jobs)
    running: dict[JobHandle[RungJob, RungResult], K] = {}
    event = ProgressEvent(stage=stage, total=len(jobs), unit="job")
    with ProgressTracker(context.progress, event) as tracker:
        while pending or running:
            while pending and pool.free_count:
                started_count = len(jobs) - len(pending)
                worker_seconds = stopwatch.get_elapsed_seconds() * pool.size
                mean_job_seconds = worker_seconds / max(1, tracker.completed)
                has_time = mean_job_seconds <= deadline.get_remaining_seconds()
                if started_count < n_slots or has_time:
                    key = pending.popleft()
                    running[pool.submit(handler, jobs[key])] = key
                else:
                    pending.clear()
                    tracker.update(total=started_count)
            for handle, outcome in pool.collect(list(running)):
                tracker.advance()
                key = running.pop(handle)
                if isinstance(outcome, Success):
                    yield key, outcome.value
                else:
                    yield key, RungFailure(failure=outcome.message)
