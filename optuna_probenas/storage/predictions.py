"""The predicted test metric of untrained trials."""

from collections.abc import Iterable

from optuna_probenas.estimators.metric_predictor import (
    MetricEstimate,
    TrialFeatures,
    predict_metrics,
)
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.storage.bundles import describe_undertraining
from optuna_probenas.storage.results import StudyResults
from optuna_probenas.storage.trained_front import select_study_models
from optuna_probenas.storage.trials import TrialResult
from optuna_probenas.tasks.registry import get_task_descriptor


def predict_trial_metrics(
    trials: Iterable[TrialResult], models: Iterable[ModelMetadata], results: StudyResults
) -> dict[int, MetricEstimate]:
    """Predict the task's primary metric for each of `trials`.

    Args:
        trials: The Pareto front of the search.
        models: Trained models. Those that are undertrained or from another study are ignored.
        results: Results of the search.

    Returns:
        The predictions by trial number. A trained trial has its measured metric. It is empty if
        no model has a score to fit.
    """
    measured = {
        model.trial_number: _get_measured_metric(model)
        for model in select_study_models(results, models)
        if describe_undertraining(model) is None
    }
    observations = [
        (features, measured[trial.number])
        for trial in results.get_trials(measured)
        if (features := _get_features(trial, results)) is not None
    ]
    queries = {
        trial.number: features
        for trial in trials
        if (features := _get_features(trial, results)) is not None
    }
    if not observations or not queries:
        return {}
    predictions = predict_metrics(observations, list(queries.values()))
    return {
        number: measured.get(number, prediction)
        for number, prediction in zip(queries, predictions, strict=True)
    }


def _get_measured_metric(model: ModelMetadata) -> MetricEstimate:
    metric = get_task_descriptor(model.task).get_primary_metric(model.extras)
    return MetricEstimate(
        value=metric.value, interval=metric.interval or (metric.value, metric.value)
    )


def _get_features(trial: TrialResult, results: StudyResults) -> TrialFeatures | None:
    """Return the predictor's input, or None if the search did not measure it."""
    score = trial.measurements.score
    cost = trial.get_metric(results.trade_off_metric)
    return TrialFeatures(score=score, cost=cost) if score is not None and cost else None
