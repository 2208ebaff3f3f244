"""A second benchmark of the Pareto front.

The front consists of the best of many noisy measurements, so its latencies are biased low.
"""

import itertools
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import optuna

from optuna_probenas.exceptions import DeviceError
from optuna_probenas.export.onnx.exporter import OnnxExporter
from optuna_probenas.hardware.constraints import requires_p95
from optuna_probenas.hardware.metrics import measure_latency_costs
from optuna_probenas.hardware.target import Target
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.optimization.targets import (
    find_local_search_target,
    has_comparable_latencies,
)
from optuna_probenas.runtime.timing import BenchmarkConfig, Latency
from optuna_probenas.schemas.study import StudyRecord
from optuna_probenas.schemas.trial import TrialMeasurements
from optuna_probenas.storage.results import StudyResults, read_study_results
from optuna_probenas.storage.study_attributes import (
    add_remeasured_latencies,
    read_reference_ms,
    read_remeasured_latencies,
)
from optuna_probenas.storage.trials import TrialResult
from optuna_probenas.tasks.registry import restore_task
from optuna_probenas.utils.files import translate_disk_errors
from optuna_probenas.utils.machine_lock import compute_lock
from optuna_probenas.utils.process import release_freed_memory
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress, track_progress

FRONT_ROUND_COUNT = 3
# The fronts of earlier study formats were published without a second benchmark, and stay so.
MIN_REMEASURED_FORMAT = 3


class ParetoFrontBenchmark:
    """Exports the trials of a study as untrained models, and benchmarks the front again.

    Use it as a context manager. It caches the models in a temporary directory, because a front
    of large networks would take half a gigabyte of memory.

    Args:
        study: The study.
        target: Where to benchmark. The default is this machine, if the search ran on it.
        limits: Replace the limits of the search that have the same names.
    """

    def __init__(
        self,
        study: optuna.Study,
        *,
        target: Target | None = None,
        limits: Mapping[str, float] | None = None,
    ) -> None:
        self.study = study
        self.limits = limits
        self._target = target
        with translate_disk_errors(Path(tempfile.gettempdir())):
            self._cache_directory = tempfile.TemporaryDirectory(prefix="probenas-front-")
        self._cached_paths: dict[int, Path] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._cache_directory.cleanup()

    def remeasure_front(
        self,
        extra_trials: Sequence[TrialResult] = (),
        *,
        progress: ProgressCallback = ignore_progress,
    ) -> StudyResults:
        """Benchmark each trial of the front a second time, and store the latencies on the study.

        A trial that turns out slower can let others onto the front, which are then benchmarked
        too. No trial is remeasured twice, and none at all without a target whose latencies are
        comparable with the search's.

        Args:
            extra_trials: Trials to remeasure even if they are not on the front.
            progress: Receives the progress of the benchmarks.

        Returns:
            The results of the study, with the new latencies.
        """
        results = read_study_results(self.study, self.limits)
        if results.record.format < MIN_REMEASURED_FORMAT:
            return results
        target = self._target or find_local_search_target(self.study)
        if target is None or not has_comparable_latencies(target, self.study):
            return results
        while True:
            remeasured = read_remeasured_latencies(self.study)
            trials = [
                trial for trial in (*results.front, *extra_trials) if trial.number not in remeasured
            ]
            if not trials:
                return results
            measurements = self._remeasure_trials(
                trials, target, record=results.record, progress=progress
            )
            release_freed_memory()
            add_remeasured_latencies(self.study, measurements)
            results = read_study_results(self.study, self.limits)

    def export_model(self, trial: TrialResult, record: StudyRecord) -> bytes:
        """Export `trial` in the data type of the search, or read the file of an earlier call."""
        if trial.number in self._cached_paths:
            return self._cached_paths[trial.number].read_bytes()
        model_bytes = export_untrained_model(trial, record, record.target.precision)
        path = Path(self._cache_directory.name, f"trial-{trial.number}.onnx")
        with translate_disk_errors(path):
            path.write_bytes(model_bytes)
        self._cached_paths[trial.number] = path
        return model_bytes

    def _remeasure_trials(
        self,
        trials: Sequence[TrialResult],
        target: Target,
        *,
        record: StudyRecord,
        progress: ProgressCallback,
    ) -> dict[int, TrialMeasurements]:
        """Return the new latencies by trial number. They are empty if the device failed."""
        config = BenchmarkConfig(
            need_p95=requires_p95(record.objectives, record.limits),
            reference_ms=read_reference_ms(self.study),
        )
        models = {trial.number: self.export_model(trial, record) for trial in trials}
        latencies = benchmark_interleaved(
            models, target, config=config, n_rounds=FRONT_ROUND_COUNT, progress=progress
        )
        measurements = dict.fromkeys(models, TrialMeasurements())
        for number, latency in latencies.items():
            details = TrialMeasurements(latency_runs=latency.run_count, latency_drift=latency.drift)
            measurements[number] = details.merge(measure_latency_costs(latency))
        return measurements


def benchmark_interleaved[K](
    models: Mapping[K, bytes],
    target: Target,
    *,
    config: BenchmarkConfig,
    n_rounds: int,
    progress: ProgressCallback = ignore_progress,
) -> dict[K, Latency]:
    """Benchmark models in round-robin order, so that a slow period affects all of them equally.

    Args:
        models: Serialized models, by any key.
        target: Where to benchmark.
        config: The settings of each benchmark.
        n_rounds: The number of benchmarks of each model.
        progress: Receives the progress.

    Returns:
        The median round of each model. Models that the device cannot run are absent.
    """
    latencies: dict[K, list[Latency]] = {key: [] for key in models}
    schedule = list(itertools.product(range(n_rounds), models))
    for _, key in track_progress(
        schedule, progress, stage="Benchmarking", total=len(schedule), unit="benchmark"
    ):
        if key not in latencies:
            continue
        try:
            latencies[key].append(target.connect().benchmark(models[key], config))
        except DeviceError:
            del latencies[key]
    return {
        key: sorted(rounds, key=lambda latency: latency.median_ms)[n_rounds // 2]
        for key, rounds in latencies.items()
    }


def export_untrained_model(trial: TrialResult, record: StudyRecord, precision: str) -> bytes:
    """Export the architecture of `trial` with its initial weights.

    Args:
        trial: A trial of a study.
        record: The settings of that study.
        precision: The data type of the file, "fp32" or "int8".
    """
    architecture = Architecture.from_dict(trial.architecture.to_dict())
    with compute_lock():
        task = restore_task(record.task.to_dict())
        exported = OnnxExporter().export_for_benchmark(
            task.build_model(architecture, record.estimator.seed),
            architecture.input_shape,
            precision=precision,
            input_kind=record.target.input_kind,
            metadata={"trained": "false", "architecture": architecture.to_json()},
        )
    return exported.model_bytes
