import numpy as np
import pytest

from optuna_probenas.estimators.probing.budget import ProbingBudget
from optuna_probenas.estimators.probing.response_surface import (
    BUDGET_GRID,
    select_best_budget,
    select_maximal_budgets,
)


def select_budgets_within(max_cost):
    affordable = [budget for budget in BUDGET_GRID if budget.examples * budget.steps <= max_cost]
    return select_maximal_budgets(affordable)


@pytest.mark.parametrize(
    ("get_noise_scale", "expected"),
    [(lambda budget: 4 / budget.steps, (1, 16)), (lambda budget: 1 / budget.examples, (4, 4))],
    ids=["steps", "examples"],
)
def test_select_best_budget_increases_the_axis_that_reduces_noise(get_noise_scale, expected):
    true_scores, noise = np.random.default_rng(0).normal(size=(2, 6))
    candidates = select_budgets_within(16)

    def get_scores(budget):
        return true_scores + get_noise_scale(budget) * noise

    assert candidates == [(1, 16), (2, 8), (4, 4)]
    assert select_best_budget(candidates, get_scores) == expected


@pytest.mark.parametrize("max_cost", [64, 128, 300, 10**6])
def test_select_maximal_budgets_includes_full_run_when_affordable(max_cost):
    budgets = select_budgets_within(max_cost)

    assert budgets
    assert all(budget.examples >= 2 for budget in budgets)
    assert all(budget.steps >= 32 for budget in budgets)


def test_default_budget_is_minimum_of_grid():
    assert min(budget.examples for budget in BUDGET_GRID) == ProbingBudget().examples
    assert min(budget.steps for budget in BUDGET_GRID) == ProbingBudget().steps


@pytest.mark.parametrize(
    ("budget", "settings"),
    [(ProbingBudget(), {}), (ProbingBudget(1, 16), {"examples": 1, "steps": 16})],
)
def test_budget_is_stored_only_if_it_is_not_the_default(budget, settings):
    assert budget.to_settings() == settings
    assert ProbingBudget.from_settings({"estimator": "default", **settings}) == budget
