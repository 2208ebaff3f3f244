"""Reads CVAT's XML formats, "CVAT for images" and "CVAT for video"."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple, override

import numpy as np

from optuna_probenas.data.readers.annotations.errors import format_location
from optuna_probenas.data.readers.annotations.object_reader import ObjectReader
from optuna_probenas.data.readers.annotations.raw import (
    ImageLabel,
    RawAnnotation,
    RawAnnotationSet,
    RawObject,
    compute_bounding_box,
    parse_finite_numbers,
    parse_label,
    parse_stated_shape,
    rotate_box,
)
from optuna_probenas.data.readers.annotations.shapes import (
    MAX_MASK_PIXEL_COUNT,
    SKIPPED_SHAPE_WARNING,
    compute_ellipse_polygon,
    create_polygon_object,
    encode_cropped_mask,
    merge_groups,
)
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.readers.documents import load_xml
from optuna_probenas.data.readers.layout import infer_split
from optuna_probenas.data.readers.text import read_text_prefix
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.constants import CLASSIFY, DETECT, SEGMENT, Shape

ATTRIBUTES_BY_SHAPE = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "polygon": ("points",),
    "mask": ("rle", "left", "top", "width", "height"),
}
SHAPES_WITHOUT_AREA = ("points", "polyline", "skeleton", "cuboid")

_FRAME_STEM = re.compile(r"frame_\d{6,}")


class _ImageKey(NamedTuple):
    name: str
    subset: str | None


class CvatReader(ObjectReader):
    """Reads the shapes of images and of tracks, and tags as image labels."""

    format_name = "CVAT"
    file_description = "annotations.xml"
    tasks = (CLASSIFY, DETECT, SEGMENT)
    prefers_masks = True

    @override
    def read_objects(self, files: DatasetFiles) -> RawAnnotationSet | None:
        raw_set = RawAnnotationSet()
        for path in files.select_files(".xml"):
            # Pascal VOC has one file for each image, with the root element "annotation".
            if files.matcher.find_candidates(path) or "<annotations" not in read_text_prefix(path):
                continue
            root = load_xml(path)
            if root.find("image[@name]") is not None or root.find("track") is not None:
                raw_set.source_paths.append(path)
                _FileParser(raw_set, path, files).add_annotations(root)
        return raw_set if raw_set.source_paths else None


class _FileParser:
    """Adds the annotations of the file at `path` to `raw_set`."""

    def __init__(self, raw_set: RawAnnotationSet, path: str, files: DatasetFiles) -> None:
        self._raw_set = raw_set
        self._path = path
        self._files = files

    def add_annotations(self, root: Any) -> None:
        """Add the class names, the images and the tracks below the root element."""
        names = root.iterfind("meta/*/labels/label/name")
        self._raw_set.labels.extend(name.text for name in names if name.text)
        elements = root.findall("image")
        keys = [_ImageKey(element.get("name", ""), element.get("subset")) for element in elements]
        image_by_key = self._find_images(keys)
        for element, key in zip(elements, keys, strict=True):
            if image := image_by_key.get(key):
                shape = parse_stated_shape(element.get("height"), element.get("width"))
                self._add_shapes(image, element, shape)
                self._add_tags(image, element.iterfind("tag"))
        if root.find("track") is not None:
            self._add_tracks(root)

    def _find_images(self, keys: Iterable[_ImageKey]) -> dict[_ImageKey, str]:
        """Find the images that exist. The export of a project has one directory per subset."""
        names = {key: f"{key.subset}/{key.name}" if key.subset else key.name for key in keys}
        image_by_name = self._raw_set.find_listed_images(
            names.values(), listed_in=self._path, matcher=self._files.matcher
        )
        images = {key: image_by_name[name] for key, name in names.items() if name in image_by_name}
        for key, image in images.items():
            if split := infer_split(key.subset or ""):
                self._raw_set.split_by_image[image] = split
        return images

    def _add_tracks(self, root: Any) -> None:
        """Add the frames of a video. The export has a shape for each interpolated frame too."""
        tracks = root.findall("track")
        if len({track.get("task_id") for track in tracks}) > 1:
            raise ProbeNASError(
                f"{self._path!r} has the tracks of several tasks, but not the file names of their"
                ' frames. Export the project as "CVAT for images".'
            )
        shape = parse_stated_shape(
            root.findtext("meta//original_size/height"), root.findtext("meta//original_size/width")
        )
        elements_by_key = defaultdict(list)
        for element in root.iterfind("track/*[@frame]"):
            if element.get("outside") != "1":
                name = f"frame_{element.get('frame').zfill(6)}.png"
                elements_by_key[_ImageKey(name, tracks[0].get("subset"))].append(element)
        elements_by_image = {
            image: elements_by_key[key] for key, image in self._find_images(elements_by_key).items()
        }
        directories = set(map(os.path.dirname, elements_by_image))
        for image in self._files.images:
            directory, name = os.path.split(image)
            if directory in directories and _FRAME_STEM.match(name):
                self._add_shapes(image, elements_by_image.get(image, []), shape)

    def _add_shapes(self, image: str, elements: Iterable[Any], image_shape: Shape | None) -> None:
        errors = self._raw_set.errors
        entries = []
        for element in elements:
            location = format_location(self._path, element.sourceline)
            if element.tag in SHAPES_WITHOUT_AREA:
                errors.add_warning(SKIPPED_SHAPE_WARNING, location)
            elif element.tag in ATTRIBUTES_BY_SHAPE:
                try:
                    raw_object = _parse_shape(element, image_shape, location)
                    raw_object = raw_object._replace(z_order=int(element.get("z_order", 0)))
                except (ValueError, TypeError, KeyError, OverflowError):
                    names = ", ".join(ATTRIBUTES_BY_SHAPE[element.tag])
                    cause = f"a {element.tag} needs a label and valid values for {names}"
                    errors.reject_image(image, location, cause)
                else:
                    group_id = _get_inherited_attribute(element, "group_id")
                    entries.append((raw_object, None if group_id == "0" else group_id))
        annotation = RawAnnotation(
            objects=merge_groups(entries), stated_shape=image_shape, source_path=self._path
        )
        self._raw_set.add_annotation(image, annotation)

    def _add_tags(self, image: str, elements: Iterable[Any]) -> None:
        self._raw_set.image_labels.extend(
            ImageLabel(
                image=image,
                label=parse_label(element.get("label")),
                split=self._raw_set.split_by_image.get(image),
                location=format_location(self._path, element.sourceline),
            )
            for element in elements
            if element.get("label", "").strip()
        )


def _get_inherited_attribute(element: Any, name: str) -> Any:
    """Return an attribute of a shape, or else of its track."""
    return element.get(name, element.getparent().get(name))


def _parse_shape(element: Any, image_shape: Shape | None, location: str) -> RawObject:
    label = parse_label(_get_inherited_attribute(element, "label"))
    values = [element.attrib[name] for name in ATTRIBUTES_BY_SHAPE[element.tag]]
    (degrees,) = parse_finite_numbers([element.get("rotation", 0)])
    if element.tag == "box":
        box_xyxy = parse_finite_numbers(values)
        if degrees:
            box_xyxy = compute_bounding_box(rotate_box(box_xyxy, degrees))
        return RawObject(label, box_xyxy, location)
    if element.tag == "ellipse":
        numbers = parse_finite_numbers(values)
        polygon = compute_ellipse_polygon(numbers[:2], numbers[2:], degrees)
        return create_polygon_object(label, polygon, location)
    if element.tag == "polygon":
        polygon = parse_finite_numbers(re.split("[,;]", values[0]))
        return create_polygon_object(label, polygon, location)
    left, top, width, height = map(int, values[1:])
    pixels = _decode_runs(values[0], (height, width))
    box_xyxy, encoding = encode_cropped_mask(pixels, (left, top), image_shape)
    return RawObject(label, box_xyxy, location, segmentation=encoding)


def _decode_runs(text: str, shape: Shape) -> np.ndarray:
    """Decode CVAT's run lengths, which are in row-major order and start with the background."""
    counts = list(map(int, text.split(",")))
    if min(counts) < 0 or sum(counts) > MAX_MASK_PIXEL_COUNT:
        raise ValueError(f"The run lengths must be 0 to {MAX_MASK_PIXEL_COUNT} in total.")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(shape)
