"""`pn.train`: training of the best architectures of a study."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import optuna
import torch

from optuna_probenas.data.source import DataSource
from optuna_probenas.hardware.target import Target
from optuna_probenas.pipeline.options import TrainingOptions
from optuna_probenas.pipeline.train import train_study
from optuna_probenas.report.progress_bars import open_progress_bars
from optuna_probenas.training.teacher_choice import DEFAULT_TEACHER, TeacherChoice


def train(
    study: optuna.Study,
    data: DataSource,
    directory: str | os.PathLike[str] = "models",
    *,
    trial: int | Iterable[int] = (),
    limits: Mapping[str, float] | None = None,
    front_size: int | None = None,
    top: int | None = None,
    select: str | None = None,
    epochs: int | None = None,
    teacher: TeacherChoice = DEFAULT_TEACHER,
    target: Target | None = None,
    precision: str | None = None,
    input: str | None = None,
    workers: int | None = None,
    device: str | torch.device | None = None,
    seed: int = 0,
    show_progress_bar: bool = True,
) -> list[Path]:
    """Train the best architectures of a study, then export, benchmark and test them.

    The dataset is split into training, validation and test sets. Each trained model becomes a
    bundle: a directory with `model.onnx`, its metadata and `predict.py`. Repeating the call
    resumes from checkpoints, and skips finished bundles.

    Example:
        >>> bundles = pn.train(study, "images/", "models/")
        >>> model = pn.load(bundles[0])

    Args:
        study: A study of `search` or of an `Objective`.
        data: Images that are labeled for the study's task: a directory, a pair of images and
            labels, or a PyTorch `Dataset`.
        directory: Receives one bundle `trial-N` per model, and their Pareto front as `front.json`
            and `front.csv`.
        trial: The number or numbers of the trials to train, instead of selecting finalists.
        limits: Constraints by metric name, such as `{"latency_ms": 1.0}`. Each replaces the
            search's constraint on that metric.
        front_size: The number of non-dominated models to train, from the best one down to about a
            sixth of its latency, or to the fastest trial if there is no limit. The default is 5,
            or 1 if `top` or `trial` is given.
        top: The number of finalists, the architectures that are trained in full to find the best
            model. By default the front replaces all but the first; with `front_size=1` it is 3.
        select: How finalists are selected: "race" (successive halving), "spread" (evenly along the
            Pareto front), "top" (the highest scores) or "small" (the fewest parameters among high
            scores). The default is "race" for pruned pretrained models, and otherwise "spread".
        epochs: The number of training epochs. The default amounts to about 100,000 images.
        teacher: The teacher for knowledge distillation: a timm model name, a model directory, or
            "none" or None for no distillation. The default is the search's.
        target: Where the exported models are benchmarked. The default is this machine, if the
            search measured latency on it.
        precision: The data type of the exported models, "fp32" or "int8". The default is that of
            `target` if it has one, and otherwise the better one for each model.
        input: The input tensor of the exported models: "float32", "uint8", "grey-float32" or
            "grey-uint8". The default is the search's.
        workers: The number of models trained in parallel. The default is one per core, at most 4.
        device: The PyTorch device for training. The default is CUDA if it is available.
        seed: The random seed of the data split, the initial weights and the order of the images.
        show_progress_bar: Whether to show progress bars on stderr.

    Returns:
        The bundle directories, the recommended one first.

    Raises:
        ProbeNASError: If an argument is invalid, or if no trial satisfies the constraints.
    """
    options = TrainingOptions(
        n_finalists=top,
        front_size=front_size,
        selection_rule=select,
        epochs=epochs,
        precision=precision,
        device=device,
        seed=seed,
    )
    with open_progress_bars(enabled=show_progress_bar) as progress:
        return train_study(
            study,
            data,
            Path(directory),
            options=options,
            trial_numbers=trial,
            limits=limits,
            teacher=teacher,
            target=target,
            input_kind=input,
            n_workers=workers,
            progress=progress,
        )
