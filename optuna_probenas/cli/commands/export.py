"""`probenas export`."""

from pathlib import Path

import click

from optuna_probenas.cli.existing_run import build_train_arguments, open_run
from optuna_probenas.cli.imports import prepare_imports
from optuna_probenas.cli.next_command import print_next_command
from optuna_probenas.cli.options import common
from optuna_probenas.cli.options.storage import STORAGE_OPTIONS, StorageOptions


@click.command("export")
@common.RUN_ARGUMENT
@common.CUSTOM_SPACE
@STORAGE_OPTIONS
def export_front(*, run_path: Path, custom_space: str | None, storage: StorageOptions) -> None:
    """Export the Pareto front as untrained ONNX models.

    Writes the models, front.json and front.csv to RUN/front.
    """
    with prepare_imports():
        from optuna_probenas.optimization.front_benchmark import ParetoFrontBenchmark
        from optuna_probenas.optimization.front_export import export_run_front
        from optuna_probenas.report import terminal
        from optuna_probenas.report.progress_bars import open_progress_bars
        from optuna_probenas.report.run_results import read_run_results
    with open_run(run_path, storage, custom_space=custom_space) as (run_directory, study):
        with ParetoFrontBenchmark(study) as benchmark, open_progress_bars() as progress:
            export_run_front(run_directory, benchmark, progress=progress)
        terminal.print_front(read_run_results(study, run_directory.models_directory))
        train_arguments = build_train_arguments(storage, space=custom_space)
        print_next_command(run_directory, study, train_arguments=train_arguments)
