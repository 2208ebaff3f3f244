"""Bender et al.'s calibration experiment: one-shot scores against stand-alone CNN accuracy."""

import json
import time
from collections.abc import Iterator, Sequence
from statistics import median_high

from numpy.typing import ArrayLike

import optuna_probenas as pn
from benchmarks.ground_truth.table import FAMILY_TABLES, SPACES
from benchmarks.output import print_table
from benchmarks.ranking.calibration import (
    CALIBRATED_ESTIMATORS,
    predict_out_of_sample,
    split_by_family,
)
from benchmarks.ranking.collector import ScoreCollector, ScoreRecord
from benchmarks.ranking.metrics import GroundTruth
from optuna_probenas.data.input_shape import InputShapePolicy
from optuna_probenas.estimators.base import SearchContext
from optuna_probenas.estimators.supernet.estimator import SupernetEstimator
from optuna_probenas.utils.deadline import Deadline

SUPERNET_EPOCHS = 30
SEARCH_TRIAL_COUNT = 200
FAMILY = "cnn"
TABLE = FAMILY_TABLES[FAMILY]
HEADER = (
    "Estimator",
    "τ (95% CI)",
    "τ in the top half",
    "Training (s)",
    "Per network (s)",
    f"{SEARCH_TRIAL_COUNT} networks (s)",
)


def print_results(collector: ScoreCollector) -> None:
    """Print the rank correlation and the cost of both supernets and of three zero-cost scores."""
    print_table("One-shot calibration", HEADER, _generate_rows(collector))


def _generate_rows(collector: ScoreCollector) -> Iterator[list[str]]:
    for name, greedy in (("one-shot", False), ("one-shot-greedy", True)):
        supernet = _create_supernet_estimator(collector, greedy=greedy)
        training_seconds = _train_supernet(supernet)
        # Each supernet has its own cache file, which is named after its weights.
        estimator = pn.Estimator(
            supernet.evaluator.weights_path.stem, supernet.measure, supernet.combine
        )
        records = collector.collect_records(TABLE, "all", estimator)
        scores = [record.score for record in records]
        yield [f"`{name}`", *_format_taus(scores), *_format_costs(records, training_seconds)]

    for name in (*CALIBRATED_ESTIMATORS, "macs"):
        records = collector.collect_records(TABLE, "all", name)
        scores = [record.score for record in records]
        if name in CALIBRATED_ESTIMATORS:
            predictions = split_by_family(predict_out_of_sample(collector, name))
            scores = predictions[list(FAMILY_TABLES).index(FAMILY)].tolist()
        yield [f"`{name}`", *_format_taus(scores), *_format_costs(records, training_seconds=0)]


def _create_supernet_estimator(collector: ScoreCollector, *, greedy: bool) -> SupernetEstimator:
    resolved = pn.Objective(SPACES[FAMILY], collector.data).resolved
    context = SearchContext(
        space=resolved.space,
        task=resolved.task,
        source=collector.data,
        data=resolved.scorer.data,
        input_shape_policy=InputShapePolicy(),  # The table's inputs are square.
        directory=collector.cache_directory,
    )
    estimator = pn.OneShot(epochs=SUPERNET_EPOCHS, greedy=greedy).bind(context)
    assert isinstance(estimator, SupernetEstimator)
    return estimator


def _train_supernet(estimator: SupernetEstimator) -> float:
    """Train the supernet unless it is cached, and return the CPU seconds that this took."""
    duration_path = estimator.evaluator.weights_path.with_suffix(".json")
    if not duration_path.exists():
        start_time = time.process_time()
        estimator.prepare(Deadline.never())
        duration_path.write_text(json.dumps(time.process_time() - start_time))
    return json.loads(duration_path.read_text())


def _format_taus(scores: ArrayLike) -> list[str]:
    ground_truth = GroundTruth.from_rows(TABLE, TABLE.read_rows("all"))
    return [ground_truth.format_tau(scores), f"{ground_truth.compute_top_half_tau(scores):.2f}"]


def _format_costs(records: Sequence[ScoreRecord], training_seconds: float) -> list[str]:
    network_seconds = median_high(record.seconds for record in records)
    search_seconds = training_seconds + SEARCH_TRIAL_COUNT * network_seconds
    return [f"{training_seconds:.0f}", f"{network_seconds:.2f}", f"{search_seconds:.0f}"]
