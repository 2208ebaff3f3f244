"""The checks of whether a run can keep its time limit, before and after its search."""

import logging
import math
from dataclasses import dataclass

import torch

from optuna_probenas.optimization.session import SearchSession
from optuna_probenas.pipeline.budget import compute_usable_seconds
from optuna_probenas.pipeline.forecast import (
    RunWorkload,
    describe_forecast,
    fit_probe_images,
    forecast_run,
    format_duration,
    is_overrun,
)
from optuna_probenas.pipeline.policy import BudgetPolicy
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.utils.deadline import Deadline, Stopwatch
from optuna_probenas.utils.machine_lock import compute_lock
from optuna_probenas.utils.threads import use_threads

ARCHITECTURE_SAMPLE_COUNT = 15
MATRIX_SIDE = 256
# It spans several time slices of the scheduler, so that the load of other programs counts.
SPEED_TEST_SECONDS = 0.15

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TimeLimitCheck:
    """The result of `check_time_limit`. The defaults are those of a run without a forecast.

    Attributes:
        trial_seconds: Forecast duration of one trial.
        max_probe_images: The images that a trial has time for, or None if it has time for all.
        is_overrun: Whether the user has been told that the limit cannot be kept.
    """

    trial_seconds: float = 0.0
    max_probe_images: int | None = None
    is_overrun: bool = False


def check_time_limit(
    session: SearchSession, spec: TrainingSpec, *, policy: BudgetPolicy, stopwatch: Stopwatch
) -> TimeLimitCheck:
    """Forecast a new run on the CPU, and warn if its time limit is too short.

    Args:
        session: The search, which has not started.
        spec: Specification of the training.
        policy: Budget parameters.
        stopwatch: Started with the command.
    """
    time_limit = spec.options.time_limit
    has_searched = session.run_directory.front_directory.exists()
    if time_limit is None or has_searched or spec.device.type != "cpu":
        return TimeLimitCheck()
    full_workload = _measure_workload(session, spec, stopwatch)
    workload = fit_probe_images(policy, full_workload, time_limit=time_limit)
    forecast = forecast_run(policy, workload)
    if warning := describe_forecast(policy, forecast, time_limit=time_limit):
        logger.warning("%s", warning)
    return TimeLimitCheck(
        trial_seconds=forecast.trial_seconds,
        max_probe_images=None if workload == full_workload else workload.probe_image_count,
        is_overrun=is_overrun(policy, forecast.shortest_seconds, time_limit=time_limit),
    )


def warn_if_late(
    policy: BudgetPolicy, required_seconds: float, *, time_limit: float, deadline: Deadline
) -> None:
    """Warn if the stages after the search exceed the time limit.

    Args:
        policy: Budget parameters.
        required_seconds: A conservative estimate of their duration.
        time_limit: The time limit of the command, in seconds.
        deadline: The time by which all bundles must be written.
    """
    elapsed_seconds = compute_usable_seconds(policy, time_limit) - deadline.get_remaining_seconds()
    total_seconds = elapsed_seconds + required_seconds + policy.report_seconds
    if is_overrun(policy, total_seconds, time_limit=time_limit):
        logger.warning(
            "The time limit of %gs will probably be exceeded: this run may take %s.",
            time_limit,
            format_duration(total_seconds),
        )


def _measure_workload(
    session: SearchSession, spec: TrainingSpec, stopwatch: Stopwatch
) -> RunWorkload:
    """Describe a run by the median candidate, or by the smallest one under limits."""
    search = session.resolved
    architectures = search.sample_architectures(ARCHITECTURE_SAMPLE_COUNT)
    architectures.sort(key=search.estimate_macs)
    architecture = architectures[0 if search.limits else len(architectures) // 2]
    # Only the linear probe of pruned subnetworks runs at a candidate's own input size.
    probe_image_count = len(search.scorer.data.images.pixels) if spec.sources.base_models else 0
    evaluation_image_count = len(spec.splits.validation) + len(spec.splits.test)
    return RunWorkload(
        macs_per_second=_measure_macs_per_second(),
        elapsed_seconds=stopwatch.get_elapsed_seconds(),
        n_workers=session.pool.size,
        macs=search.estimate_macs(architecture),
        pixel_count=math.prod(architecture.input_shape),
        probe_image_count=probe_image_count,
        uses_teacher=spec.sources.teacher is not None,
        image_count=spec.training_sample_count + evaluation_image_count,
        evaluation_image_count=evaluation_image_count,
        required_sample_count=spec.compute_required_sample_count(spec.get_recipe(architecture)),
    )


def _measure_macs_per_second() -> float:
    """Time matrix multiplications on one thread."""
    matrix = torch.ones(MATRIX_SIDE, MATRIX_SIDE)
    with compute_lock(), use_threads(1):
        torch.mm(matrix, matrix)  # Loads the library.
        stopwatch = Stopwatch.start()
        count = 0
        while stopwatch.get_elapsed_seconds() < SPEED_TEST_SECONDS:
            torch.mm(matrix, matrix)
            count += 1
        return count * MATRIX_SIDE**3 / stopwatch.get_elapsed_seconds()
