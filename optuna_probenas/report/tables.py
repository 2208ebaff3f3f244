"""Tables of trials and trained models, for the terminal and the report.

The first column of each table is the trial number.
"""

import math
from collections.abc import Sequence

from optuna_probenas.hardware.metrics import (
    COST_METRICS,
    SCORE,
    format_metric,
    get_metric_label,
    get_metric_names,
)
from optuna_probenas.report.formatting import describe_origin, format_shape
from optuna_probenas.report.recommendation import get_primary_metric, summarize_test_metrics
from optuna_probenas.report.run_results import RunResults
from optuna_probenas.schemas.benchmarks import BenchmarkRecord
from optuna_probenas.schemas.costs import CostRecord
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.schemas.selection import (
    RecipeChoice,
    RecipeRungRecord,
    RungResult,
    RungResults,
)
from optuna_probenas.storage.bundles import describe_problem, describe_undertraining
from optuna_probenas.storage.trained_front import TrainedModels
from optuna_probenas.tasks.summaries import Table, format_percentage

_INPUT_SHAPE_HEADER = "Input (H×W)"
_FILE_HEADER = "Measured file"
_RECIPE_CHANGE_LABELS = {
    "default": "None",
    "learning_rate_factor": "Higher learning rate",
    "distillation_factor": "More distillation",
    "rotates": "Rotations (test only)",
}


def build_front_table(run: RunResults) -> Table:
    """Tabulate the search's Pareto front, with every objective and constrained metric."""
    results = run.trials
    shown_names = {SCORE, *results.record.objectives, *results.record.limits}
    shown_names.update(name for name, metric in COST_METRICS.items() if metric.in_front_table)
    metric_names = [name for name in get_metric_names() if name in shown_names]
    rows = [
        [
            str(trial.number),
            *([format_prediction(run, trial.number)] if run.predictions else []),
            *_format_metrics(trial.measurements, metric_names),
            format_shape(trial.architecture.input_shape),
            run.describe_measured_file(trial),
        ]
        for trial in results.front
    ]
    header = ["Trial", *map(get_metric_label, metric_names), _INPUT_SHAPE_HEADER, _FILE_HEADER]
    if run.predictions:
        metric = get_primary_metric(run.finalists[0])
        header.insert(1, f"Predicted {metric.inline_label} (95% PI)")
    return Table(name="front", header=header, rows=rows, has_row_names=False)


def format_prediction(run: RunResults, trial_number: int) -> str:
    """Format the predicted metric of a trial with its interval, or its measured one if trained."""
    prediction = run.predictions.get(trial_number)
    if prediction is None:
        return format_percentage(None)
    for model in run.trained.models:
        if model.trial_number == trial_number and describe_undertraining(model) is None:
            return f"{format_percentage(prediction.value)} (measured)"
    lower, upper = prediction.interval
    return f"{prediction.value:.0%} ({100 * lower:.0f} to {100 * upper:.0f})"


def build_model_tables(trained: TrainedModels) -> dict[str, Table]:
    """Tabulate the trained front, then the other finalists. Empty tables are omitted.

    Returns:
        The tables by title. Their rows are sorted by increasing cost.
    """
    front = trained.compute_front()
    others = trained.list_others()
    tables = {}
    if front:
        tables["Pareto front of trained models"] = _build_model_table(front, trained, is_front=True)
    if others:
        title = "Other trained models" if front else "Trained models"
        tables[title] = _build_model_table(others, trained, is_front=False)
    return tables


def _build_model_table(
    models: Sequence[ModelMetadata], trained: TrainedModels, *, is_front: bool
) -> Table:
    """Tabulate the test metrics and costs of `models`."""
    finalists = trained.finalists
    metric_names = [
        name
        for name, metric in COST_METRICS.items()
        if metric.in_model_table or name == trained.cost_metric
    ]
    shows_origin = any(metadata.base_model for metadata in finalists)
    first_summary = summarize_test_metrics(finalists[0])
    header = ["Trial", f"{first_summary.headline.label} (95% CI)"]
    header += [metric.label for metric in first_summary.secondary]
    header += [*map(get_metric_label, metric_names), "Data type"]
    if shows_origin:
        header.append("Architecture")
    header.append("Status")

    rows = []
    for metadata in models:
        summary = summarize_test_metrics(metadata)
        row = [str(metadata.trial_number), summary.headline.format_with_interval()]
        row += [metric.format_value() for metric in summary.secondary]
        row += [*_format_metrics(metadata, metric_names), metadata.precision_label]
        if shows_origin:
            row.append(describe_origin(metadata.architecture))
        row.append(_describe_status(metadata, is_best=metadata is finalists[0], is_front=is_front))
        rows.append(row)
    return Table(
        name="trained" if is_front else "other-trained",
        header=header,
        rows=rows,
        has_row_names=False,
    )


def build_benchmark_table(record: BenchmarkRecord) -> Table:
    """Tabulate the results of `probenas measure`. A failure replaces the data type.

    An untrained model is omitted if its trial has a trained one of the same data type.
    """
    trained_keys = {
        (entry.trial_number, entry.precision) for entry in record.models if entry.trained
    }
    metric_names = [name for name, metric in COST_METRICS.items() if metric.is_device_dependent]
    rows = [
        [
            str(entry.trial_number),
            "trained" if entry.trained else "untrained",
            entry.failure or entry.precision_label,
            *_format_metrics(entry, metric_names),
        ]
        for entry in record.models
        if entry.trained or (entry.trial_number, entry.precision) not in trained_keys
    ]
    header = ["Trial", "Model", "Data type", *map(get_metric_label, metric_names)]
    return Table(name="benchmark", header=header, rows=rows, has_row_names=False)


def build_halving_table(rungs: Sequence[RungResults], run: RunResults) -> Table | None:
    """Tabulate successive halving, by the last rung reached and then by loss.

    Returns:
        None if no rung has a result.
    """
    rungs = [rung for rung in rungs if rung]
    if not rungs:
        return None
    metric_names = [SCORE, "latency_ms", "latency_p95_ms"]
    keys = sorted(rungs[0], key=lambda key: [_get_loss(rung, key) for rung in reversed(rungs)])
    rows = [
        [
            str(trial.number),
            describe_origin(trial.architecture),
            format_shape(trial.architecture.input_shape),
            *_format_metrics(trial.measurements, metric_names),
            run.describe_measured_file(trial),
            *(_format_selection_metric(rung, str(trial.number)) for rung in rungs),
        ]
        for trial in run.trials.get_trials([int(key) for key in keys])
    ]
    header = ["Trial", "Architecture", _INPUT_SHAPE_HEADER, *map(get_metric_label, metric_names)]
    header.append(_FILE_HEADER)
    header += [f"Rung {number}" for number in range(1, len(rungs) + 1)]
    return Table(name="halving", header=header, rows=rows, has_row_names=False)


def build_recipe_table(record: RecipeRungRecord) -> Table:
    """Tabulate the rung that compared recipes. Its jobs have all trained the same trial."""
    default_choice = RecipeChoice()
    rows = []
    for name, outcome in record.outcomes.items():
        value = getattr(record.choice, name, None)
        is_applied = value != getattr(default_choice, name, None)
        rows.append(
            [
                str(record.trial_number),
                _RECIPE_CHANGE_LABELS.get(name, name),
                _format_selection_metric(record.outcomes, name),
                f"{outcome.loss:.3f}" if isinstance(outcome, RungResult) else "–",
                "applied" if is_applied else "–",
            ]
        )
    header = ["Trial", "Change", "Balanced accuracy", "Loss", "Status"]
    return Table(name="recipes", header=header, rows=rows, has_row_names=False)


def _describe_status(metadata: ModelMetadata, *, is_best: bool, is_front: bool) -> str:
    """Say whether a model is deployable, or else why not, without the details after a colon."""
    if problem := describe_problem(metadata):
        return problem.partition(":")[0].removeprefix("is ")
    if is_best:
        return "recommended"
    return "deployable" if is_front else "dominated"


def _format_metrics(record: CostRecord, metric_names: Sequence[str]) -> list[str]:
    return [format_metric(name, record.get_metric(name)) for name in metric_names]


def _get_loss(rung: RungResults, key: str) -> float:
    """Return the loss of a trial in a rung, or infinity if it failed or was not promoted."""
    outcome = rung.get(key)
    return outcome.loss if isinstance(outcome, RungResult) else math.inf


def _format_selection_metric(rung: RungResults, key: str) -> str:
    outcome = rung.get(key)
    return f"{outcome.selection_metric:.1%}" if isinstance(outcome, RungResult) else "–"
