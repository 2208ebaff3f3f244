"""Synthetic runs and images, as inputs whose size is under the benchmark's control."""

from pathlib import Path

import numpy as np
import optuna
from PIL import Image

import optuna_probenas as pn
from optuna_probenas.estimators.probing.tasks import PROBING_TASKS
from optuna_probenas.models.cost_estimation import estimate_classifier_cost
from optuna_probenas.optimization.recorder import attach_study
from optuna_probenas.schemas.trial import TrialMeasurements
from optuna_probenas.storage.run_directory import RunDirectory

CLASS_COUNT = 10
# Noise of this (height, width, channels) is enlarged to the size of each image.
NOISE_SHAPE = (24, 32, 3)
MACS_PER_MILLISECOND = 1e8


def create_synthetic_run(directory: Path, *, n_trials: int, seed: int) -> RunDirectory:
    """Write a run of real CNN architectures with synthetic measurements.

    A real search of the same size would take minutes.
    """
    objective = pn.Objective(pn.CNNSpace(resolution=128))
    rng = np.random.default_rng(seed)
    in_memory_study = optuna.create_study(
        directions=objective.directions, sampler=optuna.samplers.RandomSampler(seed)
    )
    recorder = attach_study(in_memory_study, objective.resolved)
    for _ in range(n_trials):
        trial = in_memory_study.ask()
        architecture = objective.space.suggest(trial)
        measurements = _generate_measurements(architecture, rng)
        in_memory_study.tell(trial, recorder.record(trial, architecture, measurements))

    run_directory = RunDirectory(directory)
    with run_directory.open_study(objective.directions) as (study, _):
        attach_study(study, objective.resolved)
        study.add_trials(in_memory_study.trials)
    return run_directory


def write_noise_images(
    directory: Path,
    *,
    image_count: int,
    image_size: tuple[int, int],
    unique_count: int | None = None,
    seed: int = 0,
) -> list[Path]:
    """Write JPEG files of smooth noise into `CLASS_COUNT` class directories.

    Args:
        directory: The root of the dataset.
        image_count: Number of files.
        image_size: The (width, height) of each image.
        unique_count: Number of distinct images. The other files are hard links to them. With None,
            all images are distinct.
        seed: Seeds the noise.

    Returns:
        The paths of the files.
    """
    if unique_count is None:
        unique_count = image_count
    rng = np.random.default_rng(seed)
    paths = [directory / str(index % CLASS_COUNT) / f"{index}.jpg" for index in range(image_count)]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if index < unique_count:
            noise = rng.integers(0, 255, NOISE_SHAPE, np.uint8)
            Image.fromarray(noise).resize(image_size).save(path)
        else:
            path.hardlink_to(paths[index % unique_count])
    return paths


def _generate_measurements(
    architecture: pn.Architecture, rng: np.random.Generator
) -> TrialMeasurements:
    """Generate a latency that follows the MACs, and a score that follows the parameter count."""
    cost = estimate_classifier_cost(architecture)
    assert cost is not None
    latency_ms = cost.macs / MACS_PER_MILLISECOND * rng.lognormal(0, 0.1)
    return TrialMeasurements(
        params=cost.params,
        macs=cost.macs,
        score=float(np.log(cost.params) + rng.normal(0, 0.3)),
        signals={task.name: rng.random() for task in PROBING_TASKS},
        latency_ms=latency_ms,
        latency_p95_ms=latency_ms,
        latency_runs=20,
        size_bytes=20,
    )
