"""The pure planner of the time budget."""

import dataclasses
import math

import pytest

from optuna_probenas.pipeline.budget import (
    WorkloadEstimate,
    compute_usable_seconds,
    count_trainable_finalists,
    estimate_max_candidates,
    plan_budget,
    plan_rung_timeouts,
    plan_search,
)
from optuna_probenas.pipeline.policy import DEFAULT_POLICY, BudgetPolicy

WORKLOAD = WorkloadEstimate(
    training_seconds=100,
    deployment_seconds=15,
    best_trial_seconds=100,
    min_rung_job_seconds=5,
    n_workers=2,
    n_finalists=3,
    n_feasible_trials=50,
    uses_halving=True,
)


@pytest.mark.parametrize(("time_limit", "expected"), [(600, 584.5), (1, -2.52)])
def test_compute_usable_seconds_reserves_margin_and_report(time_limit, expected):
    assert compute_usable_seconds(DEFAULT_POLICY, time_limit) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("remaining_seconds", "n_images", "uses_halving", "expected"),
    [
        (500, 5000, True, 100),
        (500, 5001, True, 60),
        (500, 5001, False, 100),
        (2, 100, True, 1),
        (-10, 100, True, 1),
    ],
)
def test_plan_search_sets_initial_phase(remaining_seconds, n_images, uses_halving, expected):
    plan = plan_search(
        DEFAULT_POLICY, remaining_seconds, n_images=n_images, uses_halving=uses_halving
    )
    assert plan.initial_seconds == pytest.approx(expected)


@pytest.mark.parametrize(
    ("remaining_seconds", "total", "maximum", "cutoff", "increment", "speed_test"),
    [
        (500, 500, 400, 354, 25, 50),
        (30, 30, 24, 15.6, 1.5, 6),
        (-10, 30, 24, 15.6, 1.5, 6),
    ],
)
def test_plan_search_sets_limits_from_total_time(
    remaining_seconds, total, maximum, cutoff, increment, speed_test
):
    plan = plan_search(DEFAULT_POLICY, remaining_seconds, n_images=100, uses_halving=False)
    assert plan.total_seconds == total
    assert plan.max_seconds == pytest.approx(maximum)
    assert plan.cutoff_seconds == pytest.approx(cutoff)
    assert plan.increment_seconds == pytest.approx(increment)
    assert plan.speed_test_seconds == pytest.approx(speed_test)


@pytest.mark.parametrize(
    ("remaining_seconds", "changes", "search_seconds", "halving_seconds"),
    [
        pytest.param(400, {"uses_halving": False}, 245, 0, id="search gets the spare time"),
        pytest.param(181, {"uses_halving": False}, 26, 0, id="two increments are spare"),
        pytest.param(179, {"uses_halving": False}, 0, 0, id="under two increments are spare"),
        pytest.param(400, {}, 0, 270, id="halving gets the spare time"),
        pytest.param(150, {}, 0, 45, id="halving gets its minimum"),
        pytest.param(1000, {}, 305, 540, id="halving gets its maximum"),
        pytest.param(4000, {}, 2645, 1200, id="minimum exceeds maximum"),
        pytest.param(400, {"n_feasible_trials": 4}, 245, 0, id="too few trials"),
        pytest.param(400, {"n_feasible_trials": 5}, 0, 270, id="sufficient trials"),
        pytest.param(150, {"min_rung_job_seconds": 16}, 0, 0, id="too few slots"),
        pytest.param(-5, {}, 0, 0, id="time limit has passed"),
    ],
)
def test_plan_budget_divides_remaining_time(
    remaining_seconds, changes, search_seconds, halving_seconds
):
    workload = dataclasses.replace(WORKLOAD, **changes)
    plan = plan_budget(DEFAULT_POLICY, remaining_seconds, workload, total_seconds=500)
    assert plan.search_seconds == pytest.approx(search_seconds)
    assert plan.halving_seconds == pytest.approx(halving_seconds)


@pytest.mark.parametrize(
    ("remaining_seconds", "trial_seconds", "extended", "maximum"),
    [(500, 10, 200, 400), (50, 2, 20, 40), (-10, 20, -4, 120)],
)
def test_plan_search_leaves_time_for_first_trials(
    remaining_seconds, trial_seconds, extended, maximum
):
    plan = plan_search(
        DEFAULT_POLICY,
        remaining_seconds,
        n_images=100,
        uses_halving=False,
        trial_seconds=trial_seconds,
    )
    assert plan.extended_seconds == pytest.approx(extended)
    assert plan.max_seconds == pytest.approx(maximum)


def test_plan_budget_follows_policy():
    policy = BudgetPolicy(training_time_margin=2.0)
    plan = plan_budget(policy, 400, WORKLOAD, total_seconds=500)
    assert plan.halving_seconds == pytest.approx(185)


@pytest.mark.parametrize(
    ("timeout", "n_workers", "expected"), [(100, 1, 11), (100, 2, 22), (math.inf, 2, math.inf)]
)
def test_estimate_max_candidates_scales_with_time_and_workers(timeout, n_workers, expected):
    count = estimate_max_candidates(DEFAULT_POLICY, timeout, n_workers=n_workers, min_job_seconds=5)
    assert count == pytest.approx(expected)


@pytest.mark.parametrize(
    ("macs", "rung_seconds", "n_slots", "expected"),
    [
        pytest.param([4, 4, 4, 4], 60, 4, [30, 30, 30, 30], id="equal MACs"),
        pytest.param([4, 4, 4], 60, 12, [30, 30, 30], id="more slots than jobs"),
        pytest.param([1, 9], 60, 2, [30, 90], id="square root of MACs"),
        pytest.param([1, 1, 100], 60, 2, [60, 60, 90], id="upper bound"),
        pytest.param([1, 9], math.inf, 2, [math.inf, math.inf], id="no time limit"),
    ],
)
def test_plan_rung_timeouts_grow_with_macs(macs, rung_seconds, n_slots, expected):
    timeouts = plan_rung_timeouts(
        macs, rung_seconds, n_slots=n_slots, n_workers=2, macs_exponent=0.5, max_ratio=1.5
    )
    assert timeouts == pytest.approx(expected)


@pytest.mark.parametrize(
    ("remaining_seconds", "n_workers", "expected"),
    [(500, 2, 4), (125, 2, 3), (125, 1, 3), (125, 3, 4), (90, 2, 2), (70, 3, 3), (1, 2, 2)],
)
def test_count_trainable_finalists_keeps_at_least_two(remaining_seconds, n_workers, expected):
    count = count_trainable_finalists(
        DEFAULT_POLICY,
        remaining_seconds,
        other_min_seconds=[60, 60, 60],
        n_workers=n_workers,
    )
    assert count == expected
