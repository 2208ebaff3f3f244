"""Setup of the commands that work on a finished or running search."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from optuna_probenas.cli.options.storage import StorageOptions
from optuna_probenas.cli.options.target import TargetOptions

if TYPE_CHECKING:
    import optuna

    from optuna_probenas.storage.run_directory import RunDirectory


@contextlib.contextmanager
def open_run(
    run_path: Path, storage: StorageOptions, *, custom_space: str | None = None
) -> Iterator[tuple[RunDirectory, optuna.Study]]:
    """Load the study of a run, and translate storage errors while it is in use.

    Args:
        run_path: The run directory.
        storage: Where the study is stored.
        custom_space: A module:Class to import first, which registers its architecture class.
    """
    from optuna_probenas.storage.run_directory import RunDirectory

    if custom_space:
        from optuna_probenas.models.space_loading import resolve_space

        resolve_space(custom_space)
    run_directory = RunDirectory(run_path, storage.storage_url, storage.study_name)
    with run_directory.translate_errors():
        yield run_directory, run_directory.load_study()


def build_train_arguments(
    storage: StorageOptions,
    *,
    space: str | None = None,
    target: TargetOptions | None = None,
    device: str | None = None,
) -> list[str]:
    """Return the options that `probenas train` needs again, because a run does not store them."""
    arguments = []
    if space and ":" in space:
        arguments += ["--space", space]
    arguments += storage.to_arguments()
    if target is not None:
        arguments += target.to_connection_arguments()
    if device:
        arguments += ["--device", device]
    return arguments
