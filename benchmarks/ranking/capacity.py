"""Grid search for the exponents of the default score's capacity term."""

import itertools
from collections.abc import Sequence

import numpy as np

import optuna_probenas as pn
from benchmarks.accuracy_table import AccuracyTable, Split
from benchmarks.ranking.collector import ScoreCollector
from benchmarks.ranking.metrics import GroundTruth
from optuna_probenas.estimators.base import Candidate, Signals
from optuna_probenas.estimators.default import VERSION
from optuna_probenas.estimators.layer_statistics import analyze_network, compute_capacity

type Exponents = tuple[float, ...]
"""The exponents of a layer's output channels, effective rank and kernel size."""

EXPONENT_GRID: list[Exponents] = list(itertools.product((0, 0.5, 1), repeat=3))


def _measure_capacities(candidate: Candidate) -> Signals:
    """Compute the capacity for every point of `EXPONENT_GRID`."""
    layers = analyze_network(candidate.fresh(), candidate.data).layers
    return {str(exponents): compute_capacity(layers, exponents) for exponents in EXPONENT_GRID}


# Only its signals are used.
_GRID_ESTIMATOR = pn.Estimator(
    name="capacity-grid",
    measure=_measure_capacities,
    combine=lambda signals, reference_signals: 0.0,
    version=VERSION,
)


def collect_capacities(
    collector: ScoreCollector, table: AccuracyTable, *, split: Split, exponents: Exponents
) -> list[float]:
    """Return the capacity of each network of `split`, for one point of `EXPONENT_GRID`."""
    records = collector.collect_records(table, split, _GRID_ESTIMATOR)
    return [record.signals[str(exponents)] for record in records]


def select_exponents(collector: ScoreCollector, tables: Sequence[AccuracyTable]) -> Exponents:
    """Select the exponents that rank the tuning splits of `tables` best.

    The criterion adds tau and tau over the more accurate half, on which a search concentrates.
    """
    ground_truths = [GroundTruth.from_rows(table, table.read_rows("tuning")) for table in tables]

    def compute_criterion(exponents: Exponents) -> float:
        taus = []
        for table, ground_truth in zip(tables, ground_truths, strict=True):
            scores = collect_capacities(collector, table, split="tuning", exponents=exponents)
            taus.append(ground_truth.compute_tau(scores))
            taus.append(ground_truth.compute_top_half_tau(scores))
        return float(np.nansum(taus))

    return max(EXPONENT_GRID, key=compute_criterion)
