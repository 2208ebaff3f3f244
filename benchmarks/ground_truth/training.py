"""Train one architecture of the table from random weights, and test it."""

import time
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.ground_truth.table import TrainingRecord, sample_architectures
from optuna_probenas.data.image_cache import build_evaluation_cache, build_training_cache
from optuna_probenas.data.splits import Splits
from optuna_probenas.models.cost_estimation import estimate_classifier_cost
from optuna_probenas.tasks.classification.metrics import ClassificationMetrics
from optuna_probenas.tasks.classification.task import Classification
from optuna_probenas.tasks.recipe import Recipe
from optuna_probenas.training.config import TrainingConfig
from optuna_probenas.training.loop import train_network
from optuna_probenas.training.validation import evaluate_model
from optuna_probenas.utils.devices import resolve_device
from optuna_probenas.utils.process import tune_process_for_training


@dataclass(frozen=True, kw_only=True)
class GroundTruthJob:
    """One training of the architecture `sample_architectures(family)[index]`."""

    family: str
    index: int
    seed: int


def initialize_worker() -> None:
    """Configure a worker process for single-threaded training."""
    torch.set_num_threads(1)
    tune_process_for_training()


def run_job(job: GroundTruthJob, splits: Splits, checkpoint_directory: Path) -> TrainingRecord:
    """Train with the default recipe of `probenas train`, resuming from a checkpoint if any."""
    architecture = sample_architectures(job.family)[job.index]
    start_time = time.process_time()
    task = Classification(num_classes=len(splits.labels))
    recipe = Recipe(epochs=Recipe.get_default_epochs(len(splits.training)), seed=job.seed)
    preprocessor = splits.create_preprocessor(architecture.input_shape)
    model = architecture.build(task.num_classes, job.seed)
    checkpoint_name = (
        f"{job.family}-{job.index}-{job.seed}-{recipe.epochs}-{recipe.version}"
        f"-{splits.compute_digest()}"
    )
    config = TrainingConfig(
        task=task,
        recipe=recipe,
        training_images=build_training_cache(splits.training, preprocessor),
        validation_images=build_evaluation_cache(splits.validation, preprocessor),
        device=resolve_device(None),
        checkpoint_path=checkpoint_directory / checkpoint_name,
        side_multiple=architecture.get_side_multiple(),
    )
    train_network(model, config)

    test_images = build_evaluation_cache(splits.test, preprocessor)
    metrics = evaluate_model(model, task, test_images, batch_size=recipe.batch_size)
    cost = estimate_classifier_cost(architecture)
    assert isinstance(metrics, ClassificationMetrics)
    assert cost is not None  # Every built-in family has a cost formula.
    return TrainingRecord(
        family=job.family,
        index=job.index,
        seed=job.seed,
        accuracy=round(100 * metrics.accuracy, 2),
        epochs=recipe.epochs,
        recipe_version=recipe.version,
        cpu_seconds=round(time.process_time() - start_time),
        params=cost.params,
        macs=cost.macs,
        architecture=architecture.to_json(),
    )
