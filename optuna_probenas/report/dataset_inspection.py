"""What `probenas inspect` prints."""

from collections.abc import Sequence

from optuna_probenas.pipeline.dataset_inspection import DatasetInspection
from optuna_probenas.report.terminal_table import print_table
from optuna_probenas.tasks.registry import TASK_DESCRIPTIONS, get_task_descriptor
from optuna_probenas.tasks.summaries import Table

MAX_LISTED_PATH_COUNT = 4


def print_dataset_inspection(inspection: DatasetInspection) -> None:
    """Print the format, the task, the splits and the count of each class in each split."""
    print(f"Format: {inspection.format_name}{_describe_sources(inspection.source_paths)}.")
    print(f"Task: {inspection.task} ({TASK_DESCRIPTIONS[inspection.task]}).")
    print(inspection.summary)
    print(f"\n{get_task_descriptor(inspection.task).target_presenter.count_description}:", end="")
    table = _build_class_table(inspection)
    print_table(table, table.rows)
    warning_count = len(inspection.warnings)
    print(f"Warnings: {warning_count:,}, printed above." if warning_count else "Warnings: none.")


def _describe_sources(paths: Sequence[str]) -> str:
    if not paths:
        return ""
    text = ", from " + ", ".join(map(repr, paths[:MAX_LISTED_PATH_COUNT]))
    if len(paths) > MAX_LISTED_PATH_COUNT:
        text += f" and {len(paths) - MAX_LISTED_PATH_COUNT:,} more"
    return text


def _build_class_table(inspection: DatasetInspection) -> Table:
    counts_by_split = inspection.class_counts
    rows = [
        [name, str(class_id), *(f"{counts[class_id]:,}" for counts in counts_by_split.values())]
        for class_id, name in enumerate(inspection.class_names)
    ]
    header = ["Class", "Index", *map(str.capitalize, counts_by_split)]
    return Table(name="classes", header=header, rows=rows, has_row_names=True)
