"""`probenas measure`."""

from pathlib import Path

import click

from optuna_probenas.cli.existing_run import build_train_arguments, open_run
from optuna_probenas.cli.imports import prepare_imports
from optuna_probenas.cli.next_command import print_next_command
from optuna_probenas.cli.options import common
from optuna_probenas.cli.options.storage import STORAGE_OPTIONS, StorageOptions
from optuna_probenas.cli.options.target import TargetOptions, create_target_options


@click.command("measure")
@common.RUN_ARGUMENT
@common.CUSTOM_SPACE
@STORAGE_OPTIONS
@create_target_options(
    follows_search=True,
    precision_help="Data type of the untrained models. Trained models keep theirs."
    "  [default: the search's]",
)
def measure_latency(
    *, run_path: Path, custom_space: str | None, storage: StorageOptions, target: TargetOptions
) -> None:
    """Benchmark the latency of a run's models on another target.

    Measures the Pareto front and the trained models, and writes the results to RUN/measurements.
    The study is not changed.
    """
    with prepare_imports():
        from optuna_probenas.optimization.target_benchmark import benchmark_on_target
        from optuna_probenas.optimization.targets import create_search_target
        from optuna_probenas.report import terminal
        from optuna_probenas.report.progress_bars import open_progress_bars
        from optuna_probenas.report.run_report import write_report
        from optuna_probenas.storage.study_record import read_study_record
    with open_run(run_path, storage, custom_space=custom_space) as (run_directory, study):
        overrides = target.get_overrides()
        overrides.setdefault("precision", read_study_record(study).target.precision)
        with open_progress_bars() as progress:
            path, record = benchmark_on_target(
                study, create_search_target(study, overrides), run_directory, progress=progress
            )
        terminal.print_benchmark(record, path)
        write_report(study, run_directory)
        terminal.print_report_path(run_directory.report_path)
        train_arguments = build_train_arguments(storage, space=custom_space, target=target)
        print_next_command(run_directory, study, train_arguments=train_arguments)
