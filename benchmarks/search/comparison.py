"""The tables that compare the samplers by their hypervolume gap."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from benchmarks.bootstrap import format_median
from benchmarks.output import print_table
from benchmarks.search.problems import Problem
from benchmarks.search.runs import SearchRun
from benchmarks.search.samplers import (
    ABLATIONS,
    BASELINES,
    EVALUATION_BUDGET,
    HALF_BUDGET,
    SAMPLERS,
)

GAP_TITLE = "Hypervolume gap (%)"
REPORTED_EVALUATION_COUNTS = (50, HALF_BUDGET, EVALUATION_BUDGET)
REPORTED_MINUTES = (1, 2, 4)
# The time that one core takes to evaluate a CNN.
EVALUATION_SECONDS = 1.3
# The feasible fraction excludes the first trials, in which a sampler has not learned the limit.
WARMUP_TRIAL_COUNT = 30
# Rounding keeps floating-point error from deciding between two runs that found the same front.
GAP_DECIMALS = 9


@dataclass(frozen=True, kw_only=True)
class ProblemResults:
    """All searches on one problem.

    Attributes:
        problem: The problem.
        runs: One run per seed, by sampler name.
        gaps: The hypervolume gap in percent with shape (seeds, evaluations), by sampler name.
    """

    problem: Problem
    runs: Mapping[str, Sequence[SearchRun]]
    gaps: Mapping[str, np.ndarray]

    @classmethod
    def from_runs(cls, problem: Problem, runs: Mapping[str, Sequence[SearchRun]]) -> ProblemResults:
        """Compute the gaps of `runs`."""
        gaps = {}
        for name, sampler_runs in runs.items():
            evaluations = [run.evaluations for run in sampler_runs]
            exact_gaps = problem.compute_hypervolume_gaps(
                evaluations, SAMPLERS[name].evaluation_count
            )
            gaps[name] = np.round(exact_gaps, GAP_DECIMALS)
        return cls(problem=problem, runs=runs, gaps=gaps)

    def compute_median_gaps(self, sampler_name: str) -> np.ndarray:
        """Compute the median over the seeds of the gap after each evaluation."""
        return np.median(self.gaps[sampler_name], axis=0)

    def compute_gaps_over_time(self, sampler_name: str) -> np.ndarray:
        """Compute the gap after each of `REPORTED_MINUTES`, with shape (seeds, minutes).

        The time is the sampler's own, plus `EVALUATION_SECONDS` per evaluation.
        """
        rows = []
        for run, gaps in zip(self.runs[sampler_name], self.gaps[sampler_name], strict=True):
            evaluation_counts = np.arange(1, len(run.sampler_seconds) + 1)
            end_times = np.array(run.sampler_seconds) + EVALUATION_SECONDS * evaluation_counts
            finished_counts = np.searchsorted(end_times, 60 * np.array(REPORTED_MINUTES))
            rows.append(gaps[finished_counts - 1])
        return np.array(rows)

    def compute_feasible_fraction(self, sampler_name: str) -> float:
        """Compute the fraction of the trials from the warmup to `HALF_BUDGET` that are feasible."""
        return fmean(
            fmean(run.trial_feasibility[WARMUP_TRIAL_COUNT:HALF_BUDGET])
            for run in self.runs[sampler_name]
        )


def print_comparison(results: Sequence[ProblemResults], sampler_names: Sequence[str]) -> None:
    """Print the gaps per problem, their mean over the problems, and that mean over time.

    Args:
        results: The searches on each problem.
        sampler_names: The samplers that were run. They must include "filtered" and "random".
    """
    full_budget_names = [name for name in sampler_names if name not in ABLATIONS]
    summary_header = (
        "Problem",
        f"Best baseline at {EVALUATION_BUDGET}",
        f"Filtered at {HALF_BUDGET}",
        f"Filtered at {EVALUATION_BUDGET}",
        "Evaluations to match the baseline",
        "Evaluations to match random",
    )
    print_table(GAP_TITLE, summary_header, map(_format_summary_row, results))
    print_table(
        f"{GAP_TITLE} at {' / '.join(map(str, REPORTED_EVALUATION_COUNTS))} evaluations",
        ("Problem", *full_budget_names),
        (_format_median_row(result, full_budget_names) for result in results),
    )
    gap_columns = [f"At {count}" for count in REPORTED_EVALUATION_COUNTS]
    print_table(
        f"{GAP_TITLE}, mean over the problems",
        ("Sampler", "Seeds", *gap_columns, "Feasible", "ms per trial"),
        (_format_mean_row(results, name) for name in sampler_names),
    )
    print_table(
        f"{GAP_TITLE} over time",
        ("Sampler", *(f"{minutes} min" for minutes in REPORTED_MINUTES)),
        _format_time_rows(results, full_budget_names),
    )


def _format_summary_row(result: ProblemResults) -> list[str]:
    """Compare `FilteredSampler` with the baseline that has the lowest final gap."""
    baseline_names = [name for name in BASELINES if name in result.runs]
    best_name = min(baseline_names, key=lambda name: result.compute_median_gaps(name)[-1])
    filtered_gaps = result.gaps["filtered"]
    return [
        result.problem.name,
        f"{best_name}, {format_median(result.gaps[best_name][:, -1])}",
        format_median(filtered_gaps[:, HALF_BUDGET - 1]),
        format_median(filtered_gaps[:, EVALUATION_BUDGET - 1]),
        f"**{_format_evaluations_to_match(result, best_name)}**",
        _format_evaluations_to_match(result, "random"),
    ]


def _format_evaluations_to_match(result: ProblemResults, baseline_name: str) -> str:
    """Format the evaluation count at which `FilteredSampler` reaches a baseline's final gap."""
    final_gap = result.compute_median_gaps(baseline_name)[-1]
    is_matched = result.compute_median_gaps("filtered") <= final_gap
    return str(is_matched.argmax() + 1) if is_matched.any() else f"over {EVALUATION_BUDGET}"


def _format_median_row(result: ProblemResults, sampler_names: Sequence[str]) -> list[str]:
    row = [result.problem.name]
    for name in sampler_names:
        gaps = result.compute_median_gaps(name)
        row.append(" / ".join(f"{gaps[count - 1]:.1f}" for count in REPORTED_EVALUATION_COUNTS))
    return row


def _format_mean_row(results: Sequence[ProblemResults], sampler_name: str) -> list[str]:
    """Average each seed's gap over the problems, and format the median over the seeds."""
    gaps = np.mean([result.gaps[sampler_name] for result in results], axis=0)
    seed_count, evaluation_count = gaps.shape
    gap_cells = [
        format_median(gaps[:, count - 1]) if count <= evaluation_count else ""
        for count in REPORTED_EVALUATION_COUNTS
    ]
    feasible_fraction = fmean(
        result.compute_feasible_fraction(sampler_name)
        for result in results
        if result.problem.max_cost is not None
    )
    trial_ms = fmean(
        1000 * run.sampler_seconds[-1] / len(run.trial_feasibility)
        for result in results
        for run in result.runs[sampler_name]
    )
    return [
        sampler_name,
        str(seed_count),
        *gap_cells,
        f"{feasible_fraction:.0%}",
        f"{trial_ms:.1f}",
    ]


def _format_time_rows(
    results: Sequence[ProblemResults], sampler_names: Sequence[str]
) -> Iterator[list[str]]:
    for name in sampler_names:
        gaps = np.mean([result.compute_gaps_over_time(name) for result in results], axis=0)
        yield [name, *(format_median(seed_gaps) for seed_gaps in gaps.T)]
