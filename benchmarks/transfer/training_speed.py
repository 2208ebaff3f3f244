"""Compare the package's training step with timm's, for each unpruned base model on one thread.

Only the package's step includes augmentation and distillation.
"""

import argparse
import timeit
from collections.abc import Callable
from statistics import median

import numpy as np
import timm
import torch
import torch.nn.functional as F

import optuna_probenas as pn
from benchmarks.output import print_environment, print_table
from benchmarks.speed.measurement import run_in_new_process
from optuna_probenas.data.image_cache import ImageCache
from optuna_probenas.models.pretrained.space import DEFAULT_BASE_MODELS, UNPRUNED_VALUES
from optuna_probenas.tasks.classification.task import Classification
from optuna_probenas.tasks.recipe import FineTuningRecipe
from optuna_probenas.training.step import TrainingStep
from optuna_probenas.utils.process import tune_process_for_training

RESOLUTION = 128
CACHED_IMAGE_SHAPE = (160, 160)
BATCH_SIZE = 32
CLASS_COUNT = 8
EMBEDDING_DIM = 128
TIMED_STEP_COUNT = 5
HEADER = ("Base model", "timm defaults", "Channels-last, fused AdamW", "probenas", "Speedup")


def measure_timm_ms(timm_name: str, *, is_optimized: bool) -> float:
    """Measure a standard training step, in milliseconds per sample.

    Args:
        timm_name: Name of the model.
        is_optimized: Whether to use channels-last tensors and fused AdamW.
    """
    memory_format = torch.channels_last if is_optimized else torch.contiguous_format
    images = torch.randn(BATCH_SIZE, 3, RESOLUTION, RESOLUTION)
    images = images.contiguous(memory_format=memory_format)
    labels = torch.arange(BATCH_SIZE) % CLASS_COUNT
    model = timm.create_model(timm_name, num_classes=CLASS_COUNT).to(memory_format=memory_format)
    optimizer = torch.optim.AdamW(model.parameters(), fused=is_optimized)

    def run_step() -> None:
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return _measure_ms_per_sample(run_step)


def measure_probenas_ms(timm_name: str) -> float:
    """Measure the package's fine-tuning step, in milliseconds per sample."""
    space = pn.PretrainedSpace(timm_name, resolution=RESOLUTION, **UNPRUNED_VALUES)
    (architecture,) = space.sample(1, 0)
    task = Classification(num_classes=CLASS_COUNT)
    rng = np.random.default_rng(0)
    labels = torch.arange(BATCH_SIZE) % CLASS_COUNT
    images = ImageCache(
        source=rng.integers(0, 255, (BATCH_SIZE, *CACHED_IMAGE_SHAPE, 3), np.uint8),
        shape=CACHED_IMAGE_SHAPE,
        targets=labels,
        cluster_ids=labels,
    )
    step = TrainingStep(
        task.build_model(architecture),
        task=task,
        images=images,
        recipe=FineTuningRecipe(epochs=1, learning_rate=1e-4),
        device=torch.device("cpu"),
        input_shape=architecture.input_shape,
        teacher_embeddings=torch.randn(BATCH_SIZE, EMBEDDING_DIM),
    )
    indices = np.arange(BATCH_SIZE)
    return _measure_ms_per_sample(
        lambda: step.run(indices, input_shape=architecture.input_shape, learning_rate=1e-3, rng=rng)
    )


def _measure_timm_defaults_ms() -> dict[str, float]:
    torch.set_num_threads(1)
    return {name: measure_timm_ms(name, is_optimized=False) for name in DEFAULT_BASE_MODELS}


def _measure_ms_per_sample(run_step: Callable[[], object]) -> float:
    """Take the median of `TIMED_STEP_COUNT` steps, after one warm-up step."""
    run_step()
    step_seconds = timeit.repeat(run_step, number=1, repeat=TIMED_STEP_COUNT)
    return 1000 * median(step_seconds) / BATCH_SIZE


def main() -> None:
    """Print one row for each default base model."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    # The defaults run in their own process, which does not have the package's allocator settings.
    default_ms_by_model = run_in_new_process(_measure_timm_defaults_ms)
    tune_process_for_training()
    torch.set_num_threads(1)
    rows = []
    for name, default_ms in default_ms_by_model.items():
        optimized_ms = measure_timm_ms(name, is_optimized=True)
        probenas_ms = measure_probenas_ms(name)
        cells = [f"{duration_ms:.2f}" for duration_ms in (default_ms, optimized_ms, probenas_ms)]
        rows.append([name.partition(".")[0], *cells, f"{default_ms / probenas_ms:.1f}x"])
    print_environment()
    print_table("Milliseconds per training sample", HEADER, rows)


if __name__ == "__main__":
    main()
