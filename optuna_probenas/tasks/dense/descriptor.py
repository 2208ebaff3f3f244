"""What the dense tasks share: splitting, per-class metrics and the report of the worst images."""

from __future__ import annotations

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, override

from optuna_probenas.runtime.drawing import get_class_color
from optuna_probenas.schemas.images import ImagePrediction, ImageScore
from optuna_probenas.tasks.dense.recipes import DenseFineTuningRecipe, DenseRecipe
from optuna_probenas.tasks.descriptor import TaskDescriptor, TaskFields
from optuna_probenas.tasks.summaries import (
    MAX_LISTED_CLASSES,
    CaptionLine,
    ErrorSection,
    ErrorSummary,
    Gallery,
    GalleryItem,
    LegendEntry,
    Table,
)

if TYPE_CHECKING:
    from optuna_probenas.data.dataset import ImageDataset
    from optuna_probenas.data.samples import UsedImageHashes
    from optuna_probenas.data.splits import Splits
    from optuna_probenas.utils.progress import ProgressCallback

MAX_DRAWN_IMAGES = 12
MAX_TERMINAL_IMAGES = 5
# A lower recall counts as none: a few objects or pixels are also found by chance.
MIN_RECALL = 0.05


class DenseTaskDescriptor(TaskDescriptor):
    """Describes a task whose predictions are drawn on the image, and stored as an `ImageScore`."""

    recipe_class = DenseRecipe
    fine_tuning_recipe_class = DenseFineTuningRecipe
    thumbnail_side = 520
    draws_predictions = True

    @override
    def split_dataset(
        self,
        dataset: ImageDataset,
        *,
        seed: int,
        used_hashes: UsedImageHashes,
        progress: ProgressCallback,
    ) -> Splits:
        # `probenas report` does not pay for the import.
        from optuna_probenas.data.splitting import split_dataset

        # All annotated images are in one stratum, so its properties hold for every class.
        strata = list(dataset.images_by_label)
        splits = split_dataset(
            dataset, strata, seed=seed, used_hashes=used_hashes, progress=progress
        )
        labels = dataset.load_annotations(progress).labels
        single_cluster_labels = labels if splits.single_cluster_labels else []
        return dataclasses.replace(
            splits, labels=labels, single_cluster_labels=single_cluster_labels
        )

    @abstractmethod
    def build_per_class_table(self, labels: Sequence[str], fields: TaskFields) -> Table:
        """Tabulate the metrics of each class with `build_ranked_class_table`."""

    @abstractmethod
    def explain_per_class_table(self, fields: TaskFields) -> str:
        """Define the columns of `build_per_class_table`."""

    @override
    def summarize_errors(
        self, predictions: Sequence[ImagePrediction], *, labels: Sequence[str], fields: TaskFields
    ) -> ErrorSummary:
        table = self.build_per_class_table(labels, fields)
        per_class_section = ErrorSection(
            title="Per-class metrics",
            note=f"{self.explain_per_class_table(fields)} The lowest-scoring class is first.",
            table=table,
        )
        worst = self.select_worst_predictions(predictions)
        image_section = _build_image_section(worst, labels, image_count=len(predictions))
        image_lines = [f"  {score.file!r}: {score.note}." for score in worst[:MAX_TERMINAL_IMAGES]]
        return ErrorSummary(
            sections=(per_class_section, image_section),
            per_class_table=table,
            terminal_lines=(f"{image_section.title}:", *image_lines) if worst else (),
        )

    @override
    def select_worst_predictions(self, predictions: Sequence[ImagePrediction]) -> list[ImageScore]:
        scores = map(ImageScore.from_record, predictions)
        imperfect = [score for score in scores if score.selection_metric < 1]
        return sorted(imperfect, key=lambda score: score.selection_metric)[:MAX_DRAWN_IMAGES]

    @override
    def score_prediction(self, prediction: ImagePrediction) -> float:
        return ImageScore.from_record(prediction).selection_metric


def build_ranked_class_table(
    header: list[str], rows: Sequence[list[str]], scores: Sequence[float | None]
) -> Table:
    """Build a per-class table with the lowest score first.

    Args:
        header: The column titles.
        rows: The cells of each class, starting with its name.
        scores: The score of each class, or None if the test set lacks the class.
    """
    sort_keys = [math.inf if score is None else score for score in scores]
    order = sorted(range(len(rows)), key=lambda index: sort_keys[index])
    ranked_rows = [rows[index] for index in order[:MAX_LISTED_CLASSES]]
    return Table(name="classes", header=header, rows=ranked_rows, has_row_names=True)


def _build_image_section(
    worst: Sequence[ImageScore], labels: Sequence[str], *, image_count: int
) -> ErrorSection:
    title = "Lowest-scoring images"
    if not worst:
        return ErrorSection(title=title, note=f"None of the {image_count:,} images has an error.")
    legend = tuple(
        LegendEntry(label=label, color=f"#{bytes(get_class_color(class_id)).hex()}")
        for class_id, label in enumerate(labels[:MAX_LISTED_CLASSES])
    )
    items = tuple(
        GalleryItem(
            image_hash=score.image_hash, file=score.file, caption=(CaptionLine(prefix=score.note),)
        )
        for score in worst
    )
    return ErrorSection(
        title=title,
        note="White lines are the ground truth. Colors are the predictions:",
        legend=legend,
        gallery=Gallery(name="worst", items=items, has_large_images=True),
    )
