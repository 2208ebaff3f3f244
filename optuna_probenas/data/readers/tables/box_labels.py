"""Finds the class of each box in a table."""

import os
from collections.abc import Sequence

from optuna_probenas.data.readers.annotations.class_names import (
    is_class_name_file,
    merge_class_names,
    read_class_name_file,
)
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.readers.tables.box_columns import is_number
from optuna_probenas.data.readers.tables.box_rows import BoxRows
from optuna_probenas.data.readers.tables.cells import has_word, normalize_column_name
from optuna_probenas.data.readers.tables.label_columns import (
    LABEL_COLUMN_WORDS,
    select_label_column,
)
from optuna_probenas.data.readers.tables.parsing import IMAGE_COLUMN_WORDS
from optuna_probenas.data.readers.tables.rows import AmbiguousTableError, list_row_sources
from optuna_probenas.data.readers.tables.table import (
    SPLIT_COLUMN_NAMES,
    ImageRow,
)

# These name the class if no column has one of `LABEL_COLUMN_WORDS`.
OBJECT_CLASS_WORDS = {"name", "type", "tag", "object", "cls"}
METADATA_WORDS = {"source", "domain", "segmentation", "url", *SPLIT_COLUMN_NAMES}


def find_label_column(table: BoxRows, rows: Sequence[ImageRow]) -> int | None:
    """Return the column with the classes of the boxes in `rows`, or None if there is one class.

    Raises:
        AmbiguousTableError: If several columns could be the class, or one may or may not be.
    """
    header = table.header
    columns = {
        index: [row.cells[index] for row in rows]
        for index, name in enumerate(header)
        if index != table.file_column and index not in table.columns.indices
        if name or not any(header)
    }
    if not any(header):
        return _find_unnamed_label_column(table, columns)
    named_columns = {
        index: cells
        for index, cells in columns.items()
        if has_word(header[index], LABEL_COLUMN_WORDS)
    }
    other_words = IMAGE_COLUMN_WORDS | METADATA_WORDS
    columns = {
        index: cells
        for index, cells in columns.items()
        if any(cells) and not has_word(header[index], other_words)
    }
    named_columns = named_columns or {
        index: cells
        for index, cells in columns.items()
        if has_word(header[index], OBJECT_CLASS_WORDS)
        and not normalize_column_name(header[index]).endswith("objectid")
    }
    if named_columns:
        return select_label_column(table.path, header, named_columns)
    text_columns = {index: cells for index, cells in columns.items() if _has_text(cells)}
    if not text_columns:
        return None
    column = select_label_column(table.path, header, text_columns)
    image_count = len({row.image for row in rows})
    is_constant_per_image = len({(row.image, row.cells[column]) for row in rows}) == image_count
    if is_constant_per_image and len(set(columns[column])) > 1:
        raise AmbiguousTableError(
            f"The column {header[column]!r} of {table.path!r} could be the class of each box, or"
            " describe the image. Name it label, or remove it."
        )
    return column


def read_names_by_id(
    files: DatasetFiles, labels: set[str], table_paths: set[str]
) -> dict[str, str]:
    """Return the class names if a class list has all of `labels` as IDs, and otherwise none."""
    paths = [path for path in files.other_files if path not in table_paths]
    name_by_id = {}
    if all(map(str.isdecimal, labels)):
        used_ids = set(map(int, labels))
        lists = [read_class_name_file(path, used_ids) for path in filter(is_class_name_file, paths)]
        class_names = merge_class_names(lists, used_ids)
        name_by_id = {str(class_id): name for class_id, name in class_names.name_by_id.items()}
    for path in paths:
        # Open Images has IDs such as /m/01g317.
        if "class-descriptions" in os.path.basename(path):
            generate_rows = list_row_sources(path)[0]
            name_by_id |= {row.cells[0]: row.cells[-1] for row in generate_rows()}
    return name_by_id if labels <= name_by_id.keys() else {}


def _find_unnamed_label_column(table: BoxRows, columns: dict[int, list[str]]) -> int | None:
    """Return the only column of text, or else a column of class IDs after the coordinates."""
    if text_columns := {index: cells for index, cells in columns.items() if _has_text(cells)}:
        return select_label_column(table.path, table.header, text_columns)
    number_columns = [index for index, cells in columns.items() if any(cells)]
    if not number_columns:
        return None
    column = number_columns[0]
    first_coordinates = {row.cells[table.columns.indices[0]] for row in table.rows}
    if len(number_columns) == 1 and len(set(columns[column])) < len(first_coordinates):
        return column
    raise AmbiguousTableError(
        f"{table.path!r} has no header, so its numbers could be coordinates or classes. Add one,"
        " such as filename,label,xmin,ymin,xmax,ymax."
    )


def _has_text(cells: Sequence[str]) -> bool:
    """Return whether a column has values other than numbers and Boolean flags."""
    return any(
        cell.lower() not in ("", "true", "false") and not is_number(cell) for cell in set(cells)
    )
