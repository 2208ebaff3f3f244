"""`probenas evaluate`."""

from pathlib import Path

import click

from optuna_probenas.cli.imports import prepare_imports
from optuna_probenas.cli.options import common
from optuna_probenas.cli.parameter_types import DIRECTORY


@click.command("evaluate")
@click.argument("bundle", type=DIRECTORY)
@common.LABELED_DATA
@click.option(
    "--against",
    "other_bundle",
    type=DIRECTORY,
    metavar="BUNDLE",
    help="A second bundle to evaluate on the same images. A sign test compares the two.",
)
@click.option(
    "--report",
    "report_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write an HTML error analysis to this file, such as errors.html.",
)
@common.THUMBNAILS
def evaluate_bundle(
    *,
    bundle: Path,
    data: str,
    other_bundle: Path | None,
    report_path: Path | None,
    include_thumbnails: bool,
) -> None:
    """Evaluate a trained model on labeled images.

    BUNDLE is the directory of a trained model, such as RUN/models/trial-17. Images from its
    training and validation sets are excluded, and so are their near-duplicates.
    """
    with prepare_imports():
        from optuna_probenas.api.evaluate import evaluate
        from optuna_probenas.report import terminal
    evaluation = evaluate(
        bundle, data, against=other_bundle, report=report_path, photos=include_thumbnails
    )
    terminal.print_evaluation(evaluation)
    if report_path is None:
        click.echo("For an error analysis with images, add: --report errors.html")
    else:
        terminal.print_report_path(report_path)
