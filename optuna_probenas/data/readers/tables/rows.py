"""Parses CSV and JSON Lines files into rows of text cells."""

import contextlib
import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from optuna_probenas.data.readers.annotations.errors import format_location
from optuna_probenas.data.readers.documents import load_json_lines
from optuna_probenas.data.readers.tables.cells import format_cell
from optuna_probenas.data.readers.text import read_text
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.images import IMAGE_SUFFIXES

DELIMITERS = ",;\t|"
# The structure of a table is inferred from this many rows.
SNIFFED_ROW_COUNT = 200

_IMAGE_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# Within one cell, this is the start of another row.
_EMBEDDED_ROW = re.compile(rf"[\r\n][^\r\n]*(?:{_IMAGE_SUFFIX})[{DELIMITERS}]", re.IGNORECASE)


class AmbiguousTableError(ProbeNASError):
    """A table has no unique interpretation."""


class Row(NamedTuple):
    """One record of a file.

    Attributes:
        line_number: Its first line.
        cells: Its values, without surrounding whitespace.
    """

    line_number: int
    cells: list[str]


# Yields the nonempty rows of a file. It raises `AmbiguousTableError` at a syntax error.
type RowSource = Callable[[], Iterator[Row]]


def list_row_sources(path: str) -> list[RowSource]:
    """Return one parser for each syntax that a file may have. The first is for commas.

    Raises:
        ProbeNASError: If the file exceeds a limit, or is not valid JSON Lines.
    """
    if path.lower().endswith(".jsonl"):
        return [_read_json_rows(path).__iter__]
    text = read_text(path)
    return [
        functools.partial(_generate_csv_rows, text, delimiter, path) for delimiter in DELIMITERS
    ]


def read_first_rows(source: RowSource) -> list[Row]:
    """Read the rows to infer the structure from, up to the first syntax error."""
    rows: list[Row] = []
    with contextlib.suppress(AmbiguousTableError):
        rows.extend(itertools.islice(source(), SNIFFED_ROW_COUNT))
    return rows


def count_delimiters(rows: list[Row]) -> int:
    """Return how often a parser has split `rows`."""
    return sum(len(row.cells) - 1 for row in rows)


def pad_cells(cells: list[str], count: int) -> list[str]:
    """Append empty cells until there are at least `count`."""
    return cells + [""] * (count - len(cells))


def _read_json_rows(path: str) -> list[Row]:
    """Convert the objects of a JSON Lines file to rows, below a header of their keys."""
    records = dict(load_json_lines(path))
    for line_number, record in records.items():
        if not isinstance(record, dict):
            raise AmbiguousTableError(
                f"{format_location(path, line_number)} must be a JSON object with a file_name."
            )
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [
        Row(line_number, [format_cell(record.get(key)) for key in keys])
        for line_number, record in records.items()
    ]
    return [Row(0, keys), *rows]


def _generate_csv_rows(text: str, delimiter: str, path: str) -> Iterator[Row]:
    """Yield the nonempty rows."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            if reader.line_num > line_number and any(map(_EMBEDDED_ROW.search, cells)):
                raise csv.Error("a quotation mark is not closed")
            row = Row(line_number, [cell.strip() for cell in cells])
            if any(row.cells):
                yield row
            line_number = reader.line_num + 1
    except csv.Error as error:
        location = format_location(path, line_number)
        raise AmbiguousTableError(f"{location} is not valid CSV: {error}.") from error
