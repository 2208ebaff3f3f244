"""Expected hypervolume improvement (EHVI) by grid decomposition. All objectives are minimized."""

from collections.abc import Sequence

import numpy as np

# A front that would need more cells, or more boundaries per objective, is approximated.
MAX_CELL_COUNT = 20_000
MAX_BOUNDARY_COUNT = 100


class ExpectedHypervolumeImprovement:
    """Computes the hypervolume that candidates are expected to add to a Pareto front.

    The region below the reference point is divided into a grid at the coordinates of the front.
    The objectives are treated as independent, so the expected volume that a candidate dominates
    in a cell is a product of expected side lengths.

    Args:
        front: Objective values of shape (points, objectives).
        reference_point: The upper bound of each objective.
    """

    def __init__(self, front: np.ndarray, reference_point: np.ndarray) -> None:
        cells_per_objective = int(MAX_CELL_COUNT ** (1 / len(reference_point)))
        max_boundary_count = min(MAX_BOUNDARY_COUNT, max(1, cells_per_objective - 1))
        self._upper_bounds: list[np.ndarray] = []
        first_dominated_cells = []
        for column, reference in zip(front.T, reference_point, strict=True):
            boundaries = _subsample(np.unique(column[column < reference]), max_boundary_count)
            upper_bounds = np.append(boundaries, reference)
            self._upper_bounds.append(upper_bounds)
            # Each point of the front snaps to the nearest boundary.
            midpoints = (boundaries + upper_bounds[1:]) / 2
            first_dominated_cells.append(np.searchsorted(midpoints, column) + 1)

        # The extra cell on each axis receives the points beyond the reference point.
        is_dominated = np.zeros([len(bounds) + 1 for bounds in self._upper_bounds], bool)
        is_dominated[tuple(first_dominated_cells)] = True
        for axis in range(is_dominated.ndim):
            is_dominated = np.logical_or.accumulate(is_dominated, axis)
        below_reference = (slice(-1),) * is_dominated.ndim
        self._nondominated_cells = (~is_dominated[below_reference]).astype(float)

    def __call__(self, samples: Sequence[np.ndarray]) -> np.ndarray:
        """Return the expected improvement of each candidate.

        Args:
            samples: For each objective, equally likely values of shape (candidates, samples).
        """
        side_lengths = []
        for upper_bounds, values in zip(self._upper_bounds, samples, strict=True):
            expected_distances = np.maximum(upper_bounds - values.T[..., None], 0).mean(axis=0)
            side_lengths.append(np.diff(expected_distances, prepend=0))
        volumes = np.tensordot(side_lengths[0], self._nondominated_cells, 1)
        for lengths in side_lengths[1:]:
            volumes = np.einsum("ci...,ci->c...", volumes, lengths)
        return volumes


def _subsample(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` of `values`, at evenly spaced indices."""
    indices = np.linspace(0, len(values) - 1, min(max_count, len(values)))
    return values[indices.round().astype(int)]
