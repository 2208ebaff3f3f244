"""Reads boxes from CSV files and from Hugging Face metadata files."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, override

import numpy as np

from optuna_probenas.data.readers.annotations.errors import AnnotationErrors
from optuna_probenas.data.readers.annotations.object_reader import ObjectReader
from optuna_probenas.data.readers.annotations.raw import (
    NORMALIZED_SHAPE,
    RawAnnotation,
    RawAnnotationSet,
    RawObject,
    parse_stated_shape,
)
from optuna_probenas.data.readers.class_directories import list_class_like_names
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.readers.layout import TRAIN
from optuna_probenas.data.readers.listing import TABLE_SUFFIXES
from optuna_probenas.data.readers.tables.box_columns import find_image_size_columns, has_boxes
from optuna_probenas.data.readers.tables.box_formats import (
    TableBox,
    are_normalized,
    convert_to_corners,
    infer_box_format,
)
from optuna_probenas.data.readers.tables.box_labels import find_label_column, read_names_by_id
from optuna_probenas.data.readers.tables.box_rows import BoxRows, flatten_table, split_coordinates
from optuna_probenas.data.readers.tables.cells import (
    normalize_column_name,
    parse_flag,
    parse_label_list,
)
from optuna_probenas.data.readers.tables.numbers import infer_decimal_separator, parse_number
from optuna_probenas.data.readers.tables.parsing import open_tables
from optuna_probenas.data.readers.tables.table import ImageRow, is_imagefolder_metadata

# The class of all boxes in a table without a class column.
DEFAULT_LABEL = "object"
CROWD_COLUMN_NAMES = {"iscrowd", "isgroupof"}


class _LabeledBox(NamedTuple):
    box: TableBox
    label: str
    is_crowd: bool


class TableBoxReader(ObjectReader):
    """Reads tables with one row per box, or with a list of boxes in each row."""

    @abstractmethod
    def select_paths(self, files: DatasetFiles) -> list[str]:
        """Return the files that may be tables of this format."""

    @override
    def read_objects(self, files: DatasetFiles) -> RawAnnotationSet | None:
        raw_set = RawAnnotationSet()
        tables_by_header = defaultdict(list)
        for table in filter(has_boxes, open_tables(self.select_paths(files), files)):
            # Beside class directories, only a header shows that numbers are not mere metadata.
            if not any(table.header) and len(list_class_like_names(files)) > 1:
                continue
            matched_rows = table.match_rows()
            for name in matched_rows.missing_images:
                raw_set.add_missing_image(name, listed_in=table.path)
            if matched_rows.rows and (box_rows := flatten_table(table, matched_rows)):
                raw_set.source_paths.append(table.path)
                tables_by_header[tuple(box_rows.header)].append(box_rows)
        if not tables_by_header:
            return None
        # A small validation table may not determine the format that its training table has.
        for tables in tables_by_header.values():
            _add_tables(raw_set, tables)
        return _resolve_class_ids(raw_set, files)


class CsvBoxReader(TableBoxReader):
    """Reads CSV and TSV files. The column names, or else the values, determine the format."""

    format_name = "CSV boxes"
    file_description = "a row per box"
    omits_empty_images = True

    @override
    def select_paths(self, files: DatasetFiles) -> list[str]:
        return files.select_files(*TABLE_SUFFIXES) + files.text_tables


class ImageFolderBoxReader(TableBoxReader):
    """Reads the metadata.jsonl files of Hugging Face's imagefolder loader."""

    format_name = "Hugging Face objects"
    file_description = "metadata.jsonl"

    @override
    def select_paths(self, files: DatasetFiles) -> list[str]:
        return list(filter(is_imagefolder_metadata, files.select_files(".jsonl")))


def _add_tables(raw_set: RawAnnotationSet, tables: Sequence[BoxRows]) -> None:
    """Add the boxes of tables that have the same columns."""
    entries_by_table = [_parse_table(table, raw_set.errors) for table in tables]
    boxes = [entry.box for entries in entries_by_table for entry in entries]
    box_format = infer_box_format(boxes, tables[0].columns, path=tables[0].path)
    is_normalized = are_normalized(boxes)
    for table, entries in zip(tables, entries_by_table, strict=True):
        numbers = np.reshape([entry.box.numbers for entry in entries], (-1, 4))
        corners = convert_to_corners(numbers, box_format).tolist()
        objects_by_image: dict[str, list[RawObject]] = {row.image: [] for row in table.rows}
        shape_by_image = {}
        for (box, label, is_crowd), box_xyxy in zip(entries, corners, strict=True):
            raw_object = RawObject(label, box_xyxy, box.location, is_crowd=is_crowd)
            objects_by_image[box.image].append(raw_object)
            shape_by_image[box.image] = NORMALIZED_SHAPE if is_normalized else box.stated_shape
        for image, objects in objects_by_image.items():
            annotation = RawAnnotation(
                objects=objects, stated_shape=shape_by_image.get(image), source_path=table.path
            )
            raw_set.add_annotation(image, annotation)
        for row in table.rows:
            if row.split and raw_set.split_by_image.get(row.image) != TRAIN:
                raw_set.split_by_image[row.image] = row.split


def _parse_table(table: BoxRows, errors: AnnotationErrors) -> list[_LabeledBox]:
    """Parse the boxes of one table, and reject the images of its invalid rows."""
    rows = []
    for row in table.rows:
        try:
            if coordinates := split_coordinates(row, table):
                rows.append((row, coordinates))
        except ValueError as error:
            errors.reject_image(row.image, row.location, str(error))
    if not rows:
        return []
    parser = _RowParser(table, rows)
    entries = []
    for row, coordinates in rows:
        try:
            entries += parser.parse_row(row, coordinates)
        except ValueError as error:
            errors.reject_image(row.image, row.location, str(error))
    return entries


class _RowParser:
    """Parses the rows of one table, given each row that has boxes with their coordinate cells."""

    def __init__(self, table: BoxRows, rows: Sequence[tuple[ImageRow, list[list[str]]]]) -> None:
        self._label_column = find_label_column(table, [row for row, _ in rows])
        self._size_columns = find_image_size_columns(table.header, table.columns)
        self._crowd_columns = [
            index
            for index, name in enumerate(table.header)
            if normalize_column_name(name) in CROWD_COLUMN_NAMES
        ]
        self._decimal_separator = "."
        if len(table.columns.indices) > 1 and not table.is_nested:
            self._decimal_separator = infer_decimal_separator(
                (row.location, cell) for row, (cells,) in rows for cell in cells
            )

    def parse_row(self, row: ImageRow, coordinates: list[list[str]]) -> list[_LabeledBox]:
        """Parse the boxes of one row.

        Raises:
            ValueError: If it is invalid. The message is a clause that states the cause.
        """
        sizes = [row.cells[index] for index in self._size_columns]
        shape = parse_stated_shape(sizes[1], sizes[0]) if sizes else None
        is_crowd = any(parse_flag(row.cells[index]) for index in self._crowd_columns)
        labels = self._parse_labels(row, len(coordinates))
        return [
            _LabeledBox(
                TableBox(row.image, self._parse_numbers(cells), shape, row.location),
                label,
                is_crowd,
            )
            for cells, label in zip(coordinates, labels, strict=True)
        ]

    def _parse_labels(self, row: ImageRow, box_count: int) -> list[str]:
        if self._label_column is None:
            return [DEFAULT_LABEL] * box_count
        cell = row.cells[self._label_column]
        labels = parse_label_list(cell)
        if not all(labels):
            raise ValueError("the box has no class")
        if "|" in cell:
            raise ValueError(f"a box must have one class, but has {cell!r}")
        if len(labels) == 1 and not cell.startswith("["):
            labels *= box_count
        if len(labels) != box_count:
            raise ValueError(f"it has {box_count} boxes, but {len(labels)} classes")
        return labels

    def _parse_numbers(self, cells: list[str]) -> list[float]:
        try:
            return [parse_number(cell, self._decimal_separator) for cell in cells]
        except ValueError as error:
            raise ValueError(f"the box must be four numbers, but is {cells}") from error


def _resolve_class_ids(raw_set: RawAnnotationSet, files: DatasetFiles) -> RawAnnotationSet:
    """Replace class IDs with the names in a class list, if the dataset has one."""
    labels = {raw_object.label for raw_object in raw_set.list_objects()}
    name_by_id = read_names_by_id(files, labels, set(raw_set.source_paths))
    if not name_by_id:
        return replace(raw_set, has_class_names=not all(map(str.isdecimal, labels)))
    for annotation in raw_set.annotations.values():
        annotation.objects[:] = [
            raw_object._replace(label=name_by_id[raw_object.label])
            for raw_object in annotation.objects
        ]
    return raw_set
