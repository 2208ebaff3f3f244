"""The part of the pipeline that runs in worker processes: training, export and evaluation."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from optuna_probenas.data.image_cache import ImageCache
from optuna_probenas.data.targets import concatenate_targets
from optuna_probenas.exceptions import create_infrastructure_error
from optuna_probenas.export.base import INFERENCE_BATCH_SIZE
from optuna_probenas.hardware.metrics import measure_model_costs
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.parallel.channel import ParentChannel
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.jobs import RungJob, TrainingJob, TrainingResult, TrainingUpdate
from optuna_probenas.pipeline.model_export import export_and_evaluate
from optuna_probenas.pipeline.model_factory import ModelFactory
from optuna_probenas.pipeline.sources import PretrainedSources
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.pipeline.teacher_embeddings import prepare_teacher_embeddings
from optuna_probenas.schemas.selection import RungResult
from optuna_probenas.storage.loading import load
from optuna_probenas.tasks.base import Task
from optuna_probenas.training.augmentation import rotate_images
from optuna_probenas.training.config import TrainingConfig
from optuna_probenas.training.history import EpochResult, TrainingProgress, count_epochs
from optuna_probenas.training.loop import train_network
from optuna_probenas.training.tensor_files import serialize_tensors
from optuna_probenas.training.weight_transfer.images import resize_images
from optuna_probenas.utils.deadline import Deadline
from optuna_probenas.utils.machine_lock import compute_lock
from optuna_probenas.utils.process import release_freed_memory, tune_process_for_training
from optuna_probenas.utils.threads import get_usable_thread_count

UPDATE_INTERVAL_SECONDS = 0.5

type UpdateCallback = Callable[[TrainingUpdate], object]


@dataclass(frozen=True, kw_only=True)
class TrainingWorker:
    """Runs training jobs on one dataset. It is sent to each worker process once.

    Attributes:
        task: The task.
        training_images: The training set, with the holdout images last.
        sources: The base models.
        teacher_embeddings: One row for each of the first training images, or None to train without
            distillation.
        device: The training device.
        thread_count: Number of PyTorch threads in a worker process.
    """

    task: Task
    training_images: ImageCache
    sources: PretrainedSources
    teacher_embeddings: Tensor | None
    device: torch.device
    thread_count: int

    def handle_training_job(self, job: TrainingJob, parent: ParentChannel) -> TrainingResult:
        """Run `job` in a worker process, and send its progress to `parent`."""
        self._configure_process()
        return self.run_training_job(job, parent.notify)

    def handle_rung_job(self, job: RungJob, parent: ParentChannel) -> RungResult:
        """Train a candidate in a worker process, and evaluate its last epoch."""
        self._configure_process()
        deadline = Deadline.after(job.timeout)
        holdout_start = len(self.training_images) - job.holdout_count
        training_count = holdout_start - job.holdout_gap_count
        evaluation_images = self._collect_evaluation_images(job, holdout_start=holdout_start)
        model = self._model_factory.create_model(job.architecture, seed=job.recipe.seed)
        teacher_embeddings = None
        if self.teacher_embeddings is not None:
            teacher_embeddings = self.teacher_embeddings[:training_count]
        config = TrainingConfig(
            task=self.task,
            recipe=job.recipe,
            training_images=self.training_images.take_first(training_count),
            validation_images=evaluation_images,
            device=self.device,
            side_multiple=job.architecture.get_side_multiple(),
            deadline=deadline,
            teacher_embeddings=teacher_embeddings,
        )
        try:
            history = train_network(model, config, keep_last_weights=True)
        except RuntimeError as error:
            if self.device.type == "cpu":
                raise
            # cuDNN and cuBLAS report GPU faults with this type. The failure of a rung job is
            # stored, and would exclude the candidate permanently.
            raise create_infrastructure_error(error) from error
        return RungResult(
            selection_metric=history[-1].validation_metric,
            loss=history[-1].validation_loss,
            image_count=len(evaluation_images),
            epochs_done=count_epochs(history),
        )

    def run_training_job(self, job: TrainingJob, on_update: UpdateCallback) -> TrainingResult:
        """Train, export and evaluate a finalist. The training resumes from its checkpoint.

        Raises:
            UnsupportedNetworkError: If the training diverges, or the model cannot be exported.
        """
        history = []
        if job.reuses_weights:
            model = load(job.bundle)
        else:
            model = self._model_factory.create_model(
                job.architecture, seed=job.recipe.seed, initial_bundle=job.initial_bundle
            )
            if self.task.resource_profile.has_large_inputs:
                self._model_factory.clear_cache()
            history = self._train_finalist(model, job, on_update)
            self._model_factory.restore_architecture(model, job.architecture)
            release_freed_memory()
        exported_models = export_and_evaluate(
            model, job, task=self.task, training_images=self.training_images
        )
        with compute_lock():
            model_costs = measure_model_costs(model, job.architecture.input_shape)
        return TrainingResult(
            weights_bytes=serialize_tensors(model.state_dict()),
            history=history,
            model_costs=model_costs,
            exported_models=exported_models,
        )

    @functools.cached_property
    def _model_factory(self) -> ModelFactory:
        """The factory of this process. It keeps its cache from one job to the next."""
        return ModelFactory(self.task, self.sources, self.training_images)

    def _configure_process(self) -> None:
        torch.set_num_threads(self.thread_count)
        tune_process_for_training()

    def _train_finalist(
        self, model: nn.Module, job: TrainingJob, on_update: UpdateCallback
    ) -> list[EpochResult]:
        """Train `model`, and call `on_update` after each epoch and at regular intervals."""
        next_update = Deadline.after(0)

        def report_progress(state: TrainingProgress) -> None:
            nonlocal next_update
            if state.step_fraction > 0 and not next_update.is_expired():
                return
            update = TrainingUpdate(
                bundle_name=job.bundle.name,
                completed_fraction=job.recipe.get_compute_fraction(state.progress),
                status=_describe_history(state.history),
            )
            on_update(update)
            next_update = Deadline.after(UPDATE_INTERVAL_SECONDS)

        config = TrainingConfig(
            task=self.task,
            recipe=job.recipe,
            training_images=self.training_images,
            validation_images=job.validation_images,
            device=self.device,
            checkpoint_path=job.checkpoint_path,
            side_multiple=job.architecture.get_side_multiple(),
            deadline=job.deadline,
            teacher_embeddings=self.teacher_embeddings,
            crop_bank=job.crop_bank,
        )
        return train_network(model, config, on_progress=report_progress)

    def _collect_evaluation_images(self, job: RungJob, *, holdout_start: int) -> ImageCache:
        """Resize evenly spaced validation and holdout images to the input shape of `job`."""
        shape = job.architecture.input_shape
        max_count = self.task.resource_profile.max_rung_evaluation_images
        rng = np.random.default_rng(job.recipe.seed)
        pixels = []
        targets = []
        cluster_ids = []
        for images, start in ((job.validation_images, 0), (self.training_images, holdout_start)):
            step = math.ceil(max(1, len(images) - start) / max_count)
            indices = np.arange(start, len(images), step)
            for offset in range(0, len(indices), INFERENCE_BATCH_SIZE):
                batch = images.pixels[indices[offset : offset + INFERENCE_BATCH_SIZE]]
                resized = resize_images(batch, shape)
                if job.rotates_evaluation:
                    rotate_images(resized, rng, min_step_count=1)
                pixels.append(resized.permute(0, 2, 3, 1))
            targets.append(images.targets[indices])
            cluster_ids.append(images.cluster_ids[indices])
        return ImageCache(
            source=np.concatenate(pixels),
            shape=shape,
            targets=concatenate_targets(targets),
            cluster_ids=torch.cat(cluster_ids),
        )


def prepare_training_worker(
    spec: TrainingSpec,
    context: PipelineContext,
    architectures: Sequence[Architecture],
    *,
    job_count: int | None = None,
) -> TrainingWorker:
    """Start the worker processes, and prepare the data on which `architectures` are trained.

    Args:
        spec: Specification of the training.
        context: Shared resources.
        architectures: They determine the shape of the cached images.
        job_count: The number of jobs that will run. The default is one per architecture.
    """
    pool = context.pool
    max_idle_bytes = spec.task.resource_profile.max_idle_worker_bytes
    if max_idle_bytes is not None:
        pool.restart_large_workers(max_idle_bytes)
    n_parallel_jobs = min(pool.size, job_count or len(architectures))
    if n_parallel_jobs > 1:
        # The workers import PyTorch while this process prepares the data.
        pool.start(n_parallel_jobs)
    teacher_embeddings = prepare_teacher_embeddings(spec, context)
    input_shapes = [architecture.input_shape for architecture in architectures]
    return TrainingWorker(
        task=spec.task,
        training_images=context.data_cache.load_training_images(input_shapes),
        sources=spec.sources,
        teacher_embeddings=teacher_embeddings,
        device=spec.device,
        thread_count=max(1, get_usable_thread_count() // n_parallel_jobs),
    )


def _describe_history(history: Sequence[EpochResult]) -> str:
    if not history:
        return "starting"
    last_epoch = history[-1]
    text = f"epoch {len(history)}, loss {last_epoch.loss:.2f}"
    if last_epoch.validation_metric is not None:
        text += f", validation {last_epoch.validation_metric:.1%}"
    return text
