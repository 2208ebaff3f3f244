"""`pn.run`: search, training and export within one time budget."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
import torch
from optuna.samplers import BaseSampler

from optuna_probenas.api.search import write_search_report
from optuna_probenas.data.source import DataSource
from optuna_probenas.estimators.registry import EstimatorChoice
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.hardware.target import Target
from optuna_probenas.models.space import Space
from optuna_probenas.optimization.config import SearchConfig
from optuna_probenas.pipeline.options import TrainingOptions
from optuna_probenas.pipeline.run import run_pipeline
from optuna_probenas.report.pages import validate_report_replaceable
from optuna_probenas.report.progress_bars import open_progress_bars
from optuna_probenas.storage.bundles import describe_problem
from optuna_probenas.storage.finalists import require_model_metadata
from optuna_probenas.storage.results import read_study_results
from optuna_probenas.storage.trained_front import read_trained_front
from optuna_probenas.training.teacher_choice import DEFAULT_TEACHER, TeacherChoice
from optuna_probenas.utils.deadline import Stopwatch
from optuna_probenas.utils.units import parse_seconds


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """The result of `run`.

    Attributes:
        study: The Optuna study of the search.
        bundles: The directories of the trained models, the recommended one first.
        front: The Pareto front of those models, fastest first. Each entry is a dictionary as in
            `models/front.json`, but its "bundle" is an absolute path.
        problem: Why even the recommended model should not be deployed, or None if it can be. It
            may violate a constraint, be undertrained, find nothing, or be no better than chance.
    """

    study: optuna.Study
    bundles: list[Path]
    front: list[dict[str, Any]]
    problem: str | None


def run(
    data: DataSource,
    out: str | os.PathLike[str],
    *,
    space: Space | str = "pretrained",
    time: float | str = "10m",
    trials: int | None = None,
    limits: Mapping[str, float] | None = None,
    objectives: Sequence[str] = ("score", "latency_ms"),
    front_size: int | None = None,
    top: int | None = None,
    select: str | None = None,
    epochs: int | None = None,
    precision: str | None = None,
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
) -> RunResult:
    """Search for architectures and train a Pareto front of them, within one time budget.

    The dataset is split into training, validation and test sets. Each trained model becomes a
    bundle: a directory in `out/models` with `model.onnx`, its metadata and `predict.py`. The
    results are summarized in `out/report.html`. Repeating the call resumes it.

    Example:
        >>> result = pn.run("images/", "runs/first", limits={"latency_ms": 1.0}, time="10m")
        >>> model = pn.load(result.bundles[0])

    Args:
        data: Labeled images: a directory, a pair of images and labels, or a PyTorch `Dataset`.
        out: The run directory.
        space: A `Space`, or one of "pretrained" (pruned subnetworks of pretrained models), "cnn",
            "transformer", "mamba", "all" and "module:Class".
        time: The time budget of the whole call, in seconds or as text such as "10m".
        trials: The maximum number of trials. The default is as many as fit in `time`.
        limits: Constraints by metric name, such as `{"latency_ms": 1.0}`. Each is a maximum,
            except that of "score". The other names are those of `objectives`.
        objectives: One to four of "score" (the zero-cost score), "latency_ms", "latency_p95_ms",
            "macs", "params" and "size_bytes".
        front_size: The number of non-dominated models to train, from the best one down to about a
            sixth of its latency, or to the fastest trial if there is no limit. The default is 5,
            or 1 if `top` is given.
        top: The number of finalists, the architectures that are trained in full to find the best
            model. By default the front replaces all but the first; with `front_size=1` it is 3.
        select: How finalists are selected: "race" (successive halving), "spread" (evenly along the
            Pareto front), "top" (the highest scores) or "small" (the fewest parameters among high
            scores). The default is "race" for the space "pretrained", and otherwise "spread".
        epochs: The maximum number of training epochs. The default depends on the size of the
            training set. The schedule is compressed if `time` requires it.
        precision: The data type of the search and of the exported models, "fp32" or "int8". By
            default the search uses FP32, and each model gets the better one.
        task: "classify", "detect" or "segment". By default it is inferred from the annotations.
        donors: The base models that the space "pretrained" prunes, as timm model names or model
            directories. The default is five mobile networks.
        teacher: The teacher for knowledge distillation and for scoring pruned subnetworks: a timm
            model name, a model directory, or "none" or None for no teacher. The default is DINOv2.
        resolution: The input resolutions to search, instead of the space's. Each is the side of a
            square with as many pixels as the input.
        input_shape: A fixed input as (height, width) or "HxW", instead of `resolution`. By default
            inputs have the typical aspect ratio of the images.
        input: The input tensor of the exported models: "float32", "uint8", "grey-float32" or
            "grey-uint8". The default is that of `target`.
        target: Where and how latency is measured. The default is one thread of this CPU.
        estimator: The estimator that computes the score, or its name in `ESTIMATORS`.
        sampler: "filtered", "random", "tpe", "nsga2", or any Optuna sampler.
        from_run: A run directory or study to warm-start from. Its architectures are evaluated
            first, and the measurements that are still valid are reused.
        workers: The number of worker processes. The default is one per core, at most 4.
        trial_timeout: The time after which a trial is stopped and recorded as failed.
        storage: The URL of an Optuna storage. The default is `out/study.db`.
        study: The name of the study in the storage. The default is "probenas".
        device: The PyTorch device for scoring and training. The default is CUDA if it is available.
        seed: The random seed of the data split, the sampler and the initial weights.
        started: The reading of `time.monotonic` at which the time budget began. The default is now.
        show_progress_bar: Whether to show progress bars on stderr.

    Returns:
        A `RunResult`: the study, the bundles, their Pareto front, and any reason not to deploy
        the recommended model.

    Raises:
        ProbeNASError: If an argument is invalid, if the study was started with other settings, or
            if no trial is feasible. In the last case the report is written first.
    """
    time_limit = parse_seconds(time)
    config = SearchConfig(
        space=space,
        output_directory=out,
        data=data,
        trials=trials,
        time=time_limit,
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
    options = TrainingOptions(
        n_finalists=top,
        front_size=front_size,
        selection_rule=select,
        epochs=epochs,
        precision=precision,
        time_limit=time_limit,
    )
    return execute_run(config, options, show_progress_bar=show_progress_bar)


def execute_run(
    config: SearchConfig, options: TrainingOptions, *, show_progress_bar: bool = True
) -> RunResult:
    """Do what `run` does, for a configuration that is already built."""
    run_directory = config.run_directory
    validate_report_replaceable(run_directory.report_path)
    with open_progress_bars(enabled=show_progress_bar) as progress:
        result = run_pipeline(config, options, progress=progress)
    with run_directory.translate_errors():
        study = run_directory.load_study()
        write_search_report(run_directory, study)
        if not result.bundles:
            raise ProbeNASError(read_study_results(study).explain_empty_front())
    problem = describe_problem(require_model_metadata(result.bundles[0]))
    front = _read_front_entries(run_directory.models_directory)
    return RunResult(study=study, bundles=result.bundles, front=front, problem=problem)


def _read_front_entries(models_directory: Path) -> list[dict[str, Any]]:
    record = read_trained_front(models_directory)
    return [
        entry.replace(bundle=str(models_directory.absolute() / entry.bundle)).to_dict()
        for entry in ([] if record is None else record.models)
    ]
