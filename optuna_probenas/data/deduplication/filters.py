"""Separable filters on stacks of small square images, as matrix products."""

import numpy as np

# Keeps the norm of a zero vector from dividing by zero.
MIN_NORM = 1e-8


def build_pooling_matrix(side: int, *, kernel_size: int, stride: int) -> np.ndarray:
    """Return the filter that averages windows of `kernel_size` pixels, without padding."""
    offsets = np.arange(side) - np.arange(0, side - kernel_size + 1, stride)[:, None]
    return ((offsets >= 0) & (offsets < kernel_size)).astype(np.float32) / kernel_size


def build_blur_matrix(side: int, *, radius: int) -> np.ndarray:
    """Return the box filter that averages the pixels within `radius` that are inside the image."""
    weights = (np.abs(np.arange(side) - np.arange(side)[:, None]) <= radius).astype(np.float32)
    return weights / weights.sum(1, keepdims=True)


def apply_filter(images: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Filter the rows and the columns of (N, S, S) images by a matrix of shape (T, S)."""
    return matrix @ (images @ np.ascontiguousarray(matrix.T))


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale (N, D) vectors to unit length, in FP32. A zero vector stays zero."""
    values = vectors.astype(np.float32)
    values /= np.sqrt(np.vecdot(values, values)).clip(MIN_NORM)[:, None]
    return values
