"""The ranking of trained finalists. It reads only their metadata, and loads no PyTorch."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.schemas.selection import RungResult
from optuna_probenas.storage.bundles import describe_problem, sort_deployable_first

# Selection metrics that differ by at most this much count as equivalent.
METRIC_TOLERANCE = 0.01
# The speedup from which a model with an equivalent metric is a useful alternative.
MIN_SPEEDUP = 1.5


@dataclass(frozen=True, kw_only=True)
class _PooledResult:
    """The results on the validation set and in the last rung, weighted by image count."""

    selection_metric: float
    loss: float


def rank_models(
    models: Sequence[ModelMetadata], *, top_trial: int, finalist_numbers: Collection[int]
) -> list[ModelMetadata]:
    """Sort the finalists and the front's other models, with the recommended one first.

    The other models were selected for their low cost. One of them is recommended only if it is
    clearly better than the best finalist: on a small validation set, it would often win by chance.

    Args:
        models: Metadata of all models.
        top_trial: Number of the trial that was ranked first before training.
        finalist_numbers: The trials that `rank_finalists` compares.
    """
    finalists = rank_finalists(
        [model for model in models if model.trial_number in finalist_numbers], top_trial=top_trial
    )
    others = [model for model in models if model.trial_number not in finalist_numbers]
    others.sort(key=lambda model: (model.validation_loss or 0, -model.validation_metric))
    better = [model for model in others if finalists and _is_clearly_better(model, finalists[0])]
    remaining = [model for model in others if model not in better]
    return sort_deployable_first([*better, *finalists, *remaining])


def rank_finalists(models: Sequence[ModelMetadata], *, top_trial: int) -> list[ModelMetadata]:
    """Sort trained finalists, with the recommended one first.

    Deployable models come first, and latency breaks ties. Test metrics decide only whether a model
    is deployable at all, so that they remain unbiased estimates.

    The finalists of successive halving are so close that only their loss separates them, unless
    they make no errors. Without successive halving, `top_trial` has had the most training time,
    so another model must exceed its validation metric by one standard error.

    Args:
        models: Metadata of the finalists.
        top_trial: Number of the trial that was ranked first before training.
    """
    errors = _compute_errors(models, top_trial)
    ranked = sorted(models, key=lambda model: (errors[model.trial_number], model.latency_ms or 0))
    return sort_deployable_first(ranked)


def find_faster_equivalent(models: Sequence[ModelMetadata]) -> ModelMetadata | None:
    """Find the fastest deployable model that is about as accurate as the recommended one.

    Args:
        models: Metadata of the finalists, with the recommended one first.

    Returns:
        The model, or None if none is at least `MIN_SPEEDUP` times as fast.
    """
    if pooled_results := _pool_results(models):
        metrics = {number: result.selection_metric for number, result in pooled_results.items()}
    else:
        metrics = {model.trial_number: model.validation_metric for model in models}
    recommended = models[0]
    min_metric = metrics[recommended.trial_number] - METRIC_TOLERANCE
    alternatives = [
        model
        for model in models[1:]
        if model.latency_ms
        and MIN_SPEEDUP * model.latency_ms <= (recommended.latency_ms or 0)
        and metrics[model.trial_number] >= min_metric
        and describe_problem(model) is None
    ]
    return min(alternatives, key=lambda model: model.require_metric("latency_ms"), default=None)


def _is_clearly_better(model: ModelMetadata, other: ModelMetadata) -> bool:
    """Return whether `model` leads by one standard error, and does not have the higher loss."""
    min_metric = other.validation_metric + _compute_standard_error(other)
    has_higher_loss = (model.validation_loss or 0) > (other.validation_loss or math.inf)
    return model.validation_metric > min_metric and not has_higher_loss


def _compute_errors(models: Sequence[ModelMetadata], top_trial: int) -> dict[int, float]:
    """Compute the value that `rank_finalists` minimizes, by trial number."""
    if pooled_results := _pool_results(models):
        return {
            number: result.loss if result.selection_metric < 1 else 0.0
            for number, result in pooled_results.items()
        }
    errors = {}
    for model in models:
        error = 1 - model.validation_metric
        if model.trial_number == top_trial:
            error -= _compute_standard_error(model)
        errors[model.trial_number] = error
    return errors


def _pool_results(models: Sequence[ModelMetadata]) -> dict[int, _PooledResult] | None:
    """Pool the results of each model by trial number, or return None if any lacks a rung result."""
    pooled_results = {}
    for model in models:
        rung = model.rung_result
        if not isinstance(rung, RungResult) or model.validation_loss is None:
            return None
        count = model.splits.validation_count
        total_count = count + rung.image_count
        metric_sum = count * model.validation_metric + rung.image_count * rung.selection_metric
        loss_sum = count * model.validation_loss + rung.image_count * rung.loss
        pooled_results[model.trial_number] = _PooledResult(
            selection_metric=metric_sum / total_count, loss=loss_sum / total_count
        )
    return pooled_results


def _compute_standard_error(model: ModelMetadata) -> float:
    """Compute the binomial standard error of the validation metric."""
    metric = model.validation_metric
    return math.sqrt(metric * (1 - metric) / model.splits.validation_count)
