"""Construction of the records of a bundle: `model.json`, `photos.json` and the graph's metadata."""

import json

from optuna_probenas.export.onnx.session import INPUT_NAME, OPSET
from optuna_probenas.hardware.constraints import compute_violations, list_violated
from optuna_probenas.pipeline.bundle_plan import BundlePlan
from optuna_probenas.pipeline.jobs import TrainingResult
from optuna_probenas.pipeline.precision_selector import Deployment, PrecisionSelector
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.schemas.architecture import ArchitectureRecord
from optuna_probenas.schemas.base import JsonObject
from optuna_probenas.schemas.images import ImageManifest
from optuna_probenas.schemas.model_metadata import (
    ModelMetadata,
    PrecisionRecord,
    PreprocessingRecord,
    TrainingRecord,
)
from optuna_probenas.schemas.selection import RungOutcome
from optuna_probenas.tasks.metrics import Metrics
from optuna_probenas.training.history import count_epochs, find_best_epoch


def build_export_metadata(plan: BundlePlan, spec: TrainingSpec, input_kind: str) -> dict[str, str]:
    """Build the metadata that lets a program call the exported model without `model.json`."""
    return {
        "trained": "true",
        "architecture": plan.architecture.to_json(),
        "labels": json.dumps(spec.splits.labels),
        "input_shape": json.dumps(plan.architecture.input_shape),
        "preprocessing": json.dumps(_describe_preprocessing(plan, spec, input_kind)),
    }


def build_model_metadata(
    plan: BundlePlan,
    spec: TrainingSpec,
    *,
    result: TrainingResult,
    deployment: Deployment,
    selector: PrecisionSelector,
    rung_result: RungOutcome | None,
) -> ModelMetadata:
    """Build the content of `model.json`.

    Args:
        plan: The plan of the bundle.
        spec: Specification of the training.
        result: The result of the training job.
        deployment: The selected model.
        selector: The selector that produced `deployment`.
        rung_result: The trial's outcome in the last rung of successive halving, if it has one.
    """
    deployed = deployment.choice.candidate
    requirements = selector.requirements
    violations = compute_violations(result.model_costs, requirements.limits)
    violations |= requirements.find_violations(deployed)
    preprocessing = _describe_preprocessing(plan, spec, selector.target_record.input_kind)
    metadata = ModelMetadata(
        trial_number=plan.trial.number,
        score=plan.trial.measurements.score,
        trained=True,
        task=spec.task.name,
        input_size=plan.architecture.input_size,
        labels=spec.splits.labels,
        input_shape=plan.architecture.input_shape,
        preprocessing=PreprocessingRecord.from_dict(preprocessing),
        validation_metric=deployed.validation_metrics.selection_metric,
        validation_loss=deployed.validation_metrics.loss,
        precision=deployed.precision,
        precision_reason=deployment.choice.reason,
        latency_drift=None if deployed.latency is None else deployed.latency.drift,
        target=selector.target_record.replace(precision=deployed.precision),
        timed_on_device=requirements.is_on_device,
        device_check=deployment.device_check,
        limits=dict(requirements.limits),
        violated_constraints=list_violated(violations),
        precisions=_build_precision_records(result, deployment),
        opset=OPSET,
        base_model=plan.provenance.base_model,
        teacher=plan.provenance.teacher,
        rung_result=rung_result,
        splits=spec.splits.to_record(),
        architecture=ArchitectureRecord.from_dict(plan.architecture.to_dict()),
        training=_build_training_record(plan, spec, result),
        key=plan.bundle_key,
    )
    if plan.provenance.crop_teacher is not None:
        metadata = metadata.replace(crop_teacher=plan.provenance.crop_teacher)
    if plan.provenance.initial_bundle_key is not None:
        metadata = metadata.replace(started_from=plan.provenance.initial_bundle_key)
    if deployed.precision == "int8":
        metadata = metadata.replace(is_weights_only=deployed.is_weights_only)
    if requirements.requested_precision is not None:
        metadata = metadata.replace(is_precision_requested=True)
    if objects := spec.task.compute_object_statistics(spec.splits, plan.architecture):
        metadata = metadata.replace(objects=objects)
    return metadata.merge(
        {
            **spec.task.get_metadata_fields(),
            **result.exported_models[deployed.precision].test_metrics.to_dict(),
            **result.model_costs,
            **deployed.measure_costs(),
        }
    )


def build_image_manifest(
    plan: BundlePlan, spec: TrainingSpec, test_metrics: Metrics
) -> ImageManifest:
    """Build the content of `photos.json`. It includes the images that the initial model used."""
    splits = spec.splits
    training_hashes = {sample.image_hash for sample in spec.training_samples}
    validation_hashes = {sample.image_hash for sample in splits.validation}
    seen_samples = [*spec.training_samples, *splits.validation]
    fingerprints = {sample.fingerprint.hex() for sample in seen_samples if sample.fingerprint}
    if plan.initial_model is not None:
        fingerprints.update(plan.initial_model.manifest.seen_fingerprints)
        training_hashes.update(plan.initial_model.manifest.training_hashes)
        validation_hashes.update(plan.initial_model.manifest.validation_hashes)
    return ImageManifest(
        test_predictions=test_metrics.create_predictions(
            splits.test, splits.labels, other_samples=splits.training
        ),
        training_hashes=sorted(training_hashes),
        validation_hashes=sorted(validation_hashes - training_hashes),
        content_digest=splits.content_digest,
        test_cluster_ids=[sample.cluster_id for sample in splits.test],
        seen_fingerprints=sorted(fingerprints),
    )


def _describe_preprocessing(plan: BundlePlan, spec: TrainingSpec, input_kind: str) -> JsonObject:
    preprocessor = spec.splits.create_preprocessor(plan.architecture.input_shape)
    return {**preprocessor.to_dict(input_kind), "input": INPUT_NAME}


def _build_precision_records(
    result: TrainingResult, deployment: Deployment
) -> dict[str, PrecisionRecord]:
    records = {}
    for precision, candidate in deployment.candidates.items():
        test_metrics = result.exported_models[precision].test_metrics
        record = PrecisionRecord(validation_metric=candidate.validation_metrics.selection_metric)
        if precision == "int8":
            record = record.replace(is_weights_only=candidate.is_weights_only)
        records[precision] = record.merge(
            {**test_metrics.get_primary_metrics(), **candidate.measure_costs()}
        )
    return records


def _build_training_record(
    plan: BundlePlan, spec: TrainingSpec, result: TrainingResult
) -> TrainingRecord:
    if plan.reusable_metadata is not None:
        return plan.reusable_metadata.training
    record = TrainingRecord(
        key=plan.training_key,
        time_limit=spec.options.time_limit,
        epochs=plan.recipe.epochs,
        epochs_done=count_epochs(result.history),
        best_epoch=find_best_epoch(result.history) + 1,
    )
    return record.merge(plan.recipe.to_dict())
