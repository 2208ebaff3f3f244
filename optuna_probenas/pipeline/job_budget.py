"""The planner that divides the training time between jobs that share workers.

Every function is pure: it takes durations in seconds, and never reads a clock. In all of them,
`jobs` start in order on the first free worker, `busy_seconds` has the time until each worker is
free, and all training must end within `remaining_seconds`.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

BISECTION_STEP_COUNT = 40


@dataclass(frozen=True, kw_only=True)
class JobEstimate:
    """The predicted durations of a training job.

    Attributes:
        training_seconds: Its full schedule. It must be positive.
        min_training_seconds: The shortest training after which it is not undertrained.
        setup_seconds: Its initialization, which counts towards its deadline.
        deployment_seconds: Its export, evaluation and benchmark, which delay the next job.
    """

    training_seconds: float
    min_training_seconds: float = 0.0
    setup_seconds: float = 0.0
    deployment_seconds: float = 0.0


def can_train_jobs(
    jobs: Sequence[JobEstimate], remaining_seconds: float, *, busy_seconds: Sequence[float]
) -> bool:
    """Return whether every job has time for its minimum training."""
    durations = [job.setup_seconds + job.min_training_seconds for job in jobs]
    return compute_end_seconds(jobs, durations, busy_seconds=busy_seconds) <= remaining_seconds


def plan_job_seconds(
    jobs: Sequence[JobEstimate], remaining_seconds: float, *, busy_seconds: Sequence[float]
) -> float:
    """Plan the time limit of the first job, which starts now.

    All jobs complete the same fraction of their schedules, so that no model dominates another only
    because it had more epochs. The first job also gets any time that the others cannot use.
    """
    if remaining_seconds == math.inf or len(jobs) == 1:
        return remaining_seconds

    def get_durations(fraction: float) -> list[float]:
        return [job.setup_seconds + fraction * job.training_seconds for job in jobs]

    def fits(durations: Sequence[float]) -> bool:
        return compute_end_seconds(jobs, durations, busy_seconds=busy_seconds) <= remaining_seconds

    max_fraction = remaining_seconds / jobs[0].training_seconds
    fraction = _find_maximum(lambda fraction: fits(get_durations(fraction)), max_fraction)
    other_durations = get_durations(fraction)[1:]
    return _find_maximum(lambda seconds: fits([seconds, *other_durations]), remaining_seconds)


def compute_end_seconds(
    jobs: Sequence[JobEstimate], durations: Sequence[float], *, busy_seconds: Sequence[float]
) -> float:
    """Compute when the last training ends, if each job takes its entry of `durations`."""
    free_times = sorted(busy_seconds)
    end_times = []
    for job, duration in zip(jobs, durations, strict=True):
        end_times.append(free_times[0] + duration)
        heapq.heapreplace(free_times, end_times[-1] + job.deployment_seconds)
    return max(end_times, default=0.0)


def _find_maximum(is_feasible: Callable[[float], bool], upper: float) -> float:
    """Bisect for the largest feasible value from 0 to `upper`, or return 0 if there is none."""
    lower = 0.0
    for _ in range(BISECTION_STEP_COUNT):
        middle = (lower + upper) / 2
        if is_feasible(middle):
            lower = middle
        else:
            upper = middle
    return lower
