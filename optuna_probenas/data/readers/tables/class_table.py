"""Reads a CSV file that lists the classes, with their IDs or their mask colors."""

from collections.abc import Sequence
from typing import NamedTuple

from optuna_probenas.data.readers.annotations.errors import format_location
from optuna_probenas.data.readers.tables.cells import (
    has_word,
    normalize_cell,
    normalize_column_name,
)
from optuna_probenas.data.readers.tables.rows import (
    AmbiguousTableError,
    Row,
    count_delimiters,
    list_row_sources,
    pad_cells,
    read_first_rows,
)
from optuna_probenas.runtime.images import IMAGE_SUFFIXES

CHANNEL_NAMES = (("r", "g", "b"), ("red", "green", "blue"))
CHANNEL_COUNT = 3
ID_COLUMN_NAMES = ("id", "classid", "labelid", "pixelvalue", "value", "index")
# An earlier word takes precedence.
NAME_COLUMN_WORDS = ("name", "classname", "class", "label", "category")
IMAGE_COLUMN_WORDS = {"file", "filename", "path", "image", "img"}


class ClassRecord(NamedTuple):
    """One class.

    Attributes:
        name: Its name.
        class_id: Its ID or gray level, if the table has those.
        color: Its red, green and blue values, if the table has those.
    """

    name: str
    class_id: int | None
    color: tuple[int, ...]


class _Columns(NamedTuple):
    name: int
    class_id: int | None
    color: list[int]


def read_class_table(path: str) -> list[ClassRecord]:
    """Read the classes in a table. There are none if it lists something else, such as images.

    Raises:
        ProbeNASError: If a class has no name, or its ID or color is not an integer.
    """
    source = max(
        list_row_sources(path), key=lambda source: count_delimiters(read_first_rows(source))
    )
    first_rows = read_first_rows(source)
    if any(cell.lower().endswith(IMAGE_SUFFIXES) for row in first_rows for cell in row.cells):
        return []
    header, rows = _split_header(list(source()))
    columns = _find_columns(header, rows)
    if columns is None or any(has_word(name, IMAGE_COLUMN_WORDS) for name in header):
        return []
    keys = {tuple(row.cells[index] for index in _list_number_columns(columns)) for row in rows}
    # Only image labels repeat an ID.
    if not columns.color and len(keys) < len(rows):
        return []
    return [_parse_record(row, columns, path) for row in rows]


def _split_header(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """Return the widest row above the first class, and the rows that have more than a title."""
    column_count = max((len(row.cells) for row in rows), default=0)
    rows = [
        Row(row.line_number, pad_cells(list(map(normalize_cell, row.cells)), column_count))
        for row in rows
        if not row.cells[0].startswith("#")
    ]
    is_record = [_count_values(row) > 1 and any(map(str.isdecimal, row.cells)) for row in rows]
    start = is_record.index(True) if any(is_record) else len(rows)
    header = max(rows[:start], key=_count_values, default=Row(0, [""] * column_count)).cells
    return header, [
        row
        for row in rows[start:]
        if row.cells != header and (_count_values(row) > 1 or any(map(str.isdecimal, row.cells)))
    ]


def _count_values(row: Row) -> int:
    return len(row.cells) - row.cells.count("")


def _find_columns(header: list[str], rows: Sequence[Row]) -> _Columns | None:
    """Find the columns by their names, or else by which of them hold integers."""
    number_columns = []
    text_columns = []
    for index in range(len(header)):
        cells = [row.cells[index] for row in rows if row.cells[index]]
        if 2 * sum(map(str.isdecimal, cells)) > len(cells):
            number_columns.append(index)
        elif cells:
            text_columns.append(index)
    index_by_name = {normalize_column_name(header[index]): index for index in number_columns}
    color_columns = number_columns[-CHANNEL_COUNT:] if len(number_columns) >= CHANNEL_COUNT else []
    for names in CHANNEL_NAMES:
        if all(name in index_by_name for name in names):
            color_columns = [index_by_name[name] for name in names]
    id_columns = [index for index in number_columns if index not in color_columns]
    named_id_columns = [index_by_name[name] for name in ID_COLUMN_NAMES if name in index_by_name]
    id_columns = named_id_columns[:1] or id_columns
    if not text_columns or not number_columns or len(id_columns) > 1:
        return None
    name_columns = [
        index
        for word in NAME_COLUMN_WORDS
        for index in text_columns
        if has_word(header[index], {word})
    ]
    return _Columns((name_columns or text_columns)[0], next(iter(id_columns), None), color_columns)


def _list_number_columns(columns: _Columns) -> list[int]:
    return columns.color if columns.class_id is None else [columns.class_id, *columns.color]


def _parse_record(row: Row, columns: _Columns, path: str) -> ClassRecord:
    name = row.cells[columns.name]
    numbers = [row.cells[index] for index in _list_number_columns(columns)]
    if not name or not all(map(str.isdecimal, numbers)):
        raise AmbiguousTableError(
            f"{format_location(path, row.line_number)}: a class needs a name, and integers as its"
            f" ID or color, but has {name!r} and {numbers}."
        )
    class_id = None if columns.class_id is None else int(row.cells[columns.class_id])
    return ClassRecord(name, class_id, tuple(int(row.cells[index]) for index in columns.color))
