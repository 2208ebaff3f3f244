"""Reads Pascal VOC annotations: one XML file per image."""

import enum
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, override

from lxml import etree

from optuna_probenas.data.readers.annotations.errors import AnnotationErrors, format_location
from optuna_probenas.data.readers.annotations.matching import AnnotationMatcher
from optuna_probenas.data.readers.annotations.object_reader import ObjectReader
from optuna_probenas.data.readers.annotations.raw import (
    RawAnnotation,
    RawAnnotationSet,
    RawObject,
    compute_bounding_box,
    convert_center_to_corners,
    parse_finite_numbers,
    parse_stated_shape,
    rotate_box,
)
from optuna_probenas.data.readers.dataset_files import DatasetFiles, sample_paths
from optuna_probenas.data.readers.documents import DocumentSyntaxError, load_xml
from optuna_probenas.data.readers.text import read_text_prefix

BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")
# roLabelImg writes these, with the angle in radians.
ROTATED_BOX_TAGS = ("cx", "cy", "w", "h", "angle")
SNIFFED_FILE_COUNT = 10
LABEL_STUDIO_DATABASE = "MyDatabase"

_ROOT_TAG = re.compile(r"<annotation[\s>/]")
# Unlike `find`, a compiled XPath expression runs in C.
_get_database = etree.XPath("string(source/database)", smart_strings=False)
_has_path = etree.XPath("boolean(path)")
_lacks_devkit_schema = etree.XPath("object/attributes or not(object/difficult)")


class _PixelOrigin(enum.Enum):
    """A convention for pixel coordinates. The value is its offset of the two corners of a box."""

    # The first pixel is (1, 1), and xmax is the last column of the object.
    DEVKIT = (1, 0)
    # Roboflow adds 1 to all four edges, so xmax can exceed the image's width.
    ROBOFLOW = (1, 1)
    ZERO_BASED = (0, 0)


class VocReader(ObjectReader):
    """Pascal VOC, including the dialects of labelImg, CVAT, Label Studio and Roboflow.

    A file's own name takes precedence over its `filename` element, which renaming leaves stale.
    """

    format_name = "Pascal VOC"
    file_description = "an XML file per image"
    omits_empty_images = True

    @override
    def read_objects(self, files: DatasetFiles) -> RawAnnotationSet | None:
        paths = files.select_files(".xml")
        if not any(map(_is_voc_file, sample_paths(paths, SNIFFED_FILE_COUNT))):
            return None
        errors = AnnotationErrors()
        path_by_image, unmatched_paths = files.matcher.match_files(paths)
        for path in filter(_is_voc_file, unmatched_paths):
            image = _find_named_image(path, files.matcher)
            if image and image not in path_by_image:
                path_by_image[image] = path
            else:
                errors.add_warning("Skipped {} annotation files without an image", repr(path))
        annotations = {}
        origins = {}
        for image, path in path_by_image.items():
            try:
                root = load_xml(path)
            except DocumentSyntaxError as error:
                errors.reject_image(image, error.location, error.cause)
                annotations[image] = RawAnnotation()
                continue
            annotations[image] = _parse_annotation(root, path, image=image, errors=errors)
            origins[image] = _identify_origin(root)
        _apply_origins(annotations, origins)
        return RawAnnotationSet(
            source_paths=list(path_by_image.values()), annotations=annotations, errors=errors
        )


def _is_voc_file(path: str) -> bool:
    return bool(_ROOT_TAG.search(read_text_prefix(path)))


def _find_named_image(path: str, matcher: AnnotationMatcher) -> str | None:
    """Return the image that the `filename` element of a file refers to."""
    try:
        filename = load_xml(path).findtext("filename")
    except DocumentSyntaxError:
        return None
    return matcher.find_image(filename or "", path)


def _identify_origin(root: Any) -> _PixelOrigin | None:
    """Return the pixel origin of the tool that wrote a file, or None if it is unidentified."""
    database = _get_database(root)
    if database.startswith("roboflow"):
        return _PixelOrigin.ROBOFLOW
    if database.startswith("The VOC"):
        return _PixelOrigin.DEVKIT
    # labelImg adds the path element. It raises a coordinate of 0 to 1, but shifts no other.
    if database == LABEL_STUDIO_DATABASE or _has_path(root):
        return _PixelOrigin.ZERO_BASED
    # CVAT adds attributes, and ad hoc scripts omit the flags that the devkit's schema has.
    if _lacks_devkit_schema(root):
        return _PixelOrigin.ZERO_BASED
    return None


def _apply_origins(
    annotations: dict[str, RawAnnotation], origins: dict[str, _PixelOrigin | None]
) -> None:
    """Convert the boxes to 0-based edges.

    The files of an unidentified tool follow the devkit, unless one of them has a coordinate that
    the devkit does not allow.
    """
    follows_devkit = all(
        value >= 1 and value.is_integer()
        for image, origin in origins.items()
        if origin is None
        for raw_object in annotations[image].objects
        for value in raw_object.box_xyxy
    )
    default_origin = _PixelOrigin.DEVKIT if follows_devkit else _PixelOrigin.ZERO_BASED
    for image, origin in origins.items():
        offsets = (origin or default_origin).value
        if any(offsets):
            objects = [_shift_box(item, *offsets) for item in annotations[image].objects]
            annotations[image] = replace(annotations[image], objects=objects)


def _shift_box(raw_object: RawObject, min_offset: int, max_offset: int) -> RawObject:
    x0, y0, x1, y1 = compute_bounding_box(raw_object.box_xyxy)
    box_xyxy = [x0 - min_offset, y0 - min_offset, x1 - max_offset, y1 - max_offset]
    return raw_object._replace(box_xyxy=box_xyxy)


def _parse_annotation(
    root: Any, path: str, *, image: str, errors: AnnotationErrors
) -> RawAnnotation:
    """Parse one file, and reject its image if one of its objects is invalid."""
    objects = []
    for element in root.iterchildren("object"):
        location = format_location(path, element.sourceline)
        children = _index_children(element)
        label = _get_text(children, "name")
        if not label:
            errors.reject_image(image, location, "its object has no name")
            continue
        try:
            box_xyxy = _parse_box(children)
        except ValueError:
            cause = f"its object lacks a number in {', '.join(BOX_TAGS)}"
            errors.reject_image(image, location, cause)
            continue
        # The devkit counts a difficult object neither as a miss nor as a false positive.
        is_difficult = _get_text(children, "difficult").lower() in ("1", "true")
        objects.append(RawObject(label, box_xyxy, location, is_crowd=is_difficult))
    size = _index_children(root.find("size"))
    return RawAnnotation(
        objects=objects,
        stated_shape=parse_stated_shape(_get_text(size, "height"), _get_text(size, "width")),
        is_upright=_get_database(root) == LABEL_STUDIO_DATABASE,
    )


def _parse_box(children: dict[str, Any]) -> list[float]:
    """Return the box of an object, which encloses it if it is rotated."""
    if "robndbox" in children and "bndbox" not in children:
        *center_and_size, radians = _parse_numbers(children["robndbox"], ROTATED_BOX_TAGS)
        unrotated_box = convert_center_to_corners(*center_and_size)
        return compute_bounding_box(rotate_box(unrotated_box, math.degrees(radians)))
    box_xyxy = _parse_numbers(children.get("bndbox"), BOX_TAGS)
    for attribute in children.get("attributes", ()):
        if attribute.findtext("name") == "rotation":
            (degrees,) = _parse_numbers(attribute, ["value"])
            if degrees:
                return compute_bounding_box(rotate_box(box_xyxy, degrees))
    return box_xyxy


def _index_children(element: Any) -> dict[str, Any]:
    """Return the first child with each tag."""
    return {} if element is None else {child.tag: child for child in reversed(element)}


def _get_text(children: dict[str, Any], tag: str) -> str:
    return (children[tag].text or "").strip() if tag in children else ""


def _parse_numbers(element: Any, tags: Sequence[str]) -> list[float]:
    """Parse the children `tags` of an element. Decimal commas are accepted."""
    text_by_tag = {} if element is None else {child.tag: child.text or "" for child in element}
    return parse_finite_numbers([text_by_tag.get(tag, "").replace(",", ".") for tag in tags])
