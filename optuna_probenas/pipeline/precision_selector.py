"""Benchmarking of a finalist's exported models, and selection of the one to deploy."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import optuna

from optuna_probenas.data.image_cache import ImageCache
from optuna_probenas.exceptions import DeviceError, ProbeNASError
from optuna_probenas.export.onnx.exporter import OnnxExporter
from optuna_probenas.hardware.providers import (
    DEFAULT_INPUT_KIND,
    INPUT_KINDS,
    get_supported_precisions,
    validate_precision,
)
from optuna_probenas.hardware.remote import RemoteBackend
from optuna_probenas.hardware.target import Target
from optuna_probenas.optimization.targets import (
    find_local_search_target,
    has_comparable_latencies,
    is_search_device,
)
from optuna_probenas.pipeline.finalist_benchmark import (
    benchmark_finalist,
    read_benchmark_reference,
    read_latency,
)
from optuna_probenas.pipeline.jobs import EvaluatedModel
from optuna_probenas.pipeline.precision import (
    DeploymentRequirements,
    PrecisionCandidate,
    PrecisionChoice,
    choose_precision,
)
from optuna_probenas.runtime.preprocessing import to_session_input
from optuna_probenas.runtime.timing import (
    Latency,
)
from optuna_probenas.schemas.model_metadata import DeviceCheck
from optuna_probenas.schemas.target import TargetRecord
from optuna_probenas.storage.study_record import read_study_record
from optuna_probenas.storage.trials import TrialResult
from optuna_probenas.tasks.base import Task
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress
from optuna_probenas.utils.validation import validate_choice

TIMING_ROUND_COUNT = 5
# Number of validation images whose predictions are compared between this machine and the target.
DEVICE_CHECK_IMAGE_COUNT = 64
# One image may lie on a decision boundary, so one changed prediction is acceptable.
MAX_CHANGED_PREDICTIONS = 1

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Deployment:
    """The model that is deployed, and the measurements behind that choice.

    Attributes:
        choice: The selected data type, and the reason.
        candidates: All data types that the target can run.
        device_check: The comparison of the selected model's predictions on a remote target.
    """

    choice: PrecisionChoice
    candidates: Mapping[str, PrecisionCandidate]
    device_check: DeviceCheck | None


@dataclass(frozen=True, kw_only=True)
class PrecisionSelector:
    """Benchmarks a finalist in each data type, and selects the one to deploy.

    Attributes:
        target: Where to benchmark. With None, the latency from the search is reported.
        target_record: Description of `target`, or of the search's target if that is None.
        requirements: What the deployed file must satisfy.
        reference_study: The study of the search, if its latencies are comparable with `target`'s.
    """

    target: Target | None
    target_record: TargetRecord
    requirements: DeploymentRequirements
    reference_study: optuna.Study | None

    @classmethod
    def from_study(
        cls,
        study: optuna.Study,
        *,
        target: Target | None,
        precision: str | None,
        limits: Mapping[str, float] | None = None,
        input_kind: str | None = None,
    ) -> PrecisionSelector:
        """Create the selector for the finalists of `study`.

        Args:
            study: The study of the search.
            target: Where to benchmark. With None, this machine if the search was benchmarked here.
            precision: The data type that the user requires, if any.
            limits: Constraints that replace the search's constraints on the same metrics.
            input_kind: Input of the deployed model. With None, that of `target` or of the search.

        Raises:
            ProbeNASError: If `input_kind` is unknown, or `precision` conflicts with the target.
        """
        record = read_study_record(study, limits)
        requested_precision = resolve_requested_precision(target, precision)
        if not input_kind:
            input_kind = record.target.input_kind
            if target is not None and target.input != DEFAULT_INPUT_KIND:
                input_kind = target.input
        validate_choice("input", input_kind, INPUT_KINDS)

        target = target or find_local_search_target(study)
        if target is None:
            target_record = record.target.replace(input_kind=input_kind)
        else:
            target = target.with_input(input_kind)
            target_record = target.describe()
        if requested_precision is not None:
            validate_precision(requested_precision, target_record.provider)

        is_on_device = target is not None and is_search_device(target, study)
        if not is_on_device:
            logger.warning(
                "The search was benchmarked on %s with %s, which is not available. Pass that device"
                " as the target to benchmark the trained models on it.",
                record.target.device,
                record.target.runtime,
            )
        is_comparable = target is not None and has_comparable_latencies(target, study)
        return cls(
            target=target,
            target_record=target_record,
            requirements=DeploymentRequirements(
                limits=record.limits,
                minimizes_size="size_bytes" in record.objectives,
                search_precision=record.target.precision,
                is_on_device=is_on_device,
                requested_precision=requested_precision,
            ),
            reference_study=study if is_comparable else None,
        )

    @property
    def precisions(self) -> tuple[str, ...]:
        """The data types that the target's execution provider supports."""
        return get_supported_precisions(self.target_record.provider)

    def select_model(
        self,
        models: Mapping[str, EvaluatedModel],
        trial: TrialResult,
        *,
        task: Task,
        validation_images: ImageCache,
        progress: ProgressCallback = ignore_progress,
    ) -> Deployment:
        """Benchmark `models` and select one. Their test metrics do not affect the choice.

        Args:
            models: The exported models of a finalist, by data type.
            trial: The finalist's trial.
            task: The task, which decides whether two outputs differ.
            validation_images: The validation set at the models' input shape.
            progress: Receives progress events.

        Raises:
            DeviceError: If the target cannot run the requested data type, or any data type.
        """
        candidates = {
            precision: PrecisionCandidate(
                precision=precision,
                model_bytes=self._strip_metadata_if_too_large(models[precision].model_bytes),
                is_weights_only=OnnxExporter().is_weights_only(models[precision].model_bytes),
                latency=latency,
                validation_metrics=models[precision].validation_metrics,
            )
            for precision, latency in self._measure_latencies(models, trial, progress).items()
        }
        requested = self.requirements.requested_precision
        if not candidates or (requested is not None and requested not in candidates):
            raise DeviceError(
                f"The target device cannot run the model in {requested or 'either data type'}."
            )
        checks = {
            precision: self._check_predictions(models[precision], task, validation_images)
            for precision in candidates
        }
        choice = self._choose_candidate(candidates, checks)
        return Deployment(
            choice=choice, candidates=candidates, device_check=checks[choice.candidate.precision]
        )

    def _choose_candidate(
        self, candidates: Mapping[str, PrecisionCandidate], checks: Mapping[str, DeviceCheck | None]
    ) -> PrecisionChoice:
        if requested := self.requirements.requested_precision:
            candidate = candidates[requested]
            return PrecisionChoice(candidate, f"The data type {candidate.label} was requested.")
        if len(candidates) == 1:
            (candidate,) = candidates.values()
            reason = f"The target device runs the model only in {candidate.label}."
            return PrecisionChoice(candidate, reason)
        if _has_failed(checks["int8"]) and not _has_failed(checks["fp32"]):
            reason = (
                f"The predictions of {candidates['int8'].label} on the target device differ from"
                " those on this machine."
            )
            return PrecisionChoice(candidates["fp32"], reason)
        return choose_precision(candidates["fp32"], candidates["int8"], self.requirements)

    def _strip_metadata_if_too_large(self, model_bytes: bytes) -> bytes:
        """Remove the metadata, which the search did not count and which `model.json` repeats."""
        if len(model_bytes) <= self.requirements.limits.get("size_bytes", math.inf):
            return model_bytes
        return OnnxExporter().strip_metadata(model_bytes)

    def _check_predictions(
        self, model: EvaluatedModel, task: Task, images: ImageCache
    ) -> DeviceCheck | None:
        """Compare predictions with a remote target, whose processor or runtime may round otherwise.

        The test metrics are computed on this machine, so they hold only if both agree.
        """
        backend = None if self.target is None else self.target.connect()
        if not isinstance(backend, RemoteBackend):
            return None
        count = task.resource_profile.scale_image_count(DEVICE_CHECK_IMAGE_COUNT, images.shape)
        pixels = np.array(images.pixels[:count])
        exporter = OnnxExporter()
        session = exporter.load(model.model_bytes)
        remote_outputs = backend.run_inference(model.model_bytes, to_session_input(session, pixels))
        local_outputs = (output.numpy() for output in exporter.run_batches(session, [pixels]))
        changed_count = sum(map(task.outputs_differ, local_outputs, remote_outputs))
        return DeviceCheck(image_count=len(remote_outputs), changed_count=changed_count)

    def _measure_latencies(
        self, models: Mapping[str, EvaluatedModel], trial: TrialResult, progress: ProgressCallback
    ) -> Mapping[str, Latency | None]:
        """Return the latency of each data type that the target can run."""
        if self.target is None:
            known = {self.requirements.search_precision: read_latency(trial.measurements)}
            return {precision: known.get(precision) for precision in models}
        return benchmark_finalist(
            {precision: model.model_bytes for precision, model in models.items()},
            self.target,
            requirements=self.requirements,
            reference=read_benchmark_reference(self.reference_study, trial.number),
            n_rounds=TIMING_ROUND_COUNT,
            progress=progress,
        )


def resolve_requested_precision(target: Target | None, precision: str | None) -> str | None:
    """Return the data type that the user requires through `precision` or `target`, if any.

    Raises:
        ProbeNASError: If they name different data types.
    """
    if target is None or target.requested_precision is None:
        return precision
    if precision is not None and precision != target.precision:
        raise ProbeNASError(
            f"precision is {precision!r}, but the target's is {target.precision!r}."
        )
    return target.precision


def _has_failed(check: DeviceCheck | None) -> bool:
    return check is not None and check.changed_count > MAX_CHANGED_PREDICTIONS
