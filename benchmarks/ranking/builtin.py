"""Rank correlations on the ground-truth table, within each built-in family and across them.

`scores` has one entry per network, with the families in the order of `FAMILY_TABLES`.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.accuracy_table import Split
from benchmarks.bootstrap import format_statistic
from benchmarks.ground_truth.table import FAMILY_TABLES, SECOND_SEED_COUNT, parse_architecture
from benchmarks.output import print_table
from benchmarks.ranking.calibration import (
    compute_fixed_scores,
    predict_out_of_sample,
    read_accuracies,
    read_ground_truths,
    split_by_family,
)
from benchmarks.ranking.collector import ScoreCollector
from benchmarks.ranking.metrics import GroundTruth

BASELINES = ("macs", "params", "nwot", "synflow", "zico")


def print_results(collector: ScoreCollector) -> None:
    """Print the rank correlations, and the effects of resolution and patch size."""
    scores = predict_out_of_sample(collector, "default")
    fixed_scores = compute_fixed_scores(collector, "default")
    header = ("τ (95% CI)", *FAMILY_TABLES, "Pooled")
    rows = [
        [f"Second training seed, {SECOND_SEED_COUNT} networks", *_format_second_seed_taus()],
        ["`default`", *_format_taus(scores)],
        ["…difference from `macs`", *_format_differences_from_macs(scores)],
        ["…mean residual (points)", *_format_mean_residuals(scores)],
        ["`default` without coarseness, batch norm and narrowness", *_format_taus(fixed_scores)],
        ["…mean residual (points)", *_format_mean_residuals(fixed_scores)],
        ["`no_probes`", *_format_taus(predict_out_of_sample(collector, "no_probes"))],
    ]
    for name in BASELINES:
        rows.append([f"`{name}`", *_format_taus(_collect_scores(collector, name, "all"))])
    print_table("Built-in spaces", header, rows)

    test_rows = [
        [f"`{name}`", *_format_taus(_collect_scores(collector, name, "test"), "test")]
        for name in ("default", "macs")
    ]
    print_table("Built-in spaces, test split only", header, test_rows)
    print_table(
        "Resolution and patch size",
        ("Family", "Doubled", "Accuracy (points)", "Score (points)"),
        _format_doubling_rows(scores),
    )


def _collect_scores(collector: ScoreCollector, estimator: str, split: Split) -> np.ndarray:
    return np.concatenate(
        [collector.collect_scores(table, split, estimator) for table in FAMILY_TABLES.values()]
    )


def _iterate_groups(
    ground_truths: Sequence[GroundTruth], scores: np.ndarray
) -> Iterator[tuple[GroundTruth, np.ndarray]]:
    """Yield the ground truth and the scores of each family, and then of all networks."""
    yield from zip(ground_truths, split_by_family(scores), strict=True)
    yield GroundTruth.concatenate(ground_truths), scores


def _format_taus(scores: np.ndarray, split: Split = "all") -> list[str]:
    groups = _iterate_groups(read_ground_truths(split), scores)
    return [ground_truth.format_tau(group_scores) for ground_truth, group_scores in groups]


def _format_second_seed_taus() -> list[str]:
    """Format tau between two trainings, which bounds what any score can achieve."""
    ground_truths = []
    second_accuracies = []
    for table in FAMILY_TABLES.values():
        first_rows = table.read_rows("all")[:SECOND_SEED_COUNT]
        second_rows = dataclasses.replace(table, seed=1).read_rows("all")
        ground_truths.append(GroundTruth.from_rows(table, first_rows))
        second_accuracies.append(GroundTruth.from_rows(table, second_rows).accuracy)
    groups = _iterate_groups(ground_truths, np.concatenate(second_accuracies))
    return [ground_truth.format_tau(accuracies) for ground_truth, accuracies in groups]


def _format_differences_from_macs(scores: np.ndarray) -> list[str]:
    """Format the score's tau minus that of the MACs, with a paired bootstrap interval."""
    cells = []
    for ground_truth, group_scores in _iterate_groups(read_ground_truths(), scores):
        statistic = functools.partial(_compute_tau_difference, ground_truth, group_scores)
        cells.append(format_statistic(statistic, len(group_scores), "+.2f"))
    return cells


def _compute_tau_difference(
    ground_truth: GroundTruth, scores: np.ndarray, indices: np.ndarray
) -> float:
    macs_tau = ground_truth.compute_tau(ground_truth.macs, indices)
    return ground_truth.compute_tau(scores, indices) - macs_tau


def _format_mean_residuals(scores: np.ndarray) -> list[str]:
    """Format each family's mean residual of one linear regression of accuracy on the score."""
    accuracies = read_accuracies()
    residuals = accuracies - np.polyval(np.polyfit(scores, accuracies, 1), scores)
    cells = [f"{family_residuals.mean():+.1f}" for family_residuals in split_by_family(residuals)]
    return [*cells, ""]  # The pooled mean is zero.


def _format_doubling_rows(scores: np.ndarray) -> Iterator[list[str]]:
    """Yield the slopes of a linear regression on log2(input size) and log2(patch size)."""
    for table, family_scores in zip(FAMILY_TABLES.values(), split_by_family(scores), strict=True):
        rows = table.read_rows("all")
        accuracies = GroundTruth.from_rows(table, rows).accuracy
        architectures = [parse_architecture(row) for row in rows]
        names = [name for name in ("input_size", "patch_size") if hasattr(architectures[0], name)]
        sizes = [[getattr(architecture, name) for name in names] for architecture in architectures]
        design_matrix = np.column_stack([np.log2(sizes), np.ones(len(rows))])
        for column, name in enumerate(names):
            yield [
                table.name,
                name.replace("_", " "),
                _format_slope(design_matrix, accuracies, column),
                _format_slope(design_matrix, family_scores, column),
            ]


def _format_slope(design_matrix: np.ndarray, targets: np.ndarray, column: int) -> str:
    def compute_slope(indices: np.ndarray) -> float:
        return np.linalg.lstsq(design_matrix[indices], targets[indices])[0][column]

    return format_statistic(compute_slope, len(targets), "+.1f")
