"""`probenas dashboard`."""

import contextlib
from pathlib import Path

import click

from optuna_probenas.cli.existing_run import build_train_arguments, open_run
from optuna_probenas.cli.imports import prepare_imports
from optuna_probenas.cli.next_command import print_next_command
from optuna_probenas.cli.options import common
from optuna_probenas.cli.options.storage import STORAGE_OPTIONS, StorageOptions


@click.command("dashboard")
@common.RUN_ARGUMENT
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    default=8080,
    help="TCP port on 127.0.0.1. With 0, a free port is chosen.",
)
@STORAGE_OPTIONS
def serve_dashboard(*, run_path: Path, port: int, storage: StorageOptions) -> None:
    """Serve the study in optuna-dashboard, on localhost only."""
    with prepare_imports():
        from optuna_probenas.report.dashboard import HOST, create_dashboard_server
    with open_run(run_path, storage) as (run_directory, study):
        study_storage = run_directory.open_storage()
        study_id = study_storage.get_study_id_from_name(study.study_name)
        with create_dashboard_server(study_storage, run_directory.models_directory, port) as server:
            url = f"http://{HOST}:{server.server_port}/dashboard/studies/{study_id}"
            with contextlib.suppress(KeyboardInterrupt):
                click.echo(f"Dashboard: {url}  (press Ctrl-C to stop)")
                server.serve_forever()
        print_next_command(run_directory, study, train_arguments=build_train_arguments(storage))
