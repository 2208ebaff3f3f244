"""Benchmarks the Pareto front and the trained models of a finished run on another target."""

import hashlib
import json
import re
from pathlib import Path

import optuna

from optuna_probenas.exceptions import DeviceError, ProbeNASError
from optuna_probenas.export.onnx.exporter import OnnxExporter
from optuna_probenas.hardware.backend import BenchmarkBackend
from optuna_probenas.hardware.metrics import measure_latency_costs
from optuna_probenas.hardware.target import Target
from optuna_probenas.optimization.front_benchmark import export_untrained_model
from optuna_probenas.runtime.timing import BenchmarkConfig
from optuna_probenas.schemas.benchmarks import BenchmarkEntry, BenchmarkRecord
from optuna_probenas.schemas.target import TargetRecord
from optuna_probenas.storage.bundles import MODEL_FILE, get_bundle_directory
from optuna_probenas.storage.finalists import read_finalist_metadata
from optuna_probenas.storage.records import read_record, write_record
from optuna_probenas.storage.results import read_study_results
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress, track_progress

MAX_SLUG_LENGTH = 60
FILE_HASH_LENGTH = 8


def benchmark_on_target(
    study: optuna.Study,
    target: Target,
    run_directory: RunDirectory,
    *,
    progress: ProgressCallback = ignore_progress,
) -> tuple[Path, BenchmarkRecord]:
    """Benchmark the models of a run, and write the latencies to a file named after `target`.

    The study and the exported front are not changed.

    Returns:
        The path of the file, and its content.

    Raises:
        ProbeNASError: If no trial is feasible, or the file was written by another program.
    """
    results = read_study_results(study)
    target_record = target.describe()
    if not results.front:
        raise ProbeNASError(results.explain_empty_front())
    path = run_directory.measurements_directory / _get_file_name(target_record)
    read_record(path, BenchmarkRecord)  # Raises if an existing file must not be replaced.
    backend = target.connect()
    config = BenchmarkConfig(reference_ms=backend.measure_baseline_ms())

    entries = []
    precision = target.precision
    for trial in track_progress(
        results.front, progress, stage="Benchmarking", total=len(results.front), unit="model"
    ):
        entry = BenchmarkEntry(trial_number=trial.number, trained=False, precision=precision)
        model_bytes = export_untrained_model(trial, results.record, precision)
        entries.append(_add_latencies(entry, model_bytes, backend=backend, config=config))
    for metadata in read_finalist_metadata(run_directory.models_directory):
        number = metadata.trial_number
        entry = BenchmarkEntry(trial_number=number, trained=True, precision=metadata.precision)
        bundle = get_bundle_directory(run_directory.models_directory, number)
        model_bytes = (bundle / MODEL_FILE).read_bytes()
        entries.append(_add_latencies(entry, model_bytes, backend=backend, config=config))
    record = BenchmarkRecord(target=target_record, models=entries)
    write_record(path, record)
    return path, record


def _add_latencies(
    entry: BenchmarkEntry, model_bytes: bytes, *, backend: BenchmarkBackend, config: BenchmarkConfig
) -> BenchmarkEntry:
    """Return `entry` with the latencies of a model, or with the reason why it cannot run."""
    if entry.precision == "int8":
        entry = entry.replace(is_weights_only=OnnxExporter().is_weights_only(model_bytes))
    try:
        latency = backend.benchmark(model_bytes, config)
    except DeviceError as error:
        return entry.merge(measure_latency_costs(None)).replace(failure=str(error))
    return entry.merge(measure_latency_costs(latency))


def _get_file_name(target: TargetRecord) -> str:
    """Return a readable name that differs for any two targets."""
    slug = re.sub(r"[^a-z0-9]+", "-", f"{target.device} {target.precision}".lower())
    digest = hashlib.sha256(json.dumps(target.to_dict()).encode()).hexdigest()
    return f"{slug[-MAX_SLUG_LENGTH:].strip('-')}-{digest[:FILE_HASH_LENGTH]}.json"
