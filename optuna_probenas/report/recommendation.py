"""Text about the recommended model, for the terminal and the report.

Every `finalists` argument lists the trained models with the best one first.
"""

import itertools
from collections.abc import Sequence

from optuna_probenas.pipeline.ranking import find_faster_equivalent
from optuna_probenas.report.formatting import describe_target, format_latency
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.storage.bundles import describe_problem
from optuna_probenas.tasks.registry import get_task_descriptor
from optuna_probenas.tasks.summaries import MetricSummary, MetricValue

# A comparison of two models mentions their epochs if one had this many times the other's.
NOTABLE_EPOCH_RATIO = 1.5


def summarize_test_metrics(metadata: ModelMetadata) -> MetricSummary:
    """Return the test metrics of a model, as its task presents them."""
    return get_task_descriptor(metadata.task).summarize_metrics(metadata.extras)


def get_primary_metric(metadata: ModelMetadata) -> MetricValue:
    """Return the test metric of a model that is predicted for untrained trials."""
    return get_task_descriptor(metadata.task).get_primary_metric(metadata.extras)


def describe_recommendation(recommended: ModelMetadata) -> str:
    """Say which trial to deploy, or why even the best model should not be deployed."""
    if problem := describe_problem(recommended):
        return f"No model is deployable. The best, trial {recommended.trial_number}, {problem}"
    return f"Deploy trial {recommended.trial_number}"


def describe_benchmark(metadata: ModelMetadata) -> str:
    """Say where the latency of a trained model was measured."""
    text = describe_target(metadata.target)
    if not metadata.timed_on_device:
        text += " The trained model was not benchmarked on the search's target device."
    return text


def list_recommendation_notes(finalists: Sequence[ModelMetadata]) -> list[str]:
    """Return sentences on the recommended model's data type, its alternatives and its licenses."""
    recommended = finalists[0]
    notes = [
        recommended.precision_reason,
        *summarize_test_metrics(recommended).notes,
        _describe_device_check(recommended),
        _describe_unpruned_baseline(finalists),
        _describe_faster_alternative(finalists),
        *_list_licenses(recommended),
    ]
    return [note for note in notes if note]


def describe_rank_agreement(finalists: Sequence[ModelMetadata]) -> str | None:
    """Say how often the zero-cost score ranked two finalists as their test metrics do.

    Returns:
        None if no two finalists have different scores.
    """
    scored_metrics = [
        (metadata.score, summarize_test_metrics(metadata).headline)
        for metadata in finalists
        if metadata.score is not None
    ]
    pairs = [
        (higher, lower)
        for (higher_score, higher), (lower_score, lower) in itertools.permutations(
            scored_metrics, 2
        )
        if higher_score > lower_score
    ]
    if not pairs:
        return None
    concordant_count = sum(higher.value >= lower.value for higher, lower in pairs)
    text = (
        f"The zero-cost score ranked {concordant_count} of {len(pairs)} pairs of trained models"
        " in the same order as the test set."
    )
    if concordant_count < len(pairs):
        disjoint_count = sum(_is_clearly_below(higher, lower) for higher, lower in pairs)
        if disjoint_count:
            text += (
                f" In {disjoint_count} of the other pairs, the confidence intervals are disjoint."
            )
        else:
            text += " In every other pair, the confidence intervals overlap."
    return text


def get_confidence_bounds(metric: MetricValue) -> tuple[float, float]:
    """Return the confidence interval of a metric, which is a point if it has none."""
    return metric.interval or (metric.value, metric.value)


def _is_clearly_below(first: MetricValue, second: MetricValue) -> bool:
    return get_confidence_bounds(first)[1] < get_confidence_bounds(second)[0]


def _describe_device_check(metadata: ModelMetadata) -> str | None:
    check = metadata.device_check
    if check is None:
        return None
    return (
        f"On the target device, {check.changed_count} of {check.image_count} predictions differ"
        " from this machine's, where the test metrics were computed."
    )


def _describe_unpruned_baseline(finalists: Sequence[ModelMetadata]) -> str | None:
    """Describe the result of plain fine-tuning, unless that is the recommended model."""
    recommended = finalists[0]
    baseline = next((metadata for metadata in finalists if metadata.architecture.is_unpruned), None)
    if baseline is None or baseline is recommended:
        return None
    text = (
        f"The best unpruned base model, trial {baseline.trial_number}, reaches"
        f" {summarize_test_metrics(baseline).headline.format_value()} at"
        f" {format_latency(baseline)}."
    )
    baseline_epochs = baseline.training.epochs_done
    recommended_epochs = recommended.training.epochs_done
    if baseline_epochs is None or recommended_epochs is None:
        return text
    if NOTABLE_EPOCH_RATIO * baseline_epochs < recommended_epochs:
        text += (
            f" The time budget gave it {baseline_epochs:.1f} epochs, and the best model"
            f" {recommended_epochs:.1f}."
        )
    return text


def _describe_faster_alternative(finalists: Sequence[ModelMetadata]) -> str | None:
    alternative = find_faster_equivalent(finalists)
    if alternative is None:
        return None
    speedup = finalists[0].require_metric("latency_ms") / alternative.require_metric("latency_ms")
    return (
        f"Trial {alternative.trial_number} is about as accurate on the validation set, and"
        f" {speedup:.1f} times as fast."
    )


def _list_licenses(metadata: ModelMetadata) -> list[str]:
    models_by_role = {
        "Base model": metadata.base_model,
        "Teacher": metadata.teacher,
        "Second teacher": metadata.crop_teacher,
    }
    return [
        f"{role}: {model.name} (license: {model.license or 'not stated'})."
        for role, model in models_by_role.items()
        if model is not None
    ]
