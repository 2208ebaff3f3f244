"""`RunResults`: what the terminal, the report and the dashboard all show of a run."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import optuna

from optuna_probenas.estimators.metric_predictor import MetricEstimate
from optuna_probenas.hardware.metrics import COST_METRICS
from optuna_probenas.pipeline.findings import Finding, list_model_findings, list_search_findings
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.schemas.precision import format_precision
from optuna_probenas.storage.bundles import describe_problem
from optuna_probenas.storage.predictions import predict_trial_metrics
from optuna_probenas.storage.results import StudyResults, read_study_results
from optuna_probenas.storage.trained_front import TrainedModels, read_trained_models
from optuna_probenas.storage.trials import TrialResult


@dataclass(frozen=True, kw_only=True)
class RunResults:
    """The trials and the trained models of a run, with one value per trial and metric.

    Attributes:
        search: The trials as the search measured them, untrained.
        trials: The same lists, in which a trained trial has the costs of its deployed file.
        trained: The trained models.
        predictions: The task's primary metric for the trials of the search's front, by number. It
            is empty until a model is trained.
        findings: The limitations of the search and of the best model.
    """

    search: StudyResults
    trials: StudyResults
    trained: TrainedModels
    predictions: dict[int, MetricEstimate]
    findings: list[Finding]

    @property
    def finalists(self) -> list[ModelMetadata]:
        """The models of the last training, the best first."""
        return self.trained.finalists

    @property
    def recommended_number(self) -> int | None:
        """The trial to deploy or, before any training, to train first. None if there is none."""
        if self.finalists:
            best = self.finalists[0]
            return None if describe_problem(best) else best.trial_number
        return self.search.get_best_trial().number if self.search.front else None

    @property
    def recommended_label(self) -> str:
        """The label of trial `recommended_number` in legends and lists."""
        return "Recommended" if self.finalists else "Recommended for training"

    def describe_measured_file(self, trial: TrialResult) -> str:
        """Name the file whose latency `trials` has for `trial`, such as "trained int8"."""
        metadata = _find_finalist(self.trained.models, trial)
        if metadata is not None and metadata.timed_on_device:
            return f"trained {metadata.precision_label}"
        precision_label = format_precision(
            self.search.record.target.precision, is_weights_only=trial.measurements.is_weights_only
        )
        return f"untrained {precision_label}"


def read_run_results(study: optuna.Study, models_directory: Path) -> RunResults:
    """Read the results of `study`, and the trained models in `models_directory`."""
    return combine_results(study, read_study_results(study), read_trained_models(models_directory))


def combine_results(
    study: optuna.Study, search: StudyResults, trained: TrainedModels
) -> RunResults:
    """Combine the results of `study` with its trained models."""
    models = trained.models

    def apply_costs(trials: Sequence[TrialResult]) -> list[TrialResult]:
        return [_apply_deployed_costs(trial, _find_finalist(models, trial)) for trial in trials]

    front = apply_costs(search.front)
    front.sort(key=lambda trial: trial.require_metric(search.cost_metric))
    trials = dataclasses.replace(
        search,
        front=front,
        dominated=apply_costs(search.dominated),
        infeasible=apply_costs(search.infeasible),
    )
    findings = list_model_findings(models[0]) if models else []
    findings += list_search_findings(study, search)
    return RunResults(
        search=search,
        trials=trials,
        trained=trained,
        predictions=predict_trial_metrics(search.front, models, search),
        findings=findings,
    )


def _find_finalist(finalists: Sequence[ModelMetadata], trial: TrialResult) -> ModelMetadata | None:
    return next((metadata for metadata in finalists if metadata.trial_number == trial.number), None)


def _apply_deployed_costs(trial: TrialResult, metadata: ModelMetadata | None) -> TrialResult:
    """Replace the costs of `trial` by its bundle's, except for latencies from another device."""
    if metadata is None:
        return trial
    costs = {
        name: metadata.get_metric(name)
        for name, metric in COST_METRICS.items()
        if metadata.has_metric(name)
        and (metadata.timed_on_device or not metric.is_device_dependent)
    }
    measurements = trial.measurements.merge(costs)
    if metadata.timed_on_device:
        measurements = measurements.replace(latency_runs=None, latency_drift=metadata.latency_drift)
        if measurements.is_weights_only != metadata.is_weights_only:
            measurements = measurements.replace(is_weights_only=metadata.is_weights_only)
    return dataclasses.replace(trial, measurements=measurements)
