"""Percentile bootstrap confidence intervals."""

from collections.abc import Callable

import numpy as np

RESAMPLE_COUNT = 1000
MEDIAN_RESAMPLE_COUNT = 2000
INTERVAL_PERCENTILES = (2.5, 97.5)

type Statistic = Callable[[np.ndarray], float]
"""Computes a statistic from the observations with the given indices."""


def compute_interval(statistic: Statistic, observation_count: int) -> tuple[float, float]:
    """Compute the 95% confidence interval of `statistic`, ignoring resamples that give NaN."""
    rng = np.random.default_rng(0)
    resamples = rng.integers(observation_count, size=(RESAMPLE_COUNT, observation_count))
    values = [statistic(indices) for indices in resamples]
    low, high = np.nanpercentile(values, INTERVAL_PERCENTILES)
    return low, high


def format_statistic(statistic: Statistic, observation_count: int, format_spec: str = ".2f") -> str:
    """Format `statistic` and its 95% confidence interval, as in "0.59 (0.43 to 0.73)"."""
    value = statistic(np.arange(observation_count))
    low, high = compute_interval(statistic, observation_count)
    return f"{value:{format_spec}} ({low:{format_spec}} to {high:{format_spec}})"


def format_median(values: np.ndarray) -> str:
    """Format the median of `values` and its 95% confidence interval."""
    resamples = np.random.default_rng(0).choice(values, (MEDIAN_RESAMPLE_COUNT, len(values)))
    low, high = np.percentile(np.median(resamples, axis=1), INTERVAL_PERCENTILES)
    return f"{np.median(values):.2f} ({low:.2f} to {high:.2f})"
