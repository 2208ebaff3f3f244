"""Converts raw objects to normalized boxes, or rasterizes them to masks."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

from optuna_probenas.data.grids import compute_pixel_centers, sample_nearest
from optuna_probenas.data.readers.annotations.canvases import Canvas, infer_canvases
from optuna_probenas.data.readers.annotations.raw import (
    BACKGROUND_LABEL,
    BACKGROUND_REGION_LABEL,
    COORDINATE_TOLERANCE,
    IGNORED_REGION_LABEL,
    RawAnnotationSet,
    RawObject,
    normalize_label,
    sort_labels,
)
from optuna_probenas.data.targets import (
    IGNORE_INDEX,
    AnnotationSet,
    Boxes,
    Mask,
    compute_stored_mask_shape,
)
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.constants import Shape

MIN_BOX_SIDE_PIXELS = 0.5
# If this many boxes exceed their images, the coordinates follow another convention.
MIN_EXCEEDING_BOX_COUNT = 10
MIN_EXCEEDING_BOX_FRACTION = 0.25
# A run-length encoding may have four times the pixels of its image, or of an image of this size.
MIN_RLE_PIXEL_LIMIT = 2**25

_CLASS_ID_BY_RESERVED_LABEL = {BACKGROUND_REGION_LABEL: 0, IGNORED_REGION_LABEL: IGNORE_INDEX}


class _Region(NamedTuple):
    class_id: int
    pixel_indices: np.ndarray
    z_order: int


def convert_to_boxes(raw_set: RawAnnotationSet) -> AnnotationSet:
    """Normalize the boxes. Classes and boxes are sorted, so that all formats give equal results.

    The boxes of all images are converted together, because NumPy is slow on small arrays.
    """
    canvases = infer_canvases(raw_set)
    object_lists = [raw_set.annotations[image].objects for image in canvases]
    objects = list(itertools.chain.from_iterable(object_lists))
    image_indices = np.repeat(np.arange(len(canvases)), list(map(len, object_lists)))
    boxes, is_empty = _normalize_boxes(objects, image_indices, list(canvases.values()))
    raw_labels = {raw_object.label for raw_object in objects}
    label_by_raw_label = {label: normalize_label(label) for label in raw_labels}
    object_labels = [label_by_raw_label[raw_object.label] for raw_object in objects]
    is_reserved = np.array([label in _CLASS_ID_BY_RESERVED_LABEL for label in object_labels], bool)
    is_valid = ~is_empty & ~is_reserved
    labels = sort_labels(set(itertools.compress(object_labels, is_valid.tolist())))
    class_id_by_label = {label: class_id for class_id, label in enumerate(labels)}
    class_ids = np.array([class_id_by_label.get(label, -1) for label in object_labels], int)
    is_crowd = np.array([raw_object.is_crowd for raw_object in objects], bool)

    keys = np.column_stack([image_indices, class_ids, boxes, is_crowd])
    order, duplicates = _sort_unique_rows(keys, np.flatnonzero(is_valid))
    for index in np.flatnonzero(is_empty & ~is_reserved):
        template = "Excluded {} boxes that are empty or outside their image"
        raw_set.errors.add_warning(template, objects[index].location)
    for index in duplicates:
        raw_set.errors.add_warning("Excluded {} duplicate boxes", objects[index].location)

    offsets = np.searchsorted(image_indices[order], np.arange(len(canvases) + 1)).tolist()
    boxes = boxes[order].astype(np.float32)
    class_ids = class_ids[order]
    is_crowd = is_crowd[order]
    annotations = {
        image: Boxes(
            shape=canvas.orientation.upright_shape,
            boxes_xyxy=boxes[start:stop],
            class_ids=class_ids[start:stop],
            is_crowd=is_crowd[start:stop],
        )
        for (image, canvas), (start, stop) in zip(
            canvases.items(), itertools.pairwise(offsets), strict=True
        )
    }
    return AnnotationSet(
        labels=labels, annotations=annotations, has_class_names=raw_set.has_class_names
    )


def convert_to_masks(raw_set: RawAnnotationSet) -> AnnotationSet:
    """Rasterize the segmentations, small objects over large ones. Class 0 is the background.

    The pixels of a box without a segmentation get `IGNORE_INDEX`.

    Raises:
        ProbeNASError: If there are too many classes for a mask.
    """
    used_labels = {normalize_label(raw_object.label) for raw_object in raw_set.list_objects()}
    used_labels -= _CLASS_ID_BY_RESERVED_LABEL.keys()
    listed_labels = [*map(normalize_label, raw_set.labels), *sort_labels(used_labels)]
    object_labels = [label for label in listed_labels if label in used_labels]
    labels = list(dict.fromkeys([BACKGROUND_LABEL, *object_labels]))
    validate_mask_class_count(len(labels))
    class_ids = {label: index for index, label in enumerate(labels)} | _CLASS_ID_BY_RESERVED_LABEL
    annotations = {
        image: _rasterize_image(raw_set, image, canvas, class_ids=class_ids)
        for image, canvas in infer_canvases(raw_set).items()
    }
    return AnnotationSet(
        labels=labels, annotations=annotations, has_class_names=raw_set.has_class_names
    )


def validate_mask_class_count(class_count: int) -> None:
    """Raise `ProbeNASError` if one byte per pixel cannot hold this many classes."""
    if class_count >= IGNORE_INDEX:
        raise ProbeNASError(
            f"Masks can have at most {IGNORE_INDEX - 1} classes, but these have {class_count}."
        )


def compress_rle(encoding: Any, image_pixel_count: int = 0) -> Any:
    """Convert a COCO run-length encoding to the compressed form that pycocotools requires.

    Raises:
        ValueError: If it is empty, or far larger than an image with `image_pixel_count` pixels.
    """
    height, width = encoding["size"]
    if not 0 < height * width <= 4 * max(image_pixel_count, MIN_RLE_PIXEL_LIMIT):
        raise ValueError(f"The run-length encoding has the invalid size {height}x{width}.")
    if isinstance(encoding["counts"], list):
        return coco_mask.frPyObjects(encoding, height, width)
    return encoding


def _normalize_boxes(
    objects: list[RawObject], image_indices: np.ndarray, canvases: list[Canvas]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes as fractions of the upright images' sides, and whether each is empty.

    Args:
        objects: The objects of all images.
        image_indices: The index in `canvases` of each object, in ascending order.
        canvases: The coordinate system of each image.
    """
    canvas_sizes = np.reshape([canvas.shape[::-1] for canvas in canvases], (-1, 1, 2))
    image_sizes = np.reshape([item.orientation.upright_shape[::-1] for item in canvases], (-1, 2))
    coordinates = itertools.chain.from_iterable([raw_object.box_xyxy for raw_object in objects])
    points = np.fromiter(coordinates, float).reshape(-1, 2, 2) / canvas_sizes[image_indices]
    _validate_box_extents(points, objects)
    for index, canvas in enumerate(canvases):
        if canvas.is_unrotated:
            start, stop = np.searchsorted(image_indices, [index, index + 1])
            transformed = canvas.orientation.transform_points(points[start:stop].reshape(-1, 2))
            points[start:stop] = transformed.reshape(-1, 2, 2)
    corners = np.sort(points, axis=1).clip(0, 1)
    sizes = (corners[:, 1] - corners[:, 0]) * image_sizes[image_indices]
    return corners.reshape(-1, 4).round(6), sizes.min(1) < MIN_BOX_SIDE_PIXELS


def _validate_box_extents(points: np.ndarray, objects: list[RawObject]) -> None:
    """Reject boxes that are too large for their images, given as fractions of shape (N, 2, 2).

    Unclipped boxes of truncated objects exceed all four borders equally often. Corners that are
    read as sizes, and the boxes of downscaled images, exceed mainly the right and the bottom one.
    """
    exceeds_end = (points > COORDINATE_TOLERANCE).any((1, 2))
    exceeds_start = (points < 1 - COORDINATE_TOLERANCE).any((1, 2))
    excess_count = exceeds_end.sum() - exceeds_start.sum()
    if excess_count >= max(MIN_EXCEEDING_BOX_COUNT, MIN_EXCEEDING_BOX_FRACTION * len(objects)):
        raise ProbeNASError(
            f"{exceeds_end.sum():,} of {len(objects):,} boxes exceed their image, such as"
            f" {objects[exceeds_end.argmax()].location}. The files may have corners where their"
            " format requires a width and a height, or the images may have been resized."
        )


def _sort_unique_rows(keys: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort `indices` by their rows of `keys`. Return the first occurrences, and the repetitions."""
    order = indices[np.lexsort(keys[indices].T[::-1])]
    is_repeated = np.zeros(len(order), bool)
    is_repeated[1:] = (keys[order[1:]] == keys[order[:-1]]).all(1)
    return order[~is_repeated], np.sort(order[is_repeated])


def _rasterize_image(
    raw_set: RawAnnotationSet, image: str, canvas: Canvas, *, class_ids: dict[str, int]
) -> Mask:
    """Rasterize the objects of one image."""
    orientation = canvas.orientation
    errors = raw_set.errors
    shape = compute_stored_mask_shape(
        orientation.stored_shape if canvas.is_unrotated else orientation.upright_shape
    )
    regions = []
    for raw_object in raw_set.annotations[image].objects:
        x0, y0, x1, y1 = raw_object.box_xyxy
        location = raw_object.location
        segmentation = raw_object.segmentation
        rectangle = [[x0, y0, x1, y0, x1, y1, x0, y1]]
        try:
            pixel_indices = _rasterize_object(segmentation or rectangle, canvas.shape, shape)
        except (ValueError, TypeError, KeyError, OverflowError):
            errors.reject_image(image, location, "its segmentation cannot be read")
            continue
        if not segmentation:
            errors.add_warning("Ignored the pixels of {} boxes without a segmentation", location)
        elif not pixel_indices.size:
            errors.add_warning("Excluded {} segmentations that cover no pixel", location)
        class_id = class_ids[normalize_label(raw_object.label)] if segmentation else IGNORE_INDEX
        regions.append(_Region(class_id, pixel_indices, raw_object.z_order))
    codes = np.zeros(shape, np.uint8)
    for region in sorted(regions, key=lambda region: (region.z_order, -region.pixel_indices.size)):
        codes.ravel()[region.pixel_indices] = region.class_id
    if canvas.is_unrotated:
        codes = orientation.transform_pixels(codes)
    return Mask.from_codes(codes, orientation.upright_shape)


def _rasterize_object(segmentation: Any, canvas_shape: Shape, shape: Shape) -> np.ndarray:
    """Return the flat indices of the pixels that a segmentation covers in a mask of `shape`."""
    if isinstance(segmentation, dict):
        segmentation = compress_rle(segmentation, math.prod(canvas_shape))
        rows = compute_pixel_centers(shape[0])
        columns = compute_pixel_centers(shape[1])
        return np.flatnonzero(sample_nearest(coco_mask.decode(segmentation), rows, columns))
    polygons = []
    for coordinates in segmentation:
        if len(coordinates) >= 6:
            points = (np.reshape(coordinates, (-1, 2)) / canvas_shape[::-1]).clip(-1, 2)
            polygons.append((points * np.array(shape[::-1])).ravel().tolist())
    if not polygons:
        return np.empty(0, int)
    encoding = coco_mask.merge(coco_mask.frPyObjects(polygons, *shape))
    return np.flatnonzero(coco_mask.decode(encoding))
