"""`probenas train`."""

from pathlib import Path

import click

from optuna_probenas.cli.existing_run import build_train_arguments, open_run
from optuna_probenas.cli.imports import prepare_imports
from optuna_probenas.cli.next_command import print_next_command
from optuna_probenas.cli.options import common
from optuna_probenas.cli.options.compute import COMPUTE_OPTIONS, ComputeOptions
from optuna_probenas.cli.options.finalists import FINALIST_OPTIONS, FinalistOptions
from optuna_probenas.cli.options.storage import STORAGE_OPTIONS, StorageOptions
from optuna_probenas.cli.options.target import TargetOptions, create_target_options
from optuna_probenas.utils import process


@click.command("train")
@common.RUN_ARGUMENT
@common.LABELED_DATA
@click.option(
    "--trial",
    "trial_numbers",
    type=click.IntRange(min=0),
    metavar="N",
    multiple=True,
    help="Train this trial instead of selecting finalists. Can be repeated.",
)
@common.create_limit_options()
@FINALIST_OPTIONS
@common.TEACHER
@common.INPUT_KIND
@common.CUSTOM_SPACE
@STORAGE_OPTIONS
@create_target_options(
    follows_search=True,
    precision_help="Data type of the exported models."
    "  [default: selected per model, by accuracy and cost]",
)
@COMPUTE_OPTIONS
def train_finalists(
    *,
    run_path: Path,
    data: str,
    trial_numbers: tuple[int, ...],
    limits: dict[str, float],
    finalists: FinalistOptions,
    teacher: str,
    input_kind: str | None,
    custom_space: str | None,
    storage: StorageOptions,
    target: TargetOptions,
    compute: ComputeOptions,
) -> int:
    """Train the best architectures of a search.

    Each trained model becomes a bundle: a directory in RUN/models with model.onnx, its metadata
    and predict.py. A --max-* option replaces the search's constraint on that metric.

    Exits with status 1 if the best model violates a constraint, is undertrained, finds
    nothing or is no better than chance.
    """
    with prepare_imports():
        from optuna_probenas.api.train import train
        from optuna_probenas.optimization.targets import create_search_target
        from optuna_probenas.report import terminal
        from optuna_probenas.report.pages import validate_report_replaceable
        from optuna_probenas.report.run_report import write_report
        from optuna_probenas.report.run_results import read_run_results
        from optuna_probenas.storage.bundles import describe_problem
        from optuna_probenas.storage.finalists import require_model_metadata
        from optuna_probenas.storage.study_attributes import write_dataset_name
    process.tune_process_for_training()
    with open_run(run_path, storage, custom_space=custom_space) as (run_directory, study):
        validate_report_replaceable(run_directory.report_path)
        overrides = target.get_overrides()
        # `--precision` alone does not say that this machine is the target device.
        has_target = bool(overrides.keys() - {"precision"})
        bundles = train(
            study,
            data,
            run_directory.models_directory,
            trial=trial_numbers,
            limits=limits,
            front_size=finalists.front_size,
            top=finalists.n_finalists,
            select=finalists.selection_rule,
            epochs=finalists.epochs,
            teacher=teacher,
            target=create_search_target(study, overrides) if has_target else None,
            precision=target.precision,
            input=input_kind,
            workers=compute.n_workers,
            device=compute.device,
            seed=compute.seed,
        )
        write_dataset_name(study, data)
        run = read_run_results(study, run_directory.models_directory)
        terminal.print_training_summary(run, run_directory.models_directory)
        write_report(study, run_directory)
    terminal.print_report_path(run_directory.report_path)
    train_arguments = build_train_arguments(
        storage, space=custom_space, target=target, device=compute.device
    )
    print_next_command(run_directory, study, data=data, train_arguments=train_arguments)
    return 1 if describe_problem(require_model_metadata(bundles[0])) else 0
