"""The command that continues a run, which the terminal and the report both suggest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import optuna

from optuna_probenas.pipeline.findings import (
    describe_incomplete_front,
    get_finishing_arguments,
    get_recipe_arguments,
)
from optuna_probenas.report.shell import Argument
from optuna_probenas.schemas.model_metadata import ModelMetadata
from optuna_probenas.storage.bundles import SCRIPT_FILE, describe_problem, get_bundle_directory
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.study_attributes import read_dataset_name
from optuna_probenas.storage.trained_front import TrainedModels
from optuna_probenas.tasks.registry import get_task_descriptor

DATASET_PLACEHOLDER = "DATA"
IMAGE_PLACEHOLDER = "IMAGE"


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    """A command, and its purpose as the start of a sentence, such as "To run inference"."""

    purpose: str
    arguments: list[Argument]


def find_dataset_path(study: optuna.Study, run_directory: RunDirectory) -> Path | None:
    """Return the absolute path of the study's dataset, or None if it is unknown.

    An early release stored the path relative to its working directory, which was usually a parent
    of the run directory. Such a path is returned only if it exists under exactly one parent.
    """
    dataset_name = read_dataset_name(study)
    if dataset_name is None:
        return None
    path = Path(dataset_name)
    if path.is_absolute():
        return path
    candidates = {(parent / path).resolve() for parent in run_directory.path.resolve().parents}
    directories = [candidate for candidate in candidates if candidate.is_dir()]
    return directories[0] if len(directories) == 1 else None


def build_train_command(
    run_directory: RunDirectory, dataset_path: Path | None, options: Sequence[str] = ()
) -> list[Argument]:
    """Return the arguments of `probenas train`, with a placeholder for an unknown dataset."""
    dataset = dataset_path or DATASET_PLACEHOLDER
    return ["probenas", "train", run_directory.path, "--data", dataset, *options]


def suggest_front_command(
    run_directory: RunDirectory,
    trained: TrainedModels,
    *,
    dataset_path: Path | None,
    train_options: Sequence[str] = (),
) -> Suggestion | None:
    """Suggest the command that completes the front, if a time limit left it incomplete."""
    if not trained.is_time_limited or describe_incomplete_front(trained) is None:
        return None
    return Suggestion(
        purpose="To complete the front",
        arguments=[
            *build_train_command(run_directory, dataset_path, train_options),
            *("--front-size", str(trained.requested_size)),
            *get_recipe_arguments(trained.finalists[0]),
        ],
    )


def suggest_next_command(
    run_directory: RunDirectory,
    finalists: Sequence[ModelMetadata],
    *,
    dataset_path: Path | None,
    train_options: Sequence[str] = (),
) -> Suggestion:
    """Suggest running the best model if it is deployable, and else how to obtain one that is.

    Args:
        run_directory: The run.
        finalists: Its trained models, the best first.
        dataset_path: Its dataset, if that is known.
        train_options: Options that `probenas train` needs for this run.
    """
    train_command = build_train_command(run_directory, dataset_path, train_options)
    if not finalists:
        return Suggestion(purpose="To train the best trials", arguments=train_command)
    best = finalists[0]
    descriptor = get_task_descriptor(best.task)
    if describe_problem(best) is None:
        bundle = get_bundle_directory(run_directory.models_directory, best.trial_number)
        options = descriptor.predict_arguments
        return Suggestion(
            purpose="To run inference",
            arguments=["python", bundle / SCRIPT_FILE, *options, IMAGE_PLACEHOLDER],
        )
    if finishing_arguments := get_finishing_arguments(best):
        return Suggestion(
            purpose="To train it for all its epochs",
            arguments=[*train_command, *finishing_arguments],
        )
    if best.violated_constraints:
        return Suggestion(
            purpose="To train a trial N with a lower cost",
            arguments=[*train_command, "--trial", "N"],
        )
    dataset = dataset_path or DATASET_PLACEHOLDER
    return Suggestion(
        purpose="To check how the labels were read",
        arguments=[
            *("probenas", "inspect", "--data", dataset, "--task", best.task),
            *("--draw", run_directory.path / "previews"),
        ],
    )
