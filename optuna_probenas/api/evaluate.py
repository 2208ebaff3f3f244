"""`pn.evaluate`: evaluation of a trained model on labeled images."""

import os
from pathlib import Path

from optuna_probenas.data.source import DataSource
from optuna_probenas.evaluation.evaluate import evaluate_bundles
from optuna_probenas.evaluation.result import Evaluation
from optuna_probenas.report.evaluation_report import write_evaluation_report
from optuna_probenas.report.pages import validate_evaluation_report_replaceable
from optuna_probenas.report.progress_bars import open_progress_bars


def evaluate(
    bundle: str | os.PathLike[str],
    data: DataSource,
    *,
    against: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    photos: bool = True,
    show_progress_bar: bool = True,
) -> Evaluation:
    """Evaluate the ONNX model of a bundle on labeled images.

    Images from the model's training and validation sets are excluded, and so are their
    near-duplicates.

    Example:
        >>> result = pn.evaluate("runs/first/models/trial-17", "new_images/")
        >>> result.accuracy, result.accuracy_interval

    Args:
        bundle: The directory of a trained model.
        data: Labeled images: a directory, a pair of images and labels, or a PyTorch `Dataset`. All
            of its splits are used, and it need not have every class.
        against: A second bundle to evaluate on the same images. A sign test compares the two.
        report: The path of an HTML error analysis to write.
        photos: Whether that report embeds thumbnails of the images.
        show_progress_bar: Whether to show progress bars on stderr.

    Returns:
        The task's metrics with their 95% confidence intervals, and the prediction for each image.

    Raises:
        ProbeNASError: If a bundle cannot be loaded, if `data` has no image to evaluate or has a
            class that the model lacks, or if `report` is a file of another kind.
    """
    report_path = None if report is None else Path(report).expanduser()
    if report_path is not None:
        validate_evaluation_report_replaceable(report_path)
    with open_progress_bars(enabled=show_progress_bar) as progress:
        output = evaluate_bundles(
            Path(bundle).expanduser(),
            data,
            against=None if against is None else Path(against).expanduser(),
            with_thumbnails=report_path is not None and photos,
            progress=progress,
        )
    if report_path is not None:
        write_evaluation_report(
            report_path,
            output.evaluation,
            dataset_name=output.dataset_name,
            thumbnails=output.thumbnails,
        )
    return output.evaluation
