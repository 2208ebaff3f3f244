"""Arithmetic on per-class metrics, which are NaN for a class that the test set lacks."""

import warnings

import numpy as np


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide elementwise. The result is NaN where `denominator` is not positive."""
    return np.where(denominator > 0, numerator / np.maximum(denominator, 1e-12), np.nan)


def average_over_classes(metrics: np.ndarray) -> np.ndarray:
    """Average the last axis, ignoring NaN. The result is 0 where all classes are NaN."""
    with warnings.catch_warnings(action="ignore"):
        return np.nan_to_num(np.nanmean(metrics, -1))


def replace_nan_with_none(metric: float) -> float | None:
    """Convert `metric` to a JSON value."""
    return None if np.isnan(metric) else float(metric)
