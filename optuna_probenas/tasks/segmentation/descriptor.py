"""The stored metrics of a segmenter, and how they are presented."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, override

from pydantic import Field

from optuna_probenas.runtime.constants import SEGMENT
from optuna_probenas.schemas.base import Record
from optuna_probenas.tasks.dense.descriptor import (
    MIN_RECALL,
    DenseTaskDescriptor,
    build_ranked_class_table,
)
from optuna_probenas.tasks.descriptor import TaskFields
from optuna_probenas.tasks.segmentation.presenter import MaskPresenter
from optuna_probenas.tasks.summaries import MetricSummary, MetricValue, Table, format_percentage

if TYPE_CHECKING:
    from optuna_probenas.data.samples import Sample
    from optuna_probenas.tasks.base import Task


class ClassSegmentationRecord(Record):
    """The test metrics of one class. A metric is None where its denominator is zero."""

    image_count: Annotated[int, Field(alias="photos")]
    iou: float | None
    iou_interval: Annotated[tuple[float, float] | None, Field(alias="interval")]
    recall: float | None
    precision: float | None


class SegmentationMetricsRecord(Record):
    """The test metrics of a segmenter in model.json. Intervals are 95% confidence intervals."""

    miou: float
    miou_interval: tuple[float, float]
    by_class: list[ClassSegmentationRecord]


class SegmentationDescriptor(DenseTaskDescriptor):
    """Describes the semantic segmentation task."""

    name = SEGMENT
    metrics_record_class = SegmentationMetricsRecord
    target_presenter = MaskPresenter()
    primary_metric = "miou"
    primary_metric_label = "mIoU"
    selection_metric_label = "mIoU"
    predict_arguments = ("--out", "predicted", "--draw", "drawn")

    @override
    def load_task_class(self) -> type[Task]:
        from optuna_probenas.tasks.segmentation.task import Segmentation

        return Segmentation

    @override
    def summarize_metrics(self, fields: TaskFields) -> MetricSummary:
        metrics = SegmentationMetricsRecord.from_dict(fields)
        miou = MetricValue(label="mIoU", value=metrics.miou, interval=metrics.miou_interval)
        return MetricSummary(headline=miou, text=miou.format_inline())

    @override
    def describe_empty_output(self, fields: TaskFields) -> str | None:
        """Require two classes to be found, because any class may be the background."""
        records = SegmentationMetricsRecord.from_dict(fields).by_class
        recalls = sorted(record.recall for record in records if record.recall is not None)
        if len(recalls) < 2 or recalls[-2] >= MIN_RECALL:
            return None
        return f"finds no foreground: every class but one has a recall below {MIN_RECALL:.0%}"

    @override
    def build_per_class_table(self, labels: Sequence[str], fields: TaskFields) -> Table:
        records = SegmentationMetricsRecord.from_dict(fields).by_class
        rows = [
            [
                label,
                f"{record.image_count:,}",
                format_percentage(record.iou, record.iou_interval),
                format_percentage(record.recall),
                format_percentage(record.precision),
            ]
            for label, record in zip(labels, records, strict=True)
        ]
        header = ["Class", "Images", "IoU (95% CI)", "Recall", "Precision"]
        return build_ranked_class_table(header, rows, [record.iou for record in records])

    @override
    def explain_per_class_table(self, fields: TaskFields) -> str:
        return (
            "IoU is the intersection over union of a class's true and predicted pixels. Recall is"
            " the fraction of its true pixels that are predicted, and precision the fraction of"
            " its predicted pixels that are correct."
        )

    @override
    def describe_targets(self, samples: Sequence[Sample]) -> str:
        return ", with masks"


DESCRIPTOR = SegmentationDescriptor()
