"""Nearest-neighbor sampling of arrays at normalized coordinates."""

import numpy as np


def compute_pixel_centers(count: int) -> np.ndarray:
    """Return the centers of `count` pixels along one axis, as fractions of its length."""
    return (np.arange(count) + 0.5) / count


def sample_nearest(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Sample the first two axes of an array on a grid, by nearest-neighbor interpolation.

    Args:
        values: Array of shape (H, W, ...).
        rows: Vertical coordinates, as fractions of H. They are clipped to the array.
        columns: Horizontal coordinates, as fractions of W. They are clipped to the array.

    Returns:
        An array of shape (len(rows), len(columns), ...).
    """
    for axis, coordinates in enumerate((rows, columns)):
        values = values.take((coordinates * values.shape[axis]).astype(int), axis, mode="clip")
    return values
