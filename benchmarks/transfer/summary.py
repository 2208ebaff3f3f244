"""Comparison of the results of `probenas run` with the Pareto front of the baselines."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean

import numpy as np

from benchmarks.output import print_table
from benchmarks.transfer.results import (
    BASELINE_METHOD,
    BASELINE_METHODS,
    PROBENAS_METHOD,
    ResultTable,
)


@dataclass(frozen=True, kw_only=True)
class MeanResult:
    """The runs that differ only in their seed, averaged.

    Attributes:
        latency_ms: The geometric mean of the latencies.
        accuracy_percent: The arithmetic mean of the test accuracies.
    """

    dataset: str
    method: str
    setting: str
    budget_seconds: int
    seed_count: int
    latency_ms: float
    accuracy_percent: float


@dataclass(frozen=True, kw_only=True)
class FrontComparison:
    """A result relative to the baselines' Pareto front.

    Attributes:
        speedup: The front's latency at the result's accuracy, divided by the result's latency.
        baseline_accuracy_percent: The front's accuracy at the result's latency.
        error_reduction: The relative reduction of the error rate at the result's latency.
        is_above_front: No baseline is as accurate, so `speedup` is a lower bound.
        is_below_front: Every baseline is more accurate, so `speedup` is an upper bound.
    """

    speedup: float
    baseline_accuracy_percent: float
    error_reduction: float
    is_above_front: bool
    is_below_front: bool


def average_over_seeds(table: ResultTable) -> list[MeanResult]:
    """Average the runs that have a latency, and sort the means by dataset, method and setting."""
    latencies_ms = defaultdict(list)
    accuracies_percent = defaultdict(list)
    for key, result in table.results.items():
        if result.latency_ms is not None and result.accuracy is not None:
            group = (key.dataset, key.method, key.setting, key.budget_seconds)
            latencies_ms[group].append(result.latency_ms)
            accuracies_percent[group].append(100 * result.accuracy)
    means = []
    for group in sorted(latencies_ms):
        dataset, method, setting, budget_seconds = group
        mean = MeanResult(
            dataset=dataset,
            method=method,
            setting=setting,
            budget_seconds=budget_seconds,
            seed_count=len(latencies_ms[group]),
            latency_ms=geometric_mean(latencies_ms[group]),
            accuracy_percent=fmean(accuracies_percent[group]),
        )
        means.append(mean)
    return means


def filter_results(means: Iterable[MeanResult], *, dataset: str, method: str) -> list[MeanResult]:
    """Return the results of one method on one dataset."""
    return [mean for mean in means if mean.dataset == dataset and mean.method == method]


def compute_baseline_front(means: Iterable[MeanResult], dataset: str) -> list[MeanResult]:
    """Return the Pareto-optimal baselines on `dataset`, by increasing latency.

    The selection uses test accuracy, so noise biases the front in favor of the baselines.
    """
    baselines = filter_results(means, dataset=dataset, method=BASELINE_METHOD)
    front: list[MeanResult] = []
    for baseline in sorted(baselines, key=lambda mean: (mean.latency_ms, mean.accuracy_percent)):
        if not front or baseline.accuracy_percent > front[-1].accuracy_percent:
            front.append(baseline)
    return front


def compare_with_front(result: MeanResult, front: Sequence[MeanResult]) -> FrontComparison:
    """Compare `result` with a nonempty `front`.

    The front is interpolated linearly in log latency, and is clamped beyond its end points.
    """
    log_latencies = [math.log(baseline.latency_ms) for baseline in front]
    accuracies = [baseline.accuracy_percent for baseline in front]
    baseline_latency_ms = math.exp(np.interp(result.accuracy_percent, accuracies, log_latencies))
    baseline_accuracy = float(np.interp(math.log(result.latency_ms), log_latencies, accuracies))
    return FrontComparison(
        speedup=baseline_latency_ms / result.latency_ms,
        baseline_accuracy_percent=baseline_accuracy,
        error_reduction=1 - (100 - result.accuracy_percent) / (100 - baseline_accuracy),
        is_above_front=result.accuracy_percent > accuracies[-1],
        is_below_front=result.accuracy_percent < accuracies[0],
    )


def print_summary(table: ResultTable) -> None:
    """Print the comparisons with the baselines, their means, and the baselines themselves."""
    means = average_over_seeds(table)
    results = [mean for mean in means if mean.method not in BASELINE_METHODS]
    comparisons = {}
    for result in results:
        if front := compute_baseline_front(means, result.dataset):
            comparisons[result] = compare_with_front(result, front)

    header = [
        *("Dataset", "Method", "Limit (ms)", "Seeds", "Accuracy (%)", "Latency (ms)"),
        "Speedup at equal accuracy",
        "Baseline accuracy at equal latency (%)",
        "Error reduction",
    ]
    rows = [
        [
            *(result.dataset, result.method, result.setting),
            *_format_measurements(result),
            *_format_comparison(comparisons.get(result)),
        ]
        for result in results
    ]
    print_table("`probenas run`", header, rows)
    _print_overall_means(
        [comparisons[result] for result in comparisons if result.method == PROBENAS_METHOD]
    )
    _print_baselines([mean for mean in means if mean.method in BASELINE_METHODS])


def _format_measurements(mean: MeanResult) -> list[str]:
    return [str(mean.seed_count), f"{mean.accuracy_percent:.1f}", f"{mean.latency_ms:.3f}"]


def _format_comparison(comparison: FrontComparison | None) -> list[str]:
    if comparison is None:
        return ["", "", ""]
    speedup = f"{comparison.speedup:.1f}x"
    if comparison.is_above_front:
        speedup = f"> {speedup}"
    elif comparison.is_below_front:
        speedup = f"< {speedup}"
    return [
        speedup,
        f"{comparison.baseline_accuracy_percent:.1f}",
        f"{comparison.error_reduction:.0%}",
    ]


def _print_overall_means(comparisons: Sequence[FrontComparison]) -> None:
    # Below the front, the baselines' latency at equal accuracy is unknown.
    speedups = [comparison.speedup for comparison in comparisons if not comparison.is_below_front]
    if not speedups:
        return
    error_reduction = fmean(comparison.error_reduction for comparison in comparisons)
    print(f"\nGeometric mean of {len(speedups)} speedups: {geometric_mean(speedups):.1f}x.")
    print("A speedup marked '>' counts as its lower bound.")
    print(f"Mean of {len(comparisons)} error reductions: {error_reduction:.0%}.")


def _print_baselines(baselines: Iterable[MeanResult]) -> None:
    header = ["Dataset", "Method", "Model", "Budget (s)", "Seeds", "Accuracy (%)", "Latency (ms)"]
    rows = [
        [mean.dataset, mean.method, mean.setting, mean.budget_seconds, *_format_measurements(mean)]
        for mean in sorted(baselines, key=lambda mean: (mean.dataset, mean.method, mean.latency_ms))
    ]
    print_table("Baselines", header, rows)
