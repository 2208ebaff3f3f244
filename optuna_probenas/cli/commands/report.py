"""`probenas report`."""

from pathlib import Path

import click

from optuna_probenas.cli.existing_run import build_train_arguments, open_run
from optuna_probenas.cli.imports import prepare_imports
from optuna_probenas.cli.next_command import print_next_command
from optuna_probenas.cli.options import common
from optuna_probenas.cli.options.storage import STORAGE_OPTIONS, StorageOptions


@click.command("report")
@common.RUN_ARGUMENT
@common.THUMBNAILS
@STORAGE_OPTIONS
def write_run_report(*, run_path: Path, include_thumbnails: bool, storage: StorageOptions) -> None:
    """Write the HTML report of a run to RUN/report.html."""
    with prepare_imports():
        from optuna_probenas.report import terminal
        from optuna_probenas.report.run_report import write_report
    with open_run(run_path, storage) as (run_directory, study):
        write_report(study, run_directory, include_thumbnails=include_thumbnails)
        terminal.print_report_path(run_directory.report_path)
        print_next_command(run_directory, study, train_arguments=build_train_arguments(storage))
