"""Corrections and additions to the study that optuna-dashboard sends to its front end."""

import dataclasses
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial

from optuna_probenas.hardware.constraints import list_violated
from optuna_probenas.hardware.metrics import COST_METRICS
from optuna_probenas.report.dashboard_frontend import TRAINED_FRONT_FIGURE_ID
from optuna_probenas.report.finalist_figure import plot_trained_front
from optuna_probenas.report.recommendation import summarize_test_metrics
from optuna_probenas.report.run_results import RunResults, combine_results
from optuna_probenas.report.search_figures import plot_pareto_fronts, plot_score_history
from optuna_probenas.report.tables import format_prediction
from optuna_probenas.schemas.base import JsonObject
from optuna_probenas.schemas.precision import WEIGHTS_ONLY_KEY
from optuna_probenas.storage.bundles import describe_problem
from optuna_probenas.storage.results import StudyResults, read_study_results
from optuna_probenas.storage.study_attributes import REMEASURED_LATENCIES_KEY
from optuna_probenas.storage.trained_front import (
    TrainedModels,
    read_trained_models,
    select_study_models,
)
from optuna_probenas.storage.trials import ARCHITECTURE_KEY, INFEASIBLE_KEY, TrialResult

_BENCHMARK_KEYS = ("latency_runs", "latency_drift", WEIGHTS_ONLY_KEY)
_MEASURED_FILE_KEY = "measured_file"


def update_study_detail(detail: JsonObject, study: optuna.Study, models_directory: Path) -> None:
    """Make the response `detail` agree with the report. The stored study is not changed."""
    search = read_study_results(study)
    run = combine_results(study, search, _read_study_models(search, models_directory))
    trials = {trial.number: trial for trial in study.get_trials(deepcopy=False)}
    results_by_number = _match_results(trials, run.trials)
    search_results_by_number = _match_results(trials, search)

    # The dashboard ignores Optuna 5's constraints when it selects the best trials.
    entries = {entry["number"]: entry for entry in detail["best_trials"] + detail["trials"]}
    detail["best_trials"] = [
        entries[trial.number] for trial in run.trials.front if trial.number in entries
    ]
    for number, entry in entries.items():
        if number in results_by_number:
            violations = search.compute_violations(search_results_by_number[number])
            _update_trial_entry(entry, results_by_number[number], run, violations=violations)
        else:
            entry["constraints"] = list(trials[number].constraints.values())
        if {"inf", "-inf"} & set(entry.get("values", [])):
            del entry["values"]  # Placeholders are sent as text, which makes the axes categorical.

    detail["objective_names"] = search.record.objectives
    _update_attribute_lists(detail)
    _add_figures(detail, run)


def _read_study_models(search: StudyResults, models_directory: Path) -> TrainedModels:
    """Read the models that were trained from these trials. A storage may hold other studies."""
    trained = read_trained_models(models_directory)
    finalists = select_study_models(search, trained.finalists)
    return dataclasses.replace(
        trained, finalists=finalists, previous=trained.previous if finalists else []
    )


def _match_results(trials: dict[int, FrozenTrial], results: StudyResults) -> dict[int, TrialResult]:
    """Return the result of each complete trial. A repeated architecture has that of the first."""
    results_by_architecture = {
        repr(trials[result.number].user_attrs[ARCHITECTURE_KEY]): result
        for result in results.feasible + results.infeasible + results.failed
    }
    matches = {
        number: results_by_architecture.get(repr(trial.user_attrs.get(ARCHITECTURE_KEY)))
        for number, trial in trials.items()
        if trial.values is not None
    }
    return {number: result for number, result in matches.items() if result is not None}


def _update_trial_entry(
    entry: JsonObject, result: TrialResult, run: RunResults, *, violations: dict[str, float]
) -> None:
    """Set the constraints, values, attributes and status of one trial."""
    violated_names = list_violated(violations)
    entry["constraints"] = list(violations.values())
    if "values" in entry:
        objectives = zip(run.search.record.objectives, entry["values"], strict=True)
        entry["values"] = [
            value if result.get_metric(name) is None else result.get_metric(name)
            for name, value in objectives
        ]

    _update_trial_attributes(entry, result, run, violated_names=violated_names)

    rejected_numbers = [model.trial_number for model in run.finalists if describe_problem(model)]
    if entry["number"] == run.recommended_number:
        entry["status"] = {"label": run.recommended_label, "color": "success"}
    elif result.failure is not None:
        entry["status"] = {"label": "Evaluation failed", "color": "error"}
    elif violated_names:
        entry["status"] = {"label": "Infeasible", "color": "error"}
    elif entry["number"] in rejected_numbers:
        entry["status"] = {"label": "Not deployable", "color": "warning"}
    elif any(model.trial_number == entry["number"] for model in run.trained.models):
        entry["status"] = {"label": "Trained", "color": "primary"}


def _update_trial_attributes(
    entry: JsonObject, result: TrialResult, run: RunResults, *, violated_names: list[str]
) -> None:
    """Replace the costs of the first benchmark by those in `result`, and list them first."""
    measurements = result.measurements.to_dict()
    attributes: JsonObject = {INFEASIBLE_KEY: ", ".join(violated_names) or None}
    attributes |= _describe_quality(result, run)
    if result.get_metric("latency_ms") is not None:
        attributes[_MEASURED_FILE_KEY] = run.describe_measured_file(result)
    attributes |= {key: measurements.get(key) for key in (*COST_METRICS, *_BENCHMARK_KEYS)}
    for attribute in entry["user_attrs"]:
        attributes.setdefault(attribute["key"], attribute["value"])
    entry["user_attrs"] = [
        {"key": key, "value": str(value)} for key, value in attributes.items() if value is not None
    ]


def _describe_quality(result: TrialResult, run: RunResults) -> dict[str, str]:
    """Return the test metric of a trained trial, or the predicted one of a Pareto-optimal trial."""
    for model in run.trained.models:
        if model.trial_number == result.number:
            return {"test_metric": summarize_test_metrics(model).headline.format_inline()}
    if result.number in run.predictions:
        return {"predicted_accuracy": format_prediction(run, result.number)}
    return {}


def _update_attribute_lists(detail: JsonObject) -> None:
    """Add table columns for the new trial attributes, and omit the superseded latencies."""
    listed_keys = {attribute["key"] for attribute in detail["union_user_attrs"]}
    used_keys = {
        attribute["key"] for entry in detail["trials"] for attribute in entry["user_attrs"]
    }
    detail["union_user_attrs"] += [
        {"key": key, "sortable": False} for key in sorted(used_keys - listed_keys)
    ]
    detail["user_attrs"] = [
        attribute
        for attribute in detail["user_attrs"]
        if attribute["key"] != REMEASURED_LATENCIES_KEY
    ]


def _add_figures(detail: JsonObject, run: RunResults) -> None:
    """Append the figures of the report."""
    figures = {TRAINED_FRONT_FIGURE_ID: plot_trained_front(run)} if run.finalists else {}
    figures |= {f"front-{name}": figure for name, figure in plot_pareto_fronts(run).items()}
    if len(run.trials.feasible) > 1:
        figures["progress"] = plot_score_history(run.trials)
    detail["plotly_graph_objects"] += [
        {"id": name, "graph_object": figure.to_json()} for name, figure in figures.items()
    ]
