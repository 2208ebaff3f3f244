"""Predicts the test metric of untrained architectures from the trained ones of the same study.

The model is a Gaussian process on the logit of the metric. Its kernel is that of Bayesian linear
regression on the log cost and the score, plus a smooth function of the log cost. The slopes have
informative priors, so one trained model is sufficient, and the intervals widen with the distance
from the trained models.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

INTERVAL_Z = NormalDist().inv_cdf(0.975)
# Metrics are clipped to this distance from 0 and 1, where the logit is infinite.
METRIC_MARGIN = 0.005


@dataclass(frozen=True, kw_only=True)
class PredictorPrior:
    """The prior of the predictor. Values are in logits, and slopes per unit of log cost.

    Attributes:
        cost_slope: Mean slope on the natural logarithm of the cost.
        cost_slope_std: Its standard deviation.
        score_slope: Mean slope on the score, which is rescaled to the standard deviation of the
            log costs, because every estimator has its own scale.
        score_slope_std: Its standard deviation.
        intercept_std: Standard deviation of the intercept. It is wide enough to be uninformative.
        curvature_std: Standard deviation of the nonlinear function of the log cost.
        curvature_length: The length scale of that function.
        residual_std: The variation between architectures of the same score and cost.
    """

    cost_slope: float = 0.3
    cost_slope_std: float = 0.25
    score_slope: float = 0.3
    score_slope_std: float = 0.25
    intercept_std: float = 10.0
    curvature_std: float = 0.2
    curvature_length: float = 1.0
    residual_std: float = 0.15


DEFAULT_PRIOR = PredictorPrior()


@dataclass(frozen=True, kw_only=True)
class TrialFeatures:
    """What the search measured of an architecture: its score, and a positive cost."""

    score: float
    cost: float


@dataclass(frozen=True, kw_only=True)
class MetricEstimate:
    """A measured or predicted metric from 0 to 1, with its 95% interval."""

    value: float
    interval: tuple[float, float]


def predict_metrics(
    observations: Sequence[tuple[TrialFeatures, MetricEstimate]],
    queries: Sequence[TrialFeatures],
    *,
    prior: PredictorPrior = DEFAULT_PRIOR,
) -> list[MetricEstimate]:
    """Predict the test metric that each of `queries` would have after training.

    Args:
        observations: At least one trained model, with its test metric and confidence interval.
        queries: The architectures to predict. Together with `observations` they set the scale of
            the score, so pass the whole Pareto front of the search in one call.
        prior: The prior.

    Returns:
        One estimate per query, with a 95% prediction interval that includes the test set's noise.
    """
    count = len(observations)
    features = _scale_features([*(features for features, _ in observations), *queries])
    mean = features @ [prior.cost_slope, prior.score_slope]
    covariance = _compute_covariance(features, prior)

    targets = _compute_logits([metric.value for _, metric in observations])
    bounds = _compute_logits([metric.interval for _, metric in observations])
    noise_variances = (np.ptp(bounds, axis=1) / (2 * INTERVAL_Z)) ** 2
    cross_covariance = covariance[:count, count:]
    weights = np.linalg.solve(
        covariance[:count, :count] + np.diag(noise_variances), cross_covariance
    )
    logits = mean[count:] + (targets - mean[:count]) @ weights
    variances = covariance.diagonal()[count:] - (weights * cross_covariance).sum(axis=0)
    half_widths = INTERVAL_Z * np.sqrt(variances + np.median(noise_variances))
    rows = np.stack([logits, logits - half_widths, logits + half_widths], axis=1)
    return [
        MetricEstimate(value=value, interval=(lower, upper))
        for value, lower, upper in (1 / (1 + np.exp(-rows))).tolist()
    ]


def _scale_features(trials: Sequence[TrialFeatures]) -> np.ndarray:
    """Return the centered log cost and score of each trial, with equal standard deviations."""
    log_costs = np.log([trial.cost for trial in trials])
    scores = np.array([trial.score for trial in trials], float)
    score_scale = log_costs.std() / scores.std() if np.ptp(scores) else 0.0
    features = np.stack([log_costs, score_scale * scores], axis=1)
    return features - features.mean(axis=0)


def _compute_covariance(features: np.ndarray, prior: PredictorPrior) -> np.ndarray:
    weighted_features = features * [prior.cost_slope_std, prior.score_slope_std]
    distances = np.subtract.outer(features[:, 0], features[:, 0]) / prior.curvature_length
    return (
        prior.intercept_std**2
        + weighted_features @ weighted_features.T
        + prior.curvature_std**2 * np.exp(-(distances**2) / 2)
        + prior.residual_std**2 * np.eye(len(features))
    )


def _compute_logits(metrics: Sequence[float] | Sequence[tuple[float, float]]) -> np.ndarray:
    clipped = np.clip(metrics, METRIC_MARGIN, 1 - METRIC_MARGIN)
    return np.log(clipped / (1 - clipped))
