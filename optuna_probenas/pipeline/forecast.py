"""The forecast of how long a run takes at least, made before its search.

Every function is pure. The costs are relative to one inference, as `BudgetPolicy` describes them.
"""

import dataclasses
import math
from dataclasses import dataclass

from optuna_probenas.pipeline.policy import BudgetPolicy

# Shorter durations are displayed in seconds, and longer ones in minutes.
MAX_DISPLAYED_SECONDS = 180
DISPLAYED_SECONDS_STEP = 10


@dataclass(frozen=True, kw_only=True)
class RunWorkload:
    """The size of a run, and the speed of the machine.

    Attributes:
        elapsed_seconds: Time that start-up and reading the dataset have taken.
        macs_per_second: Speed of a matrix multiplication on one thread.
        n_workers: Number of trials that run in parallel. The teacher has as many threads.
        macs: MACs of a typical candidate.
        pixel_count: Number of pixels in its input.
        probe_image_count: Number of images that each trial runs on at that size.
        uses_teacher: Whether the teacher embeds those images before the first trial.
        image_count: Number of images in all splits.
        evaluation_image_count: Number of validation and test images.
        required_sample_count: Number of samples that a recommended model must train on.
    """

    elapsed_seconds: float
    macs_per_second: float
    n_workers: int
    macs: float
    pixel_count: int
    probe_image_count: int
    uses_teacher: bool
    image_count: int
    evaluation_image_count: int
    required_sample_count: float


@dataclass(frozen=True, kw_only=True)
class RunForecast:
    """Durations in seconds.

    Attributes:
        teacher_seconds: The teacher's embeddings for the search.
        trial_seconds: One trial.
        shortest_seconds: A run with one trial and the shortest training.
        required_seconds: A run with one trial and a training that can be recommended.
        suggested_seconds: A time limit whose share for training suffices for that.
    """

    teacher_seconds: float
    trial_seconds: float
    shortest_seconds: float
    required_seconds: float
    suggested_seconds: float


def forecast_run(policy: BudgetPolicy, workload: RunWorkload) -> RunForecast:
    """Forecast the durations of a run from its MACs."""
    model_macs_per_second = policy.inference_efficiency * workload.macs_per_second
    pixel_seconds = policy.macs_per_pixel * workload.pixel_count / model_macs_per_second
    inference_seconds = workload.macs / model_macs_per_second + pixel_seconds

    teacher_macs = workload.probe_image_count * policy.teacher_macs if workload.uses_teacher else 0
    teacher_seconds = teacher_macs / (workload.macs_per_second * workload.n_workers)
    trial_inference_count = policy.trial_inference_count + workload.probe_image_count
    trial_seconds = policy.trial_seconds + trial_inference_count * inference_seconds
    finalist_inference_count = policy.finalist_inference_count + workload.evaluation_image_count
    finalist_seconds = policy.finalist_seconds + finalist_inference_count * inference_seconds
    shortest_seconds = (
        workload.elapsed_seconds
        + teacher_seconds
        + trial_seconds
        + workload.image_count * pixel_seconds
        + finalist_seconds
        + policy.report_seconds
    )
    sample_seconds = policy.inferences_per_training_sample * inference_seconds
    training_seconds = workload.required_sample_count * sample_seconds
    return RunForecast(
        teacher_seconds=teacher_seconds,
        trial_seconds=trial_seconds,
        shortest_seconds=shortest_seconds,
        required_seconds=shortest_seconds + training_seconds,
        suggested_seconds=shortest_seconds + training_seconds / policy.training_fraction,
    )


def fit_probe_images(
    policy: BudgetPolicy, workload: RunWorkload, *, time_limit: float
) -> RunWorkload:
    """Halve the images that score a candidate until the search has time for enough trials."""
    search_seconds = policy.extended_search_fraction * (time_limit - workload.elapsed_seconds)
    trials_per_worker = policy.min_scored_trial_count / workload.n_workers
    while workload.probe_image_count > policy.min_probe_image_count:
        forecast = forecast_run(policy, workload)
        if forecast.teacher_seconds + trials_per_worker * forecast.trial_seconds <= search_seconds:
            break
        image_count = max(policy.min_probe_image_count, workload.probe_image_count // 2)
        workload = dataclasses.replace(workload, probe_image_count=image_count)
    return workload


def is_overrun(policy: BudgetPolicy, seconds: float, *, time_limit: float) -> bool:
    """Return whether a run that takes `seconds` clearly exceeds `time_limit`."""
    return seconds > (1 + policy.overrun_tolerance_fraction) * time_limit


def describe_forecast(
    policy: BudgetPolicy, forecast: RunForecast, *, time_limit: float
) -> str | None:
    """Return a warning if `time_limit` is too short for the run, or for a sufficient training."""
    if not is_overrun(policy, forecast.required_seconds, time_limit=time_limit):
        return None
    problem = "leaves little time for training"
    if is_overrun(policy, forecast.shortest_seconds, time_limit=time_limit):
        duration = format_duration(forecast.shortest_seconds)
        problem = f"cannot be kept: this run will take about {duration}"
    return (
        f"The time limit of {time_limit:g}s {problem}. The model will probably be undertrained. To"
        f" avoid that, use --time {format_duration(forecast.suggested_seconds)}, or a lower"
        " --resolution."
    )


def format_duration(seconds: float) -> str:
    """Round a duration up, and format it as a value of `--time`."""
    if seconds > MAX_DISPLAYED_SECONDS:
        return f"{math.ceil(seconds / 60)}m"
    return f"{DISPLAYED_SECONDS_STEP * math.ceil(seconds / DISPLAYED_SECONDS_STEP)}s"
