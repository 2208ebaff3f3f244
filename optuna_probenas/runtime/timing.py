"""Latency benchmarks of ONNX models, corrected for drift in the speed of the device."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any, Callable

import numpy as np

from optuna_probenas.runtime.sessions import create_random_feed

WARMUP_RUN_COUNT = 3
WARMUP_SECONDS = 0.015
MIN_RUN_COUNT = 3
MIN_RUN_COUNT_FOR_P95 = 20
MAX_ATTEMPT_COUNT = 3

# An attempt lasts for the minimum if the median is precise by then, and else for the maximum.
MIN_DURATION_SECONDS = 0.05
MAX_DURATION_SECONDS = 0.12
# An optional p95 is skipped if its runs would take longer than this.
MAX_P95_DURATION_SECONDS = 0.4
# A median is precise if its confidence interval has at most this half-width, relative to it.
MAX_RELATIVE_HALF_WIDTH = 0.01
# A benchmark stops early if its fastest run exceeds the latency limit by this factor.
EARLY_STOP_RATIO = 1.25

REFERENCE_DURATION_SECONDS = 0.006
BASELINE_DURATION_SECONDS = 0.3
# Other programs lengthen some runs, and a throttled device lengthens all of them. A low percentile
# reflects only the latter.
UNDISTURBED_PERCENTILE = 10
# An attempt is repeated if the device or the median is slower than expected by this factor.
DRIFT_TOLERANCE = 1.08
# Drift is divided out only if all its measurements are within this factor of each other.
STEADY_DRIFT_RATIO = 1.1


@dataclass(frozen=True)
class BenchmarkConfig:
    """Stopping criteria and drift correction of a benchmark.

    Attributes:
        limit_ms: Latency constraint. The benchmark stops early for a model that clearly violates
            it.
        need_p95: Whether to measure the 95th percentile even if the model is slow.
        reference_ms: Baseline latency of the reference model, to which results are scaled. None
            disables drift correction.
    """

    limit_ms: float = math.inf
    need_p95: bool = True
    reference_ms: float | None = None


@dataclass(frozen=True)
class Latency:
    """The result of a benchmark.

    Attributes:
        median_ms: Median latency.
        p95_ms: 95th percentile, or None if there were too few runs.
        run_count: Number of timed runs.
        drift: Factor by which the device was slower than its baseline. The latencies are already
            divided by it.
    """

    median_ms: float
    p95_ms: float | None
    run_count: int
    drift: float = 1.0

    def get_metrics(self) -> dict[str, float | None]:
        """Return the latencies, by the names of their cost metrics."""
        return {"latency_ms": self.median_ms, "latency_p95_ms": self.p95_ms}

    def to_dict(self) -> dict[str, Any]:
        """Return all fields, by their stored keys."""
        return {**self.get_metrics(), "latency_runs": self.run_count, "latency_drift": self.drift}


class ReferenceModel:
    """A fixed model whose latency tracks the current speed of the device.

    Attributes:
        session: Its ONNX Runtime session.
    """

    def __init__(self, session: Any) -> None:
        self.session = session
        self._corrected_baselines_ms: dict[float, float] = {}

    def measure_baseline_ms(self) -> float:
        """Measure the latency that later measurements are compared with."""
        return measure_reference_ms(self.session, BASELINE_DURATION_SECONDS)

    def update_baseline(self, stored_ms: float, measurements_ms: list[float]) -> float:
        """Correct a stored baseline, which may have been measured while the device was busy.

        Once two consecutive measurements are clearly faster, they replace it for the lifetime of
        this object.

        Returns:
            The baseline to use in place of `stored_ms`.
        """
        baseline_ms = self._corrected_baselines_ms.get(stored_ms, stored_ms)
        recent_ms = max(measurements_ms[-2:])
        if len(measurements_ms) > 1 and DRIFT_TOLERANCE * recent_ms < baseline_ms:
            self._corrected_baselines_ms[stored_ms] = recent_ms
            return recent_ms
        return baseline_ms


def measure_reference_ms(
    session: Any, duration_seconds: float = REFERENCE_DURATION_SECONDS
) -> float:
    """Measure the current latency of the reference model. The first run is a warm-up."""
    time_run = _create_run_timer(session)
    durations: list[float] = []
    while len(durations) < MIN_RUN_COUNT or sum(durations) < duration_seconds:
        durations.append(time_run())
    return 1000 * float(np.percentile(durations[1:], UNDISTURBED_PERCENTILE))


def benchmark_session(
    session: Any, config: BenchmarkConfig, reference: ReferenceModel | None = None
) -> Latency:
    """Measure the latency of a model on random input.

    An attempt runs until the median is precise, or until even the fastest run clearly violates the
    limit. A disturbed attempt is repeated, and the attempt with the lowest median is reported.
    Drift is divided out only if it was steady through all attempts.

    Args:
        session: ONNX Runtime session of the model.
        config: Stopping criteria and the baseline for drift correction.
        reference: Model that is timed before and after each attempt to measure drift.
    """
    reference_measurements_ms: list[float] = []

    def measure_drifts() -> list[float]:
        """Time the reference model again, and return the drift of all measurements so far."""
        if not (reference and config.reference_ms):
            return [1.0]
        reference_measurements_ms.append(measure_reference_ms(reference.session))
        baseline_ms = reference.update_baseline(config.reference_ms, reference_measurements_ms)
        return [measurement_ms / baseline_ms for measurement_ms in reference_measurements_ms]

    time_run = _create_run_timer(session)
    last_warmup_seconds = _warm_up(time_run)
    drifts = measure_drifts()
    # One run that outlasts a whole attempt averages out as much noise. It is checked against the
    # last warm-up run instead of against other runs.
    is_single_run = last_warmup_seconds > MAX_DURATION_SECONDS and not config.need_p95
    attempts = []
    for _ in range(MAX_ATTEMPT_COUNT):
        durations = [time_run() for _ in range(1 if is_single_run else MIN_RUN_COUNT)]
        while not _should_stop(durations, config.limit_ms * drifts[-1], config.need_p95):
            durations += [time_run() for _ in range(max(1, len(durations) // 10))]
        drifts = measure_drifts()
        attempts.append(durations)
        undisturbed_seconds, median_seconds = np.percentile(durations, [UNDISTURBED_PERCENTILE, 50])
        expected_seconds = last_warmup_seconds if is_single_run else undisturbed_seconds
        if max(*drifts[-2:], median_seconds / expected_seconds) < DRIFT_TOLERANCE:
            break
    return _summarize_attempts(attempts, drifts)


def _create_run_timer(session: Any) -> Callable[[], float]:
    """Return a function that runs the session once and returns the duration in seconds."""
    feed = create_random_feed(session)

    def time_run() -> float:
        start = time.perf_counter()
        session.run(None, feed)
        return time.perf_counter() - start

    return time_run


def _warm_up(time_run: Callable[[], float]) -> float:
    """Run the warm-up, which has fewer runs for a slow model, and return the last duration."""
    durations: list[float] = []
    while True:
        durations.append(time_run())
        has_enough_runs = len(durations) >= WARMUP_RUN_COUNT
        if sum(durations) >= (WARMUP_SECONDS if has_enough_runs else MIN_DURATION_SECONDS):
            return durations[-1]


def _should_stop(durations: list[float], limit_ms: float, need_p95: bool) -> bool:
    """Return whether an attempt with these run durations, in seconds, is complete."""
    ordered = sorted(durations)
    run_count = len(durations)
    elapsed_seconds = sum(durations)
    middle = run_count // 2
    median = ordered[middle]
    if 1000 * ordered[0] > EARLY_STOP_RATIO * limit_ms:
        return True
    if run_count < MIN_RUN_COUNT_FOR_P95:
        skips_p95 = not need_p95 and median * MIN_RUN_COUNT_FOR_P95 > MAX_P95_DURATION_SECONDS
        return skips_p95 and elapsed_seconds >= MAX_DURATION_SECONDS
    # The order statistics at this distance bound a 95% confidence interval of the median.
    rank_offset = math.ceil(math.sqrt(run_count))
    interval_width = ordered[middle + rank_offset] - ordered[middle - rank_offset]
    is_precise = interval_width <= 2 * MAX_RELATIVE_HALF_WIDTH * median
    return elapsed_seconds >= (MIN_DURATION_SECONDS if is_precise else MAX_DURATION_SECONDS)


def _summarize_attempts(attempts: list[list[float]], drifts: list[float]) -> Latency:
    """Report the attempt with the lowest median, divided by the drift if that was steady."""
    drift = min(drifts) if max(drifts) < STEADY_DRIFT_RATIO * min(drifts) else 1.0
    durations = min(attempts, key=lambda attempt: float(np.median(attempt)))
    median_seconds, p95_seconds = np.percentile(durations, [50, 95]).tolist()
    scale = 1000 / drift
    return Latency(
        median_ms=scale * median_seconds,
        p95_ms=scale * p95_seconds if len(durations) >= MIN_RUN_COUNT_FOR_P95 else None,
        run_count=len(durations),
        drift=drift,
    )
