"""The stored metrics of a classifier, and how they are presented."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, override

from optuna_probenas.runtime.constants import CLASSIFY
from optuna_probenas.schemas.base import Record
from optuna_probenas.schemas.images import ClassPrediction, ImagePrediction
from optuna_probenas.tasks.classification.error_report import (
    build_error_summary,
    sort_errors_by_confidence,
)
from optuna_probenas.tasks.classification.presenter import ClassLabelPresenter
from optuna_probenas.tasks.descriptor import TaskDescriptor, TaskFields
from optuna_probenas.tasks.summaries import (
    MAX_GALLERY_SIZE,
    ErrorSummary,
    MetricSummary,
    MetricValue,
)

if TYPE_CHECKING:
    from optuna_probenas.data.dataset import ImageDataset
    from optuna_probenas.data.samples import UsedImageHashes
    from optuna_probenas.data.splits import Splits
    from optuna_probenas.tasks.base import Task
    from optuna_probenas.utils.progress import ProgressCallback

# Above this ratio of the largest to the smallest test class, accuracy hides the rare classes.
MAX_CLASS_SIZE_RATIO = 1.5


class ClassificationMetricsRecord(Record):
    """The test metrics of a classifier in model.json. Intervals are 95% confidence intervals.

    Attributes:
        balanced_accuracy_interval: Absent in bundles of early releases.
        confusion: Image counts by true class (rows) and predicted class (columns).
    """

    accuracy: float
    accuracy_interval: tuple[float, float]
    balanced_accuracy: float
    balanced_accuracy_interval: tuple[float, float] | None = None
    confusion: list[list[int]]

    @property
    def is_imbalanced(self) -> bool:
        """Whether the classes of the test set differ considerably in size."""
        class_sizes = [sum(row) for row in self.confusion if any(row)]
        return max(class_sizes) > MAX_CLASS_SIZE_RATIO * min(class_sizes)


class ClassificationDescriptor(TaskDescriptor):
    """Describes the classification task."""

    name = CLASSIFY
    metrics_record_class = ClassificationMetricsRecord
    target_presenter = ClassLabelPresenter()
    primary_metric = "accuracy"
    primary_metric_label = "Accuracy"
    selection_metric_label = "balanced accuracy"
    has_validation_loss = True

    @override
    def load_task_class(self) -> type[Task]:
        from optuna_probenas.tasks.classification.task import Classification

        return Classification

    @override
    def split_dataset(
        self,
        dataset: ImageDataset,
        *,
        seed: int,
        used_hashes: UsedImageHashes,
        progress: ProgressCallback,
    ) -> Splits:
        # `probenas report` does not pay for these imports.
        from optuna_probenas.data.splitting import split_dataset
        from optuna_probenas.tasks.classification.datasets import validate_training_labels

        labels = validate_training_labels(dataset)
        return split_dataset(dataset, labels, seed=seed, used_hashes=used_hashes, progress=progress)

    @override
    def summarize_metrics(self, fields: TaskFields) -> MetricSummary:
        metrics = ClassificationMetricsRecord.from_dict(fields)
        headline = MetricValue(
            label="Accuracy", value=metrics.accuracy, interval=metrics.accuracy_interval
        )
        secondary: tuple[MetricValue, ...] = ()
        if metrics.is_imbalanced and metrics.balanced_accuracy_interval is not None:
            secondary = (headline,)
            headline = MetricValue(
                label="Balanced accuracy",
                value=metrics.balanced_accuracy,
                interval=metrics.balanced_accuracy_interval,
            )
        return MetricSummary(
            headline=headline,
            secondary=secondary,
            text=headline.format_inline(),
            confusion_matrix=metrics.confusion,
        )

    @override
    def summarize_errors(
        self, predictions: Sequence[ImagePrediction], *, labels: Sequence[str], fields: TaskFields
    ) -> ErrorSummary:
        return build_error_summary(list(map(ClassPrediction.from_record, predictions)))

    @override
    def select_worst_predictions(
        self, predictions: Sequence[ImagePrediction]
    ) -> list[ClassPrediction]:
        errors = sort_errors_by_confidence(map(ClassPrediction.from_record, predictions))
        return errors[:MAX_GALLERY_SIZE]

    @override
    def score_prediction(self, prediction: ImagePrediction) -> float:
        record = ClassPrediction.from_record(prediction)
        return 1.0 if record.predicted == record.label else 0.0

    @override
    def describe_wins(self, names: tuple[str, str], win_counts: tuple[int, int]) -> str:
        return (
            f"Only the {names[0]} is correct on {win_counts[0]:,} images, and only the {names[1]}"
            f" on {win_counts[1]:,}."
        )


DESCRIPTOR = ClassificationDescriptor()
