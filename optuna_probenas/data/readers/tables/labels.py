"""Reads class labels from CSV files and from Hugging Face metadata files."""

import logging
from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, override

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.readers.annotations.raw import ImageLabel
from optuna_probenas.data.readers.base import Candidate, DatasetReader, LabelCandidate
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.readers.directory_layout import has_class_directories
from optuna_probenas.data.readers.image_labels import build_labeled_dataset
from optuna_probenas.data.readers.tables.box_columns import find_shape_column, has_boxes
from optuna_probenas.data.readers.tables.cells import has_word
from optuna_probenas.data.readers.tables.label_columns import (
    LABEL_COLUMN_WORDS,
    has_explicit_labels,
    read_labels,
)
from optuna_probenas.data.readers.tables.parsing import open_tables
from optuna_probenas.data.readers.tables.rows import AmbiguousTableError
from optuna_probenas.data.readers.tables.table import (
    Table,
    is_imagefolder_metadata,
)
from optuna_probenas.data.readers.text import EncodingError, validate_encoding
from optuna_probenas.runtime.constants import CLASSIFY
from optuna_probenas.runtime.images import IMAGE_SUFFIXES

logger = logging.getLogger(__name__)


class TableLabelReader(DatasetReader):
    """Reads tables with one row per image, as spreadsheets, Kaggle and Roboflow export them."""

    tasks: ClassVar[tuple[str, ...]] = (CLASSIFY,)

    @abstractmethod
    def select_paths(self, files: DatasetFiles) -> list[str]:
        """Return the files that may be tables of this format."""

    @override
    def find_candidates(self, files: DatasetFiles) -> list[Candidate]:
        tables = list(open_tables(self.select_paths(files), files))
        label_tables = [table for table in tables if not has_boxes(table)]
        if candidates := self._read_tables(label_tables, files):
            return candidates
        # The classes of the boxes can label the images too, if the user specifies that task.
        box_tables = [table for table in tables if has_boxes(table)]
        candidates = self._read_tables(box_tables, files)
        if candidates or has_class_directories(files.directory_dataset):
            return [replace(candidate, is_default=False) for candidate in candidates]
        for table in tables:
            if layout_error := _explain_missing_labels(table):
                dataset = replace(files.directory_dataset, layout_error=layout_error)
                return [self._create_candidate([table.path], dataset)]
        return []

    def _read_tables(self, tables: list[Table], files: DatasetFiles) -> list[Candidate]:
        has_classes = has_class_directories(files.directory_dataset)
        labels: list[ImageLabel] = []
        used_tables = []
        for table in tables:
            try:
                table_labels = _read_table(table, has_classes=has_classes)
            except (AmbiguousTableError, EncodingError) as error:
                dataset = replace(files.directory_dataset, layout_error=str(error))
                return [self._create_candidate([table.path], dataset)]
            if table_labels:
                labels += table_labels
                used_tables.append(table)
        if not labels:
            return []
        dataset = build_labeled_dataset(files, labels)
        states_classes = dataset.class_count > 1 and any(map(has_explicit_labels, used_tables))
        candidate = LabelCandidate(
            format_name=self.format_name,
            source_paths=[table.path for table in used_tables],
            dataset=dataset,
            yields_to_annotations=not states_classes,
        )
        return [candidate]

    def _create_candidate(self, paths: list[str], dataset: ImageDataset) -> Candidate:
        return LabelCandidate(format_name=self.format_name, source_paths=paths, dataset=dataset)


class CsvLabelReader(TableLabelReader):
    """Reads the CSV and TSV files in the root and its direct subdirectories, or else any."""

    format_name = "CSV labels"
    file_description = "a row per image"

    @override
    def select_paths(self, files: DatasetFiles) -> list[str]:
        root = files.content_root
        paths = [path for directory in (root, *root.subdirectories) for path in directory.tables]
        needs_labels = not paths and not has_class_directories(files.directory_dataset)
        nested_paths = {
            path
            for directory in root.walk()
            for path in directory.tables
            if needs_labels or is_imagefolder_metadata(path)
        }
        return paths + sorted(nested_paths.difference(paths)) + files.text_tables


class ImageFolderLabelReader(TableLabelReader):
    """Reads the metadata.jsonl files of Hugging Face's imagefolder loader."""

    format_name = "Hugging Face labels"
    file_description = "metadata.jsonl"

    @override
    def select_paths(self, files: DatasetFiles) -> list[str]:
        return list(filter(is_imagefolder_metadata, files.select_files(".jsonl")))


def _read_table(table: Table, *, has_classes: bool) -> list[ImageLabel]:
    """Read the labels of one table. There are none if it has no label column or no image."""
    is_box_table = has_boxes(table)
    require_header = has_classes or is_box_table
    rows, missing_images, _ = table.match_rows()
    if not rows:
        return []
    if not require_header and (name := find_shape_column(table)):
        raise AmbiguousTableError(
            f"The column {name!r} of {table.path!r} holds coordinates in an unsupported form. Name"
            " the columns of a box xmin, ymin, xmax and ymax, export the annotations as COCO, or"
            " remove the column to classify the images."
        )
    labels = read_labels(table, rows, require_header=require_header)
    if not labels:
        return []
    for name in (*labels, *missing_images):
        validate_encoding(name, repr(table.path))
    # The box reader counts the missing images of its tables.
    if missing_images and not is_box_table:
        logger.warning(
            "%r lists %d images that do not exist, such as %r.",
            table.path,
            len(missing_images),
            missing_images[0],
        )
    return [
        ImageLabel(image=row.image, label=label, split=row.split, location=row.location)
        for row, label in zip(rows, labels, strict=True)
        if label
    ]


def _explain_missing_labels(table: Table) -> str | None:
    """Return a layout error for a table that gave no labels, if it is meant to have some."""
    if not any(has_word(name, LABEL_COLUMN_WORDS) for name in table.header):
        is_metadata = is_imagefolder_metadata(table.path) and not has_boxes(table)
        return f"{table.path!r} has no column named label or objects." if is_metadata else None
    names = [row.cells[table.file_column] for row in table.first_rows]
    if any(map(table.find_images, names)):
        return None if has_boxes(table) else f"The class column of {table.path!r} is empty."
    if not names:
        return f"{table.path!r} has a header, but no rows."
    if names[0].lower().endswith(IMAGE_SUFFIXES):
        return f"None of the images in {table.path!r} exists, such as {names[0]!r}."
    return None
