"""Task-neutral summaries of metrics and errors, which the report and the terminal render.

All strings are plain text. Class names and file names come from the user, so a renderer must
escape them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from optuna_probenas.schemas.images import ClassPrediction

MAX_GALLERY_SIZE = 48
MAX_LISTED_CLASSES = 100


@dataclass(frozen=True, kw_only=True)
class MetricValue:
    """One measured metric.

    Attributes:
        label: The display name, such as "Balanced accuracy" or "mAP50".
        value: The measurement, from 0 to 1.
        interval: The 95% confidence interval, or None if it is unknown.
    """

    label: str
    value: float
    interval: tuple[float, float] | None = None

    @property
    def inline_label(self) -> str:
        """The label as it is written in the middle of a sentence."""
        return self.label[0].lower() + self.label[1:]

    def format_value(self) -> str:
        """Format the value as a percentage."""
        return format_percentage(self.value)

    def format_with_interval(self) -> str:
        """Format the value and its confidence interval for a table: "93.0% (88.1 to 96.2)"."""
        return format_percentage(self.value, self.interval)

    def format_inline(self) -> str:
        """Format the metric for a sentence: "accuracy 93.0% (95% CI 88.1 to 96.2)"."""
        text = f"{self.inline_label} {self.format_value()}"
        if self.interval is None:
            return text
        return f"{text} (95% CI {_format_interval(self.interval)})"


@dataclass(frozen=True, kw_only=True)
class MetricSummary:
    """The test metrics of one model.

    Attributes:
        headline: The metric to quote first.
        secondary: Metrics for additional table columns.
        text: The metrics as part of a sentence.
        notes: Sentences about the settings that the metrics were measured with.
        confusion_matrix: Image counts by true class (rows) and predicted class (columns), or None
            if the task has no confusion matrix.
    """

    headline: MetricValue
    secondary: tuple[MetricValue, ...] = ()
    text: str
    notes: tuple[str, ...] = ()
    confusion_matrix: list[list[int]] | None = None


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table of formatted cells.

    Attributes:
        name: The ID of the HTML element.
        header: The column titles.
        rows: The cells, row by row.
        has_row_names: Whether the first column holds class names.
    """

    name: str
    header: list[str]
    rows: list[list[str]]
    has_row_names: bool = False


@dataclass(frozen=True, kw_only=True)
class BulletList:
    """A list of sentences. `name` is the ID of the HTML element."""

    name: str
    items: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class CaptionLine:
    """One line of a caption, in three parts that spaces separate. Any part may be empty."""

    prefix: str = ""
    emphasis: str = ""
    suffix: str = ""


@dataclass(frozen=True, kw_only=True)
class GalleryItem:
    """One captioned image. `image_hash` identifies its thumbnail, and `file` is its path."""

    image_hash: str
    file: str
    caption: tuple[CaptionLine, ...]


@dataclass(frozen=True, kw_only=True)
class Gallery:
    """A grid of captioned images.

    Attributes:
        name: The ID of the HTML element.
        items: The images, the most important first.
        has_large_images: Whether the thumbnails have drawings that need a large display size.
    """

    name: str
    items: tuple[GalleryItem, ...]
    has_large_images: bool = False


@dataclass(frozen=True, kw_only=True)
class LegendEntry:
    """The color, as "#rrggbb", in which the predictions of one class are drawn."""

    label: str
    color: str


@dataclass(frozen=True, kw_only=True)
class ErrorSection:
    """One section of an error report. Its parts are rendered in the order of the fields."""

    title: str
    bullets: BulletList | None = None
    note: str
    legend: tuple[LegendEntry, ...] = ()
    table: Table | None = None
    gallery: Gallery | None = None


@dataclass(frozen=True, kw_only=True)
class ErrorSummary:
    """The error analysis of one model on a test set.

    Attributes:
        sections: The content of the HTML report.
        per_class_table: The metrics of each class, which the terminal shows first.
        terminal_lines: Sentences that the terminal shows after `per_class_table`.
        terminal_tables: Tables that the terminal shows last.
    """

    sections: tuple[ErrorSection, ...]
    per_class_table: Table
    terminal_lines: tuple[str, ...]
    terminal_tables: tuple[Table, ...] = ()


def build_class_gallery(
    name: str, predictions: Sequence[ClassPrediction], *, label_prefix: str, predicted_prefix: str
) -> Gallery:
    """Build a gallery of the first `MAX_GALLERY_SIZE` predictions.

    Args:
        name: The ID of the HTML element.
        predictions: The predictions, the most important first.
        label_prefix: The caption text before an image's label.
        predicted_prefix: The caption text before an image's predicted class.
    """
    items = []
    for prediction in predictions[:MAX_GALLERY_SIZE]:
        probability = f"({prediction.probability:.0%})" if prediction.probability else ""
        caption = (
            CaptionLine(prefix=label_prefix, emphasis=prediction.label),
            CaptionLine(prefix=predicted_prefix, emphasis=prediction.predicted, suffix=probability),
        )
        items.append(
            GalleryItem(image_hash=prediction.image_hash, file=prediction.file, caption=caption)
        )
    return Gallery(name=name, items=tuple(items))


def build_label_issue_gallery(issues: Sequence[ClassPrediction]) -> Gallery:
    """Build a gallery of training images that are probably mislabeled."""
    return build_class_gallery(
        "doubts", issues, label_prefix="Label:", predicted_prefix="Suggested:"
    )


def format_percentage(value: float | None, interval: tuple[float, float] | None = None) -> str:
    """Format a fraction with its confidence interval, if any. None becomes a dash."""
    if value is None:
        return "–"
    if interval is None:
        return f"{value:.1%}"
    return f"{value:.1%} ({_format_interval(interval)})"


def _format_interval(interval: tuple[float, float]) -> str:
    lower, upper = interval
    return f"{100 * lower:.1f} to {100 * upper:.1f}"
