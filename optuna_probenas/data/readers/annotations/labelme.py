"""Reads LabelMe annotations: one JSON file per image."""

import base64
import io
import math
import os
import re
from typing import Any, override

import numpy as np
from PIL import Image

from optuna_probenas.data.readers.annotations.object_reader import (
    MIN_SEGMENTED_FRACTION,
    ObjectReader,
)
from optuna_probenas.data.readers.annotations.raw import (
    IGNORED_REGION_LABEL,
    ImageLabel,
    RawAnnotation,
    RawAnnotationSet,
    RawObject,
    compute_bounding_box,
    parse_finite_numbers,
    parse_label,
    parse_stated_shape,
)
from optuna_probenas.data.readers.annotations.shapes import (
    MIN_POLYGON_VERTEX_COUNT,
    SKIPPED_SHAPE_WARNING,
    compute_ellipse_polygon,
    create_polygon_object,
    encode_cropped_mask,
    merge_groups,
)
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.readers.documents import DocumentSyntaxError, load_json
from optuna_probenas.data.readers.text import read_text_prefix
from optuna_probenas.runtime.constants import CLASSIFY, DETECT, SEGMENT, Shape
from optuna_probenas.runtime.images import DECODE_ERRORS

SHAPE_TYPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")
# X-AnyLabeling, which writes the same format, has "rotation" and "quadrilateral".
POLYGON_SHAPE_TYPES = ("polygon", "oriented_rectangle", "rotation", "quadrilateral")

# An embedded image may precede the shapes.
_LABELME_KEY = re.compile(r'"(?:shapes|imageData)"\s*:')


class LabelMeReader(ObjectReader):
    """Reads shapes as LabelMe's own converters do, and flags as image labels."""

    format_name = "LabelMe"
    file_description = "a JSON file per image"
    tasks = (CLASSIFY, DETECT, SEGMENT)
    omits_empty_images = True

    @override
    def read_objects(self, files: DatasetFiles) -> RawAnnotationSet | None:
        raw_set = RawAnnotationSet()
        paths = files.select_files(".json")
        # Beside LabelMe files, one that is empty or truncated must be reported too.
        labelme_paths = {path for path in paths if _LABELME_KEY.search(read_text_prefix(path))}
        if labelme_paths:
            for path in paths:
                if path in labelme_paths or files.matcher.find_candidates(path):
                    _add_file(raw_set, path, files)
        return raw_set if raw_set.source_paths else None

    @override
    def is_segmentation_default(self, objects: list[RawObject]) -> bool:
        # Rectangles have a segmentation too, because LabelMe fills them in masks.
        outline_count = sum(1 for raw_object in objects if raw_object.has_outline())
        return outline_count >= MIN_SEGMENTED_FRACTION * len(objects)


def _add_file(raw_set: RawAnnotationSet, path: str, files: DatasetFiles) -> None:
    """Add one file. Its own name identifies the image, because renaming outdates `imagePath`."""
    images = files.matcher.find_candidates(path)
    image = images[0] if len(images) == 1 else None
    try:
        document = load_json(path)
    except DocumentSyntaxError as error:
        if image:
            raw_set.source_paths.append(path)
            raw_set.add_annotation(image, RawAnnotation())
            raw_set.errors.reject_image(image, error.location, error.cause)
        return
    if not isinstance(document, dict) or "shapes" not in document:
        return
    raw_set.source_paths.append(path)
    name = str(document.get("imagePath") or os.path.basename(path))
    image = image or raw_set.find_listed_image(name, listed_in=path, matcher=files.matcher)
    if image:
        _add_shapes(raw_set, document, image=image, path=path)
        _add_flags(raw_set, document.get("flags"), image=image, path=path)


def _add_shapes(
    raw_set: RawAnnotationSet, document: dict[str, Any], *, image: str, path: str
) -> None:
    image_shape = parse_stated_shape(document.get("imageHeight"), document.get("imageWidth"))
    shapes = document["shapes"] or []
    entries = []
    for number, shape in enumerate(shapes if isinstance(shapes, list) else [shapes], 1):
        location = f"{path!r}, shape {number}"
        try:
            raw_object = _parse_shape(shape, image_shape, location)
        except (KeyError, TypeError, AttributeError, *DECODE_ERRORS):
            cause = "it needs a label, a known shape_type and the points of that type"
            raw_set.errors.reject_image(image, location, cause)
            continue
        if raw_object is None:
            raw_set.errors.add_warning(SKIPPED_SHAPE_WARNING, location)
            continue
        group_id = shape.get("group_id")
        is_part = group_id is not None and _get_shape_type(shape) != "rectangle"
        # LabelMe draws later shapes over earlier ones.
        entries.append((raw_object._replace(z_order=number), str(group_id) if is_part else None))
    objects = merge_groups(entries)
    annotation = RawAnnotation(objects=objects, stated_shape=image_shape, source_path=path)
    raw_set.add_annotation(image, annotation)


def _add_flags(raw_set: RawAnnotationSet, flags: Any, *, image: str, path: str) -> None:
    if isinstance(flags, dict):
        raw_set.image_labels.extend(
            ImageLabel(image=image, label=parse_label(name), split=None, location=repr(path))
            for name, is_set in flags.items()
            if is_set is True and name.strip() not in ("", IGNORED_REGION_LABEL)
        )


def _get_shape_type(shape: Any) -> str:
    # Early versions of LabelMe have only polygons, and state no type.
    return str(shape.get("shape_type") or "polygon").strip().lower()


def _parse_shape(shape: Any, image_shape: Shape | None, location: str) -> RawObject | None:
    """Parse one shape, or return None if it has no area."""
    shape_type = _get_shape_type(shape)
    if shape_type in SHAPE_TYPES_WITHOUT_AREA:
        return None
    label = parse_label(shape["label"])
    coordinates = parse_finite_numbers([value for x, y in shape["points"] for value in (x, y)])
    if shape_type in POLYGON_SHAPE_TYPES:
        # A double click leaves a polygon of one or two points.
        if len(coordinates) < 2 * MIN_POLYGON_VERTEX_COUNT:
            return None
        return create_polygon_object(label, coordinates, location)
    if shape_type == "rectangle":
        x0, y0, x1, y1 = compute_bounding_box(coordinates)
        return create_polygon_object(label, [x0, y0, x1, y0, x1, y1, x0, y1], location)
    x0, y0, x1, y1 = coordinates
    if shape_type == "circle":
        radius = math.dist((x0, y0), (x1, y1))
        polygon = compute_ellipse_polygon((x0, y0), (radius, radius))
        return create_polygon_object(label, polygon, location)
    if shape_type == "mask":
        with Image.open(io.BytesIO(base64.b64decode(shape["mask"]))) as mask_image:
            pixels = np.asarray(mask_image.convert("L")) > 0
        box_xyxy, encoding = encode_cropped_mask(pixels, (int(x0), int(y0)), image_shape)
        return RawObject(label, box_xyxy, location, segmentation=encoding)
    raise ValueError(f"The shape_type {shape_type!r} is unknown.")
