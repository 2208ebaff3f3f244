"""Text that describes a dataset and its splits. This module loads no PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from optuna_probenas.data.samples import count_classes, describe_scene_count
from optuna_probenas.runtime.constants import FULL_INTENSITY_RANGE
from optuna_probenas.schemas.model_metadata import SplitSummary

if TYPE_CHECKING:
    from optuna_probenas.data.samples import Sample
    from optuna_probenas.data.splits import Splits
    from optuna_probenas.tasks.descriptor import TaskDescriptor

MAX_LISTED_CLASS_COUNTS = 12
MAX_LISTED_LABELS = 10


def describe_dataset(splits: Splits, descriptor: TaskDescriptor) -> str:
    """Describe the classes and the splits of a dataset, in one line per topic."""
    samples = [*splits.training, *splits.validation, *splits.test]
    targets = descriptor.describe_targets(samples)
    classes = _describe_classes(samples, splits.labels)
    lines = [
        f"Images: {len(samples):,}{targets} in {classes}.",
        f"Split: {len(splits.training):,} training, {len(splits.validation):,} validation and"
        f" {len(splits.test):,} test images ({splits.test_source}).",
    ]
    if splits.gap_count:
        lines.append(
            f"Excluded {splits.gap_count:,} video frames or tiles, as a gap between the splits."
        )
    if splits.unlabeled:
        lines.append(f"Unlabeled images: {len(splits.unlabeled):,}, used for distillation.")
    lines += describe_test_set_caveats(splits.to_record())
    if splits.intensity_range != FULL_INTENSITY_RANGE:
        black, white = splits.intensity_range
        lines.append(f"More than 8 bits per pixel: {black:g} is black and {white:g} is white.")
    return "\n".join(lines)


def describe_test_set_caveats(summary: SplitSummary) -> list[str]:
    """Describe what limits the validity of the test metrics, in one sentence per caveat."""
    test_count = summary.test_count
    caveats = []
    if summary.test_cluster_count is not None and summary.test_cluster_count < test_count:
        caveats.append(describe_scene_count(test_count, summary.test_cluster_count))
    if summary.leaked_test_count:
        caveats.append(
            f"{summary.leaked_test_count:,} of the {test_count:,} test images have a near-duplicate"
            " in the training set, which inflates the test metrics."
        )
    if summary.leaked_validation_count:
        caveats.append(
            f"{summary.leaked_validation_count:,} of the {summary.validation_count:,} validation"
            " images have a near-duplicate in the training set, which inflates the validation"
            " metrics."
        )
    if summary.shared_sequence_test_count:
        caveats.append(
            f"{summary.shared_sequence_test_count:,} of the {test_count:,} test images are from"
            " other parts of the videos or source images in the training set, so the metrics may"
            " be lower on new ones."
        )
    if summary.untested_labels:
        labels = _format_labels(summary.untested_labels)
        caveats.append(f"Trained but not tested, for lack of test images: {labels}.")
    if summary.single_cluster_labels:
        labels = _format_labels(summary.single_cluster_labels)
        caveats.append(
            f"Nearly all images of {labels} are near-duplicates of one scene, so the test metrics"
            " hold only for that scene."
        )
    return caveats


def _describe_classes(samples: Sequence[Sample], labels: Sequence[str]) -> str:
    """Return the number of classes, and the number of instances of the first ones."""
    counts = count_classes(samples)
    entries = [
        f"{label!r} {counts[class_id]:,}"
        for class_id, label in enumerate(labels[:MAX_LISTED_CLASS_COUNTS])
    ]
    other_counts = [counts[class_id] for class_id in range(MAX_LISTED_CLASS_COUNTS, len(labels))]
    if other_counts:
        entries.append(f"and {len(other_counts):,} more with at least {min(other_counts):,} each")
    noun = "classes" if len(labels) > 1 else "class"
    return f"{len(labels):,} {noun}: {', '.join(entries)}"


def _format_labels(labels: Sequence[str]) -> str:
    text = ", ".join(repr(label) for label in labels[:MAX_LISTED_LABELS])
    if len(labels) > MAX_LISTED_LABELS:
        text += f" and {len(labels) - MAX_LISTED_LABELS} more"
    return text
