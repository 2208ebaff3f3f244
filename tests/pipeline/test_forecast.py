"""The forecast of a run's duration."""

import dataclasses

import pytest

from optuna_probenas.pipeline.forecast import (
    RunWorkload,
    describe_forecast,
    fit_probe_images,
    forecast_run,
    format_duration,
)
from optuna_probenas.pipeline.policy import DEFAULT_POLICY

# 1,000 images at a resolution of 512, on two cores.
LARGE_INPUTS = RunWorkload(
    elapsed_seconds=15,
    macs_per_second=40e9,
    n_workers=2,
    macs=400e6,
    pixel_count=512**2,
    probe_image_count=475,
    uses_teacher=True,
    image_count=1000,
    evaluation_image_count=280,
    required_sample_count=3000,
)
# The run of `make demo`.
SMALL_INPUTS = dataclasses.replace(
    LARGE_INPUTS,
    macs=5e6,
    pixel_count=48**2,
    probe_image_count=192,
    image_count=240,
    evaluation_image_count=66,
    required_sample_count=1218,
)


@pytest.mark.parametrize(
    ("workload", "time_limit", "expected"),
    [
        (LARGE_INPUTS, 45, "45s cannot be kept: this run will take about"),
        (LARGE_INPUTS, 240, "240s leaves little time for training"),
        (LARGE_INPUTS, 1200, None),
        (SMALL_INPUTS, 10, "10s cannot be kept"),
        (SMALL_INPUTS, 90, None),
        (dataclasses.replace(SMALL_INPUTS, elapsed_seconds=40, macs_per_second=15e9), 90, None),
        (dataclasses.replace(SMALL_INPUTS, elapsed_seconds=100), 90, "90s cannot be kept"),
    ],
)
def test_describe_forecast_warns_only_about_short_time_limit(workload, time_limit, expected):
    forecast = forecast_run(DEFAULT_POLICY, workload)
    warning = describe_forecast(DEFAULT_POLICY, forecast, time_limit=time_limit)
    assert warning is None if expected is None else expected in warning
    assert not describe_forecast(DEFAULT_POLICY, forecast, time_limit=forecast.suggested_seconds)


@pytest.mark.parametrize(
    ("workload", "time_limit", "expected"),
    [
        (LARGE_INPUTS, 600, 475),
        (LARGE_INPUTS, 240, 237),
        (LARGE_INPUTS, 45, 96),
        (SMALL_INPUTS, 90, 192),
        (dataclasses.replace(SMALL_INPUTS, elapsed_seconds=60), 90, 96),
        (dataclasses.replace(SMALL_INPUTS, probe_image_count=50), 1, 50),
    ],
)
def test_fit_probe_images_leaves_time_for_trials(workload, time_limit, expected):
    fitted = fit_probe_images(DEFAULT_POLICY, workload, time_limit=time_limit)
    assert fitted.probe_image_count == expected


@pytest.mark.parametrize(("seconds", "expected"), [(0.5, "10s"), (91, "100s"), (181, "4m")])
def test_format_duration_rounds_up(seconds, expected):
    assert format_duration(seconds) == expected
