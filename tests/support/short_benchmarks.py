"""Shorten local latency benchmarks, which would take half a second for every trial."""

from optuna_probenas.runtime import timing


def shorten_benchmarks(monkeypatch):
    """Benchmark each model in one round, with one attempt of the fewest runs that give a p95."""
    should_stop = timing._should_stop

    def should_stop_early(durations, *criteria):
        return len(durations) >= timing.MIN_RUN_COUNT_FOR_P95 or should_stop(durations, *criteria)

    monkeypatch.setattr("optuna_probenas.pipeline.precision_selector.TIMING_ROUND_COUNT", 1)
    monkeypatch.setattr("optuna_probenas.optimization.front_benchmark.FRONT_ROUND_COUNT", 1)
    monkeypatch.setattr(timing, "_should_stop", should_stop_early)
    monkeypatch.setattr(timing, "MAX_ATTEMPT_COUNT", 1)
    monkeypatch.setattr(timing, "BASELINE_DURATION_SECONDS", 0.03)
