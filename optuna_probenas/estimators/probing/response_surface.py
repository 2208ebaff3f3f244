"""Budget-adaptive evaluation: select a probing budget with Fan and Yang's response surface.

The response is the agreement between the calibration trials' scores at a budget and their scores
at a larger reference budget. A quadratic in log(examples) and log(steps) is fitted to it, and
maximized on a grid.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from optuna_probenas.estimators.probing.budget import ProbingBudget

EXAMPLE_COUNTS = (1, 2, 4, 8, 16)
STEP_COUNTS = (4, 8, 16, 32)
BUDGET_GRID = tuple(
    ProbingBudget(examples, steps)
    for examples, steps in itertools.product(EXAMPLE_COUNTS, STEP_COUNTS)
)
FULL_RUN_BUDGET = ProbingBudget(examples=2, steps=32)  # The largest budget with a single run.
REFERENCE_BUDGET = ProbingBudget(examples=4, steps=32)
# The paper's five anchors cannot determine six coefficients. These seven have three levels per
# axis and one residual degree of freedom.
ANCHOR_BUDGETS = (
    ProbingBudget(examples=1, steps=4),
    ProbingBudget(examples=1, steps=8),
    ProbingBudget(examples=1, steps=32),
    ProbingBudget(examples=2, steps=4),
    ProbingBudget(examples=2, steps=32),
    ProbingBudget(examples=4, steps=4),
    ProbingBudget(examples=4, steps=8),
)
PREDICTION_TOLERANCE = 0.02  # In Kendall's tau.
MAX_REFINEMENTS = 3


def select_maximal_budgets(affordable: Sequence[ProbingBudget]) -> list[ProbingBudget]:
    """Select the budgets that no other one in `affordable` dominates.

    If `FULL_RUN_BUDGET` is affordable, every selected budget is at least as large on both axes.
    """
    if FULL_RUN_BUDGET in affordable:
        affordable = [budget for budget in affordable if _is_at_least(budget, FULL_RUN_BUDGET)]
    return [
        budget
        for budget in affordable
        if not any(other != budget and _is_at_least(other, budget) for other in affordable)
    ]


def select_best_budget(
    candidates: Sequence[ProbingBudget], get_scores: Callable[[ProbingBudget], Sequence[float]]
) -> ProbingBudget:
    """Select the budget whose scores agree best with those at `REFERENCE_BUDGET`.

    The maximum of the surface is measured. If the measurement differs from the prediction by more
    than `PREDICTION_TOLERANCE`, the surface is fitted again with that point.

    Args:
        candidates: Budgets to select from.
        get_scores: Returns the scores of the calibration trials at a budget, in a fixed order.
    """

    def measure_agreement(budget: ProbingBudget) -> float:
        return estimate_kendall_tau(get_scores(budget), get_scores(REFERENCE_BUDGET))

    agreements = {budget: measure_agreement(budget) for budget in ANCHOR_BUDGETS}
    for _ in range(MAX_REFINEMENTS):
        design_matrix = _build_design_matrix(list(agreements))
        coefficients = np.linalg.lstsq(design_matrix, list(agreements.values()))[0]
        predictions = _build_design_matrix(candidates) @ coefficients
        best_budget = candidates[int(predictions.argmax())]
        agreements[best_budget] = measure_agreement(best_budget)
        if abs(agreements[best_budget] - predictions.max()) <= PREDICTION_TOLERANCE:
            return best_budget
    measured_candidates = [budget for budget in candidates if budget in agreements]
    return max(measured_candidates, key=lambda budget: agreements[budget])


def estimate_kendall_tau(scores: Sequence[float], reference_scores: Sequence[float]) -> float:
    """Estimate Kendall's tau from the Pearson correlation, by Greiner's relation.

    The sample tau of a few calibration trials is nearly always 1, so it cannot compare budgets.
    Constant scores give 0.
    """
    if np.ptp(scores) == 0 or np.ptp(reference_scores) == 0:
        return 0.0
    correlation = np.corrcoef(scores, reference_scores)[0, 1]
    return float(2 / np.pi * np.arcsin(correlation))


def _is_at_least(budget: ProbingBudget, minimum: ProbingBudget) -> bool:
    """Return whether `budget` has at least the examples and the steps of `minimum`."""
    return budget.examples >= minimum.examples and budget.steps >= minimum.steps


def _build_design_matrix(budgets: Sequence[ProbingBudget]) -> np.ndarray:
    """Return one row per budget, with the six monomials of the quadratic."""
    log_examples, log_steps = np.log2(budgets).T
    return np.column_stack(
        [
            np.ones_like(log_examples),
            log_examples,
            log_steps,
            log_examples * log_examples,
            log_steps * log_steps,
            log_examples * log_steps,
        ]
    )
