"""Train architectures of a study for a fixed number of samples, and evaluate them."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import optuna

import optuna_probenas as pn
from optuna_probenas.data.source import DataSource, open_dataset
from optuna_probenas.parallel.outcome import Outcome, Success
from optuna_probenas.parallel.pool import WorkerPool
from optuna_probenas.pipeline.context import PipelineContext, open_pipeline_context
from optuna_probenas.pipeline.jobs import RungJob
from optuna_probenas.pipeline.options import TrainingOptions
from optuna_probenas.pipeline.sources import PretrainedSources
from optuna_probenas.pipeline.spec import TrainingSpec, create_training_spec
from optuna_probenas.pipeline.train import WORKER_PRELOAD_MODULES
from optuna_probenas.pipeline.worker import prepare_training_worker
from optuna_probenas.schemas.selection import RungResult
from optuna_probenas.storage.study_attributes import read_aspect_ratio
from optuna_probenas.storage.used_images import read_used_image_hashes
from optuna_probenas.training.teacher_choice import DEFAULT_TEACHER
from optuna_probenas.utils.deadline import Deadline


def train_and_evaluate(
    study: optuna.Study,
    data: DataSource,
    architectures: Sequence[pn.Architecture],
    *,
    models_directory: Path,
    sample_count: int,
    n_seeds: int = 1,
) -> np.ndarray:
    """Train each architecture on the CPU with the recipe and the teacher of `pn.train`.

    Args:
        study: The search, which determines the base models, the teacher and the splits.
        data: A labeled dataset.
        architectures: The architectures to train.
        models_directory: Where decoded images and teacher embeddings are cached.
        sample_count: Number of training samples per training, rounded down to whole epochs.
        n_seeds: Number of trainings per architecture.

    Returns:
        The task's selection metric on the test set, from 0 to 1, with shape
        ``(n_seeds, len(architectures))``.

    Raises:
        RuntimeError: If a training fails.
    """
    sources = PretrainedSources.from_study(study, DEFAULT_TEACHER)
    sources.download_weights()
    spec = create_training_spec(
        open_dataset(data),
        read_used_image_hashes(study),
        options=TrainingOptions(n_finalists=1, device="cpu"),
        sources=sources,
    )
    epochs = sample_count // spec.training_sample_count
    models_directory.mkdir(parents=True, exist_ok=True)
    with (
        WorkerPool(None, preload_modules=WORKER_PRELOAD_MODULES) as pool,
        open_pipeline_context(
            spec, models_directory, pool=pool, aspect_ratio=read_aspect_ratio(study)
        ) as context,
    ):
        worker = prepare_training_worker(spec, context, architectures)
        jobs = [
            _create_job(spec, context, architecture, epochs=epochs, seed=seed)
            for seed in range(n_seeds)
            for architecture in architectures
        ]
        outcomes = pool.run_jobs(worker.handle_rung_job, jobs, deadline=Deadline.never())
    return np.reshape([_get_selection_metric(outcome) for outcome in outcomes], (n_seeds, -1))


def _create_job(
    spec: TrainingSpec,
    context: PipelineContext,
    architecture: pn.Architecture,
    *,
    epochs: int,
    seed: int,
) -> RungJob:
    """Create a job without a time limit, which evaluates its last epoch on the test set."""
    return RungJob(
        architecture=architecture,
        recipe=dataclasses.replace(spec.get_recipe(architecture), epochs=epochs, seed=seed),
        holdout_count=0,
        validation_images=context.data_cache.load_test_images(architecture.input_shape),
        timeout=math.inf,
    )


def _get_selection_metric(outcome: Outcome[RungResult] | None) -> float:
    if not isinstance(outcome, Success):
        raise RuntimeError(f"A training job did not succeed: {outcome}")
    return outcome.value.selection_metric
