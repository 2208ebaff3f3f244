"""Pareto dominance."""

import numpy as np

# Comparing all pairs of a long study at once would take gigabytes.
ROW_CHUNK_SIZE = 1024


def count_dominators(values: np.ndarray) -> np.ndarray:
    """Count the rows that dominate each row. The Pareto front is the rows with a count of 0.

    Args:
        values: Objective values to minimize, of shape (points, objectives).
    """
    counts = np.zeros(len(values), int)
    for start in range(0, len(values), ROW_CHUNK_SIZE):
        rows = slice(start, start + ROW_CHUNK_SIZE)
        is_never_better = np.logical_and.reduce(
            [column[rows, None] >= column for column in values.T]
        )
        is_worse_somewhere = np.logical_or.reduce(
            [column[rows, None] > column for column in values.T]
        )
        counts[rows] = (is_never_better & is_worse_somewhere).sum(axis=1)
    return counts
