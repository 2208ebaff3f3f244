"""Rank correlation against the probing budget, and how well the response surface selects one.

D is the number of examples per probing task, and E is the number of steps.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

import optuna_probenas as pn
from benchmarks.accuracy_table import AccuracyTable
from benchmarks.output import print_table
from benchmarks.ranking.collector import ScoreCollector
from benchmarks.ranking.metrics import GroundTruth
from optuna_probenas.estimators.default import (
    DEFAULT_ESTIMATOR,
    average_signals,
    create_single_run_estimator,
)
from optuna_probenas.estimators.probing.budget import ProbingBudget, ProbingTaskRun
from optuna_probenas.estimators.probing.response_surface import (
    BUDGET_GRID,
    select_best_budget,
    select_maximal_budgets,
)
from optuna_probenas.optimization.calibration import CALIBRATION_ARCHITECTURE_COUNT, DEFAULT_RUN

NETWORKS_PER_TABLE = 25
CALIBRATION_GROUP_COUNT = 50
DEFAULT_BUDGET = ProbingBudget()
BUDGETS = (
    *(budget for budget in BUDGET_GRID if budget.examples <= 4),
    ProbingBudget(examples=8, steps=32),
)
# The time limits, as multiples of the time that `DEFAULT_BUDGET` takes.
TIME_RATIOS = (1, 2, 4, 8, 16)


@dataclass(frozen=True, kw_only=True)
class BudgetSweep:
    """The results of the first test networks of one table at each of `BUDGETS`.

    Attributes:
        ground_truth: The accuracy of the networks.
        scores: The default estimator's score of each network.
        seconds: The median CPU time per network.
    """

    ground_truth: GroundTruth
    scores: dict[ProbingBudget, np.ndarray]
    seconds: dict[ProbingBudget, float]

    def compute_tau(self, budget: ProbingBudget) -> float:
        """Compute Kendall's tau between the scores at `budget` and the accuracy."""
        return self.ground_truth.compute_tau(self.scores[budget])

    def evaluate_selection(self, candidates: Sequence[ProbingBudget], time_ratio: float) -> float:
        """Compute the mean tau of the selected budget over random groups of calibration trials.

        The selection does not use the accuracy.

        Args:
            candidates: The budgets to select from.
            time_ratio: The time limit, relative to the time of `DEFAULT_BUDGET`.

        Returns:
            The mean tau, or NaN if every candidate exceeds the limit.
        """
        max_seconds = time_ratio * self.seconds[DEFAULT_BUDGET]
        affordable = [budget for budget in candidates if self.seconds[budget] <= max_seconds]
        if not affordable:
            return math.nan
        maximal_budgets = select_maximal_budgets(affordable)
        rng = np.random.default_rng(0)
        taus = []
        for _ in range(CALIBRATION_GROUP_COUNT):
            indices = rng.permutation(NETWORKS_PER_TABLE)[:CALIBRATION_ARCHITECTURE_COUNT]
            get_scores = functools.partial(self._get_scores, indices)
            taus.append(self.compute_tau(select_best_budget(maximal_budgets, get_scores)))
        return fmean(taus)

    def _get_scores(self, indices: np.ndarray, budget: ProbingBudget) -> list[float]:
        return self.scores[budget][indices].tolist()


def sweep_budgets(collector: ScoreCollector, table: AccuracyTable) -> BudgetSweep:
    """Score the networks at each budget. Budgets that contain the same run share its records."""
    rows = table.read_rows("test")[:NETWORKS_PER_TABLE]
    scores = {}
    seconds = {}
    for budget in BUDGETS:
        records_by_run = [
            collector.collect_records(table, rows, _create_estimator(run))
            for run in budget.split_into_runs()
        ]
        network_scores = []
        network_seconds = []
        for records in zip(*records_by_run, strict=True):
            signals = average_signals([record.signals for record in records])
            network_scores.append(DEFAULT_ESTIMATOR.combine(signals, []))
            network_seconds.append(sum(record.seconds for record in records))
        scores[budget] = np.array(network_scores)
        seconds[budget] = median(network_seconds)
    ground_truth = GroundTruth.from_rows(table, rows)
    return BudgetSweep(ground_truth=ground_truth, scores=scores, seconds=seconds)


def print_results(collector: ScoreCollector, tables: Sequence[AccuracyTable]) -> None:
    """Print tau at each budget, and tau at the budget that is selected under each time limit."""
    sweeps = [sweep_budgets(collector, table) for table in tables]
    table_names = " / ".join(table.name for table in tables)
    print_table(
        f"Probing budget, {NETWORKS_PER_TABLE} networks per table",
        ("D", "E", "CPU seconds", f"τ: {table_names}", "Mean"),
        _format_budget_rows(sweeps),
    )
    print_table(
        "Mean τ at the selected budget",
        ("Time limit", "D and E", "D only", "E only"),
        _format_selection_rows(sweeps),
    )


def _create_estimator(run: ProbingTaskRun) -> pn.Estimator:
    """Return the default estimator for its own run, so that its cached records are reused."""
    return DEFAULT_ESTIMATOR if run == DEFAULT_RUN else create_single_run_estimator(run)


def _format_budget_rows(sweeps: Sequence[BudgetSweep]) -> Iterator[list[object]]:
    """Yield one row per budget, fastest first."""
    seconds = {budget: fmean(sweep.seconds[budget] for sweep in sweeps) for budget in BUDGETS}
    for budget in sorted(BUDGETS, key=lambda budget: seconds[budget]):
        taus = [sweep.compute_tau(budget) for sweep in sweeps]
        yield [
            budget.examples,
            budget.steps,
            f"{seconds[budget]:.2f}",
            " / ".join(f"{tau:.2f}" for tau in taus),
            f"{fmean(taus):.3f}",
        ]


def _format_selection_rows(sweeps: Sequence[BudgetSweep]) -> Iterator[list[str]]:
    """Yield one row per time limit, for selecting both D and E, only D, and only E."""
    candidate_sets = (
        BUDGETS,
        [budget for budget in BUDGETS if budget.steps == DEFAULT_BUDGET.steps],
        [budget for budget in BUDGETS if budget.examples == DEFAULT_BUDGET.examples],
    )
    for time_ratio in TIME_RATIOS:
        row = [f"{time_ratio}×"]
        for candidates in candidate_sets:
            tau = fmean(sweep.evaluate_selection(candidates, time_ratio) for sweep in sweeps)
            row.append("exceeds the limit" if math.isnan(tau) else f"{tau:.3f}")
        yield row
