"""The error analysis of a classifier: confusions, per-class metrics and confidence thresholds."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from optuna_probenas.schemas.images import ClassPrediction
from optuna_probenas.tasks.summaries import (
    MAX_LISTED_CLASSES,
    BulletList,
    ErrorSection,
    ErrorSummary,
    Table,
    build_class_gallery,
    format_percentage,
)

CONFIDENCE_THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
MAX_LISTED_CONFUSIONS = 5


def build_error_summary(predictions: Sequence[ClassPrediction]) -> ErrorSummary:
    """Build the error analysis from the prediction for each test image."""
    confusions = describe_confusions(predictions)
    per_class_table = build_per_class_table(predictions)
    threshold_table = build_threshold_table(predictions)
    per_class_section = ErrorSection(
        title="Per-class metrics",
        note=(
            "Recall is the fraction of a class's images that are classified correctly. Precision"
            " is the fraction of the predictions of a class that are correct. The class with the"
            " lowest recall is first."
        ),
        table=per_class_table,
    )
    threshold_section = ErrorSection(
        title="Confidence thresholds",
        note=(
            "Coverage and accuracy if only predictions with at least this probability are"
            " accepted, and the other images go to manual review."
        ),
        table=threshold_table,
    )
    return ErrorSummary(
        sections=(
            _build_misclassification_section(predictions, confusions),
            per_class_section,
            threshold_section,
        ),
        per_class_table=per_class_table,
        terminal_lines=confusions or ("No image was misclassified.",),
        terminal_tables=(threshold_table,),
    )


def sort_errors_by_confidence(predictions: Iterable[ClassPrediction]) -> list[ClassPrediction]:
    """Return the wrong predictions, in descending order of probability."""
    errors = [prediction for prediction in predictions if prediction.predicted != prediction.label]
    return sorted(errors, key=lambda error: error.probability or 0, reverse=True)


def describe_confusions(predictions: Sequence[ClassPrediction]) -> tuple[str, ...]:
    """Describe the most frequent pairs of a true and a wrongly predicted class."""
    class_sizes = Counter(prediction.label for prediction in predictions)
    errors = sort_errors_by_confidence(predictions)
    pair_counts = Counter((error.label, error.predicted) for error in errors)
    sentences = []
    for (label, predicted), count in pair_counts.most_common(MAX_LISTED_CONFUSIONS):
        verb = "was" if count == 1 else "were"
        sentences.append(
            f"{count:,} of {class_sizes[label]:,} images of {label!r} {verb} classified as"
            f" {predicted!r}."
        )
    return tuple(sentences)


def build_per_class_table(predictions: Sequence[ClassPrediction]) -> Table:
    """Tabulate the recall and the precision of each class, the lowest recall first."""
    true_counts = Counter(prediction.label for prediction in predictions)
    predicted_counts = Counter(prediction.predicted for prediction in predictions)
    correct_counts = Counter(
        prediction.label for prediction in predictions if prediction.label == prediction.predicted
    )

    def get_sort_key(label: str) -> tuple[float, str]:
        recall = correct_counts[label] / true_counts[label] if true_counts[label] else math.inf
        return recall, label

    labels = sorted(true_counts | predicted_counts, key=get_sort_key)
    rows = [
        [
            label,
            f"{true_counts[label]:,}",
            _format_ratio(correct_counts[label], true_counts[label]),
            _format_ratio(correct_counts[label], predicted_counts[label]),
        ]
        for label in labels[:MAX_LISTED_CLASSES]
    ]
    header = ["Class", "Images", "Recall", "Precision"]
    return Table(name="classes", header=header, rows=rows, has_row_names=True)


def build_threshold_table(predictions: Sequence[ClassPrediction]) -> Table:
    """Tabulate the coverage and the accuracy of the predictions above each threshold."""
    rows = []
    for threshold in CONFIDENCE_THRESHOLDS:
        accepted = [
            prediction for prediction in predictions if (prediction.probability or 0) >= threshold
        ]
        correct_count = sum(prediction.label == prediction.predicted for prediction in accepted)
        coverage = _format_ratio(len(accepted), len(predictions))
        accuracy = _format_ratio(correct_count, len(accepted))
        rows.append([f"{threshold:g}" if threshold else "none", coverage, accuracy])
    return Table(name="thresholds", header=["Threshold", "Coverage", "Accuracy"], rows=rows)


def _build_misclassification_section(
    predictions: Sequence[ClassPrediction], confusions: tuple[str, ...]
) -> ErrorSection:
    title = "Misclassified images"
    errors = sort_errors_by_confidence(predictions)
    if not errors:
        note = f"None of the {len(predictions):,} images was misclassified."
        return ErrorSection(title=title, note=note)
    gallery = build_class_gallery(
        "missed", errors, label_prefix="Label:", predicted_prefix="Predicted:"
    )
    if len(gallery.items) < len(errors):
        selection = f"These are the {len(gallery.items)} most confident errors."
    else:
        selection = "The most confident errors are first."
    return ErrorSection(
        title=title,
        bullets=BulletList(name="confusions", items=confusions),
        note=(
            f"The model misclassified {len(errors):,} of {len(predictions):,} images. {selection}"
            " A confident error often indicates a wrong label."
        ),
        gallery=gallery,
    )


def _format_ratio(count: int, total: int) -> str:
    return format_percentage(count / total if total else None)
