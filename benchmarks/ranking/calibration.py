"""Least-squares fits of the default score to the accuracy in the ground-truth table.

Arrays have one entry per network, with the families in the order of `FAMILY_TABLES`.
"""

from collections.abc import Mapping

import numpy as np

from benchmarks.accuracy_table import Split
from benchmarks.ground_truth.table import ARCHITECTURE_COUNT, FAMILY_TABLES, TUNING_COUNT
from benchmarks.ranking.collector import ScoreCollector
from benchmarks.ranking.metrics import GroundTruth
from optuna_probenas.estimators.base import Signals
from optuna_probenas.estimators.default import (
    FIT_WEIGHT,
    TERM_WEIGHTS,
    compute_terms,
    compute_weighted_sum,
)

# The estimators whose weights are partly fitted to the ground-truth table.
CALIBRATED_ESTIMATORS = ("default", "no_probes")
# The terms whose weights do not depend on that table, and those that do.
FIXED_TERMS = ("capacity", "chaos", "resolution")
FAMILY_TERMS = ("coarseness", "batch_norm")
_FIXED_SCORE_COLUMN = 1


def read_ground_truths(split: Split = "all") -> list[GroundTruth]:
    """Read the ground truth of each family."""
    return [
        GroundTruth.from_rows(table, table.read_rows(split)) for table in FAMILY_TABLES.values()
    ]


def read_accuracies(split: Split = "all") -> np.ndarray:
    """Read the accuracy of each network, in percent."""
    return GroundTruth.concatenate(read_ground_truths(split)).accuracy


def split_by_family(values: np.ndarray) -> list[np.ndarray]:
    """Split an array with one entry per network into one array per family."""
    return np.split(values, len(FAMILY_TABLES))


def compute_fixed_scores(collector: ScoreCollector, estimator: str) -> np.ndarray:
    """Compute each network's score without `FAMILY_TERMS` and narrowness."""
    weights = _get_fixed_weights(estimator)
    signal_sets = _collect_signals(collector, estimator, "all")
    return np.array([compute_weighted_sum(signals, weights) for signals in signal_sets])


def fit_family_weights(
    collector: ScoreCollector, estimator: str, fixed_weights: Mapping[str, float]
) -> dict[str, float]:
    """Fit the weights of `FAMILY_TERMS` to the tuning split, on the scale of `fixed_weights`."""
    signal_sets = _collect_signals(collector, estimator, "tuning")
    design_matrix = _build_design_matrix(signal_sets, fixed_weights)
    _, points_per_unit, *slopes = np.linalg.lstsq(design_matrix, read_accuracies("tuning"))[0]
    return {
        term: round(float(slope / points_per_unit), 2)
        for term, slope in zip(FAMILY_TERMS, slopes, strict=True)
    }


def predict_out_of_sample(collector: ScoreCollector, estimator: str) -> np.ndarray:
    """Predict each network's accuracy from a fit to all other networks of the tuning split."""
    signal_sets = _collect_signals(collector, estimator, "all")
    design_matrix = _build_design_matrix(signal_sets, _get_fixed_weights(estimator))
    accuracies = read_accuracies()
    indices = np.arange(len(accuracies))
    is_tuning = indices % ARCHITECTURE_COUNT < TUNING_COUNT
    coefficients = []
    for index in indices:
        is_fitted = is_tuning & (indices != index)
        coefficients.append(np.linalg.lstsq(design_matrix[is_fitted], accuracies[is_fitted])[0])
    # The weight of narrowness was fitted later and to other networks, so it is added afterward.
    narrowness_weights = {"narrowness": TERM_WEIGHTS["narrowness"]}
    design_matrix[:, _FIXED_SCORE_COLUMN] += [
        compute_weighted_sum(signals, narrowness_weights) for signals in signal_sets
    ]
    return (design_matrix * coefficients).sum(axis=1)


def _get_fixed_weights(estimator: str) -> dict[str, float]:
    weights = {term: TERM_WEIGHTS[term] for term in FIXED_TERMS}
    if estimator == "default":
        weights["fit"] = FIT_WEIGHT
    return weights


def _collect_signals(collector: ScoreCollector, estimator: str, split: Split) -> list[Signals]:
    return [
        record.signals
        for table in FAMILY_TABLES.values()
        for record in collector.collect_records(table, split, estimator)
    ]


def _build_design_matrix(
    signal_sets: list[Signals], fixed_weights: Mapping[str, float]
) -> np.ndarray:
    """Return one row per network: an intercept, the fixed part of the score, and `FAMILY_TERMS`."""
    rows = []
    for signals in signal_sets:
        terms = compute_terms(signals)
        fixed_score = compute_weighted_sum(signals, fixed_weights)
        rows.append([1.0, fixed_score, *(terms[name] for name in FAMILY_TERMS)])
    return np.array(rows)
