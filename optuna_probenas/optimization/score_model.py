"""Adapts the prior's predictions to a dataset, from the scores of the trials so far."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

# The typical slope of the logarithm of the score over the prior's prediction, and its lower bound.
DEFAULT_SLOPE = 1.2
MIN_SLOPE = 0.75
# The variance of a trial's residual over that of a coefficient.
RIDGE_PENALTY = 0.5
CATEGORICAL_NAMES = ("donor", "gates", "relu", "kernel_size")


def encode_layouts(layouts: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Return the features in which datasets differ, for the parameters of each layout."""
    log_resolutions = np.log([params["resolution"] for params in layouts])
    log_resolutions -= log_resolutions.mean()
    depths = np.array([params["depth"] for params in layouts])
    columns = [log_resolutions, log_resolutions**2, depths - depths.mean()]
    for name in CATEGORICAL_NAMES:
        values = np.array([params[name] for params in layouts])
        columns += [values == value for value in np.unique(values)]
    return np.column_stack(columns)


def adapt_predictions(
    predictions: np.ndarray, features: np.ndarray, scores: Mapping[int, float]
) -> np.ndarray:
    """Correct the prior's `predictions` by a ridge regression on what it leaves unexplained.

    Args:
        predictions: The prior's prediction for each candidate.
        features: The result of `encode_layouts`, with one row for each candidate.
        scores: The positive scores that are measured, by the index of the candidate.

    Returns:
        The new predictions, on the scale of the prior.
    """
    if not scores:
        return predictions
    indices = list(scores)
    inputs = np.column_stack([predictions[indices], features[indices]])
    inputs -= inputs.mean(axis=0)
    residuals = np.log(list(scores.values())) - DEFAULT_SLOPE * predictions[indices]
    gram = inputs.T @ inputs + RIDGE_PENALTY * np.eye(inputs.shape[1])
    slope_change, *coefficients = np.linalg.solve(gram, inputs.T @ residuals)
    return predictions + features @ coefficients / max(MIN_SLOPE, DEFAULT_SLOPE + slope_change)
