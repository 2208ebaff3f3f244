"""Reads Edge Impulse exports: JSON files named info.labels and bounding_boxes.labels."""

import os
from typing import Any, override

from optuna_probenas.data.readers.annotations.object_reader import ObjectReader
from optuna_probenas.data.readers.annotations.raw import (
    ImageLabel,
    RawAnnotation,
    RawAnnotationSet,
    RawObject,
    parse_finite_numbers,
    parse_label,
)
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.readers.documents import load_json
from optuna_probenas.data.readers.layout import infer_split
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.constants import CLASSIFY, DETECT

FILE_NAMES = ("info.labels", "bounding_boxes.labels")
BOX_KEYS = ("x", "y", "width", "height")


class EdgeImpulseReader(ObjectReader):
    """Reads boxes, image labels and splits. An export repeats them in several files."""

    format_name = "Edge Impulse"
    file_description = " or ".join(FILE_NAMES)
    tasks = (CLASSIFY, DETECT)

    @override
    def read_objects(self, files: DatasetFiles) -> RawAnnotationSet | None:
        raw_set = RawAnnotationSet()
        for path in files.select_files(".labels"):
            if os.path.basename(path).lower() not in FILE_NAMES:
                continue
            raw_set.source_paths.append(path)
            document = load_json(path)
            try:
                _add_file(raw_set, document, path=path, files=files)
            except ProbeNASError:
                raise
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                raise ProbeNASError(
                    f"{path!r} is not a valid Edge Impulse file: it needs a list of files, each"
                    " with a path, or a mapping boundingBoxes from image names to lists of boxes."
                ) from error
        return raw_set if raw_set.source_paths else None


def _add_file(raw_set: RawAnnotationSet, document: Any, *, path: str, files: DatasetFiles) -> None:
    entries = _list_entries(document)
    image_by_name = raw_set.find_listed_images(
        [entry["path"] for entry in entries], listed_in=path, matcher=files.matcher
    )
    for entry in entries:
        if image := image_by_name.get(entry["path"]):
            _add_entry(raw_set, entry, image=image, path=path)


def _list_entries(document: Any) -> Any:
    """Return the entries of either kind of file, in the form that info.labels has."""
    if "files" in document:
        return document["files"]
    return [
        {"path": name, "boundingBoxes": boxes} for name, boxes in document["boundingBoxes"].items()
    ]


def _add_entry(raw_set: RawAnnotationSet, entry: dict[str, Any], *, image: str, path: str) -> None:
    # The category "split" leaves the choice to the uploader.
    split = infer_split(str(entry.get("category")))
    if split:
        raw_set.split_by_image[image] = split
    location = f"{entry['path']!r} in {path!r}"
    label = entry.get("label") or {}
    if label.get("type") == "label" and label["label"] not in (None, ""):
        raw_set.image_labels.append(
            ImageLabel(
                image=image, label=parse_label(label["label"]), split=split, location=location
            )
        )
    objects = _parse_boxes(
        raw_set, entry.get("boundingBoxes") or [], image=image, location=location
    )
    raw_set.add_annotation(image, RawAnnotation(objects=objects, source_path=path))


def _parse_boxes(
    raw_set: RawAnnotationSet, boxes: list[Any], *, image: str, location: str
) -> list[RawObject]:
    objects = []
    for number, box in enumerate(boxes, 1):
        box_location = f"{location}, box {number}"
        try:
            label = parse_label(box["label"])
            x, y, width, height = parse_finite_numbers([box[key] for key in BOX_KEYS])
        except (KeyError, TypeError, ValueError):
            cause = f"it needs a label and numbers for {', '.join(BOX_KEYS)}"
            raw_set.errors.reject_image(image, box_location, cause)
        else:
            objects.append(RawObject(label, [x, y, x + width, y + height], box_location))
    return objects
