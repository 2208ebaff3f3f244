"""`pn.search`: architecture search with worker processes and a run directory."""

import logging
import os
from collections.abc import Mapping, Sequence

import optuna
import torch
from optuna.samplers import BaseSampler

from optuna_probenas.data.source import DataSource
from optuna_probenas.estimators.registry import EstimatorChoice
from optuna_probenas.hardware.target import Target
from optuna_probenas.models.space import Space
from optuna_probenas.optimization.config import SearchConfig
from optuna_probenas.optimization.run import run_search
from optuna_probenas.report.formatting import describe_trial_counts
from optuna_probenas.report.pages import validate_report_replaceable
from optuna_probenas.report.progress_bars import open_progress_bars
from optuna_probenas.report.run_report import write_report
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.training.teacher_choice import DEFAULT_TEACHER, TeacherChoice
from optuna_probenas.utils.deadline import Stopwatch

logger = logging.getLogger(__name__)


def search(
    space: Space | str,
    out: str | os.PathLike[str],
    data: DataSource = None,
    *,
    trials: int | None = None,
    time: float | str | None = None,
    limits: Mapping[str, float] | None = None,
    objectives: Sequence[str] = ("score", "latency_ms"),
    task: str | None = None,
    donors: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    teacher: TeacherChoice = DEFAULT_TEACHER,
    resolution: int | Sequence[int] | None = None,
    input_shape: tuple[int, int] | str | None = None,
    input: str | None = None,
    target: Target | None = None,
    estimator: EstimatorChoice = "default",
    sampler: str | BaseSampler = "filtered",
    from_run: str | os.PathLike[str] | optuna.Study | None = None,
    workers: int | None = None,
    trial_timeout: float | str = "5m",
    storage: str | None = None,
    study: str | None = None,
    device: str | torch.device | None = None,
    seed: int = 0,
    started: float | None = None,
    show_progress_bar: bool = True,
) -> optuna.Study:
    """Search for Pareto-optimal architectures, without training them.

    Each trial measures the cost of one architecture and computes its zero-cost score. The Pareto
    front is exported to `out/front` as untrained ONNX models, and `out/report.html` is written.
    Repeating the call resumes the search.

    Example:
        >>> study = pn.search("cnn", "runs/first", "images/", limits={"latency_ms": 3.0})

    Args:
        space: A `Space`, or one of "pretrained", "cnn", "transformer", "mamba", "all" and
            "module:Class".
        out: The run directory.
        data: The images on which architectures are scored: a directory, an array, a pair of images
            and labels, or a PyTorch `Dataset`. Labels are optional. None uses built-in samples.
        trials: The total number of trials in the study. The default is 100 besides those of
            `from_run`, or as many as fit in `time`.
        time: The time budget of the whole call, in seconds or as text such as "20m". With
            `trials`, the estimator's training steps are scaled to fit it.
        limits: Constraints by metric name, such as `{"latency_ms": 3.0}`. Each is a maximum,
            except that of "score". The other names are those of `objectives`.
        objectives: One to four of "score" (the zero-cost score), "latency_ms", "latency_p95_ms",
            "macs", "params" and "size_bytes".
        task: "classify", "detect" or "segment". By default it is inferred from the annotations.
        donors: The base models that the space "pretrained" prunes, as timm model names or model
            directories. The default is five mobile networks.
        teacher: The teacher for scoring pruned subnetworks and for later distillation: a timm
            model name, a model directory, or "none" or None for no teacher. The default is DINOv2.
        resolution: The input resolutions to search, instead of the space's. Each is the side of a
            square with as many pixels as the input.
        input_shape: A fixed input as (height, width) or "HxW", instead of `resolution`. By default
            inputs have the typical aspect ratio of the images.
        input: The input tensor of the exported model: "float32", "uint8", "grey-float32" or
            "grey-uint8". The default is that of `target`.
        target: Where and how latency is measured. The default is one thread of this CPU in FP32.
        estimator: The estimator that computes the score, or its name in `ESTIMATORS`.
        sampler: "filtered", "random", "tpe", "nsga2", or any Optuna sampler.
        from_run: A run directory or study to warm-start from. Its architectures are evaluated
            first, and the measurements that are still valid are reused.
        workers: The number of worker processes. The default is one per core, at most 4.
        trial_timeout: The time after which a trial is stopped and recorded as failed.
        storage: The URL of an Optuna storage. The default is `out/study.db`.
        study: The name of the study in the storage. The default is "probenas".
        device: The PyTorch device for scoring. The default is CUDA if it is available.
        seed: The random seed of the image subset, the initial weights and the sampler.
        started: The reading of `time.monotonic` at which the time budget began. The default is now.
        show_progress_bar: Whether to show progress bars on stderr.

    Returns:
        The Optuna study.

    Raises:
        ProbeNASError: If an argument is invalid, if the study was started with other settings, or
            if no trial is feasible. In the last case the report is written first.
    """
    config = SearchConfig(
        space=space,
        output_directory=out,
        data=data,
        trials=trials,
        time=time,
        limits=limits,
        objectives=objectives,
        task=task,
        donors=donors,
        teacher=teacher,
        resolution=resolution,
        input_shape=input_shape,
        input=input,
        target=target,
        estimator=estimator,
        sampler=sampler,
        from_run=from_run,
        workers=workers,
        trial_timeout=trial_timeout,
        storage=storage,
        study_name=study,
        device=device,
        seed=seed,
        stopwatch=None if started is None else Stopwatch(start_time=started),
    )
    return execute_search(config, show_progress_bar=show_progress_bar)


def execute_search(config: SearchConfig, *, show_progress_bar: bool = True) -> optuna.Study:
    """Do what `search` does, for a configuration that is already built."""
    validate_report_replaceable(config.run_directory.report_path)
    with open_progress_bars(enabled=show_progress_bar) as progress:
        return run_search(config, write_report=write_search_report, progress=progress)


def write_search_report(run_directory: RunDirectory, study: optuna.Study) -> None:
    """Write the report. If no trial is feasible an error follows, so log where the report is."""
    results = write_report(study, run_directory)
    if not results.front:
        logger.info("%s", describe_trial_counts(results))
        logger.info("Report: %s", run_directory.report_path)
