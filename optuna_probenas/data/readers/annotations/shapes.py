"""Converts the shapes of annotation tools to COCO segmentations."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from optuna_probenas.data.readers.annotations.raw import RawObject, compute_bounding_box
from optuna_probenas.runtime.constants import Shape

# The polygon's area is within 0.2% of the ellipse's.
ELLIPSE_VERTEX_COUNT = 64
MIN_POLYGON_VERTEX_COUNT = 3
MAX_MASK_PIXEL_COUNT = 2**28
SKIPPED_SHAPE_WARNING = "Skipped {} points, lines and other shapes without an area"


def create_polygon_object(label: str, polygon: list[float], location: str) -> RawObject:
    """Create an object from a flat list of x and y coordinates.

    Raises:
        ValueError: If the list is not a polygon.
    """
    if len(polygon) % 2 or len(polygon) < 2 * MIN_POLYGON_VERTEX_COUNT:
        raise ValueError(f"A polygon needs three points, but has {len(polygon)} coordinates.")
    return RawObject(label, compute_bounding_box(polygon), location, segmentation=[polygon])


def compute_ellipse_polygon(
    center: Sequence[float], radii: Sequence[float], degrees: float = 0.0
) -> list[float]:
    """Approximate an ellipse, rotated clockwise by `degrees`, with a flat polygon."""
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTEX_COUNT, endpoint=False)
    offsets = radii[0] * np.cos(angles) + 1j * radii[1] * np.sin(angles)
    points = complex(*center) + offsets * np.exp(1j * np.radians(degrees))
    return np.column_stack([points.real, points.imag]).ravel().tolist()


def encode_cropped_mask(
    pixels: np.ndarray, origin: Sequence[int], image_shape: Shape | None
) -> tuple[list[float], dict[str, Any]]:
    """Return the box and the run-length encoding of a mask, without allocating a whole image.

    Args:
        pixels: A Boolean array of shape (H, W), which covers part of the image.
        origin: The x and y of its first pixel.
        image_shape: The height and width of the image.

    Raises:
        ValueError: If `image_shape` is unknown or too large.
    """
    if image_shape is None or np.prod(image_shape, dtype=float) > MAX_MASK_PIXEL_COUNT:
        raise ValueError(f"A mask needs a valid image size, but it is {image_shape}.")
    height, width = image_shape
    left, top = origin
    pixels = pixels[max(0, -top) : max(0, height - top), max(0, -left) : max(0, width - left)]
    # COCO's runs are in column-major order, and start with the background.
    columns, rows = np.nonzero(np.diff(pixels.T, axis=1, prepend=False, append=False))
    boundaries = (columns + max(0, left)) * height + rows + max(0, top)
    counts = np.diff(boundaries, prepend=0, append=height * width)
    encoding = {"size": [height, width], "counts": counts.tolist()}
    encoding = coco_mask.frPyObjects(encoding, height, width)
    if not rows.size:
        return [0, 0, 0, 0], encoding
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max()]
    return np.add(box, [max(0, left), max(0, top)] * 2).tolist(), encoding


def merge_groups(entries: Iterable[tuple[RawObject, Hashable]]) -> list[RawObject]:
    """Merge the parts of each instance: the segmentations that share a label and a group.

    Args:
        entries: Each object with its group ID, or with None.
    """
    objects = []
    parts_by_key = defaultdict(list)
    for raw_object, group_id in entries:
        if group_id is None or not raw_object.segmentation:
            objects.append(raw_object)
        else:
            parts_by_key[raw_object.label, group_id].append(raw_object)
    return objects + [_merge_parts(parts) for parts in parts_by_key.values()]


def _merge_parts(parts: list[RawObject]) -> RawObject:
    box_xyxy = compute_bounding_box([value for part in parts for value in part.box_xyxy])
    segmentations = [part.segmentation for part in parts]
    encodings = [segmentation for segmentation in segmentations if isinstance(segmentation, dict)]
    polygons = [
        polygon
        for segmentation in segmentations
        if isinstance(segmentation, list)
        for polygon in segmentation
    ]
    if not encodings:
        return parts[-1]._replace(box_xyxy=box_xyxy, segmentation=polygons)
    if polygons:
        max_side = max(encodings[0]["size"])
        polygons = [np.clip(polygon, -max_side, 2 * max_side).tolist() for polygon in polygons]
        encodings += coco_mask.frPyObjects(polygons, *encodings[0]["size"])
    return parts[-1]._replace(box_xyxy=box_xyxy, segmentation=coco_mask.merge(encodings))
