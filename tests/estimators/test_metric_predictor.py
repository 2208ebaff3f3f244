"""The prediction of test metrics from a few trained models."""

import math

import numpy as np
import pytest

from optuna_probenas.estimators.metric_predictor import (
    MetricEstimate,
    TrialFeatures,
    predict_metrics,
)

COSTS = np.geomspace(0.05, 2, 13)
QUERIES = [TrialFeatures(score=math.log(cost), cost=cost) for cost in COSTS]


def observe(index, value, half_width=0.01):
    interval = (max(0, value - half_width), min(1, value + half_width))
    return QUERIES[index], MetricEstimate(value=value, interval=interval)


def test_predict_metrics_interpolates_concave_curve():
    expected = 0.95 - 0.12 / np.sqrt(COSTS)
    predictions = predict_metrics([observe(i, expected[i]) for i in range(0, 13, 3)], QUERIES)
    for prediction, value in zip(predictions, expected, strict=True):
        assert prediction.value == pytest.approx(value, abs=0.03)
        assert prediction.interval[0] < value < prediction.interval[1]


def test_predict_metrics_from_one_model_rises_with_cost_and_widens_with_distance():
    predictions = predict_metrics([observe(12, 0.8)], QUERIES)
    values = [prediction.value for prediction in predictions]
    widths = [np.ptp(prediction.interval) for prediction in predictions]
    assert values == sorted(values)
    assert values[-1] == pytest.approx(0.8, abs=0.01)
    assert widths[0] > 3 * widths[-1]


def test_predict_metrics_does_not_extrapolate_noise_between_two_neighbors():
    predictions = predict_metrics([observe(11, 0.82, 0.04), observe(12, 0.8, 0.04)], QUERIES)
    assert predictions[0].value < 0.7


def test_predict_metrics_ignores_units():
    observations = [observe(3, 0.6), observe(9, 0.8)]

    def convert(features):
        return TrialFeatures(score=1e6 * features.score + 5, cost=1e3 * features.cost)

    converted = predict_metrics(
        [(convert(features), metric) for features, metric in observations],
        list(map(convert, QUERIES)),
    )
    expected = [prediction.value for prediction in predict_metrics(observations, QUERIES)]
    assert [prediction.value for prediction in converted] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_predict_metrics_accepts_extreme_metric_and_constant_features(value):
    (prediction,) = predict_metrics([observe(0, value, half_width=0)], QUERIES[:1])
    assert 0 < prediction.interval[0] < prediction.value < prediction.interval[1] < 1
    assert prediction.value == pytest.approx(value, abs=0.01)
