"""The part of a run's report that describes the trained models."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import optuna
import plotly.graph_objects as go

from optuna_probenas.pipeline.dataset_summary import describe_test_set_caveats
from optuna_probenas.pipeline.findings import describe_incomplete_front
from optuna_probenas.report import recommendation
from optuna_probenas.report.finalist_figure import plot_trained_front
from optuna_probenas.report.formatting import describe_target, format_latency
from optuna_probenas.report.heatmaps import Heatmap, build_confusion_heatmap
from optuna_probenas.report.run_results import RunResults
from optuna_probenas.report.tables import (
    build_halving_table,
    build_model_tables,
    build_recipe_table,
)
from optuna_probenas.schemas.benchmarks import BenchmarkRecord
from optuna_probenas.schemas.images import LabelIssues
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.storage import bundles
from optuna_probenas.storage.finalists import read_finalist_index
from optuna_probenas.storage.label_issues import read_label_issues
from optuna_probenas.storage.records import read_record
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.study_attributes import read_recipe_rung, read_successive_halving
from optuna_probenas.tasks.descriptor import TaskDescriptor
from optuna_probenas.tasks.registry import get_task_descriptor
from optuna_probenas.tasks.summaries import ErrorSummary, Gallery, Table, build_label_issue_gallery

# How many classes of a confusion matrix fit on a screen of each size.
MAX_CLASS_COUNT_BY_SCREEN = {"wide": 20, "small": 6}


@dataclass(frozen=True, kw_only=True)
class TrainingSection:
    """The values that `training.html` and the summary in `run.html` render.

    Attributes:
        recommended: The model that the summary and the error analysis are about.
        is_deployable: Whether it may be recommended.
        recommendation: The sentence that says so.
        model_path: Its ONNX file, relative to the run directory.
        test_metrics: Its test metrics as text.
        notes: Caveats, comparisons and licenses.
        target: A sentence that says where latency was measured.
        figure: The test metric against the cost. None for a single model.
        model_tables: The trained front and the other models, by title.
        front_shortfall: Why the front is smaller or narrower than requested, if it is.
        rank_agreement: How well the zero-cost score ranked the finalists, if it ranked any.
        errors: The error analysis. None for a bundle without stored predictions.
        confusion_heatmaps: The confusion matrix by screen size. Empty if the task has none.
        label_issues: The training images that are probably mislabeled.
        label_issue_gallery: The first of those images.
        halving_table: None if the finalists were not selected by successive halving.
        recipe_table: None if successive halving did not compare recipes.
        descriptor: The task, which names the metric in that table.
    """

    recommended: ModelMetadata
    is_deployable: bool
    recommendation: str
    model_path: str
    test_metrics: str
    notes: list[str]
    target: str
    figure: go.Figure | None
    model_tables: dict[str, Table]
    front_shortfall: str | None
    rank_agreement: str | None
    errors: ErrorSummary | None
    confusion_heatmaps: dict[str, Heatmap]
    label_issues: LabelIssues
    label_issue_gallery: Gallery
    halving_table: Table | None
    recipe_table: Table | None
    descriptor: TaskDescriptor


def build_training_section(
    study: optuna.Study, run: RunResults, run_directory: RunDirectory
) -> TrainingSection:
    """Read the bundles of a run that has finalists, and present them."""
    finalists = run.finalists
    recommended = finalists[0]
    descriptor = get_task_descriptor(recommended.task)
    bundle = bundles.get_bundle_directory(run_directory.models_directory, recommended.trial_number)
    label_issues = read_label_issues(run_directory.models_directory)
    recipe_rung = read_recipe_rung(study)
    return TrainingSection(
        recommended=recommended,
        is_deployable=bundles.describe_problem(recommended) is None,
        recommendation=recommendation.describe_recommendation(recommended),
        model_path=(bundle / bundles.MODEL_FILE).relative_to(run_directory.path).as_posix(),
        test_metrics=recommendation.summarize_test_metrics(recommended).text,
        notes=_list_notes(finalists, run_directory, bundle),
        target=describe_target(recommended.target),
        figure=plot_trained_front(run) if len(run.trained.models) > 1 else None,
        model_tables=build_model_tables(run.trained),
        front_shortfall=describe_incomplete_front(run.trained),
        rank_agreement=recommendation.describe_rank_agreement(finalists),
        errors=_summarize_errors(recommended, bundle),
        confusion_heatmaps=_build_confusion_heatmaps(recommended),
        label_issues=label_issues,
        label_issue_gallery=build_label_issue_gallery(label_issues.issues),
        halving_table=_build_halving_table(study, run),
        recipe_table=None if recipe_rung is None else build_recipe_table(recipe_rung),
        descriptor=descriptor,
    )


def _list_notes(
    finalists: Sequence[ModelMetadata], run_directory: RunDirectory, bundle: Path
) -> list[str]:
    """Return the sentences that follow the recommendation."""
    recommended = finalists[0]
    notes = []
    if not recommended.timed_on_device:
        notes.append(recommendation.describe_benchmark(recommended))
    notes += describe_test_set_caveats(recommended.splits)
    notes += recommendation.list_recommendation_notes(finalists)
    if comparison := read_finalist_index(run_directory.models_directory).previous_model_comparison:
        notes.append(comparison)
    for record in _read_later_benchmarks(run_directory, bundle / bundles.MODEL_FILE):
        notes += _describe_latencies(record, recommended)
    return notes


def _read_later_benchmarks(run_directory: RunDirectory, model_path: Path) -> list[BenchmarkRecord]:
    """Read the results of `probenas measure` that are newer than the file `model_path`."""
    if not model_path.exists():
        return []
    export_time = model_path.stat().st_mtime
    paths = sorted(run_directory.measurements_directory.glob("*.json"))
    records = (
        read_record(path, BenchmarkRecord) for path in paths if path.stat().st_mtime > export_time
    )
    return [record for record in records if record is not None]


def _describe_latencies(record: BenchmarkRecord, metadata: ModelMetadata) -> list[str]:
    """Describe the latency of a model in `record`, unless its bundle has one for that target."""
    target = describe_target(record.target)
    if metadata.timed_on_device and target == describe_target(metadata.target):
        return []
    return [
        f"Benchmarked after training: {format_latency(entry)}. {target}"
        for entry in record.models
        if entry.trained and entry.trial_number == metadata.trial_number and entry.latency_ms
    ]


def _summarize_errors(metadata: ModelMetadata, bundle: Path) -> ErrorSummary | None:
    predictions = bundles.read_test_predictions(bundle)
    if not predictions:
        return None
    return get_task_descriptor(metadata.task).summarize_errors(
        predictions, labels=metadata.labels, fields=metadata.extras
    )


def _build_confusion_heatmaps(metadata: ModelMetadata) -> dict[str, Heatmap]:
    matrix = recommendation.summarize_test_metrics(metadata).confusion_matrix
    if not matrix:
        return {}
    return {
        screen: build_confusion_heatmap(matrix, metadata.labels, max_class_count=class_count)
        for screen, class_count in MAX_CLASS_COUNT_BY_SCREEN.items()
    }


def _build_halving_table(study: optuna.Study, run: RunResults) -> Table | None:
    """Tabulate the study's successive halving, unless these finalists were selected otherwise."""
    record = read_successive_halving(study)
    if record is None or not any(metadata.rung_result for metadata in run.finalists):
        return None
    return build_halving_table(record.rungs, run)
