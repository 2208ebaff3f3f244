"""The time limit of a search, which also covers writing its Pareto front and its report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import optuna

from optuna_probenas.optimization.budget_policy import SearchBudgetPolicy
from optuna_probenas.optimization.stages import BENCHMARK_STAGE, BUILD_STAGE, EXPORT_STAGE
from optuna_probenas.storage.results import read_study_results
from optuna_probenas.storage.trials import TrialResult
from optuna_probenas.utils.deadline import Deadline, Stopwatch


@dataclass(kw_only=True)
class TimeBudget:
    """Decides when a search starts trials, and when it stops. The default has no limit.

    Attributes:
        stopwatch: Started when the budget began.
        seconds: The length of the budget.
        submit_deadline: No trial starts after it. Running trials may finish, but get only a grace
            period once there is a Pareto front.
        min_scored_count: While fewer trials are feasible, trials start until `extended_deadline`.
        extended_deadline: Postpones `submit_deadline` for that purpose, if it is later.
        fills_time: Whether spare time is used for more trials than were requested.
        policy: The constants that divide the budget.
    """

    stopwatch: Stopwatch = field(default_factory=Stopwatch.start)
    seconds: float = math.inf
    submit_deadline: Deadline | None = None
    min_scored_count: int = 0
    extended_deadline: Deadline | None = None
    fills_time: bool = True
    policy: SearchBudgetPolicy = SearchBudgetPolicy()

    def __post_init__(self) -> None:
        self._finalization_seconds = self.policy.finalization_seconds
        self._grace_seconds = math.inf
        self._completed_count_at_estimate = 0
        self._extension = self.extended_deadline

    def get_deadline(self) -> Deadline:
        """Return the deadline at which running trials are canceled."""
        deadline = self.stopwatch.get_deadline(self.seconds - self._finalization_seconds)
        return deadline.cap_at(self._get_submit_deadline().shift(self._grace_seconds))

    def get_remaining_seconds(self) -> float:
        """Return the time that remains for trials."""
        return self.get_deadline().get_remaining_seconds()

    def can_start_trial(self, trial_seconds: float) -> bool:
        """Return whether there is time to start a trial that is expected to take this long."""
        if self._get_submit_deadline().is_expired():
            return False
        required_seconds = min(trial_seconds, self.policy.grace_fraction * self.seconds)
        return self.get_remaining_seconds() > required_seconds

    def has_spare_time(self) -> bool:
        """Return whether the search should continue past its number of trials."""
        fill_deadline = self.stopwatch.get_deadline(self.policy.fill_fraction * self.seconds)
        return self.fills_time and fill_deadline.is_finite and not fill_deadline.is_expired()

    def reserve_finalization_time(self, study: optuna.Study, completed_count: int) -> None:
        """Update the extension and the time reserved for the front, if `study` has grown enough.

        Args:
            study: The study that is being searched.
            completed_count: Its number of completed trials.
        """
        next_count = self.policy.reestimation_growth_factor * self._completed_count_at_estimate
        if self.seconds == math.inf or completed_count <= next_count:
            return
        results = read_study_results(study)
        if self._extension is not None and len(results.feasible) >= self.min_scored_count:
            # The extension ends now and not earlier, so running trials keep their grace period.
            self._extension = self._extension.cap_at(Deadline.after(0, clock=self.stopwatch.clock))
        front = results.front
        self._grace_seconds = self.policy.grace_fraction * self.seconds if front else math.inf
        self._finalization_seconds = estimate_finalization_seconds(
            self.policy, front, completed_count
        )
        self._completed_count_at_estimate = completed_count

    def _get_submit_deadline(self) -> Deadline:
        """Return the deadline after which no trial starts, including any extension."""
        if self.submit_deadline is None:
            return Deadline.never(clock=self.stopwatch.clock)
        if self._extension is not None and self._extension.end_time > self.submit_deadline.end_time:
            return self._extension
        return self.submit_deadline


def estimate_finalization_seconds(
    policy: SearchBudgetPolicy, front: Sequence[TrialResult], completed_count: int
) -> float:
    """Estimate the time to export and benchmark `front` again, and to write the report.

    Each stage is assumed to take as long as it did in the search.
    """
    front_seconds = 0.0
    for trial in front:
        stage_seconds = trial.measurements.stage_seconds
        front_seconds += stage_seconds.get(BUILD_STAGE, 0) + stage_seconds.get(EXPORT_STAGE, 0)
        front_seconds += policy.benchmarks_per_front_trial * stage_seconds.get(BENCHMARK_STAGE, 0)
    return (
        policy.finalization_seconds
        + policy.finalization_seconds_per_trial * completed_count
        + policy.finalization_margin * front_seconds
    )
