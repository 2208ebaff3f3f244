"""Expands the rows of a table to one per box."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from optuna_probenas.data.readers.annotations.errors import format_location
from optuna_probenas.data.readers.tables.box_columns import (
    COORDINATE_COUNT,
    IMAGE_SIZE_NAMES,
    BoxColumns,
    find_box_columns,
    find_named_box_columns,
    find_object_column,
)
from optuna_probenas.data.readers.tables.cells import (
    format_cell,
    normalize_column_name,
    parse_literal,
)
from optuna_probenas.data.readers.tables.rows import AmbiguousTableError
from optuna_probenas.data.readers.tables.table import ImageRow, MatchedRows, Table

# These cells stand for an image without objects.
EMPTY_VALUES = {"", "[]", "{}", "nan", "na", "n/a", "#n/a", "none", "null", "no_box", "-"}

_BOX_SEPARATOR = re.compile(r"[\[\]();|]")
_COORDINATE = re.compile(r"""[^\s,"']+""")


class BoxRows(NamedTuple):
    """A table without nested records.

    Attributes:
        path: Path of the file.
        header: The name of each column.
        rows: The rows. An image without objects has one row with empty coordinates.
        columns: The columns of the boxes.
        file_column: The index of the column with the image names.
        is_nested: Whether the rows come from nested records, whose numbers have no locale.
    """

    path: str
    header: list[str]
    rows: list[ImageRow]
    columns: BoxColumns
    file_column: int
    is_nested: bool = False


def flatten_table(table: Table, matched_rows: MatchedRows) -> BoxRows | None:
    """Give each nested record a row, whose columns are its keys. Return None if there is no box.

    Raises:
        AmbiguousTableError: If a box has no image name, or the records are invalid.
    """
    rows = matched_rows.rows
    object_column = find_object_column(table)
    if object_column is None:
        columns = find_box_columns(table)
        if columns is None:
            return None
        for line_number, cells in matched_rows.unnamed_rows:
            if all(re.search(r"\d", cells[index]) for index in columns.indices):
                raise AmbiguousTableError(
                    f"{format_location(table.path, line_number)} has a box, but no image name."
                    " Repeat the name in each row."
                )
        return BoxRows(table.path, table.header, rows, columns, table.file_column)
    records = [
        (row, record) for row in rows for record in _parse_records(row, object_column) or [{}]
    ]
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    if not keys:
        keys = ["bbox"]
    outer_names = _rename_outer_columns(table)
    header = [*outer_names, *map(str, keys)]
    columns = find_named_box_columns(header, path=table.path)
    if columns is None:
        raise AmbiguousTableError(
            f"The {table.header[object_column]!r} in {table.path!r} have the keys {keys}, but no"
            " bbox, and no xmin, ymin, xmax and ymax."
        )
    flat_rows = []
    for row, record in records:
        cells = [format_cell(record.get(key)) for key in keys]
        flat_rows.append(row._replace(cells=row.cells[: len(outer_names)] + cells))
    return BoxRows(table.path, header, flat_rows, columns, table.file_column, is_nested=True)


def split_coordinates(row: ImageRow, table: BoxRows) -> list[list[str]]:
    """Return the four cells of each box in a row.

    Raises:
        ValueError: If the row is invalid. The message is a clause that states the cause.
    """
    if any(row.cells[len(table.header) :]):
        raise ValueError(f"it has {len(row.cells)} cells, but the header has {len(table.header)}")
    cells = [row.cells[index] for index in table.columns.indices]
    if all(cell.lower() in EMPTY_VALUES for cell in cells):
        return []
    if len(cells) == COORDINATE_COUNT:
        return [cells]
    boxes = list(filter(None, map(_COORDINATE.findall, _BOX_SEPARATOR.split(cells[0]))))
    if any(len(box) != COORDINATE_COUNT for box in boxes):
        raise ValueError(f"the box must be four numbers, but is {cells[0]!r}")
    return boxes


def _rename_outer_columns(table: Table) -> list[str]:
    """Keep only the image size, because the other columns do not describe single objects."""
    name_by_alias = {
        alias: name
        for aliases in IMAGE_SIZE_NAMES
        for alias, name in zip(aliases, IMAGE_SIZE_NAMES[0], strict=True)
    }
    return [name_by_alias.get(normalize_column_name(name), "") for name in table.header]


def _parse_records(row: ImageRow, column: int) -> Sequence[dict[Any, Any]]:
    """Parse a list of records, or the mapping of parallel lists that Hugging Face stores."""
    cell = row.cells[column]
    if cell.lower() in EMPTY_VALUES:
        return []
    value = parse_literal(cell)
    if isinstance(value, dict):
        return list(_transpose_lists(value, row.location))
    if isinstance(value, list) and all(isinstance(record, dict) for record in value):
        return value
    raise AmbiguousTableError(
        f"{row.location}: the objects must be a list of records, or a mapping of lists."
    )


def _transpose_lists(mapping: dict[Any, Any], location: str) -> Iterator[dict[Any, Any]]:
    lists = {key: values for key, values in mapping.items() if isinstance(values, list)}
    if any(mapping[key] is not None for key in mapping.keys() - lists.keys()):
        # This is the record of a single object.
        yield mapping
        return
    # Converters leave optional keys such as "segmentation" empty.
    lists = {key: values for key, values in lists.items() if values}
    lengths = {key: len(values) for key, values in lists.items()}
    if len(set(lengths.values())) > 1:
        raise AmbiguousTableError(
            f"{location}: the lists of the objects must have equal lengths, but have {lengths}."
        )
    for values in zip(*lists.values(), strict=True):
        yield dict(zip(lists, values, strict=True))
