"""Compare the accuracy that is estimated from `train` alone with that on a held-out directory.

One fixed pruned network is trained briefly on each split, and evaluated on both test sets.
"""

import argparse
import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

import torch

from benchmarks.output import print_environment, print_table
from optuna_probenas.data import splitting
from optuna_probenas.data.image_cache import add_augmentation_margin, build_evaluation_cache
from optuna_probenas.data.samples import Sample, UsedImageHashes
from optuna_probenas.data.source import open_dataset
from optuna_probenas.data.splits import Splits
from optuna_probenas.models.pretrained.space import PretrainedSpace
from optuna_probenas.pipeline.model_factory import ModelFactory
from optuna_probenas.pipeline.sources import PretrainedSources
from optuna_probenas.tasks.classification.task import Classification
from optuna_probenas.tasks.metrics import Metrics
from optuna_probenas.training.config import TrainingConfig
from optuna_probenas.training.loop import train_network
from optuna_probenas.training.validation import evaluate_model

BASE_MODEL = "mobilenetv3_small_100.lamb_in1k"
RESOLUTION = 96
TRAINING_SAMPLE_COUNT = 16_000
EVALUATION_BATCH_SIZE = 64


def split_directory(directory: Path, *, seed: int, merges_scenes: bool = True) -> Splits:
    """Split the dataset in `directory` as `pn.train` does, or else without merging scenes."""
    ablation = mock.patch.object(
        splitting, "assign_scene_clusters", lambda samples, *_, **__: samples
    )
    with contextlib.nullcontext() if merges_scenes else ablation:
        return Classification().split_dataset(
            open_dataset(directory), seed=seed, used_hashes=UsedImageHashes()
        )


def train_and_test(
    splits: Splits, test_sets: Sequence[Sequence[Sample]], *, seed: int
) -> list[Metrics]:
    """Train the fixed network without a teacher, and return its metrics on each of `test_sets`."""
    task = Classification(num_classes=len(splits.labels))
    space = PretrainedSpace(BASE_MODEL)
    (params, *_) = space.get_anchor_params()[1]
    architecture = space.from_params(params | {"resolution": RESOLUTION})
    preprocessor = splits.create_preprocessor(architecture.input_shape)
    training_images = build_evaluation_cache(
        splits.training,
        splits.create_preprocessor(add_augmentation_margin(architecture.input_shape)),
        mix_interpolations=True,
    )
    sources = PretrainedSources(base_models=space.base_models, teacher=None)
    model = ModelFactory(task, sources, training_images).create_model(architecture, seed=seed)
    recipe = task.get_recipe(
        fine_tuning=True,
        image_count=len(splits.training),
        epochs=round(TRAINING_SAMPLE_COUNT / len(splits.training)),
        seed=seed,
    )
    config = TrainingConfig(
        task=task,
        recipe=recipe,
        training_images=training_images,
        validation_images=build_evaluation_cache(splits.validation, preprocessor),
        device=torch.device("cpu"),
        side_multiple=architecture.get_side_multiple(),
    )
    train_network(model, config, keep_last_weights=True)
    caches = [build_evaluation_cache(samples, preprocessor) for samples in test_sets]
    return [
        evaluate_model(model, task, cache, batch_size=EVALUATION_BATCH_SIZE) for cache in caches
    ]


def evaluate_dataset(
    data: Path, seeds: Sequence[int], *, merges_scenes: bool
) -> Iterator[list[str]]:
    """Yield one table row per seed."""
    held_out_samples = split_directory(data, seed=0, merges_scenes=False).test
    for seed in seeds:
        start_time = time.process_time()
        splits = split_directory(data / "train", seed=seed, merges_scenes=merges_scenes)
        cpu_seconds = time.process_time() - start_time
        estimated, held_out = train_and_test(splits, [splits.test, held_out_samples], seed=seed)
        estimated_accuracy = estimated.get_primary_metrics()["accuracy"]
        lower_bound, upper_bound = estimated.compute_details()["accuracy_interval"]
        cluster_count = len({sample.cluster_id for sample in splits.test})
        yield [
            f"{data.name}, {seed}",
            f"{len(splits.training):,}",
            f"{len(splits.test):,} in {cluster_count:,}",
            f"{estimated_accuracy:.1%} ({lower_bound:.0%} to {upper_bound:.0%})",
            f"{held_out.get_primary_metrics()['accuracy']:.1%}",
            f"{cpu_seconds:.1f}",
        ]


def main() -> None:
    """Print one row for each dataset and seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, nargs="+", help="dataset with `train`, and with `test` or `val`"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="seeds of the splits")
    parser.add_argument(
        "--no-scenes", action="store_true", help="keep only near-duplicates in one split"
    )
    arguments = parser.parse_args()
    print_environment()
    header = [
        "Dataset, seed",
        "Training images",
        "Test images and clusters",
        "Estimate (95% interval)",
        "Held-out directory",
        "CPU seconds to split",
    ]
    rows = (
        row
        for data in arguments.data
        for row in evaluate_dataset(data, arguments.seeds, merges_scenes=not arguments.no_scenes)
    )
    print_table("Repeated scenes", header, rows)


if __name__ == "__main__":
    main()
