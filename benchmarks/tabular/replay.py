"""Replay scores, searches and the accuracy predictor on the table, leaving one dataset out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks.output import print_table
from benchmarks.tabular.fitting import build_design_matrix, fit_coefficients
from benchmarks.tabular.observations import Observations
from optuna_probenas.estimators.linear_probe.pooled import PRIOR_WEIGHT
from optuna_probenas.estimators.metric_predictor import (
    MetricEstimate,
    TrialFeatures,
    predict_metrics,
)
from optuna_probenas.tasks.wilson import compute_wilson_interval

FOLD_COUNT = 8
MAX_LATENCY_RATIO = 1.5
LIMITS_MS = (0.15, 0.2, 0.3, 0.4, 0.55, 0.8)
TRIAL_COUNT = 8
HALVING_CANDIDATE_COUNT = 3
REPEAT_COUNT = 200
FRONT_SIZE = 5
EVALUATION_IMAGE_COUNT = 400


@dataclass(frozen=True, kw_only=True, eq=False)
class LeftOutDataset:
    """One dataset, with predictions from fits that saw neither it nor the predicted network.

    Attributes:
        name: The name of the dataset.
        observations: Its entries.
        priors: The prior's prediction for each entry.
        scores: The linear probes' score, combined with the prior.
    """

    name: str
    observations: Observations
    priors: np.ndarray
    scores: np.ndarray


def leave_out_datasets(table: Observations) -> Iterator[LeftOutDataset]:
    """Yield each dataset's probed entries, with cross-validated predictions."""
    folds = np.random.default_rng(0).permutation(table.networks.max() + 1) % FOLD_COUNT
    for name in np.unique(table.datasets):
        observations = table.select((table.datasets == name) & np.isfinite(table.probes))
        priors = np.zeros(len(observations.networks))
        for fold in range(FOLD_COUNT):
            others = table.select((table.datasets != name) & (folds[table.networks] != fold))
            predictions = build_design_matrix(observations) @ fit_coefficients(others)
            is_tested = folds[observations.networks] == fold
            # The offset is arbitrary, and differs between the folds.
            priors[is_tested] = predictions[is_tested] - predictions.mean()
        scores = observations.probes * np.exp(PRIOR_WEIGHT * priors)
        yield LeftOutDataset(name=name, observations=observations, priors=priors, scores=scores)


def compute_local_tau(values: np.ndarray, targets: np.ndarray, latencies: np.ndarray) -> float:
    """Return Kendall's tau over the pairs whose latencies are within `MAX_LATENCY_RATIO`."""
    ratios = np.divide.outer(latencies, latencies)
    is_pair = np.triu(np.maximum(ratios, ratios.T) <= MAX_LATENCY_RATIO, k=1)
    signs = np.sign(np.subtract.outer(values, values) * np.subtract.outer(targets, targets))
    return float(signs[is_pair].mean())


def replay_search(
    observations: Observations, scores: np.ndarray, priors: np.ndarray | None
) -> float:
    """Return the mean test error in percent of a search, over `LIMITS_MS`.

    Args:
        observations: The entries of one dataset.
        scores: The best of these are trained, and the validation loss selects one of them.
        priors: The trials are the best of these. With None, they are drawn at random.
    """
    rng = np.random.default_rng(0)
    errors = []
    for limit_ms in LIMITS_MS * REPEAT_COUNT:
        trials = rng.permutation(np.flatnonzero(observations.latencies_ms <= limit_ms))
        if priors is not None:
            trials = trials[np.argsort(-priors[trials])]
        trials = trials[:TRIAL_COUNT]
        candidates = trials[np.argsort(-scores[trials])[:HALVING_CANDIDATE_COUNT]]
        winner = candidates[observations.validation_losses[candidates].argmin()]
        errors.append(100 - observations.test_accuracies[winner])
    return float(np.mean(errors))


def replay_predictor(dataset: LeftOutDataset) -> tuple[float, float]:
    """Return the predictor's mean absolute error in points, and the coverage of its intervals.

    `FRONT_SIZE` networks of the score's Pareto front are trained, and its others are predicted.
    """
    observations = dataset.observations
    order = np.argsort(observations.latencies_ms)
    front = order[dataset.scores[order] == np.maximum.accumulate(dataset.scores[order])]
    trained = front[np.linspace(0, len(front) - 1, FRONT_SIZE).round().astype(int)]
    untrained = np.setdiff1d(front, trained)
    features = [
        TrialFeatures(score=score, cost=latency_ms)
        for score, latency_ms in zip(dataset.scores, observations.latencies_ms, strict=True)
    ]
    accuracies = observations.accuracies / 100
    estimates = [
        MetricEstimate(value=value, interval=compute_wilson_interval(value, EVALUATION_IMAGE_COUNT))
        for value in accuracies
    ]
    predictions = predict_metrics(
        [(features[index], estimates[index]) for index in trained],
        [features[index] for index in untrained],
    )
    values, lows, highs = np.array([(item.value, *item.interval) for item in predictions]).T
    expected = accuracies[untrained]
    return 100 * np.abs(values - expected).mean(), ((lows <= expected) & (expected <= highs)).mean()


def print_replays(table: Observations) -> None:
    """Print one table for the ranking, one for the search and one for the predictor."""
    datasets = list(leave_out_datasets(table))
    print_table(
        "Kendall's τ with accuracy, within a factor of 1.5 in latency",
        ("Dataset", "Networks", "Latency", "Linear probes", "Prior", "Both"),
        map(_format_ranking_row, datasets),
    )
    print_table(
        "Test error (%) of a replayed search",
        ("Dataset", "Random trials, probes", "Random trials, both", "Prior's trials, both"),
        map(_format_search_row, datasets),
    )
    print_table(
        "Predicted accuracy of untrained networks",
        ("Dataset", "Mean absolute error (points)", "Coverage of the 95% interval"),
        map(_format_predictor_row, datasets),
    )


def _format_ranking_row(dataset: LeftOutDataset) -> list[str]:
    observations = dataset.observations
    latencies = observations.latencies_ms
    taus = [
        compute_local_tau(values, observations.accuracies, latencies)
        for values in (latencies, observations.probes, dataset.priors, dataset.scores)
    ]
    return [dataset.name, str(len(latencies)), *(f"{tau:.2f}" for tau in taus)]


def _format_search_row(dataset: LeftOutDataset) -> list[str]:
    observations = dataset.observations
    errors = [
        replay_search(observations, observations.probes, None),
        replay_search(observations, dataset.scores, None),
        replay_search(observations, dataset.scores, dataset.priors),
    ]
    return [dataset.name, *(f"{error:.1f}" for error in errors)]


def _format_predictor_row(dataset: LeftOutDataset) -> list[str]:
    error, coverage = replay_predictor(dataset)
    return [dataset.name, f"{error:.1f}", f"{coverage:.0%}"]
