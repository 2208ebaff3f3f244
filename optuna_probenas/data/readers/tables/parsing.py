"""Infers the delimiter, the header and the file column of a table."""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.readers.layout import get_label, infer_split
from optuna_probenas.data.readers.tables.cells import has_word
from optuna_probenas.data.readers.tables.label_columns import LABEL_COLUMN_WORDS
from optuna_probenas.data.readers.tables.rows import (
    Row,
    RowSource,
    count_delimiters,
    list_row_sources,
    pad_cells,
    read_first_rows,
)
from optuna_probenas.data.readers.tables.table import ImageFinder, Table
from optuna_probenas.runtime.images import IMAGE_SUFFIXES

IMAGE_COLUMN_WORDS = {"file", "filename", "filepath", "path", "image", "img", "photo"}
FILE_COLUMN_WORDS = IMAGE_COLUMN_WORDS | {"id", "name"}
COORDINATE_WORDS = {"x", "y", "xmin", "ymin", "xmax", "ymax", "w", "h", "width", "height"}
# The header is among this many rows, because titles may precede it.
MAX_HEADER_ROW_COUNT = 10
# A spreadsheet may have such a row below the records.
SUMMARY_ROW_NAMES = {"total", "totals", "grand total", "sum"}


class _Layout(NamedTuple):
    """One possible structure of a file."""

    generate_rows: RowSource
    first_rows: list[Row]
    file_column: int


def open_tables(paths: Sequence[str], files: DatasetFiles) -> Iterator[Table]:
    """Yield the tables among `paths` that have a column of image names.

    Raises:
        ProbeNASError: If a file exceeds a limit, or a JSON Lines file is invalid.
    """
    # Kaggle's sample_submission.csv has placeholder labels for the test images.
    paths = [path for path in paths if "submission" not in get_label(path).lower()]
    for path in paths:
        split = _infer_table_split(path, files.root.path)
        find_images = functools.partial(
            files.table_index.find_images, directory=os.path.dirname(path), split=split
        )
        if table := _open_table(path, find_images, split):
            yield table


def _infer_table_split(path: str, root: str) -> str | None:
    """Infer a split from the name of the file, or else of its innermost directory."""
    names = path.removeprefix(root).split(os.sep)
    return next(filter(None, map(infer_split, reversed(names))), None)


def _open_table(path: str, find_images: ImageFinder, split: str | None) -> Table | None:
    layouts = [
        _Layout(source, rows, column)
        for source in list_row_sources(path)
        if (rows := read_first_rows(source))
        for column in range(max(len(row.cells) for row in rows))
    ]
    if not layouts:
        return None
    layout = max(layouts, key=lambda layout: _score_layout(layout, find_images))
    header_row = _find_header(layout, find_images)
    header = header_row.cells or [""] * max(len(row.cells) for row in layout.first_rows)
    header = pad_cells(header, layout.file_column + 1)

    def read_rows() -> Iterator[Row]:
        for row in layout.generate_rows():
            cells = pad_cells(row.cells, len(header))
            is_record = row.line_number > header_row.line_number and cells != header
            if is_record and cells[layout.file_column].lower() not in SUMMARY_ROW_NAMES:
                yield Row(row.line_number, cells)

    return Table(
        path=path,
        header=header,
        file_column=layout.file_column,
        first_rows=read_first_rows(read_rows),
        read_rows=read_rows,
        find_images=find_images,
        split=split,
    )


def _score_layout(layout: _Layout, find_images: ImageFinder) -> tuple[int, ...]:
    """Rate how well a column refers to images."""
    rows = layout.first_rows
    cells = [row.cells[layout.file_column] for row in rows if layout.file_column < len(row.cells)]
    images = {matches[0] for matches in map(find_images, cells) if matches}
    suffix_count = sum(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells)
    names = list(itertools.takewhile(lambda cell: not _is_image_name(cell, find_images), cells))
    name_rank = max(map(_rank_column_name, names[:MAX_HEADER_ROW_COUNT]), default=0)
    # With images such as 1.jpg, class IDs and coordinates would match too.
    is_other_column = name_rank == 0 and not suffix_count and any(map(_is_value_name, names[-1:]))
    delimiter_count = count_delimiters(rows)
    if not images or is_other_column:
        # The images of a subset may all be listed further down.
        return 0, delimiter_count, suffix_count, name_rank
    return 1, suffix_count, name_rank, len(images), delimiter_count


def _is_image_name(cell: str, find_images: ImageFinder) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES) or bool(find_images(cell))


def _rank_column_name(name: str) -> int:
    """Rank `image_id` above `id`, which may number the rows, and that above any other name."""
    if _is_value_name(name):
        return 0
    if has_word(name, IMAGE_COLUMN_WORDS):
        return 2
    return 1 if has_word(name, FILE_COLUMN_WORDS) else 0


def _is_value_name(name: str) -> bool:
    return has_word(name, LABEL_COLUMN_WORDS) or has_word(name, COORDINATE_WORDS)


def _find_header(layout: _Layout, find_images: ImageFinder) -> Row:
    """Return the header. If there is none, return an empty row that precedes the records.

    Titles may precede the header, and rows of missing images may follow it.
    """
    column = layout.file_column
    candidates = []
    first_line_number = 0
    for row in layout.first_rows:
        cell = pad_cells(row.cells, column + 1)[column]
        if _is_image_name(cell, find_images):
            first_line_number = row.line_number
            break
        if len(row.cells) - row.cells.count("") > 1:
            candidates.append(row)
    if not candidates:
        return Row(first_line_number - 1, [])

    def score_header(row: Row) -> tuple[bool, int, bool]:
        cell = pad_cells(row.cells, column + 1)[column]
        name_count = sum(1 for name in row.cells if any(map(str.isalpha, name)))
        has_file_word = has_word(cell, FILE_COLUMN_WORDS)
        return not any(map(str.isdecimal, cell)), name_count, has_file_word

    return max(reversed(candidates), key=score_header)
