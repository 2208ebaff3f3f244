"""Heatmaps for the report. They are HTML tables, not figures, so a class name is only ever text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optuna_probenas.runtime.drawing import abbreviate_labels
from optuna_probenas.storage.results import StudyResults

MAX_COLUMN_TITLE_LENGTH = 24
# Column titles by the stored name of the probing task's signal.
PROBING_TASK_TITLES = {
    "jigsaw": "jigsaw",
    "inpainting": "inpainting",
    "rotation": "rotation",
    "colour_shape": "color and shape",
    "motion": "motion",
    "memorisation": "memorization",
}


@dataclass(frozen=True, kw_only=True)
class HeatmapCell:
    """The text of a cell, and the intensity of its background from 0 to 1."""

    text: str
    intensity: float


@dataclass(frozen=True, kw_only=True)
class Heatmap:
    """A table with shaded cells.

    Attributes:
        row_axis_title: What the rows are, shown above their titles.
        row_titles: One title per row of `cells`.
        column_titles: One title per column of `cells`.
        cells: The cells, row by row.
    """

    row_axis_title: str
    row_titles: list[str]
    column_titles: list[str]
    cells: list[list[HeatmapCell]]


def build_probing_heatmap(results: StudyResults) -> Heatmap | None:
    """Show the probing-task signals of the Pareto front, shaded by rank among feasible trials.

    Returns:
        None if the estimator does not use the probing tasks.
    """
    feasible_signals = [trial.measurements.signals or {} for trial in results.feasible]
    if not feasible_signals or not PROBING_TASK_TITLES.keys() <= feasible_signals[0].keys():
        return None
    values_by_task = {
        task: np.array([signals[task] for signals in feasible_signals])
        for task in PROBING_TASK_TITLES
    }

    def build_cell(task: str, value: float) -> HeatmapCell:
        quantile = float((values_by_task[task] < value).mean())
        return HeatmapCell(text=f"{value:.2f}", intensity=quantile)

    front_signals = [trial.measurements.signals or {} for trial in results.front]
    return Heatmap(
        row_axis_title="Trial",
        row_titles=[str(trial.number) for trial in results.front],
        column_titles=list(PROBING_TASK_TITLES.values()),
        cells=[
            [build_cell(task, signals[task]) for task in PROBING_TASK_TITLES]
            for signals in front_signals
        ],
    )


def build_confusion_heatmap(
    confusion_matrix: Sequence[Sequence[int]], labels: Sequence[str], *, max_class_count: int
) -> Heatmap:
    """Show a confusion matrix, shaded by the fraction of each row.

    Args:
        confusion_matrix: Image counts by true class (rows) and predicted class (columns).
        labels: The class names.
        max_class_count: How many classes to show. Those involved in the most errors are kept.
    """
    counts = np.array(confusion_matrix)
    error_counts = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    class_ids = sorted(np.argsort(-error_counts, kind="stable")[:max_class_count])
    fractions = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    short_labels = abbreviate_labels(labels, MAX_COLUMN_TITLE_LENGTH)
    cells = [
        [
            HeatmapCell(text=str(counts[row, column]), intensity=fractions[row, column])
            for column in class_ids
        ]
        for row in class_ids
    ]
    return Heatmap(
        row_axis_title="True class",
        row_titles=[labels[class_id] for class_id in class_ids],
        column_titles=[short_labels[class_id] for class_id in class_ids],
        cells=cells,
    )
