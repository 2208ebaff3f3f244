"""Suggestions for the command to type next. Each works from any directory."""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from optuna_probenas.report.shell import Argument, format_command

if TYPE_CHECKING:
    import optuna

    from optuna_probenas.storage.run_directory import RunDirectory

_PASSWORD_PATTERN = re.compile(r"(:/+[^\s:/]*:)\S*(?=@)|(password=)[^\s&']*")
_RELATIVE_SQLITE_PATTERN = re.compile(r"sqlite[^:]*:///(?!/)")
_WARM_START_OPTIONS = ("--out", "--from")


def redact_passwords(text: str) -> str:
    """Replace the password of each URL in `text` with asterisks."""
    return _PASSWORD_PATTERN.sub(r"\1\2***", text)


def print_next_command(
    run_directory: RunDirectory,
    study: optuna.Study,
    *,
    data: str | None = None,
    train_arguments: Sequence[str] = (),
) -> None:
    """Suggest running the recommended model or, if the run has none, how to obtain one.

    If a time limit left the front incomplete, the command that completes it comes first.

    Args:
        run_directory: The run.
        study: Its study.
        data: The value of `--data`, from which an image is taken as an example. The default is
            the dataset that `study` stores, with a placeholder for the image.
        train_arguments: Options that `probenas train` would need for this run.
    """
    from optuna_probenas.report import suggestions
    from optuna_probenas.storage.trained_front import read_trained_models

    trained = read_trained_models(run_directory.models_directory)
    finalists = trained.finalists
    if data is None:
        dataset_path = suggestions.find_dataset_path(study, run_directory)
    else:
        dataset_path = Path(data).expanduser()
    if suggestion := suggestions.suggest_front_command(
        run_directory, trained, dataset_path=dataset_path, train_options=train_arguments
    ):
        _print_command(suggestion.arguments, label=suggestion.purpose)
    arguments = suggestions.suggest_next_command(
        run_directory, finalists, dataset_path=dataset_path, train_options=train_arguments
    ).arguments
    if data is not None and arguments[-1] == suggestions.IMAGE_PLACEHOLDER:
        arguments[-1] = _find_example_image(data, finalists[0].task)
    _print_command(arguments)


def print_train_command(
    run_directory: RunDirectory, *, data: str | None, train_arguments: Sequence[str] = ()
) -> None:
    """Suggest `probenas train`. If `data` is None, the suggestion has a placeholder."""
    from optuna_probenas.report.suggestions import build_train_command

    dataset_path = None if data is None else Path(data).expanduser()
    _print_command(build_train_command(run_directory, dataset_path, train_arguments))


def format_warm_start_command(arguments: Sequence[str], run_path: Path) -> str:
    """Rewrite a command so that it starts a new run from the one in `run_path`.

    Args:
        arguments: The arguments of `probenas`, without the program name. Any may be a relative
            path, so the command starts by entering the working directory.
        run_path: The run directory that the command could not resume.
    """
    kept_arguments = [
        argument
        for previous, argument in itertools.pairwise(["", *arguments])
        if previous not in _WARM_START_OPTIONS
        and argument.partition("=")[0] not in _WARM_START_OPTIONS
    ]
    new_path = _find_unused_sibling(run_path)
    command = format_command(["probenas", *kept_arguments, "--from", run_path, "--out", new_path])
    return _prepend_working_directory(command)


def _print_command(arguments: Sequence[Argument], *, label: str = "Next") -> None:
    command = format_command(
        argument if isinstance(argument, Path) else redact_passwords(argument)
        for argument in arguments
    )
    if _depends_on_working_directory(arguments):
        command = _prepend_working_directory(command)
    click.echo(f"{label}: {command}")


def _depends_on_working_directory(arguments: Sequence[Argument]) -> bool:
    """Return whether a command imports a custom space, or opens SQLite by a relative path."""
    return any(
        option == "--space"
        or (option == "--storage" and _RELATIVE_SQLITE_PATTERN.match(str(value)))
        for option, value in itertools.pairwise(arguments)
    )


def _prepend_working_directory(command: str) -> str:
    return f"{format_command(['cd', Path.cwd()])} && {command}"


def _find_unused_sibling(path: Path) -> Path:
    """Return the first of PATH-2, PATH-3, ... that does not exist."""
    if not path.name.strip("."):  # "." and ".." have no name to append to.
        path = path.resolve()
    candidates = (Path(f"{path}-{suffix}") for suffix in itertools.count(2))
    return next(candidate for candidate in candidates if not candidate.exists())


def _find_example_image(data: str, task_name: str) -> Path:
    """Return the path of a labeled image, from a validation or test split if there is one."""
    from optuna_probenas.data.source import open_dataset

    logging.disable()  # The command has already logged the files that it skips.
    try:
        dataset = open_dataset(data, task=task_name)
    finally:
        logging.disable(logging.NOTSET)
    splits = (*dataset.eval_splits.values(), dataset)
    images = (
        image
        for split in splits
        for class_images in split.images_by_label.values()
        for image in class_images
    )
    return Path(next(images).name)
