"""The stored metrics of a detector, and how they are presented."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, override

from pydantic import Field

from optuna_probenas.runtime.constants import DETECT
from optuna_probenas.schemas.base import Record
from optuna_probenas.tasks.dense.descriptor import (
    MIN_RECALL,
    DenseTaskDescriptor,
    build_ranked_class_table,
)
from optuna_probenas.tasks.descriptor import TaskFields
from optuna_probenas.tasks.detection.presenter import BoxPresenter
from optuna_probenas.tasks.summaries import MetricSummary, MetricValue, Table, format_percentage

if TYPE_CHECKING:
    from optuna_probenas.data.samples import Sample
    from optuna_probenas.tasks.base import Task


class ClassDetectionRecord(Record):
    """The test metrics of one class. A metric is None where its denominator is zero."""

    object_count: Annotated[int, Field(alias="objects")]
    ap50: float | None
    ap: float | None
    ap50_interval: Annotated[tuple[float, float] | None, Field(alias="interval")]
    recall: float | None
    precision: float | None


class DetectionMetricsRecord(Record):
    """The test metrics of a detector in model.json. Intervals are 95% confidence intervals.

    Attributes:
        threshold: The lowest score that the bundle outputs. Recall and precision apply it.
    """

    map50: float
    map50_interval: tuple[float, float]
    map: float
    map_interval: tuple[float, float]
    threshold: float
    by_class: list[ClassDetectionRecord]


class DetectionDescriptor(DenseTaskDescriptor):
    """Describes the object detection task."""

    name = DETECT
    metrics_record_class = DetectionMetricsRecord
    target_presenter = BoxPresenter()
    primary_metric = "map50"
    primary_metric_label = "mAP50"
    selection_metric_label = "mean of mAP50 and mAP"
    chance_baseline = "chance"
    predict_arguments = ("--draw", "drawn")

    @override
    def load_task_class(self) -> type[Task]:
        from optuna_probenas.tasks.detection.task import Detection

        return Detection

    @override
    def summarize_metrics(self, fields: TaskFields) -> MetricSummary:
        metrics = DetectionMetricsRecord.from_dict(fields)
        map50 = MetricValue(label="mAP50", value=metrics.map50, interval=metrics.map50_interval)
        mean_ap = MetricValue(label="mAP", value=metrics.map, interval=metrics.map_interval)
        note = f"The score threshold is {metrics.threshold:g}, tuned on the validation set."
        return MetricSummary(
            headline=map50,
            secondary=(mean_ap,),
            text=f"{map50.format_inline()} and mAP {mean_ap.format_value()}",
            notes=(note,),
        )

    @override
    def describe_empty_output(self, fields: TaskFields) -> str | None:
        metrics = DetectionMetricsRecord.from_dict(fields)
        object_count = sum(record.object_count for record in metrics.by_class)
        detected_count = round(
            sum(record.object_count * (record.recall or 0) for record in metrics.by_class)
        )
        if detected_count >= MIN_RECALL * object_count:
            return None
        return (
            f"detects {detected_count:,} of {object_count:,} test objects at its score threshold"
            f" of {metrics.threshold:g}"
        )

    @override
    def build_per_class_table(self, labels: Sequence[str], fields: TaskFields) -> Table:
        records = DetectionMetricsRecord.from_dict(fields).by_class
        rows = [
            [
                label,
                f"{record.object_count:,}",
                format_percentage(record.ap50, record.ap50_interval),
                format_percentage(record.ap),
                format_percentage(record.recall),
                format_percentage(record.precision),
            ]
            for label, record in zip(labels, records, strict=True)
        ]
        header = ["Class", "Objects", "AP50 (95% CI)", "AP", "Recall", "Precision"]
        return build_ranked_class_table(header, rows, [record.ap50 for record in records])

    @override
    def explain_per_class_table(self, fields: TaskFields) -> str:
        threshold = DetectionMetricsRecord.from_dict(fields).threshold
        return (
            "AP50 is the average precision at an IoU threshold of 0.5, and AP is its mean over the"
            " thresholds from 0.5 to 0.95. Recall is the fraction of objects that are detected, and"
            " precision the fraction of detections that are correct, both at a score threshold of"
            f" {threshold:g}."
        )

    @override
    def describe_targets(self, samples: Sequence[Sample]) -> str:
        box_counts = [len(sample.target.get_class_ids()) for sample in samples]
        text = f", with {sum(box_counts):,} boxes"
        if empty_count := box_counts.count(0):
            return f" ({empty_count:,} without objects){text}"
        return text


DESCRIPTOR = DetectionDescriptor()
