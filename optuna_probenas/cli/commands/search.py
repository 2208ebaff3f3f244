"""`probenas search`."""

from pathlib import Path

import click

from optuna_probenas.cli.existing_run import build_train_arguments
from optuna_probenas.cli.imports import prepare_imports
from optuna_probenas.cli.new_search import prepare_search
from optuna_probenas.cli.next_command import print_train_command
from optuna_probenas.cli.options import common
from optuna_probenas.cli.options.compute import COMPUTE_OPTIONS, ComputeOptions
from optuna_probenas.cli.options.search import SearchOptions, create_search_options
from optuna_probenas.cli.options.storage import STORAGE_OPTIONS, StorageOptions
from optuna_probenas.cli.options.target import TargetOptions, create_target_options
from optuna_probenas.cli.parameter_types import DURATION, POSITIVE_INTEGER


@click.command("search")
@click.option(
    "--data",
    metavar="DIRECTORY",
    help="Images on which architectures are scored, with or without labels."
    "  [default: built-in sample images]",
)
@common.OUTPUT_DIRECTORY
@click.option(
    "--trials",
    "n_trials",
    type=POSITIVE_INTEGER,
    metavar="N",
    help="Total number of trials in the study, so the same command resumes."
    "  [default: 100, or as many as fit in --time]",
)
@click.option(
    "--time",
    "time_limit",
    type=DURATION,
    help="Time budget of the whole command, such as 90s, 20m or 1h. With --trials, the estimator's"
    " training steps are scaled to fit it.",
)
@create_search_options(default_space="cnn")
@STORAGE_OPTIONS
@create_target_options(
    follows_search=False, precision_help="Data type in which latency is measured.  [default: fp32]"
)
@COMPUTE_OPTIONS
def search_architectures(
    *,
    data: str | None,
    run_path: Path,
    n_trials: int | None,
    time_limit: float | None,
    search: SearchOptions,
    storage: StorageOptions,
    target: TargetOptions,
    compute: ComputeOptions,
) -> None:
    """Search for Pareto-optimal architectures, without training them.

    Each trial measures the cost of one architecture and computes its zero-cost score. The Pareto
    front is exported to RUN/front as untrained ONNX models, and RUN/report.html is written.
    """
    with prepare_search(
        run_path,
        data=data,
        n_trials=n_trials,
        time_limit=time_limit,
        search=search,
        storage=storage,
        target=target,
        compute=compute,
    ) as config:
        with prepare_imports():
            from optuna_probenas.api.search import execute_search
            from optuna_probenas.report import terminal
            from optuna_probenas.report.run_results import read_run_results
        study = execute_search(config)
        with config.run_directory.translate_errors():
            run = read_run_results(study, config.run_directory.models_directory)
        terminal.print_front(run)
        terminal.print_findings(run)
        terminal.print_report_path(config.run_directory.report_path)
    train_arguments = build_train_arguments(storage, space=search.space, target=target)
    print_train_command(config.run_directory, data=data, train_arguments=train_arguments)
