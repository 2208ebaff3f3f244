"""One postprocessor per task: it decodes, prints and draws the output of a model."""

from __future__ import annotations

import abc
from typing import Any, Callable, ClassVar, Sequence, Tuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from optuna_probenas.runtime.constants import CLASSIFY, DETECT, SEGMENT
from optuna_probenas.runtime.drawing import Box, draw_boxes, draw_mask
from optuna_probenas.runtime.images import Pixels

# Width and height, as in Pillow.
ImageSize = Tuple[int, int]

# The graph pads its output with rows of score 0, which no threshold may select.
MIN_BOX_SCORE = 1e-9


def decode_boxes(
    rows: NDArray[Any], labels: Sequence[str], image_size: ImageSize, threshold: float
) -> list[Box]:
    """Convert the output of a detector to boxes in pixels.

    Args:
        rows: One row of x0, y0, x1, y1, score and class ID per box. The coordinates are fractions
            of the image sides.
        labels: Class names, by class ID.
        image_size: Width and height of the image.
        threshold: Minimum score of a returned box.
    """
    width, height = image_size
    selected_rows = rows[rows[:, 4] >= max(threshold, MIN_BOX_SCORE)]
    return [
        Box(labels[int(class_id)], score, x0 * width, y0 * height, x1 * width, y1 * height)
        for x0, y0, x1, y1, score, class_id in selected_rows.tolist()
    ]


def resize_mask(mask: Pixels, image_size: ImageSize) -> Pixels:
    """Resize a mask of class IDs to a width and height, by nearest-neighbor interpolation."""
    return np.asarray(Image.fromarray(mask).resize(image_size, Image.Resampling.NEAREST))


class Postprocessor(abc.ABC):
    """The task-specific part of inference. A new task adds a subclass to `POSTPROCESSORS`.

    Attributes:
        output_format: The printed columns, for `--help`.
        supported_options: The command-line options that apply to the task. "draw" requires an
            implementation of `draw`, and "out" one of `to_image`.
        labels: Class names, by class ID.
    """

    output_format: ClassVar[str]
    supported_options: ClassVar[tuple[str, ...]] = ()

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = labels

    @abc.abstractmethod
    def decode(
        self, output: NDArray[Any], read_image_size: Callable[[], ImageSize], threshold: float
    ) -> Any:
        """Convert the output for one image to a prediction.

        Args:
            output: The output of the graph, without the batch dimension.
            read_image_size: Returns the size of the upright image. It may have to open the file
                again, so only the tasks that need the size call it.
            threshold: Minimum score, for tasks that have one.
        """

    @abc.abstractmethod
    def format_rows(self, prediction: Any) -> list[list[str]]:
        """Return the columns after PATH, for each line to print."""

    def draw(self, image: Image.Image, prediction: Any) -> Image.Image:
        """Return a copy of the image with the prediction drawn on it."""
        raise NotImplementedError(f"{type(self).__name__} cannot draw its predictions")

    def to_image(self, prediction: Any) -> Image.Image:
        """Return the prediction as the image that `--out` writes."""
        raise NotImplementedError(f"{type(self).__name__} cannot save its predictions as images")


class ClassificationPostprocessor(Postprocessor):
    """Predicts a label and its probability."""

    output_format = "PATH LABEL PROBABILITY"

    def decode(
        self, output: NDArray[Any], read_image_size: Callable[[], ImageSize], threshold: float
    ) -> tuple[str, float]:
        """Return the top class and its softmax probability."""
        probability = float(1 / np.exp(output - output.max()).sum())
        return self.labels[int(output.argmax())], probability

    def format_rows(self, prediction: tuple[str, float]) -> list[list[str]]:
        """Return a single row."""
        label, probability = prediction
        return [[label, f"{probability:.4f}"]]


class DetectionPostprocessor(Postprocessor):
    """Predicts a list of `Box`."""

    output_format = "PATH LABEL SCORE X0 Y0 X1 Y1, for each box"
    supported_options = ("threshold", "draw")

    def decode(
        self, output: NDArray[Any], read_image_size: Callable[[], ImageSize], threshold: float
    ) -> list[Box]:
        """Return the boxes with a score of at least `threshold`."""
        return decode_boxes(output, self.labels, read_image_size(), threshold)

    def format_rows(self, prediction: list[Box]) -> list[list[str]]:
        """Return one row per box."""
        return [
            [label, f"{score:.4f}", *(f"{coordinate:.1f}" for coordinate in coordinates)]
            for label, score, *coordinates in prediction
        ]

    def draw(self, image: Image.Image, prediction: list[Box]) -> Image.Image:
        """Draw the boxes with their labels and scores."""
        return draw_boxes(image, prediction, self.labels)


class SegmentationPostprocessor(Postprocessor):
    """Predicts an array of class IDs, in the shape of the image."""

    output_format = "PATH LABEL FRACTION, for each class in the image"
    supported_options = ("out", "draw")

    def decode(
        self, output: NDArray[Any], read_image_size: Callable[[], ImageSize], threshold: float
    ) -> Pixels:
        """Return the mask, resized to the image."""
        return resize_mask(output, read_image_size())

    def format_rows(self, prediction: Pixels) -> list[list[str]]:
        """Return one row per class that occurs, with its fraction of the pixels."""
        pixel_counts = Image.fromarray(prediction).histogram()
        return [
            [label, f"{pixel_count / prediction.size:.4f}"]
            for label, pixel_count in zip(self.labels, pixel_counts)
            if pixel_count
        ]

    def draw(self, image: Image.Image, prediction: Pixels) -> Image.Image:
        """Tint each pixel with the color of its class."""
        return draw_mask(image, prediction)

    def to_image(self, prediction: Pixels) -> Image.Image:
        """Return the class IDs as a grayscale image."""
        return Image.fromarray(prediction)


POSTPROCESSORS: dict[str, type[Postprocessor]] = {
    CLASSIFY: ClassificationPostprocessor,
    DETECT: DetectionPostprocessor,
    SEGMENT: SegmentationPostprocessor,
}
