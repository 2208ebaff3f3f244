"""`StudyResults`: the Pareto front of a study, and how its other trials ended."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import optuna

from optuna_probenas.hardware.constraints import compute_violations, get_direction, list_violated
from optuna_probenas.hardware.metrics import COST_METRICS, SCORE, get_metric_names
from optuna_probenas.samplers.pareto import count_dominators
from optuna_probenas.schemas.study import StudyRecord
from optuna_probenas.storage.study_attributes import read_remeasured_latencies
from optuna_probenas.storage.study_record import read_study_record
from optuna_probenas.storage.trials import TrialResult, read_unique_trial_results

DEFAULT_COST_METRIC = "latency_ms"


@dataclass(frozen=True, kw_only=True)
class StudyResults:
    """The complete trials of a study. Each unique architecture is in exactly one list.

    Attributes:
        record: The settings of the study, with the limits that the trials were classified by.
        front: The feasible Pareto front, sorted by increasing `cost_metric`.
        dominated: The other feasible trials.
        infeasible: Trials that violate a constraint, or were stopped before they had a score.
        failed: Trials whose evaluation failed.
    """

    record: StudyRecord
    front: list[TrialResult]
    dominated: list[TrialResult]
    infeasible: list[TrialResult]
    failed: list[TrialResult]

    @property
    def feasible(self) -> list[TrialResult]:
        """The front, followed by the dominated trials."""
        return self.front + self.dominated

    @property
    def cost_metric(self) -> str:
        """The name of the metric that the score is plotted against."""
        return _select_cost_metric(self.record.objectives)

    @property
    def trade_off_metric(self) -> str:
        """The name of the cost that the quality of trained models is traded against."""
        return select_trade_off_metric(self.record.objectives)

    @property
    def trial_count(self) -> int:
        """The number of unique architectures."""
        return len(self.front) + len(self.dominated) + len(self.infeasible) + len(self.failed)

    def compute_violations(self, trial: TrialResult) -> dict[str, float]:
        """Compute a trial's violations of these limits, even if it was run with other ones."""
        return _compute_trial_violations(trial, self.record.limits)

    def filter_feasible(self, is_kept: Callable[[TrialResult], bool]) -> Self:
        """Return a copy without the feasible trials for which `is_kept` is false."""
        return dataclasses.replace(
            self,
            front=list(filter(is_kept, self.front)),
            dominated=list(filter(is_kept, self.dominated)),
        )

    def get_best_trial(self) -> TrialResult:
        """Return the member of the front with the highest score."""
        return max(self.front, key=lambda trial: trial.score)

    def get_trials(self, numbers: Iterable[int]) -> list[TrialResult]:
        """Return the feasible or infeasible trials with these numbers, in the same order."""
        trials_by_number = {trial.number: trial for trial in self.feasible + self.infeasible}
        return [trials_by_number[number] for number in numbers]

    def explain_empty_front(self) -> str:
        """Describe why the front is empty, and what the user can do about it."""
        if self.infeasible:
            return self._describe_nearest_miss()
        if self.failed:
            return f"No candidate could be evaluated. {self.failed[-1].failure}"
        return "No trial has finished. Give the search more time."

    def _describe_nearest_miss(self) -> str:
        """Describe the infeasible trial with the smallest total violation."""
        trial = min(self.infeasible, key=self._compute_total_violation)
        limits = self.record.limits
        violated_names = list_violated(self.compute_violations(trial))
        misses = [
            _describe_miss(trial, name, limits[name]) for name in violated_names if name in limits
        ]
        if not misses:
            return (
                "No candidate within these limits has a score. Search again with these limits, and"
                " with --from this run."
            )
        return (
            f"No candidate is feasible. The nearest miss is trial {trial.number}, with"
            f" {' and '.join(misses)}. Relax the limit, or allow smaller inputs, for example with"
            " --resolution 32,48."
        )

    def _compute_total_violation(self, trial: TrialResult) -> float:
        return sum(max(violation, 0) for violation in self.compute_violations(trial).values())


def read_study_results(
    study: optuna.Study, limits: Mapping[str, float] | None = None
) -> StudyResults:
    """Read and classify the complete trials of a finished or running study.

    Trials that were benchmarked a second time have those latencies.

    Args:
        study: A study of an `Objective`.
        limits: Limits that replace the search's own of the same names.
    """
    record = read_study_record(study, limits)
    feasible = []
    infeasible = []
    failed = []
    for trial in _read_remeasured_trials(study):
        violated_names = list_violated(_compute_trial_violations(trial, record.limits))
        if trial.failure is not None:
            failed.append(trial)
        elif violated_names or trial.get_metric(SCORE) is None:
            infeasible.append(trial)
        else:
            feasible.append(trial)
    front, dominated = _split_by_dominance(feasible, record.objectives)
    cost_metric = _select_cost_metric(record.objectives)
    front.sort(key=lambda trial: trial.require_metric(cost_metric))
    return StudyResults(
        record=record, front=front, dominated=dominated, infeasible=infeasible, failed=failed
    )


def _read_remeasured_trials(study: optuna.Study) -> list[TrialResult]:
    """Read one trial per architecture, with the latencies of its last benchmark."""
    remeasured_latencies = read_remeasured_latencies(study)
    trials = []
    for trial in read_unique_trial_results(study):
        if trial.number in remeasured_latencies:
            measurements = trial.measurements.merge(remeasured_latencies[trial.number])
            trials.append(dataclasses.replace(trial, measurements=measurements))
        else:
            trials.append(trial)
    return trials


def _split_by_dominance(
    trials: Sequence[TrialResult], objectives: Sequence[str]
) -> tuple[list[TrialResult], list[TrialResult]]:
    """Return the Pareto-optimal trials and the dominated ones."""
    signs = {name: -1 if get_direction(name) == "maximize" else 1 for name in objectives}
    costs = np.array(
        [[sign * trial.require_metric(name) for name, sign in signs.items()] for trial in trials]
    )
    front = []
    dominated = []
    for trial, dominator_count in zip(trials, count_dominators(costs), strict=True):
        if dominator_count == 0:
            front.append(trial)
        else:
            dominated.append(trial)
    return front, dominated


def select_trade_off_metric(objectives: Sequence[str]) -> str:
    """Return the name of the cost that a front of trained models spans."""
    if DEFAULT_COST_METRIC in objectives:
        return DEFAULT_COST_METRIC
    return _select_cost_metric(objectives)


def _select_cost_metric(objectives: Sequence[str]) -> str:
    return next((name for name in objectives if name != SCORE), DEFAULT_COST_METRIC)


def _compute_trial_violations(trial: TrialResult, limits: Mapping[str, float]) -> dict[str, float]:
    """Recompute the violations of metrics, and keep the other constraints, such as "failure"."""
    metric_names = get_metric_names()
    other_violations = {
        name: violation for name, violation in trial.constraints.items() if name not in metric_names
    }
    return other_violations | compute_violations(trial.measurements.to_metrics(), limits)


def _describe_miss(trial: TrialResult, name: str, limit: float) -> str:
    """Describe the violation of one limit, by the metric's lower bound if it has no value."""
    if trial.get_metric(name) is None and name in COST_METRICS:
        name = COST_METRICS[name].lower_bound or name
    value = trial.require_metric(name)
    return f"{name} {_format_number(value)} against a limit of {_format_number(limit)}"


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
