"""Reads COCO annotations: one JSON file for many images."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, override

from pycocotools import mask as coco_mask

from optuna_probenas.data.readers import layout
from optuna_probenas.data.readers.annotations.conversion import compress_rle
from optuna_probenas.data.readers.annotations.errors import AnnotationErrors
from optuna_probenas.data.readers.annotations.object_reader import ObjectReader
from optuna_probenas.data.readers.annotations.raw import (
    RawAnnotation,
    RawAnnotationSet,
    RawObject,
    compute_bounding_box,
    parse_finite_numbers,
    parse_stated_shape,
    rotate_box,
)
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.readers.documents import DocumentSyntaxError, load_json
from optuna_probenas.data.readers.text import read_text_prefix
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.constants import DETECT, SEGMENT

REQUIRED_KEYS = ("images", "annotations", "categories")
# The original dataset has these files beside its instances_*.json.
OTHER_TASK_PREFIXES = ("person_key", "captions", "panoptic", "stuff")

_COCO_KEY = re.compile(rf'"(?:{"|".join(REQUIRED_KEYS)})"\s*:')
_COCO_FILE_NAME = re.compile(r"coco|annotation|instances", re.IGNORECASE)
_JSON_LINES = re.compile(r"\{.*\}\r?\n\{")

type _JsonObject = dict[str, Any]


class CocoReader(ObjectReader):
    """COCO, including the dialects of CVAT, Label Studio, Roboflow and FiftyOne."""

    format_name = "COCO"
    file_description = "JSON with images, annotations and categories"
    tasks = (DETECT, SEGMENT)
    prefers_masks = True

    @override
    def read_objects(self, files: DatasetFiles) -> RawAnnotationSet | None:
        raw_set = RawAnnotationSet()
        unannotated_paths = []
        for path in _select_json_files(files):
            content = _load_coco_json(path)
            if content is None:
                continue
            if _has_withheld_annotations(path, content):
                unannotated_paths.append(path)
                continue
            raw_set.source_paths.append(path)
            try:
                _add_file(raw_set, path, content, files=files)
            except (KeyError, TypeError, AttributeError) as error:
                raise ProbeNASError(
                    f"{path!r} is not valid COCO: each image needs an id and a file_name, and each"
                    " category an id and a name."
                ) from error
        if unannotated_paths and not raw_set.source_paths:
            raise ProbeNASError(f'The "annotations" list of {unannotated_paths[0]!r} is empty.')
        return raw_set if raw_set.source_paths else None


def _select_json_files(files: DatasetFiles) -> list[str]:
    """Select the JSON files that do not belong to a single image or to another task."""
    paths = [
        path for path in files.select_files(".json") if not files.matcher.find_candidates(path)
    ]
    if any(os.path.basename(path).startswith("instances") for path in paths):
        return [
            path for path in paths if not os.path.basename(path).startswith(OTHER_TASK_PREFIXES)
        ]
    return paths


def _load_coco_json(path: str) -> _JsonObject | None:
    """Load a JSON file, or return None if it is not meant to be COCO."""
    try:
        content = load_json(path)
    except DocumentSyntaxError:
        prefix = read_text_prefix(path)
        has_evidence = _COCO_FILE_NAME.search(os.path.basename(path)) or _COCO_KEY.search(prefix)
        if has_evidence and not _JSON_LINES.match(prefix):
            raise
        return None
    if not isinstance(content, dict):
        return None
    return content if all(isinstance(content.get(key), list) for key in REQUIRED_KEYS) else None


def _has_withheld_annotations(path: str, content: _JsonObject) -> bool:
    """Return whether a file only lists images, as that of a competition's test set does."""
    words = layout.split_words(os.path.basename(path))
    return not content["annotations"] and layout.NEGATIVE_WORDS.isdisjoint(words)


def _add_file(
    raw_set: RawAnnotationSet, path: str, content: _JsonObject, *, files: DatasetFiles
) -> None:
    """Add the categories, the images and the objects of one file to `raw_set`."""
    label_by_id = _read_categories(path, content)
    raw_set.labels.extend(label_by_id.values())
    image_by_name = raw_set.find_listed_images(
        (entry["file_name"] for entry in content["images"]), listed_in=path, matcher=files.matcher
    )
    # Label Studio states the size before the EXIF rotation, but draws on the upright image.
    is_upright = "Label Studio" in str(content.get("info"))
    declared_labels = frozenset(label_by_id.values())
    image_by_id: dict[str, str | None] = {}
    annotations: dict[str, RawAnnotation] = {}
    for entry in content["images"]:
        image = image_by_name.get(entry["file_name"])
        if image_by_id.setdefault(_format_id(entry["id"]), image) != image:
            raise ProbeNASError(f"{path!r} gives the id {entry['id']!r} to two images.")
        if image:
            annotations[image] = RawAnnotation(
                stated_shape=parse_stated_shape(entry.get("height"), entry.get("width")),
                is_upright=is_upright,
                source_path=path,
                declared_labels=declared_labels,
            )
    objects = _parse_objects(
        content["annotations"],
        path,
        image_by_id=image_by_id,
        label_by_id=label_by_id,
        errors=raw_set.errors,
    )
    for image, raw_object in objects:
        annotations[image].objects.append(raw_object)
    for image, annotation in annotations.items():
        raw_set.add_annotation(image, annotation)


def _parse_objects(
    entries: list[_JsonObject],
    path: str,
    *,
    image_by_id: dict[str, str | None],
    label_by_id: dict[str, str],
    errors: AnnotationErrors,
) -> Iterator[tuple[str, RawObject]]:
    """Yield the valid objects with their images. In `image_by_id`, a missing image is None."""
    # A file in which every object is a crowd uses the flag to mark run-length encodings.
    allows_crowds = not all(map(_is_crowd, entries))
    format_id = functools.cache(_format_id)
    prefix = f"{path!r}, annotation"
    for number, entry in enumerate(entries, 1):
        entry_id = entry.get("id")
        location = (
            f"{prefix} {number}" if entry_id is None else f"{prefix} {number} (id {entry_id!r})"
        )
        image_id = format_id(entry.get("image_id"))
        if image := image_by_id.get(image_id):
            label = label_by_id.get(format_id(entry.get("category_id")))
            if label is None:
                cause = f"no category has the id {entry.get('category_id')!r}"
                errors.reject_image(image, location, cause)
                continue
            try:
                box_xyxy, segmentation = _parse_geometry(entry)
            except (ValueError, TypeError, KeyError, OverflowError):
                cause = "it has neither a bbox of four numbers nor a segmentation"
                errors.reject_image(image, location, cause)
                continue
            is_crowd = allows_crowds and _is_crowd(entry)
            yield image, RawObject(label, box_xyxy, location, segmentation, is_crowd)
        elif image_id not in image_by_id:
            errors.add_warning("Excluded {} annotations of images that are not listed", location)


def _read_categories(path: str, content: _JsonObject) -> dict[str, str]:
    """Return the name of each category, in order of ID. An unused one may lack a name."""
    label_by_id: dict[str, str] = {}
    for category in sorted(content["categories"], key=lambda item: str(item["id"]).zfill(12)):
        category_id = _format_id(category["id"])
        name = category["name"]
        if type(name) in (str, int, float) and str(name).strip():
            if label_by_id.setdefault(category_id, str(name)) != str(name):
                raise ProbeNASError(
                    f"{path!r} gives the id {category['id']!r} to the categories"
                    f" {label_by_id[category_id]!r} and {name!r}."
                )
        elif any(
            _format_id(entry.get("category_id")) == category_id for entry in content["annotations"]
        ):
            raise ProbeNASError(
                f"The category with the id {category['id']!r} in {path!r} has no name. Set its"
                ' "name" to a nonempty string.'
            )
    return label_by_id


def _format_id(value: Any) -> str:
    """Format an ID, which one file may write as 1, "1" and 1.0."""
    return str(value).removesuffix(".0")


def _is_crowd(entry: _JsonObject) -> bool:
    """Return whether an entry is a crowd. CVAT sets `iscrowd` on every run-length encoding."""
    if entry.get("iscrowd") not in (1, "1"):
        return False
    attributes = entry.get("attributes")
    is_cvat_entry = isinstance(attributes, dict) and "occluded" in attributes
    return not (is_cvat_entry and isinstance(entry.get("segmentation"), dict))


def _parse_geometry(entry: _JsonObject) -> tuple[Sequence[float], Any]:
    """Return the box and the segmentation. Without a `bbox`, the box is the segmentation's."""
    segmentation = entry.get("segmentation")
    if isinstance(segmentation, list) and segmentation:
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        segmentation = [parse_finite_numbers(polygon) for polygon in polygons if polygon]
    bbox = entry.get("bbox")
    if not bbox:
        if isinstance(segmentation, list):
            coordinates = [value for polygon in segmentation for value in polygon]
            return compute_bounding_box(coordinates), segmentation
        bbox = coco_mask.toBbox(compress_rle(segmentation))
    x, y, width, height = parse_finite_numbers(bbox)
    box_xyxy: Sequence[float] = (x, y, x + width, y + height)
    # For a rotated rectangle, CVAT writes the unrotated box and the angle.
    attributes = entry.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
    if rotation and not segmentation:
        (degrees,) = parse_finite_numbers([rotation])
        box_xyxy = compute_bounding_box(rotate_box(box_xyxy, degrees))
    return box_xyxy, segmentation or None
