"""Export of the Pareto front: `front.json`, `front.csv` and one untrained ONNX file per trial."""

import csv
import io
import json
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna

from optuna_probenas.estimators.metric_predictor import MetricEstimate
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.export.onnx.exporter import OnnxExporter
from optuna_probenas.hardware.metrics import get_metric_names
from optuna_probenas.hardware.target import Target, resolve_target
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.optimization.front_benchmark import ParetoFrontBenchmark
from optuna_probenas.schemas.front import FrontEntry, FrontRecord
from optuna_probenas.schemas.precision import WEIGHTS_ONLY_KEY
from optuna_probenas.storage.predictions import predict_trial_metrics
from optuna_probenas.storage.records import read_record, write_record
from optuna_probenas.storage.results import StudyResults
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.trained_front import read_trained_models, select_study_models
from optuna_probenas.storage.trials import TrialResult
from optuna_probenas.utils.files import write_atomically
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

INDEX_FILE = "front.json"
TABLE_FILE = "front.csv"
PREDICTION_KEY = "predicted_accuracy"
MODEL_FILE_PATTERN = re.compile(r"trial-\d+-untrained\.onnx")

logger = logging.getLogger(__name__)


def export_front(
    study: optuna.Study, directory: str | os.PathLike[str], target: Target | None = None
) -> list[dict[str, Any]]:
    """Write the feasible Pareto front as untrained ONNX models, with a JSON and a CSV index.

    The front is first benchmarked again, because the search selected it for low measured
    latencies. Exporting again replaces the previous front and keeps every other file.

    Args:
        study: A study of an `Objective`.
        directory: Receives `front.json`, `front.csv` and a `trial-N-untrained.onnx` per trial.
        target: The device of the search, if it was remote. By default, the front is benchmarked
            on this machine if the search was, and otherwise keeps its stored latencies.

    Returns:
        The entries of `models` in `front.json`, sorted by increasing cost.

    Raises:
        ProbeNASError: If no trial is feasible, or a file that this package did not write would
            be replaced.
    """
    if target is not None:
        target = resolve_target(target)
    with ParetoFrontBenchmark(study, target=target) as benchmark:
        entries = _write_front(benchmark, benchmark.remeasure_front(), Path(directory))
    return [entry.to_dict() for entry in entries]


def export_run_front(
    run_directory: RunDirectory,
    benchmark: ParetoFrontBenchmark,
    *,
    progress: ProgressCallback = ignore_progress,
) -> StudyResults:
    """Remeasure the Pareto front, write it to the run directory, and return the study's results.

    Raises:
        ProbeNASError: As for `export_front`.
    """
    results = benchmark.remeasure_front(progress=progress)
    with run_directory.acquire_lock():
        _write_front(benchmark, results, run_directory.front_directory)
    update_front_predictions(run_directory.models_directory, results)
    logger.info("Untrained models: %s", run_directory.front_directory)
    return results


def update_front_predictions(models_directory: Path, results: StudyResults) -> None:
    """Add predicted metrics to the study's front, if it was exported next to `models_directory`."""
    run_directory = RunDirectory(models_directory.parent)
    directory = run_directory.front_directory
    if models_directory != run_directory.models_directory or not directory.is_dir():
        return
    with run_directory.acquire_lock():
        record = read_record(directory / INDEX_FILE, FrontRecord)
        if record is None or select_study_models(results, record.models) != record.models:
            return
        # The front of `results` may differ from the exported one, because it can have other limits.
        trials = results.get_trials(entry.trial_number for entry in record.models)
        models = read_trained_models(models_directory).models
        predictions = predict_trial_metrics(trials, models, results)
        entries = [
            _set_prediction(entry, predictions.get(entry.trial_number)) for entry in record.models
        ]
        if entries != record.models:
            _write_indexes(record.replace(models=entries), directory)


def validate_front_replaceable(directory: Path) -> None:
    """Raise a `ProbeNASError` if `directory` has an index that this release must not replace."""
    record = read_record(directory / INDEX_FILE, FrontRecord)
    table_path = directory / TABLE_FILE
    if record is None and table_path.exists():
        raise ProbeNASError(
            f"{str(table_path)!r} was written by another program. Move it to keep it."
        )


def _write_front(
    benchmark: ParetoFrontBenchmark, results: StudyResults, directory: Path
) -> list[FrontEntry]:
    """Replace the front in `directory`. Nothing is written until all checks have passed."""
    if not results.front:
        raise ProbeNASError(results.explain_empty_front())
    validate_front_replaceable(directory)
    previous_files = _read_model_file_names(directory)
    entries = [_create_entry(trial) for trial in results.front]
    for entry in entries:
        _validate_entry(entry, directory)

    for index, trial in enumerate(results.front):
        model_bytes = benchmark.export_model(trial, results.record)
        write_atomically(directory / entries[index].file, model_bytes)
        if results.record.target.precision == "int8":
            is_weights_only = OnnxExporter().is_weights_only(model_bytes)
            entries[index] = entries[index].replace(is_weights_only=is_weights_only)
    _write_indexes(FrontRecord.from_settings(results.record.settings, entries), directory)
    for name in previous_files - {entry.file for entry in entries}:
        if _is_untrained_export(directory / name):
            (directory / name).unlink(missing_ok=True)
    return entries


def _write_indexes(record: FrontRecord, directory: Path) -> None:
    write_record(directory / INDEX_FILE, record)
    write_atomically(directory / TABLE_FILE, _format_csv(record.models).encode())


def _set_prediction(entry: FrontEntry, prediction: MetricEstimate | None) -> FrontEntry:
    """Return a copy of `entry` with `prediction`, or without the keys of one."""
    if prediction is not None:
        return entry.replace(
            predicted_metric=prediction.value, predicted_interval=prediction.interval
        )
    stored = entry.to_dict()
    return FrontEntry.from_dict({key: stored[key] for key in stored if PREDICTION_KEY not in key})


def _read_model_file_names(directory: Path) -> set[str]:
    """Return the models that the index in `directory` lists, if this package named them."""
    record = read_record(directory / INDEX_FILE, FrontRecord)
    if record is None:
        return set()
    return {entry.file for entry in record.models if MODEL_FILE_PATTERN.fullmatch(entry.file)}


def _validate_entry(entry: FrontEntry, directory: Path) -> None:
    """Check that the architecture of `entry` can be built, and that its file can be replaced."""
    Architecture.from_dict(entry.architecture.to_dict())  # Raises if its class is not imported.
    path = directory / entry.file
    if path.exists() and not _is_untrained_export(path):
        raise ProbeNASError(f"{str(path)!r} was written by another program. Move it to keep it.")


def _is_untrained_export(path: Path) -> bool:
    """Return whether the metadata of the file at `path` is that of `export_untrained_model`."""
    try:
        metadata = OnnxExporter().read_metadata(path.read_bytes())
    except OSError:
        return False
    return metadata.get("trained") == "false" and "architecture" in metadata


def _create_entry(trial: TrialResult) -> FrontEntry:
    entry = FrontEntry(
        trial_number=trial.number,
        file=f"trial-{trial.number}-untrained.onnx",
        input_size=trial.architecture.input_size,
        input_shape=trial.architecture.input_shape,
        latency_runs=trial.measurements.latency_runs,
        trained=False,
        architecture=trial.architecture,
    )
    return entry.merge({name: trial.get_metric(name) for name in get_metric_names()})


def _format_csv(entries: Sequence[FrontEntry]) -> str:
    """Return the content of `front.csv`."""
    columns = ["trial", "file", "input_size", *get_metric_names(), "latency_runs", "trained"]
    text = io.StringIO()
    writer = csv.writer(text)
    int8_columns = [WEIGHTS_ONLY_KEY] if WEIGHTS_ONLY_KEY in entries[0].to_dict() else []
    header = [*columns, "architecture", "input_height", "input_width", *int8_columns]
    if any(entry.predicted_interval for entry in entries):
        header += [PREDICTION_KEY, f"{PREDICTION_KEY}_low", f"{PREDICTION_KEY}_high"]
    writer.writerow(header)
    for entry in entries:
        stored = entry.to_dict()
        # This cell starts with a brace, so a spreadsheet never evaluates it as a formula.
        architecture = json.dumps(entry.architecture.to_dict())
        cells = [*(stored[column] for column in columns), architecture, *entry.input_shape]
        cells += [stored[column] for column in int8_columns]
        if entry.predicted_interval:
            cells += [entry.predicted_metric, *entry.predicted_interval]
        writer.writerow(cells)
    return text.getvalue()
