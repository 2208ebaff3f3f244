"""Presentation of the result of `evaluate`."""

from collections.abc import Mapping
from pathlib import Path

from optuna_probenas.evaluation.result import Evaluation
from optuna_probenas.report.pages import EVALUATION_TEMPLATE, write_page
from optuna_probenas.report.shell import find_path_in_home
from optuna_probenas.tasks.registry import get_task_descriptor
from optuna_probenas.tasks.summaries import ErrorSummary


def describe_evaluation(evaluation: Evaluation, *, hide_home: bool = False) -> list[str]:
    """Return one line with the metrics of each bundle, followed by their comparison.

    Args:
        evaluation: The result to describe.
        hide_home: Whether to write the home directory in a bundle's path as "~".
    """
    lines = [_describe_metrics(evaluation, hide_home=hide_home)]
    if evaluation.other is not None:
        lines.append(_describe_metrics(evaluation.other, hide_home=hide_home))
    if evaluation.comparison:
        lines.append(evaluation.comparison)
    return lines


def summarize_evaluation_errors(evaluation: Evaluation) -> ErrorSummary:
    """Return the error analysis of the first bundle, as its task presents it."""
    return get_task_descriptor(evaluation.task).summarize_errors(
        evaluation.answers, labels=evaluation.labels, fields=evaluation.metrics
    )


def write_evaluation_report(
    path: Path, evaluation: Evaluation, *, dataset_name: str, thumbnails: Mapping[str, bytes]
) -> None:
    """Write a self-contained HTML page with the metrics and the error analysis.

    Args:
        path: The file to write.
        evaluation: The result to present.
        dataset_name: The name or path of the evaluated dataset. The title has its last part.
        thumbnails: JPEG files by image hash. An image without one is only named.
    """
    context = {
        "dataset_name": Path(dataset_name).name or dataset_name,
        "summary_lines": describe_evaluation(evaluation, hide_home=True),
        "has_other_bundle": evaluation.other is not None,
        "errors": summarize_evaluation_errors(evaluation),
        "thumbnails": thumbnails,
    }
    write_page(path, EVALUATION_TEMPLATE, context)


def _describe_metrics(evaluation: Evaluation, *, hide_home: bool) -> str:
    summary = get_task_descriptor(evaluation.task).summarize_metrics(evaluation.metrics)
    bundle = Path(evaluation.bundle)
    if hide_home and (relative_path := find_path_in_home(bundle)):
        bundle = "~" / relative_path
    return f"{bundle}: {summary.text} on {len(evaluation.answers):,} images."
