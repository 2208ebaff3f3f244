"""The tables and summaries that the commands print."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from optuna_probenas.evaluation.result import Evaluation
from optuna_probenas.pipeline.findings import describe_incomplete_front
from optuna_probenas.report import formatting, recommendation, tables
from optuna_probenas.report.evaluation_report import (
    describe_evaluation,
    summarize_evaluation_errors,
)
from optuna_probenas.report.run_results import RunResults
from optuna_probenas.report.shell import make_absolute
from optuna_probenas.report.terminal_table import print_table
from optuna_probenas.schemas.benchmarks import BenchmarkRecord
from optuna_probenas.storage.bundles import describe_problem, get_bundle_directory
from optuna_probenas.storage.finalists import read_finalist_index
from optuna_probenas.storage.trained_front import read_trained_models

MAX_ROW_COUNT = 12


def print_training_summary(run: RunResults, models_directory: Path) -> None:
    """Print the trained front, the search's front, any warnings, and which model to deploy."""
    print_finalists(models_directory)
    print_front(run)
    print_findings(run)
    best = run.finalists[0]
    bundle = make_absolute(get_bundle_directory(models_directory, best.trial_number))
    separator = ". Its bundle is kept in" if describe_problem(best) else ":"
    print(f"\n{recommendation.describe_recommendation(best)}{separator} {bundle}")


def print_front(run: RunResults) -> None:
    """Print evenly spaced members of the Pareto front, and count the other trials."""
    if run.trials.front:
        table = tables.build_front_table(run)
        row_count = len(table.rows)
        positions = np.linspace(0, row_count - 1, min(row_count, MAX_ROW_COUNT))
        title = "Pareto front of the search" if run.finalists else "Pareto front"
        print(f"\n{title}:", end="")
        print_table(table, [table.rows[round(position)] for position in positions])
        if row_count > MAX_ROW_COUNT:
            print(f"Showing {MAX_ROW_COUNT} of {row_count} Pareto-optimal trials. See the report.")
        target = formatting.describe_target(run.search.record.target)
        if not run.finalists or target != recommendation.describe_benchmark(run.finalists[0]):
            print(target)
    print(formatting.describe_trial_counts(run.search))


def print_findings(run: RunResults) -> None:
    """Print the limitations of the search and of the best model."""
    _print_lines(f"Warning: {finding.text}" for finding in run.findings)


def print_finalists(models_directory: Path) -> None:
    """Print the trained models in `models_directory`, with their Pareto front first."""
    trained = read_trained_models(models_directory)
    print()
    for title, table in tables.build_model_tables(trained).items():
        print(f"{title}, evaluated on the test set:", end="")
        print_table(table, table.rows)
    if shortfall := describe_incomplete_front(trained):
        print(shortfall)
    print(recommendation.describe_benchmark(trained.finalists[0]))
    _print_lines(recommendation.list_recommendation_notes(trained.finalists))
    if comparison := read_finalist_index(models_directory).previous_model_comparison:
        print(comparison)


def print_benchmark(record: BenchmarkRecord, path: Path) -> None:
    """Print the results of `probenas measure`, which are saved in `path`."""
    table = tables.build_benchmark_table(record)
    print_table(table, table.rows)
    print(formatting.describe_target(record.target))
    print(f"Saved: {make_absolute(path)}")


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the metrics of an evaluation, and the start of its error analysis."""
    errors = summarize_evaluation_errors(evaluation)
    _print_lines(describe_evaluation(evaluation))
    print_table(errors.per_class_table, errors.per_class_table.rows[:MAX_ROW_COUNT])
    _print_lines(errors.terminal_lines)
    for table in errors.terminal_tables:
        print_table(table, table.rows)


def print_report_path(path: Path) -> None:
    """Print where a report was written."""
    print(f"Report: {make_absolute(path)}")


def _print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)
