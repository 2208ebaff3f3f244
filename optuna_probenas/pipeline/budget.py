"""The planner that divides a time limit between search, successive halving and training.

Every function is pure: it takes durations in seconds, and never reads a clock.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from optuna_probenas.pipeline.policy import BudgetPolicy


@dataclass(frozen=True, kw_only=True)
class SearchPlan:
    """The limits of the search, fixed before its first trial.

    Attributes:
        total_seconds: Time for search, training and deployment together.
        initial_seconds: Duration of the first search phase.
        extended_seconds: Elapsed time until which trials start while too few have a score.
        max_seconds: Maximum duration of all search phases together.
        cutoff_seconds: Elapsed time after which no further search phase starts.
        increment_seconds: Duration of a further phase while no trial is feasible.
        speed_test_seconds: Timeout of one measurement of the training speed.
    """

    total_seconds: float
    initial_seconds: float
    extended_seconds: float
    max_seconds: float
    cutoff_seconds: float
    increment_seconds: float
    speed_test_seconds: float


@dataclass(frozen=True, kw_only=True)
class WorkloadEstimate:
    """The predicted work after the search, if the search ended now.

    Attributes:
        training_seconds: Wall time for the full training of all finalists.
        deployment_seconds: Wall time for exporting, evaluating and benchmarking them.
        best_trial_seconds: Time for one full training of the trial with the highest score.
        min_rung_job_seconds: Shortest rung job that ranks the task's models reliably.
        n_workers: Number of models trained in parallel.
        n_finalists: Requested number of finalists.
        n_feasible_trials: Number of trials that could enter successive halving.
        uses_halving: Whether the selection rule is successive halving.
    """

    training_seconds: float
    deployment_seconds: float
    best_trial_seconds: float
    min_rung_job_seconds: float
    n_workers: int
    n_finalists: int
    n_feasible_trials: int
    uses_halving: bool


@dataclass(frozen=True, kw_only=True)
class BudgetPlan:
    """The division of the remaining time. Training and deployment get the rest.

    Attributes:
        search_seconds: Duration of the next search phase, or 0 to end the search.
        halving_seconds: Duration of successive halving, or 0 to skip it.
    """

    search_seconds: float
    halving_seconds: float


def compute_usable_seconds(policy: BudgetPolicy, time_limit: float) -> float:
    """Compute the part of `time_limit` in which all stages before the report must finish."""
    return (1 - policy.safety_margin_fraction) * time_limit - policy.report_seconds


def plan_search(
    policy: BudgetPolicy,
    remaining_seconds: float,
    *,
    n_images: int,
    uses_halving: bool,
    trial_seconds: float = 0.0,
) -> SearchPlan:
    """Plan the first search phase and the limits of all later phases.

    Args:
        policy: Budget parameters.
        remaining_seconds: Usable time that remains. It is negative if the limit has passed.
        n_images: Number of training images, including unlabeled ones.
        uses_halving: Whether the selection rule is successive halving.
        trial_seconds: Forecast duration of one trial.
    """
    initial_fraction = policy.initial_search_fraction
    if uses_halving and n_images > policy.large_dataset_image_count:
        initial_fraction = policy.large_dataset_search_fraction
    total_seconds = max(remaining_seconds, policy.min_total_seconds)
    max_seconds = policy.max_search_fraction * total_seconds
    min_phase_fraction = policy.min_search_increments * policy.search_increment_fraction
    initial_seconds = initial_fraction * remaining_seconds
    speed_test_seconds = policy.speed_test_fraction * total_seconds
    return SearchPlan(
        total_seconds=total_seconds,
        initial_seconds=max(policy.min_initial_search_seconds, initial_seconds),
        extended_seconds=policy.extended_search_fraction * remaining_seconds,
        max_seconds=max(max_seconds, policy.first_trial_margin * trial_seconds),
        cutoff_seconds=(1 - min_phase_fraction) * max_seconds - policy.min_speed_test_seconds,
        increment_seconds=policy.search_increment_fraction * total_seconds,
        speed_test_seconds=max(policy.min_speed_test_seconds, speed_test_seconds),
    )


def plan_budget(
    policy: BudgetPolicy,
    remaining_seconds: float,
    workload: WorkloadEstimate,
    *,
    total_seconds: float,
) -> BudgetPlan:
    """Divide the remaining time after a search phase.

    Training and deployment are reserved first, then successive halving. The search gets what
    is left, if that is sufficient for another phase.

    Args:
        policy: Budget parameters.
        remaining_seconds: Usable time that remains.
        workload: Predicted work after the search.
        total_seconds: `SearchPlan.total_seconds`.
    """
    training_seconds = policy.training_time_margin * workload.training_seconds
    spare_seconds = remaining_seconds - training_seconds - workload.deployment_seconds
    halving_seconds = _plan_halving_seconds(
        policy, workload, remaining_seconds=remaining_seconds, spare_seconds=spare_seconds
    )
    unassigned_seconds = spare_seconds - halving_seconds
    increment_seconds = policy.search_increment_fraction * total_seconds
    search_seconds = 0.0
    if unassigned_seconds >= policy.min_search_increments * increment_seconds:
        search_seconds = unassigned_seconds - increment_seconds
    return BudgetPlan(search_seconds=search_seconds, halving_seconds=halving_seconds)


def estimate_max_candidates(
    policy: BudgetPolicy, timeout: float, *, n_workers: int, min_job_seconds: float
) -> float:
    """Estimate how many candidates fit in the first rung of successive halving.

    Args:
        policy: Budget parameters.
        timeout: Time budget for all rungs, in seconds.
        n_workers: Number of candidates trained in parallel.
        min_job_seconds: Minimum training time per candidate.
    """
    return n_workers * policy.first_rung_fraction * timeout / min_job_seconds


def plan_rung_timeouts(
    macs: Sequence[float],
    rung_seconds: float,
    *,
    n_slots: int,
    n_workers: int,
    macs_exponent: float,
    max_ratio: float,
) -> list[float]:
    """Plan the timeout of each job of a rung, such that the first `n_slots` jobs fit in it.

    A model with more MACs gets more time. With equal timeouts, low-cost models would win that
    lose after a full training.

    Args:
        macs: MACs of each candidate, in the order in which the jobs start.
        rung_seconds: Duration of the rung.
        n_slots: Number of jobs that are guaranteed to start.
        n_workers: Number of jobs that run in parallel.
        macs_exponent: A timeout is proportional to `macs ** macs_exponent`.
        max_ratio: Upper bound on a timeout, relative to the duration of an average slot.
    """
    weights = [count**macs_exponent for count in macs]
    slot_weights = weights[:n_slots]
    mean_weight = sum(slot_weights) / len(slot_weights)
    slot_seconds = rung_seconds / math.ceil(len(slot_weights) / n_workers)
    return [slot_seconds * min(weight / mean_weight, max_ratio) for weight in weights]


def count_trainable_finalists(
    policy: BudgetPolicy,
    remaining_seconds: float,
    *,
    other_min_seconds: Sequence[float],
    n_workers: int,
) -> int:
    """Count the leading finalists that have time for their minimum training.

    Args:
        policy: Budget parameters.
        remaining_seconds: Usable time that remains.
        other_min_seconds: Minimum useful training time of each finalist except the first, which
            has its own worker.
        n_workers: Number of finalists trained in parallel.
    """
    available_seconds = remaining_seconds * max(1, n_workers - 1)
    cumulative_seconds = itertools.accumulate(other_min_seconds)
    fitting_seconds = [seconds for seconds in cumulative_seconds if seconds <= available_seconds]
    return max(policy.min_finalist_count, 1 + len(fitting_seconds))


def _plan_halving_seconds(
    policy: BudgetPolicy,
    workload: WorkloadEstimate,
    *,
    remaining_seconds: float,
    spare_seconds: float,
) -> float:
    """Plan successive halving, or return 0 if it would eliminate at most one candidate."""
    if not workload.uses_halving:
        return 0.0
    job_seconds = policy.rung_epoch_fractions[0] * workload.best_trial_seconds
    job_seconds += policy.rung_job_startup_seconds
    first_rung_seconds = policy.max_candidate_count * job_seconds / workload.n_workers
    max_useful_seconds = first_rung_seconds / policy.first_rung_fraction
    min_seconds = policy.min_halving_fraction * remaining_seconds
    seconds = max(min_seconds, min(spare_seconds, max_useful_seconds))
    max_candidates = estimate_max_candidates(
        policy, seconds, n_workers=workload.n_workers, min_job_seconds=workload.min_rung_job_seconds
    )
    if min(max_candidates, workload.n_feasible_trials) <= workload.n_finalists + 1:
        return 0.0
    return seconds
