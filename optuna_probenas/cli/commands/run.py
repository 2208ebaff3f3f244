"""`probenas run`."""

from pathlib import Path

import click

from optuna_probenas.cli.existing_run import build_train_arguments
from optuna_probenas.cli.imports import prepare_imports
from optuna_probenas.cli.new_search import prepare_search
from optuna_probenas.cli.next_command import print_next_command
from optuna_probenas.cli.options import common
from optuna_probenas.cli.options.compute import COMPUTE_OPTIONS, ComputeOptions
from optuna_probenas.cli.options.finalists import FINALIST_OPTIONS, FinalistOptions
from optuna_probenas.cli.options.search import SearchOptions, create_search_options
from optuna_probenas.cli.options.storage import STORAGE_OPTIONS, StorageOptions
from optuna_probenas.cli.options.target import TargetOptions, create_target_options
from optuna_probenas.cli.parameter_types import DURATION, POSITIVE_INTEGER


@click.command("run")
@common.LABELED_DATA
@common.OUTPUT_DIRECTORY
@click.option(
    "--time",
    "time_limit",
    type=DURATION,
    default="10m",
    help="Time budget of the whole command, such as 90s, 20m or 1h.",
)
@click.option(
    "--trials",
    "n_trials",
    type=POSITIVE_INTEGER,
    metavar="N",
    help="Maximum number of trials.  [default: as many as fit in --time]",
)
@create_search_options(default_space="pretrained")
@FINALIST_OPTIONS
@STORAGE_OPTIONS
@create_target_options(
    follows_search=False,
    precision_help="Data type of the search and of the exported models."
    "  [default: search in fp32, and select per model]",
)
@COMPUTE_OPTIONS
def run_search_and_training(
    *,
    data: str,
    run_path: Path,
    time_limit: float,
    n_trials: int | None,
    search: SearchOptions,
    finalists: FinalistOptions,
    storage: StorageOptions,
    target: TargetOptions,
    compute: ComputeOptions,
) -> int:
    """Search and train a Pareto front within one time budget.

    Splits the dataset into training, validation and test sets, searches for architectures that
    satisfy the constraints, trains the best and several faster ones, and writes RUN/report.html.
    Each trained model becomes a bundle: a directory in RUN/models with model.onnx, its metadata
    and predict.py. RUN/models/front.json lists the non-dominated ones.

    Exits with status 1 if the best model violates a constraint, is undertrained, finds
    nothing or is no better than chance.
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
            from optuna_probenas.api.run import execute_run
            from optuna_probenas.pipeline.options import TrainingOptions
            from optuna_probenas.report import terminal
            from optuna_probenas.report.run_results import read_run_results
        options = TrainingOptions(
            n_finalists=finalists.n_finalists,
            front_size=finalists.front_size,
            selection_rule=finalists.selection_rule,
            epochs=finalists.epochs,
            precision=target.precision,
            time_limit=time_limit,
        )
        result = execute_run(config, options)
        run_directory = config.run_directory
        with run_directory.translate_errors():
            run = read_run_results(result.study, run_directory.models_directory)
        terminal.print_training_summary(run, run_directory.models_directory)
        terminal.print_report_path(run_directory.report_path)
    train_arguments = build_train_arguments(
        storage, space=search.space, target=target, device=compute.device
    )
    print_next_command(run_directory, result.study, data=data, train_arguments=train_arguments)
    return 1 if result.problem else 0
