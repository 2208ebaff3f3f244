"""Measurement of how fast an architecture trains on this machine."""

import numpy as np
import torch

from optuna_probenas.data.image_cache import ImageCache
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.tasks.base import Task
from optuna_probenas.tasks.recipe import Recipe, scale_shape
from optuna_probenas.training.step import TrainingStep
from optuna_probenas.utils.deadline import Stopwatch

MAX_STEP_COUNT = 4
TARGET_DURATION_SECONDS = 0.7  # Of the steps after the first one, which warms up the caches.


def measure_seconds_per_sample(
    architecture: Architecture,
    *,
    recipe: Recipe,
    task: Task,
    images: ImageCache,
    device: torch.device,
) -> float:
    """Time a few training steps on `images`, at the mean image size of the recipe's schedule."""
    rng = np.random.default_rng(0)
    input_shape = scale_shape(
        architecture.input_shape, recipe.mean_scale, architecture.get_side_multiple()
    )
    step = TrainingStep(
        task.build_model(architecture, seed=0),
        task=task,
        images=images,
        recipe=recipe,
        device=device,
        input_shape=input_shape,
    )
    durations: list[float] = []
    while len(durations) < MAX_STEP_COUNT and sum(durations[1:]) < TARGET_DURATION_SECONDS:
        stopwatch = Stopwatch.start()
        indices = rng.integers(len(images), size=recipe.batch_size)
        loss = step.run(indices, input_shape=input_shape, learning_rate=0.0, rng=rng)
        loss.item()  # Waits for the GPU.
        durations.append(stopwatch.get_elapsed_seconds())
    return min(durations) / recipe.batch_size
