"""The multiple-choice knapsack problem of allocating width to blocks, as in HALP and ZipLM."""

import numpy as np

# The Lagrange multipliers, relative to the ratio of the total loss to the total cost.
RELATIVE_MULTIPLIERS = np.geomspace(0.01, 100, 160)


def solve_knapsacks(losses: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Select one option per block, so that the total loss is minimal for the total cost.

    This is the Lagrangian relaxation, which yields the optimal solutions on the convex hull.

    Args:
        losses: The loss of each option, of shape (blocks, options). Of equal options, the first
            is selected.
        costs: The cost of each option, of the same shape.

    Returns:
        The distinct solutions as option indices, of shape (solutions, blocks), the cheapest last.
    """
    scale = np.ptp(losses, axis=1).sum() / (np.ptp(costs, axis=1).sum() or 1)
    multipliers = scale * np.concatenate([[0], RELATIVE_MULTIPLIERS])
    solutions = np.argmin(losses + multipliers[:, None, None] * costs, axis=2)
    is_new = np.diff(solutions, axis=0, prepend=-1).any(axis=1)
    return solutions[is_new]
