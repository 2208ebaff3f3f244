"""`BundleBuilder`: plans the bundle of a trial, prepares its training job and writes the result."""

import dataclasses
import functools
import logging

from optuna_probenas.pipeline.bundle_metadata import (
    build_export_metadata,
    build_image_manifest,
    build_model_metadata,
)
from optuna_probenas.pipeline.bundle_plan import BundlePlan, plan_bundle
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.crop_bank import prepare_crop_bank
from optuna_probenas.pipeline.jobs import TrainingJob, TrainingResult
from optuna_probenas.pipeline.precision_selector import PrecisionSelector
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.pipeline.successive_halving import Finalists, is_distillation_harmful
from optuna_probenas.pipeline.teacher_embeddings import prepare_teacher_embeddings
from optuna_probenas.pipeline.worker import TrainingWorker, prepare_training_worker
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.storage.bundles import write_bundle
from optuna_probenas.storage.label_issues import write_label_issues
from optuna_probenas.storage.trials import TrialResult
from optuna_probenas.training.crops import CropBank
from optuna_probenas.utils.deadline import Deadline

logger = logging.getLogger(__name__)


class BundleBuilder:
    """Creates the bundles of one training. All of them share one specification.

    Args:
        finalists: The selection that the training starts from.
        spec: Specification of the training.
        context: Shared resources.
        selector: Selects the data type of each bundle.
    """

    def __init__(
        self,
        finalists: Finalists,
        spec: TrainingSpec,
        context: PipelineContext,
        *,
        selector: PrecisionSelector,
    ) -> None:
        self._finalists = finalists
        self._requested_spec = spec
        self._training_spec = spec
        self._context = context
        self._selector = selector
        self._has_checked_teacher = False
        self._worker: TrainingWorker | None = None

    def plan_bundle(self, trial: TrialResult) -> BundlePlan:
        """Plan the bundle of `trial`. The first one without reusable weights runs the teacher."""
        plan = self._plan_with_spec(trial, self._requested_spec)
        if plan.reusable_metadata is not None:
            return plan
        if not self._has_checked_teacher and not self._can_distill():
            # A plan names the teacher only if its weights have been, or will be, distilled from it.
            self._training_spec = self._requested_spec.disable_distillation()
        self._has_checked_teacher = True
        if self._training_spec.get_crop_teacher(plan.architecture) and not self._can_crop():
            self._training_spec = self._training_spec.disable_crops()
        return self._plan_with_spec(trial, self._training_spec)

    def prepare_job(
        self, plan: BundlePlan, *, job_count: int
    ) -> tuple[TrainingWorker, TrainingJob]:
        """Decode the images of `plan`, and return its job with a worker that has those images.

        Args:
            plan: The plan of an unfinished bundle.
            job_count: The number of jobs that share the processor's cores.
        """
        if self._worker is None:
            self._worker = prepare_training_worker(
                self._training_spec, self._context, [plan.architecture], job_count=job_count
            )
            self._write_label_issues(self._worker)
        images = self._context.data_cache.load_training_images([plan.architecture.input_shape])
        if images is not self._worker.training_images:
            self._worker = dataclasses.replace(self._worker, training_images=images)
        return self._worker, self._create_job(plan)

    def write_bundle(self, plan: BundlePlan, result: TrainingResult) -> ModelMetadata:
        """Select the data type of a trained model, write its bundle and delete its checkpoint."""
        data_cache = self._context.data_cache
        deployment = self._selector.select_model(
            result.exported_models,
            plan.trial,
            task=self._training_spec.task,
            validation_images=data_cache.load_validation_images(plan.architecture.input_shape),
            progress=self._context.progress,
        )
        metadata = build_model_metadata(
            plan,
            self._training_spec,
            result=result,
            deployment=deployment,
            selector=self._selector,
            rung_result=self._finalists.rung_results.get(str(plan.trial.number)),
        )
        test_metrics = result.exported_models[metadata.precision].test_metrics
        write_bundle(
            plan.directory,
            metadata=metadata,
            manifest=build_image_manifest(plan, self._training_spec, test_metrics),
            model_bytes=deployment.choice.candidate.model_bytes,
            weights_bytes=result.weights_bytes,
        )
        plan.checkpoint_path.unlink(missing_ok=True)
        return metadata

    def _plan_with_spec(self, trial: TrialResult, spec: TrainingSpec) -> BundlePlan:
        return plan_bundle(
            trial, spec, selector=self._selector, models_directory=self._context.models_directory
        )

    def _can_distill(self) -> bool:
        """Return whether new trainings use the teacher. Under a time limit, this runs it first."""
        if is_distillation_harmful(self._finalists.rung_results):
            logger.warning("The finalists train without distillation, which increased the loss.")
            return False
        if not self._finalists.uses_distillation:
            return False
        spec = self._requested_spec
        if spec.options.time_limit is None:
            return True
        return prepare_teacher_embeddings(spec, self._context) is not None

    def _can_crop(self) -> bool:
        """Return whether new trainings use crops. Under a time limit, this embeds them first."""
        if not self._finalists.uses_crops:
            return False
        return self._requested_spec.options.time_limit is None or self._crop_bank is not None

    @functools.cached_property
    def _crop_bank(self) -> CropBank | None:
        return prepare_crop_bank(self._requested_spec, self._context)

    def _create_job(self, plan: BundlePlan) -> TrainingJob:
        reuses_weights = plan.reusable_metadata is not None
        uses_crops = not reuses_weights and self._training_spec.get_crop_teacher(plan.architecture)
        shape = plan.architecture.input_shape
        input_kind = self._selector.target_record.input_kind
        return TrainingJob(
            architecture=plan.architecture,
            recipe=plan.recipe,
            bundle=plan.directory,
            checkpoint_path=plan.checkpoint_path,
            validation_images=self._context.data_cache.load_validation_images(shape),
            test_images=self._context.data_cache.load_test_images(shape),
            deadline=Deadline.never(),
            precisions=self._selector.precisions,
            input_kind=input_kind,
            export_metadata=build_export_metadata(plan, self._training_spec, input_kind),
            reuses_weights=reuses_weights,
            initial_bundle=None if plan.initial_model is None else plan.initial_model.directory,
            crop_bank=self._crop_bank if uses_crops else None,
        )

    def _write_label_issues(self, worker: TrainingWorker) -> None:
        splits = self._training_spec.splits
        issues = self._training_spec.task.find_label_issues(
            self._training_spec.training_samples,
            worker.teacher_embeddings,
            labels=splits.labels,
            other_samples=[*splits.training, *splits.test],
        )
        write_label_issues(self._context.models_directory, issues)
