"""Measurement of the training speed, from which the time model is built."""

import dataclasses
import math
from dataclasses import dataclass

import torch

from optuna_probenas.data.image_cache import ImageCache, build_training_cache
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.parallel.channel import ParentChannel
from optuna_probenas.parallel.outcome import Success
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.selection import load_architecture
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.pipeline.time_model import TrainingTimeModel
from optuna_probenas.storage.results import StudyResults
from optuna_probenas.tasks.base import Task
from optuna_probenas.tasks.recipe import Recipe
from optuna_probenas.training.speed import measure_seconds_per_sample
from optuna_probenas.utils.deadline import Deadline, Stopwatch

# The images of a test, and so its batch, are as many as fit in a pixel budget, within these bounds.
MIN_IMAGE_COUNT = 4
MAX_IMAGE_COUNT = 32
PIXEL_BUDGET = 2**21


@dataclass(frozen=True, kw_only=True, eq=False)
class _SpeedTestJob:
    architecture: Architecture
    recipe: Recipe
    task: Task
    images: ImageCache
    device: torch.device


def measure_time_model(
    results: StudyResults, spec: TrainingSpec, context: PipelineContext, *, timeout: float
) -> TrainingTimeModel:
    """Time a few training steps of the trials with the fewest and the most MACs on the front.

    Args:
        results: Results of the search, with at least one feasible trial.
        spec: Specification of the training.
        context: Shared resources.
        timeout: Time limit in seconds. A model that does not finish is assumed to need all of
            this time for one batch.
    """
    deadline = Deadline.after(timeout, clock=context.clock)
    front = sorted(results.front, key=lambda trial: trial.require_metric("macs"))
    trials_by_macs = {trial.require_metric("macs"): trial for trial in (front[0], front[-1])}
    architectures = [load_architecture(trial) for trial in trials_by_macs.values()]
    shape = architectures[-1].input_shape
    image_count = min(MAX_IMAGE_COUNT, max(MIN_IMAGE_COUNT, PIXEL_BUDGET // math.prod(shape)))
    stopwatch = Stopwatch.start(clock=context.clock)
    images = build_training_cache(
        spec.splits.training[:image_count], spec.splits.create_preprocessor(shape)
    )
    decoding_seconds_per_image = stopwatch.get_elapsed_seconds() / len(images)
    jobs = [
        _SpeedTestJob(
            architecture=spec.sources.get_training_architecture(architecture),
            recipe=_limit_batch_size(spec.get_recipe(architecture), image_count),
            task=spec.task,
            images=images,
            device=spec.device,
        )
        for architecture in architectures
    ]
    batch_size = spec.get_recipe(architectures[-1]).batch_size
    max_sample_seconds = deadline.get_remaining_seconds() / batch_size
    outcomes = context.pool.run_jobs(_run_speed_test, jobs, deadline=deadline)
    return TrainingTimeModel(
        spec=spec,
        n_workers=context.pool.size,
        macs=list(trials_by_macs),
        seconds_per_sample=[
            outcome.value if isinstance(outcome, Success) else max_sample_seconds
            for outcome in outcomes
        ],
        decoding_seconds_per_image=decoding_seconds_per_image,
        policy=context.policy,
    )


def _limit_batch_size(recipe: Recipe, max_size: int) -> Recipe:
    """Return a recipe whose batch size is at most the power of two nearest to `max_size`."""
    batch_size = min(recipe.batch_size, 2 ** round(math.log2(max_size)))
    return dataclasses.replace(recipe, batch_size=batch_size)


def _run_speed_test(job: _SpeedTestJob, parent: ParentChannel) -> float:
    return measure_seconds_per_sample(
        job.architecture, recipe=job.recipe, task=job.task, images=job.images, device=job.device
    )
