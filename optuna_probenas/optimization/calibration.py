"""Budget-adaptive evaluation: fits the probing budget of the default estimator to a time budget.

A few calibration architectures are evaluated first, to measure what a trial costs and which
probing budget ranks them best.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from optuna_probenas.estimators.default import (
    DEFAULT_ESTIMATOR,
    ProbingEstimator,
    average_signals,
    create_default_estimator,
)
from optuna_probenas.estimators.probing import response_surface
from optuna_probenas.estimators.probing.budget import ProbingBudget, ProbingTaskRun
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.optimization.budget_policy import SearchBudgetPolicy
from optuna_probenas.optimization.evaluator import EvaluationJob
from optuna_probenas.optimization.resolved import ResolvedSearch
from optuna_probenas.optimization.stages import BENCHMARK_STAGE, SCORE_STAGE
from optuna_probenas.schemas.trial import TrialMeasurements
from optuna_probenas.utils.deadline import Deadline, Stopwatch

CALIBRATION_ARCHITECTURE_COUNT = 6
# Fewer architectures than this cannot show which probing budget ranks best.
MIN_RANKED_ARCHITECTURE_COUNT = 4
MAX_SAMPLE_COUNT = 300
DEFAULT_RUN = ProbingBudget().split_into_runs()[0]
LONGEST_RUN = response_surface.FULL_RUN_BUDGET.split_into_runs()[0]
# A model of the duration of a probing run, relative to the longest: the fraction that does not
# depend on the number of steps, and the cost of a step with one example instead of two.
FIXED_COST_FRACTION = 0.15
SINGLE_EXAMPLE_COST_RATIO = 0.7

# Evaluates the jobs that it can start before the deadline, and returns None for the others.
type BatchEvaluator = Callable[
    [Sequence[EvaluationJob], Deadline], Sequence[TrialMeasurements | None]
]


@dataclass(frozen=True, kw_only=True)
class CalibrationBudget:
    """The search that a probing budget is fitted to.

    Attributes:
        stopwatch: Started when calibration begins.
        seconds: The time for calibration and all trials.
        n_trials: The number of trials that should fit.
        n_workers: The number of trials that run in parallel.
        policy: The constants that divide `seconds`.
    """

    stopwatch: Stopwatch
    seconds: float
    n_trials: int
    n_workers: int = 1
    policy: SearchBudgetPolicy = SearchBudgetPolicy()

    def get_deadline(self, fraction: float) -> Deadline:
        """Return the deadline at which `fraction` of `seconds` has elapsed."""
        return self.stopwatch.get_deadline(fraction * self.seconds)

    def get_seconds_per_trial(self) -> float:
        """Return the time that each trial would have if calibration ended now."""
        remaining_seconds = self.seconds - self.stopwatch.get_elapsed_seconds()
        return self.policy.planned_fraction * remaining_seconds / self.n_trials


def has_probing_budget(resolved: ResolvedSearch) -> bool:
    """Return whether the estimator of a search can be fitted to a time budget."""
    return isinstance(resolved.scorer.estimator, ProbingEstimator)


def calibrate_estimator(
    resolved: ResolvedSearch, budget: CalibrationBudget, evaluate: BatchEvaluator
) -> ResolvedSearch:
    """Return `resolved` with the default estimator, at the probing budget that fits `budget`."""
    architectures = list(dict.fromkeys(resolved.sample_architectures(MAX_SAMPLE_COUNT)))
    probing_budget = fit_probing_budget(architectures, budget, evaluate)
    return resolved.with_estimator(create_default_estimator(probing_budget))


def fit_probing_budget(
    architectures: Sequence[Architecture], budget: CalibrationBudget, evaluate: BatchEvaluator
) -> ProbingBudget:
    """Select the best probing budget with which the requested trials fit in the time.

    Args:
        architectures: Distinct candidates. The first feasible ones are used for calibration.
        budget: The time, trials and workers of the search.
        evaluate: Runs the calibration jobs.
    """
    calibration = _Calibration(budget, evaluate)
    calibration.screen_architectures(architectures)
    if calibration.architecture_count == 0:
        # The limits reject most candidates, which takes almost no time.
        return ProbingBudget()
    calibration.measure_runs([LONGEST_RUN], budget.get_deadline(budget.policy.longest_run_fraction))

    anchor_budgets = (*response_surface.ANCHOR_BUDGETS, response_surface.REFERENCE_BUDGET)
    anchor_runs = sorted({run for anchor in anchor_budgets for run in anchor.split_into_runs()})
    can_compare = (
        len(calibration.list_affordable_budgets()) > 1
        and calibration.architecture_count >= MIN_RANKED_ARCHITECTURE_COUNT
        and calibration.has_time_for(anchor_runs)
    )
    if can_compare:
        calibration.measure_runs(anchor_runs, calibration.deadline)
        with contextlib.suppress(_MissingRunError):
            return response_surface.select_best_budget(
                calibration.list_affordable_budgets(), calibration.measure_scores
            )
    return max(calibration.list_affordable_budgets(), key=lambda candidate: candidate.steps)


class _MissingRunError(Exception):
    """A probing run failed, or the time for calibration ended before it."""


class _Calibration:
    """The calibration architectures, and the results of their probing runs so far."""

    def __init__(self, budget: CalibrationBudget, evaluate: BatchEvaluator) -> None:
        self.deadline = budget.get_deadline(budget.policy.calibration_fraction)
        self._budget = budget
        self._evaluate = evaluate
        self._results: dict[Architecture, dict[ProbingTaskRun, TrialMeasurements]] = {}

    @property
    def architecture_count(self) -> int:
        return len(self._results)

    def screen_architectures(self, architectures: Sequence[Architecture]) -> None:
        """Evaluate candidates fully, to find feasible ones and the cost of the other stages."""
        deadline = self._budget.get_deadline(self._budget.policy.screening_fraction)
        start = 0
        while start < len(architectures) and not deadline.is_expired():
            missing_count = CALIBRATION_ARCHITECTURE_COUNT - self.architecture_count
            if missing_count <= 0:
                return
            stop = start + max(self._budget.n_workers, missing_count)
            jobs = [
                EvaluationJob(architecture=architecture, probing_run=DEFAULT_RUN)
                for architecture in architectures[start:stop]
            ]
            self._run_jobs(jobs, deadline)
            start = stop

    def measure_runs(self, runs: Sequence[ProbingTaskRun], deadline: Deadline) -> None:
        """Score each calibration architecture with each of `runs` that it lacks."""
        jobs = [
            EvaluationJob(architecture=architecture, probing_run=run, score_only=True)
            for run in runs
            for architecture, results in self._results.items()
            if run not in results
        ]
        self._run_jobs(jobs, deadline)

    def measure_scores(self, probing_budget: ProbingBudget) -> list[float]:
        """Return the score of each calibration architecture at `probing_budget`."""
        runs = probing_budget.split_into_runs()
        self.measure_runs(runs, self.deadline)
        scores = []
        for results in self._results.values():
            if not all(run in results for run in runs):
                raise _MissingRunError
            signals = average_signals([results[run].signals for run in runs])
            scores.append(DEFAULT_ESTIMATOR.combine(signals, []))
        return scores

    def has_time_for(self, runs: Sequence[ProbingTaskRun]) -> bool:
        """Return whether `runs` of all calibration architectures fit before the deadline."""
        total_seconds = self.architecture_count * self._estimate_probing_seconds(runs)
        return total_seconds / self._budget.n_workers < self.deadline.get_remaining_seconds()

    def list_affordable_budgets(self) -> list[ProbingBudget]:
        """Return the largest probing budgets that fit in the remaining time, or the default."""
        max_seconds = self._budget.get_seconds_per_trial()
        affordable = [
            probing_budget
            for probing_budget in response_surface.BUDGET_GRID
            if self._estimate_trial_seconds(probing_budget) <= max_seconds
        ]
        return response_surface.select_maximal_budgets(affordable or [ProbingBudget()])

    def _run_jobs(self, jobs: Sequence[EvaluationJob], deadline: Deadline) -> None:
        """Evaluate `jobs`, and keep the results that have a score."""
        for job, measurements in zip(jobs, self._evaluate(jobs, deadline), strict=True):
            assert job.probing_run is not None
            if measurements is not None and measurements.score is not None:
                self._results.setdefault(job.architecture, {})[job.probing_run] = measurements

    def _estimate_trial_seconds(self, probing_budget: ProbingBudget) -> float:
        """Estimate the wall-clock time per trial. A benchmark pauses all workers."""
        benchmark_seconds = []
        other_seconds = []
        for results in self._results.values():
            seconds = results[DEFAULT_RUN].stage_seconds
            benchmark_seconds.append(seconds[BENCHMARK_STAGE])
            total_seconds = sum(seconds.values())
            other_seconds.append(total_seconds - seconds[BENCHMARK_STAGE] - seconds[SCORE_STAGE])
        probing_seconds = self._estimate_probing_seconds(probing_budget.split_into_runs())
        parallel_seconds = median(other_seconds) + probing_seconds
        return median(benchmark_seconds) + parallel_seconds / self._budget.n_workers

    def _estimate_probing_seconds(self, runs: Sequence[ProbingTaskRun]) -> float:
        """Sum the median durations of `runs`. The first jobs also pay for imports and compiling."""
        return sum(
            median(_extrapolate_seconds(run, results) for results in self._results.values())
            for run in runs
        )


def _extrapolate_seconds(
    run: ProbingTaskRun, results: dict[ProbingTaskRun, TrialMeasurements]
) -> float:
    """Estimate the duration of `run` from the measured run whose cost is closest to it."""
    cost = _compute_relative_cost(run)
    closest = min(results, key=lambda other: abs(math.log(_compute_relative_cost(other) / cost)))
    return results[closest].stage_seconds[SCORE_STAGE] * cost / _compute_relative_cost(closest)


def _compute_relative_cost(run: ProbingTaskRun) -> float:
    step_cost = SINGLE_EXAMPLE_COST_RATIO if run.examples == 1 else 1.0
    variable_cost = (1 - FIXED_COST_FRACTION) * step_cost * run.steps / LONGEST_RUN.steps
    return FIXED_COST_FRACTION + variable_cost
