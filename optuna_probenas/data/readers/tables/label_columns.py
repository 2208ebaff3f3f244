"""Finds the class labels among the columns of a table."""

import re
from collections.abc import Mapping, Sequence

from optuna_probenas.data.readers.image_labels import SINGLE_LABEL_ADVICE
from optuna_probenas.data.readers.tables.cells import (
    has_word,
    normalize_column_name,
    normalize_label_cell,
    parse_flag,
    parse_label_list,
)
from optuna_probenas.data.readers.tables.rows import AmbiguousTableError
from optuna_probenas.data.readers.tables.table import (
    SPLIT_COLUMN_NAMES,
    ImageRow,
    Table,
)

LABEL_COLUMN_WORDS = {
    "label",
    "labels",
    "labelname",
    "class",
    "classes",
    "classid",
    "classname",
    "category",
    "categories",
    "target",
    "species",
    "breed",
    "diagnosis",
    "dx",
    "choice",
}
# In a column with such a name, a space may separate labels.
LIST_COLUMN_WORDS = {"labels", "classes", "categories", "tags", "target", "ids"}
MAX_LISTED_COLUMN_COUNT = 8
# A column with more text cells per flag than this is not one-hot.
MAX_INVALID_FLAG_RATIO = 0.25


def read_labels(table: Table, rows: Sequence[ImageRow], *, require_header: bool) -> list[str]:
    """Return the label of each row, or an empty string. Without a label column, return none.

    Args:
        table: The table.
        rows: Its rows.
        require_header: Whether only a column with a header such as "label" counts.

    Raises:
        AmbiguousTableError: If several columns could be the class, or a row has several classes.
    """
    header = table.header
    columns = {}
    for index, name in enumerate(header):
        cells = [row.cells[index] for row in rows]
        is_split = normalize_column_name(name) in SPLIT_COLUMN_NAMES
        if index != table.file_column and any(cells) and not is_split:
            columns[index] = cells
    named_columns = [index for index in columns if has_word(header[index], LABEL_COLUMN_WORDS)]
    one_hot_labels = {
        index: header[index]
        for index, cells in columns.items()
        if header[index] and _is_flag_column(cells)
    }
    is_one_hot = len(one_hot_labels) > 1 and set(named_columns) <= set(one_hot_labels)
    if is_one_hot and not require_header:
        return [_read_one_hot_label(row, one_hot_labels) for row in rows]

    if named_columns:
        candidates = named_columns
    elif require_header or any(name.lower() == "label" for name in header):
        # In the second case, the label column exists and is empty.
        candidates = []
    else:
        # A column of unique values holds row numbers or captions.
        candidates = [index for index, cells in columns.items() if len(set(cells)) < len(cells)]
    if not candidates:
        return []
    column = select_label_column(
        table.path, header, {index: columns[index] for index in candidates}
    )
    return _read_label_column(header, rows, column)


def has_explicit_labels(table: Table) -> bool:
    """Return whether a table's labels are more than a column that happens to repeat its values."""
    if not any(table.header) or any(has_word(name, LABEL_COLUMN_WORDS) for name in table.header):
        return True
    columns = zip(*(row.cells for row in table.first_rows), strict=False)
    return sum(_is_flag_column(cells) for cells in columns if any(cells)) > 1


def select_label_column(path: str, header: Sequence[str], columns: Mapping[int, list[str]]) -> int:
    """Select the column named "label", or one of several equivalent ones: names before IDs.

    Args:
        path: Path of the table.
        header: Its column names.
        columns: The cells of the columns that could be the class, by index.

    Raises:
        AmbiguousTableError: If the columns group the rows differently.
    """
    indices = [index for index in columns if header[index].lower() == "label"] or list(columns)
    combination_count = len(set(zip(*(columns[index] for index in indices), strict=True)))
    if any(len(set(columns[index])) < combination_count for index in indices):
        names = [repr(header[index] or f"column {index + 1}") for index in indices]
        raise AmbiguousTableError(
            f"{path!r} has several columns that could be the class:"
            f" {', '.join(names[:MAX_LISTED_COLUMN_COUNT])}. Name one of them label."
        )
    return min(indices, key=lambda index: max(columns[index]).isdecimal())


def _read_label_column(header: Sequence[str], rows: Sequence[ImageRow], column: int) -> list[str]:
    """Read one label per row, and reject the cells that list several."""
    labels_by_cell = {cell: parse_label_list(cell) for cell in {row.cells[column] for row in rows}}
    all_labels = {label for labels in labels_by_cell.values() for label in labels if label}
    allow_spaces = has_word(header[column], LIST_COLUMN_WORDS)
    for cell, labels in labels_by_cell.items():
        if len(labels) == 1:
            labels_by_cell[cell] = _split_labels(labels[0], all_labels, allow_spaces=allow_spaces)
    for row in rows:
        labels = labels_by_cell[row.cells[column]]
        if column == len(header) - 1:
            # A delimiter that is not quoted gives the row more cells than the header.
            labels = labels + list(filter(None, row.cells[len(header) :]))
        if len(labels) > 1:
            raise AmbiguousTableError(
                f"{row.location} gives an image several classes, {labels}. {SINGLE_LABEL_ADVICE}"
                " If this is the name of one class, remove its separator."
            )
    return ["".join(labels_by_cell[row.cells[column]]) for row in rows]


def _split_labels(label: str, all_labels: set[str], *, allow_spaces: bool) -> list[str]:
    """Split a cell such as `scratch|dent`.

    Other separators also occur in names such as "tench, Tinca tinca", so they count only if the
    parts are labels of other rows.
    """
    parts = [part for part in re.split(r"\s*[|;,]\s*", label) if part]
    if len(parts) > 1 and ("|" in label or not all_labels.isdisjoint(parts)):
        return parts
    words = label.split()
    return words if allow_spaces and len(words) > 1 and all_labels.issuperset(words) else [label]


def _is_flag_column(cells: Sequence[str]) -> bool:
    """Return whether a column is Boolean. A few typing errors must not remove its class."""
    other_cells = [cell for cell in cells if parse_flag(cell) is None]
    has_other_numbers = any(normalize_label_cell(cell).isdecimal() for cell in set(other_cells))
    flag_count = sum(1 for cell in cells if cell) - len(other_cells)
    return not has_other_numbers and len(other_cells) <= MAX_INVALID_FLAG_RATIO * flag_count


def _read_one_hot_label(row: ImageRow, label_by_column: Mapping[int, str]) -> str:
    for column, label in label_by_column.items():
        if parse_flag(row.cells[column]) is None:
            raise AmbiguousTableError(
                f"{row.location}: the column {label!r} must be 0 or 1, but is"
                f" {row.cells[column]!r}."
            )
    labels = [
        normalize_label_cell(label)
        for column, label in label_by_column.items()
        if parse_flag(row.cells[column])
    ]
    if len(labels) > 1:
        raise AmbiguousTableError(
            f"{row.location} gives an image several classes, {labels}. {SINGLE_LABEL_ADVICE}"
        )
    return "".join(labels)
