"""Cluster bootstrap confidence intervals, for metrics that pool counts over many images."""

from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from optuna_probenas.tasks.wilson import compute_wilson_interval

RESAMPLE_COUNT = 300
Z_95_SQUARED = 3.84


def bootstrap_metric(
    compute_metric: Callable[[np.ndarray], np.ndarray], cluster_ids: np.ndarray
) -> np.ndarray:
    """Evaluate a metric on bootstrap resamples of the duplicate clusters, with a fixed seed.

    Args:
        compute_metric: Computes the metric, given how often each image is in the resample.
        cluster_ids: The duplicate cluster of each image. A cluster is resampled as a whole.

    Returns:
        The results of `compute_metric`, stacked along a new first axis.
    """
    _, cluster_indices = np.unique(cluster_ids, return_inverse=True)
    cluster_count = cluster_indices.max() + 1
    probabilities = np.full(cluster_count, 1 / cluster_count)
    resamples = np.random.default_rng(0).multinomial(cluster_count, probabilities, RESAMPLE_COUNT)
    return np.stack([compute_metric(counts[cluster_indices]) for counts in resamples])


def compute_confidence_interval(
    estimate: float, resampled: np.ndarray, cluster_ids: np.ndarray, object_count: float = np.inf
) -> list[float]:
    """Compute the 95% percentile interval, extended to include `estimate`.

    The bootstrap understates the variance of a few large clusters, and finds none in a single one.
    The interval is therefore expanded from the t distribution for the number of images to that for
    the number of clusters, but not beyond Wilson's interval, which holds for any metric in [0, 1].

    Args:
        estimate: The metric on the whole test set.
        resampled: The metric on each resample. It is NaN where the resample lacks the class.
        cluster_ids: The duplicate cluster of each image.
        object_count: The number of ground-truth objects. If a few objects were all found, no
            resample varies, so the lower end is capped at Wilson's bound for that count, in
            which a cluster counts as one image.

    Returns:
        The lower and the upper end.
    """
    lower, upper = _compute_percentile_interval(estimate, resampled)
    image_count = len(cluster_ids)
    cluster_count = image_count**2 / np.square(np.unique_counts(cluster_ids).counts).sum()  # Kish
    if cluster_count < image_count:
        expanded_lower, expanded_upper = compute_wilson_interval(estimate, cluster_count)
        if cluster_count >= 2:
            expansion = _compute_t_width(cluster_count) / _compute_t_width(image_count)
            expanded_lower = max(expanded_lower, estimate - expansion * (estimate - lower))
            expanded_upper = min(expanded_upper, estimate + expansion * (upper - estimate))
        lower = min(lower, expanded_lower)
        upper = max(upper, expanded_upper)
    wilson_bound = _compute_wilson_bound(estimate, object_count * (cluster_count / image_count))
    return [float(min(lower, wilson_bound)), float(max(upper, estimate))]


def _compute_percentile_interval(estimate: float, resampled: np.ndarray) -> np.ndarray:
    values = np.append(resampled[~np.isnan(resampled)], estimate)
    return np.quantile(values, [0.025, 0.975])


def _compute_wilson_bound(estimate: float, object_count: float) -> float:
    return estimate / (1 + Z_95_SQUARED / object_count)


def _compute_t_width(sample_size: float) -> float:
    """Return the half-width of a 95% t interval, in units of the bootstrap's standard error."""
    return float(stdtrit(sample_size - 1, 0.975) * np.sqrt(sample_size / (sample_size - 1)))
