"""`probenas inspect`."""

import contextlib
import gc
import json
import sys
from pathlib import Path

import click

from optuna_probenas.cli.imports import prepare_imports
from optuna_probenas.cli.options import common
from optuna_probenas.cli.parameter_types import DIRECTORY, SEED

# At the default threshold, collections traverse the records of 100,000 images for seconds.
GC_ALLOCATION_THRESHOLD = 100_000


@click.command("inspect")
@common.LABELED_DATA
@common.TASK
@click.option(
    "--json",
    "prints_json",
    is_flag=True,
    help="Print one JSON document with the split and the target of every image.",
)
@click.option(
    "--draw",
    "preview_directory",
    type=DIRECTORY,
    help="Write previews of up to 100 images with their annotations to this directory.",
)
@click.option("--seed", type=SEED, metavar="N", default=0, help="Random seed of the data split.")
def inspect_dataset(
    *, data: str, task: str | None, prints_json: bool, preview_directory: Path | None, seed: int
) -> None:
    """Show how `run` would read and split a dataset.

    Prints the format, the task and the count of each class in each split. Nothing is searched,
    trained or downloaded.
    """
    with prepare_imports():
        from optuna_probenas.api.inspect import inspect
        from optuna_probenas.report.dataset_inspection import print_dataset_inspection
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    with contextlib.redirect_stdout(sys.stderr):
        inspection = inspect(data, task=task, draw=preview_directory, seed=seed)
    if prints_json:
        click.echo(json.dumps(inspection.to_dict()))
    else:
        print_dataset_inspection(inspection)
    if preview_directory is not None:
        message = f"Previews: {len(inspection.preview_paths)} images in {preview_directory}"
        click.echo(message, err=prints_json)
    elif not prints_json:
        click.echo("To see the annotations on the images, add: --draw DIRECTORY")
