"""Infers the format of boxes from how they fit their images, and converts them to corners."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optuna_probenas.data.readers.annotations.orientation import read_orientation
from optuna_probenas.data.readers.annotations.raw import COORDINATE_TOLERANCE, NORMALIZED_SHAPE
from optuna_probenas.data.readers.dataset_files import sample_paths
from optuna_probenas.data.readers.tables.box_columns import BoxColumns, BoxFormat
from optuna_probenas.data.readers.tables.rows import AmbiguousTableError
from optuna_probenas.runtime.constants import Shape

SAMPLED_IMAGE_COUNT = 500
# A box may exceed its image by this fraction of a side, for rounding and for 1-based coordinates.
MARGIN_FRACTION = 0.01
# No format applies if more of the boxes than this are empty or exceed their images.
MAX_INVALID_FRACTION = 0.5
# A format is excluded if it has this many times the invalid boxes of the best, and this fraction.
MIN_INVALID_RATIO = 3
MIN_INVALID_FRACTION = 0.01
# A few invalid values do not make normalized coordinates pixels.
MIN_NORMALIZED_FRACTION = 0.9


class TableBox(NamedTuple):
    """One box as its table states it.

    Attributes:
        image: Path of the image.
        numbers: The four coordinates.
        stated_shape: The image shape according to the table, if it has one.
        location: The file and the line, for use in messages.
    """

    image: str
    numbers: Sequence[float]
    stated_shape: Shape | None
    location: str


def are_normalized(boxes: Sequence[TableBox]) -> bool:
    """Return whether the coordinates are fractions of the image sides."""
    count = sum(1 for box in boxes if max(box.numbers) <= COORDINATE_TOLERANCE)
    return count > MIN_NORMALIZED_FRACTION * len(boxes)


def convert_to_corners(numbers: np.ndarray, box_format: BoxFormat) -> np.ndarray:
    """Convert an array of shape (N, 4) to rows of x0, y0, x1 and y1."""
    position = numbers[:, :2]
    size = numbers[:, 2:]
    match box_format:
        case BoxFormat.XYXY:
            return numbers
        case BoxFormat.XYWH:
            return np.hstack([position, position + size])
        case BoxFormat.CXCYWH:
            return np.hstack([position - size / 2, position + size / 2])


def infer_box_format(boxes: Sequence[TableBox], columns: BoxColumns, *, path: str) -> BoxFormat:
    """Return the one format of `columns` in which the boxes are nonempty and inside their images.

    Args:
        boxes: The boxes of all tables with these columns.
        columns: The formats to select from.
        path: The first table, for use in messages.

    Raises:
        AmbiguousTableError: If several formats fit, or none.
    """
    boxes, sizes = _sample_boxes(boxes)
    if not boxes:
        return columns.formats[0]
    numbers = np.array([box.numbers for box in boxes])
    is_invalid = {}
    for box_format in columns.formats:
        corners = convert_to_corners(numbers, box_format).reshape(-1, 2, 2)
        if len(columns.formats) == 1:
            corners = np.sort(corners, axis=1)
        is_invalid[box_format] = _find_invalid_boxes(corners, sizes)
    fractions = {box_format: flags.mean() for box_format, flags in is_invalid.items()}
    best_format = min(fractions, key=fractions.__getitem__)
    if fractions[best_format] > MAX_INVALID_FRACTION:
        example = boxes[is_invalid[best_format].argmax()]
        raise AmbiguousTableError(
            f"{example.location}: the box {', '.join(f'{number:g}' for number in example.numbers)}"
            f" is empty or exceeds its image as ({best_format.value}), and so are most others."
            " Correct the column names or, if the images were resized, add their former size as"
            " image_width and image_height."
        )
    max_fraction = max(MIN_INVALID_RATIO * fractions[best_format], MIN_INVALID_FRACTION)
    formats = [box_format for box_format in fractions if fractions[box_format] <= max_fraction]
    if columns.default_format in formats:
        return columns.default_format
    if len(formats) > 1:
        readings = " or ".join(f"({box_format.value})" for box_format in formats)
        if len(columns.indices) == 1:
            names = " or ".join(f"bbox_{box_format.name.lower()}" for box_format in formats)
            advice = f"Name the column {names}."
        else:
            advice = "Give the columns one of these sets of names."
        raise AmbiguousTableError(f"The boxes in {path!r} could be {readings}. {advice}")
    return best_format


def _sample_boxes(boxes: Sequence[TableBox]) -> tuple[list[TableBox], np.ndarray]:
    """Return the boxes of some readable images, and the possible image sizes of each box.

    The sizes have the shape (N, 3, 2): upright, stored and stated, each as width and height.
    """
    if are_normalized(boxes):
        return list(boxes), np.full((len(boxes), 1, 2), NORMALIZED_SHAPE)
    boxes_by_image = defaultdict(list)
    for box in boxes:
        boxes_by_image[box.image].append(box)
    sampled_boxes = []
    shapes = []
    for image in sample_paths(sorted(boxes_by_image), SAMPLED_IMAGE_COUNT):
        if orientation := read_orientation(image):
            upright_shape = orientation.upright_shape
            for box in boxes_by_image[image]:
                sampled_boxes.append(box)
                stated_shape = box.stated_shape or upright_shape
                shapes.append([upright_shape, orientation.stored_shape, stated_shape])
    return sampled_boxes, np.array(shapes)[..., ::-1]


def _find_invalid_boxes(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Flag the boxes of shape (N, 2, 2) that are empty, or exceed all their possible `sizes`."""
    fractions = corners[:, None] / sizes[:, :, None]
    is_inside = (fractions >= -MARGIN_FRACTION) & (fractions <= 1 + MARGIN_FRACTION)
    is_empty = (corners[:, 1] <= corners[:, 0]).any(1)
    return is_empty | ~is_inside.all((2, 3)).any(1)
