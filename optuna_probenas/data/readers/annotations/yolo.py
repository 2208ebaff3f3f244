"""Reads YOLO annotations: one text file per image, with one row per object."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import override

from optuna_probenas.data.readers.annotations.class_names import (
    ClassNames,
    is_class_name_file,
    merge_class_names,
    read_class_name_file,
)
from optuna_probenas.data.readers.annotations.dataset_config import is_yaml, read_dataset_config
from optuna_probenas.data.readers.annotations.errors import format_location
from optuna_probenas.data.readers.annotations.object_reader import ObjectReader
from optuna_probenas.data.readers.annotations.raw import (
    NORMALIZED_SHAPE,
    RawAnnotation,
    RawAnnotationSet,
    RawObject,
    compute_bounding_box,
    convert_center_to_corners,
    parse_finite_numbers,
)
from optuna_probenas.data.readers.dataset_files import DatasetFiles, sample_paths
from optuna_probenas.data.readers.text import read_text, read_text_prefix
from optuna_probenas.runtime.constants import DETECT, SEGMENT

# A larger coordinate is in pixels, not a fraction of an object that extends beyond the image.
MAX_COORDINATE = 1.5
SNIFFED_FILE_COUNT = 30
# The class, the center, the width and the height.
BOX_CELL_COUNT = 5

# The cells of each line of a file.
type _Rows = list[list[str]]


class _InvalidRowError(Exception):
    """A row does not describe an object. The message is the cause."""


class YoloReader(ObjectReader):
    """The format of Darknet and Ultralytics. Exports side by side may each have a class list."""

    format_name = "YOLO"
    file_description = "a text file per image"
    tasks = (DETECT, SEGMENT)
    omits_empty_images = True

    @override
    def read_objects(self, files: DatasetFiles) -> RawAnnotationSet | None:
        paths = [path for path in files.select_files(".txt") if not is_class_name_file(path)]
        nonempty_paths = [
            path for path in paths if files.matcher.find_candidates(path) and _is_nonempty(path)
        ]
        if not _contain_object_rows(sample_paths(nonempty_paths, SNIFFED_FILE_COUNT)):
            return None
        path_by_image, unmatched_paths = files.matcher.match_files(paths)
        raw_set = RawAnnotationSet(source_paths=list(path_by_image.values()))
        for path in unmatched_paths:
            if _contain_object_rows([path]):
                template = "Skipped {} annotation files without an image"
                raw_set.errors.add_warning(template, repr(path))
        groups = _group_by_class_lists(path_by_image, files)
        is_named = [
            _add_files(raw_set, group, class_lists) for class_lists, group in groups.items()
        ]
        return replace(raw_set, has_class_names=any(is_named))


def _is_nonempty(path: str) -> bool:
    try:
        return os.path.getsize(path) > 0
    except OSError:
        return False


def _group_by_class_lists(
    path_by_image: dict[str, str], files: DatasetFiles
) -> dict[tuple[str, ...], dict[str, str]]:
    """Group the annotation files by the class lists that describe them."""
    class_lists = [
        names
        for names in map(read_class_name_file, filter(is_class_name_file, files.other_files))
        if names.name_by_id or names.class_count or names.is_empty
    ]
    class_lists_by_directory = {
        directory: _select_class_lists(directory, class_lists)
        for directory in set(map(os.path.dirname, path_by_image.values()))
    }
    groups: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for image, path in path_by_image.items():
        groups[class_lists_by_directory[os.path.dirname(path)]][image] = path
    return groups


def _select_class_lists(directory: str, class_lists: Sequence[ClassNames]) -> tuple[str, ...]:
    """Select the lists in `directory` and above it. If none has names, add the nearest others."""
    prefix = os.path.abspath(directory) + os.sep
    parents = {
        names.path: os.path.join(os.path.dirname(os.path.abspath(names.path)), "")
        for names in class_lists
    }
    selected = [names for names in class_lists if prefix.startswith(parents[names.path])]
    paths = [names.path for names in selected]
    if not any(names.name_by_id for names in selected):
        depths = {
            path: len(os.path.commonpath([prefix, parent]))
            for path, parent in parents.items()
            if path not in paths
        }
        paths += [path for path, depth in depths.items() if depth == max(depths.values())]
    return tuple(paths)


def _add_files(
    raw_set: RawAnnotationSet, path_by_image: dict[str, str], class_lists: Sequence[str]
) -> bool:
    """Add files that share their class lists, and return whether their classes have names."""
    rows_by_image = {image: _read_rows(path) for image, path in path_by_image.items()}
    used_ids = _collect_class_ids(
        {cells[0] for rows in rows_by_image.values() for cells in rows if cells}
    )
    class_names = merge_class_names(
        [read_class_name_file(path, used_ids) for path in class_lists], used_ids
    )
    has_keypoints = any(
        "kpt_shape" in read_dataset_config(path) for path in class_lists if is_yaml(path)
    )
    for image, rows in rows_by_image.items():
        objects = []
        for line_number, cells in enumerate(rows, 1):
            if not cells:
                continue
            # Keypoints follow the box, and so does a single score or track ID.
            if has_keypoints or len(cells) == BOX_CELL_COUNT + 1:
                cells = cells[:BOX_CELL_COUNT]
            location = format_location(path_by_image[image], line_number)
            try:
                objects.append(_parse_object(cells, class_names, location))
            except _InvalidRowError as error:
                raw_set.errors.reject_image(image, location, str(error))
        raw_set.annotations[image] = RawAnnotation(objects=objects, stated_shape=NORMALIZED_SHAPE)
    raw_set.labels.extend(name for _, name in sorted(class_names.name_by_id.items()))
    raw_set.source_paths.extend(path for path in class_lists if path not in raw_set.source_paths)
    return bool(class_names.name_by_id)


def _read_rows(path: str) -> _Rows:
    return list(map(_split_cells, read_text(path).splitlines()))


def _split_cells(line: str) -> list[str]:
    """Split a row without its comment. Commas are decimal, unless nothing else separates cells."""
    cells = line.partition("#")[0].split()
    if "," not in line:
        return cells
    if len(cells) == 1:
        return cells[0].split(",")
    return [cell.rstrip(",").replace(",", ".") for cell in cells]


def _collect_class_ids(cells: Set[str]) -> set[int]:
    class_ids = set()
    for cell in cells:
        with contextlib.suppress(ValueError, OverflowError):
            class_ids.add(int(float(cell)))
    return class_ids


def _contain_object_rows(paths: Sequence[str]) -> bool:
    """Return whether most nonempty files have a row of numbers. They could also be captions."""
    texts = [text for text in (read_text_prefix(path).strip() for path in paths) if text]
    match_count = sum(any(map(_is_object_row, text.splitlines())) for text in texts)
    return 2 * match_count > len(texts)


def _is_object_row(line: str) -> bool:
    try:
        return len(parse_finite_numbers(_split_cells(line))) >= BOX_CELL_COUNT
    except ValueError:
        return False


def _parse_object(cells: list[str], class_names: ClassNames, location: str) -> RawObject:
    """Parse a class ID followed by a box or a polygon, or raise `_InvalidRowError`."""
    try:
        class_value, *coordinates = parse_finite_numbers(cells)
    except ValueError:
        raise _InvalidRowError("it contains a value that is not a number") from None
    if len(coordinates) < 4 or len(coordinates) % 2:
        raise _InvalidRowError(
            "a row must have a class ID, then four numbers or a polygon's points"
        )
    if not class_value.is_integer() or class_value < 0:
        raise _InvalidRowError(f"{cells[0]!r} is not a class ID")
    label = _resolve_label(int(class_value), class_names)
    if max(coordinates) > MAX_COORDINATE or min(coordinates) < -MAX_COORDINATE:
        raise _InvalidRowError("its coordinates must be fractions of the image sides, from 0 to 1")
    if len(coordinates) > 4:
        box_xyxy = compute_bounding_box(coordinates)
        return RawObject(label, box_xyxy, location, segmentation=[coordinates])
    return RawObject(label, convert_center_to_corners(*coordinates), location)


def _resolve_label(class_id: int, class_names: ClassNames) -> str:
    """Return the name of a class, which is its ID if the dataset has no names."""
    if class_names.name_by_id:
        if class_id not in class_names.name_by_id:
            raise _InvalidRowError(f"{class_names.path!r} names no class {class_id}")
        return class_names.name_by_id[class_id]
    if class_names.class_count and class_id >= class_names.class_count:
        raise _InvalidRowError(f"{class_names.path!r} has only {class_names.class_count} classes")
    return str(class_id)
