"""The objects in annotation files of any format, parsed but not yet normalized."""

import math
import os
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from optuna_probenas.data.readers.annotations.errors import AnnotationErrors
from optuna_probenas.data.readers.annotations.matching import AnnotationMatcher
from optuna_probenas.data.readers.layout import TRAIN, infer_split
from optuna_probenas.data.readers.text import validate_encoding
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.constants import Shape

BACKGROUND_LABEL = "background"
# LabelMe reserves these labels for regions that belong to no class.
BACKGROUND_REGION_LABEL = "_background_"
IGNORED_REGION_LABEL = "__ignore__"
# The stated shape of an annotation whose coordinates are fractions of the image sides.
NORMALIZED_SHAPE = (1, 1)
# Coordinates may exceed the image by this factor and still count as inside it.
COORDINATE_TOLERANCE = 1.1
# Two exports of one box differ by at most this much, because of rounding and the pixel origin.
BOX_TOLERANCE_PIXELS = 2.01

# Concatenated files have a byte order mark at the start of each part.
_INVISIBLE_CHARACTERS = str.maketrans("\xa0", " ", "\0\N{BYTE ORDER MARK}\N{ZERO WIDTH SPACE}")


class RawObject(NamedTuple):
    """One object, in the coordinates of its file.

    Attributes:
        label: Name of its class.
        box_xyxy: Two opposite corners of its box.
        location: Where it is defined, for use in messages.
        segmentation: Its outline as in COCO: a list of flat polygons, a run-length encoding, or
            None.
        is_crowd: Whether its box counts in neither the loss nor the metrics, as that of a crowd.
        z_order: In a mask, it covers the objects with a lower value.
    """

    label: str
    box_xyxy: Sequence[float]
    location: str
    segmentation: Any = None
    is_crowd: bool = False
    z_order: int = 0

    def has_outline(self) -> bool:
        """Return whether it has a segmentation other than the rectangle that some tools write."""
        if not isinstance(self.segmentation, list) or len(self.segmentation) != 1:
            return bool(self.segmentation)
        (polygon,) = self.segmentation
        is_triangle = len(set(zip(polygon[::2], polygon[1::2], strict=False))) == 3
        return is_triangle or len(set(polygon[::2])) > 2 or len(set(polygon[1::2])) > 2


@dataclass(frozen=True, kw_only=True)
class RawAnnotation:
    """The objects of one image.

    Attributes:
        objects: The objects, in file order.
        stated_shape: The image shape according to the file, or `NORMALIZED_SHAPE`.
        is_upright: Whether the annotation tool is known to apply the EXIF orientation, whatever
            shape it states.
        source_path: The file that has the objects.
        declared_labels: The classes that this file is limited to, if it declares any.
    """

    objects: list[RawObject] = field(default_factory=list)
    stated_shape: Shape | None = None
    is_upright: bool = False
    source_path: str = ""
    declared_labels: frozenset[str] = frozenset()

    def stack_corners(self) -> np.ndarray:
        """Return two rows of x and y for each object."""
        return np.array([raw_object.box_xyxy for raw_object in self.objects]).reshape(-1, 2)

    def is_within(self, shape: Shape) -> bool:
        """Return whether all boxes fit in an image of this shape."""
        return bool((self.stack_corners() <= COORDINATE_TOLERANCE * np.array(shape[::-1])).all())


@dataclass(frozen=True, kw_only=True)
class ImageLabel:
    """One assignment of a class to an image.

    Attributes:
        image: Path of the image.
        label: Name of its class.
        split: Its split, if the file states one.
        location: Where it is defined, for use in messages.
    """

    image: str
    label: str
    split: str | None
    location: str


@dataclass(frozen=True, kw_only=True)
class RawAnnotationSet:
    """Everything that one reader has parsed.

    Attributes:
        source_paths: The annotation files that were read.
        annotations: The objects of each image, by path.
        image_labels: The classes of whole images, in formats that store those too.
        errors: The problems found so far.
        labels: Class names, in the order of the files.
        has_class_names: Whether the dataset names its classes.
        split_by_image: The splits that the names of the annotation files imply.
    """

    source_paths: list[str] = field(default_factory=list)
    annotations: dict[str, RawAnnotation] = field(default_factory=dict)
    image_labels: list[ImageLabel] = field(default_factory=list)
    errors: AnnotationErrors = field(default_factory=AnnotationErrors)
    labels: list[str] = field(default_factory=list)
    has_class_names: bool = True
    split_by_image: dict[str, str] = field(default_factory=dict)

    def find_listed_images(
        self, names: Iterable[str], *, listed_in: str, matcher: AnnotationMatcher
    ) -> dict[str, str]:
        """Find the images that an annotation file lists, and record the split in its name.

        Args:
            names: All image paths in the file.
            listed_in: The annotation file.
            matcher: The index of the images.

        Returns:
            The image of each name. Missing images are left out, and counted in `errors`.
        """
        unique_names = list(dict.fromkeys(names))
        image_by_name = matcher.match_listed_names(unique_names, listed_in)
        for name in unique_names:
            if name not in image_by_name:
                self.add_missing_image(name, listed_in=listed_in)
        if split := infer_split(os.path.basename(listed_in)):
            for image in image_by_name.values():
                if self.split_by_image.get(image) != TRAIN:
                    self.split_by_image[image] = split
        return image_by_name

    def find_listed_image(
        self, name: str, *, listed_in: str, matcher: AnnotationMatcher
    ) -> str | None:
        """Apply `find_listed_images` to a file that lists only one image."""
        return self.find_listed_images([name], listed_in=listed_in, matcher=matcher).get(name)

    def add_missing_image(self, name: str, *, listed_in: str) -> None:
        """Count an image that the annotation file `listed_in` lists, but that does not exist."""
        validate_encoding(name, repr(listed_in))
        location = f"{name!r} in {listed_in!r}"
        self.errors.add_warning("Skipped the annotations of {} missing images", location)

    def add_annotation(self, image: str, annotation: RawAnnotation) -> None:
        """Add the objects of an image. Several files may repeat them, or add other classes.

        Raises:
            ProbeNASError: If two files for the same classes have different boxes for the image.
        """
        previous = self.annotations.setdefault(image, annotation)
        if previous is annotation or not annotation.objects:
            return
        if not previous.objects:
            self.annotations[image] = annotation
        elif _are_complementary(previous, annotation):
            self.annotations[image] = replace(
                previous,
                objects=previous.objects + annotation.objects,
                declared_labels=previous.declared_labels | annotation.declared_labels,
            )
        elif not _have_same_boxes(previous, annotation):
            raise ProbeNASError(
                f"{previous.source_path!r} and {annotation.source_path!r} have different objects"
                f" for {image!r}. Remove one of the files."
            )

    def list_objects(self) -> list[RawObject]:
        """Return the objects of all images."""
        return [
            raw_object
            for annotation in self.annotations.values()
            for raw_object in annotation.objects
        ]


def normalize_label(label: str) -> str:
    """Compose the accents of a label, and remove the differences that are invisible."""
    return unicodedata.normalize("NFC", label).translate(_INVISIBLE_CHARACTERS).strip()


def parse_label(value: Any) -> str:
    """Convert a value in an annotation file to a normalized label.

    Raises:
        ValueError: If it is empty, or neither a string nor an integer.
    """
    label = normalize_label(str(value)) if isinstance(value, str | int) else ""
    if not label:
        raise ValueError(f"Expected a class name, but got {value!r}.")
    return label


def sort_labels(labels: Collection[str]) -> list[str]:
    """Sort labels by their value if all are integers, and otherwise as text."""
    if all(label.isdecimal() for label in labels):
        return sorted(labels, key=lambda label: (int(label), label))
    return sorted(labels)


def parse_finite_numbers(values: Sequence[Any]) -> list[float]:
    """Convert values to floats.

    Raises:
        ValueError: If a string is not a number, or a number is not finite.
        TypeError: If a value is neither a string nor a number.
    """
    numbers = [float(value) for value in values]
    if not math.isfinite(sum(numbers)):
        raise ValueError(f"Expected finite numbers, but got {numbers}.")
    return numbers


def compute_bounding_box(polygon: Sequence[float]) -> list[float]:
    """Return x0, y0, x1 and y1 of a flat list of x and y coordinates."""
    x = polygon[::2]
    y = polygon[1::2]
    return [min(x), min(y), max(x), max(y)]


def convert_center_to_corners(x: float, y: float, width: float, height: float) -> Sequence[float]:
    """Return x0, y0, x1 and y1 of a box with the center `x` and `y`."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def match_boxes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return whether each box in `first` equals each in `second`, given their corners in pixels."""
    offsets = first.reshape(-1, 1, 4) - second.reshape(1, -1, 4)
    return np.abs(offsets).max(2) <= BOX_TOLERANCE_PIXELS


def parse_stated_shape(height: Any, width: Any) -> Shape | None:
    """Convert the image size in an annotation. Tools write 0, 1 or nothing if it is unknown."""
    try:
        row_count, column_count = map(round, parse_finite_numbers([height, width]))
    except (ValueError, TypeError):
        return None
    return (row_count, column_count) if min(row_count, column_count) > 1 else None


def rotate_box(box_xyxy: Sequence[float], degrees: float) -> list[float]:
    """Rotate a box in pixels clockwise about its center, and return it as a flat polygon."""
    x0, y0, x1, y1 = box_xyxy
    corners = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]], float)
    center = corners.mean(0)
    cosine = math.cos(math.radians(degrees))
    sine = math.sin(math.radians(degrees))
    return ((corners - center) @ [[cosine, sine], [-sine, cosine]] + center).ravel().tolist()


def _are_complementary(first: RawAnnotation, second: RawAnnotation) -> bool:
    """Return whether two annotations are from one file, or from files for different classes."""
    if first.source_path == second.source_path:
        return True
    has_declared_labels = bool(first.declared_labels and second.declared_labels)
    return has_declared_labels and first.declared_labels.isdisjoint(second.declared_labels)


def _have_same_boxes(first: RawAnnotation, second: RawAnnotation) -> bool:
    labels = [[item.label for item in annotation.objects] for annotation in (first, second)]
    matches = match_boxes(first.stack_corners(), second.stack_corners())
    matches &= np.array(labels[0])[:, None] == np.array(labels[1])
    return bool(matches.any(0).all() and matches.any(1).all())
