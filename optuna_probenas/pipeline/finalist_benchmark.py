"""Latency measurement of a trained finalist, robust to noise near a latency limit."""

from collections.abc import Mapping
from dataclasses import dataclass

import optuna

from optuna_probenas.hardware.constraints import compute_violations, list_violated
from optuna_probenas.hardware.metrics import measure_latency_costs
from optuna_probenas.hardware.target import Target
from optuna_probenas.optimization.front_benchmark import benchmark_interleaved
from optuna_probenas.pipeline.precision import DeploymentRequirements
from optuna_probenas.runtime.timing import (
    DRIFT_TOLERANCE,
    STEADY_DRIFT_RATIO,
    BenchmarkConfig,
    Latency,
)
from optuna_probenas.schemas.trial import TrialMeasurements
from optuna_probenas.storage.study_attributes import read_reference_ms, read_remeasured_latencies
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

MAX_BENCHMARK_ATTEMPTS = 3


@dataclass(frozen=True, kw_only=True)
class BenchmarkReference:
    """The measurements of the search that a finalist's benchmark is compared with.

    Attributes:
        reference_ms: Latency of the reference model, which corrects for drift.
        trial_latency: The untrained model's latency from the remeasurement of the front.
    """

    reference_ms: float | None = None
    trial_latency: Latency | None = None


def read_benchmark_reference(study: optuna.Study | None, trial_number: int) -> BenchmarkReference:
    """Read the reference of a trial. It is empty if `study` is None."""
    if study is None:
        return BenchmarkReference()
    return BenchmarkReference(
        reference_ms=read_reference_ms(study),
        trial_latency=read_latency(read_remeasured_latencies(study).get(trial_number)),
    )


def read_latency(measurements: TrialMeasurements | None) -> Latency | None:
    """Return the latency in `measurements`, or None if there is none."""
    if measurements is None or measurements.latency_ms is None:
        return None
    return Latency(
        median_ms=measurements.latency_ms,
        p95_ms=measurements.latency_p95_ms,
        run_count=measurements.latency_runs or 0,
        drift=measurements.latency_drift or 1.0,
    )


def benchmark_finalist(
    models: Mapping[str, bytes],
    target: Target,
    *,
    requirements: DeploymentRequirements,
    reference: BenchmarkReference,
    n_rounds: int,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, Latency]:
    """Benchmark the exported models of a finalist.

    The best trials lie just below a latency limit, so noise alone could make one infeasible. If the
    reference latency satisfies the limits and the new one does not, the reference is reported if
    noise can explain the difference. Otherwise, the benchmark is repeated.

    Args:
        models: The exported models, by data type.
        target: Where to benchmark.
        requirements: The constraints, and the data type that the reference was measured in.
        reference: Measurements of the search on the same target.
        n_rounds: Number of interleaved measurements of each model.
        progress: Receives progress events.

    Returns:
        The latency of each data type that `target` can run.
    """
    config = BenchmarkConfig(reference_ms=reference.reference_ms)
    previous = reference.trial_latency
    limits = requirements.limits
    for _ in range(MAX_BENCHMARK_ATTEMPTS):
        latencies = benchmark_interleaved(
            models, target, config=config, n_rounds=n_rounds, progress=progress
        )
        current = latencies.get(requirements.search_precision)
        if current is None or previous is None:
            break
        if _satisfies_limits(current, limits) or not _satisfies_limits(previous, limits):
            break
        if _is_within_noise(current, previous):
            return {**latencies, requirements.search_precision: previous}
    return latencies


def _satisfies_limits(latency: Latency, limits: Mapping[str, float]) -> bool:
    return not list_violated(compute_violations(measure_latency_costs(latency), limits))


def _is_within_noise(current: Latency, previous: Latency) -> bool:
    """Return whether measurement noise or device load can explain the increase in latency."""
    # A busy device slows some networks more than the reference model that corrects for drift.
    if current.drift > DRIFT_TOLERANCE * previous.drift:
        return True
    pairs = zip(current.get_metrics().values(), previous.get_metrics().values(), strict=True)
    return all(new <= STEADY_DRIFT_RATIO * old for new, old in pairs if new and old)
