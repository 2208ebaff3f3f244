"""A table whose rows refer to images."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from optuna_probenas.data.readers.annotations.errors import format_location
from optuna_probenas.data.readers.layout import infer_split
from optuna_probenas.data.readers.tables.cells import normalize_column_name
from optuna_probenas.data.readers.tables.image_index import select_matching_cells
from optuna_probenas.data.readers.tables.rows import AmbiguousTableError, Row

SPLIT_COLUMN_NAMES = {"split", "set", "subset", "partition"}
IMAGEFOLDER_FILE_NAMES = ("metadata.jsonl", "metadata.csv")

# Returns the images that a cell may refer to.
type ImageFinder = Callable[[str], list[str]]


class ImageRow(NamedTuple):
    """A row whose image exists.

    Attributes:
        location: The file and the line, for use in messages.
        cells: Its values: at least one per column.
        image: Path of the image.
        split: The split that the row or the table's path states, if any.
    """

    location: str
    cells: list[str]
    image: str
    split: str | None


class MatchedRows(NamedTuple):
    """The rows of a table, by whether they refer to an image.

    Attributes:
        rows: The rows whose images exist.
        missing_images: The distinct names of the images that do not.
        unnamed_rows: The rows without an image name.
    """

    rows: list[ImageRow]
    missing_images: list[str]
    unnamed_rows: list[Row]


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table whose structure is known. Its rows are parsed on demand.

    Attributes:
        path: Path of the file.
        header: The name of each column. Without a header row, all are empty.
        file_column: The index of the column with the image names.
        first_rows: The rows from which the structure was inferred.
        read_rows: Yields all rows below the header.
        find_images: Resolves a cell of the file column.
        split: The split that the path implies, if any.
    """

    path: str
    header: list[str]
    file_column: int
    first_rows: Sequence[Row]
    read_rows: Callable[[], Iterable[Row]]
    find_images: ImageFinder
    split: str | None

    def match_rows(self) -> MatchedRows:
        """Read all rows, and find their images.

        Raises:
            AmbiguousTableError: If a row could refer to several images, or cannot be parsed.
        """
        rows = list(self.read_rows())
        image_by_cell = self._match_cells(rows)
        split_columns = [
            index
            for index, name in enumerate(self.header)
            if normalize_column_name(name) in SPLIT_COLUMN_NAMES
        ]
        image_rows = []
        for line_number, cells in rows:
            if image := image_by_cell[cells[self.file_column]]:
                split = infer_split(cells[split_columns[0]]) if split_columns else None
                location = format_location(self.path, line_number)
                image_rows.append(ImageRow(location, cells, image, split or self.split))
        missing_images = [cell for cell, image in image_by_cell.items() if cell and not image]
        unnamed_rows = [row for row in rows if not row.cells[self.file_column]]
        return MatchedRows(image_rows, missing_images, unnamed_rows)

    def _match_cells(self, rows: Sequence[Row]) -> dict[str, str | None]:
        """Return the image of each distinct cell in the file column, or None if it is missing."""
        image_by_cell: dict[str, str | None] = {}
        cells_by_image = defaultdict(list)
        for row in rows:
            cell = row.cells[self.file_column]
            if cell in image_by_cell:
                continue
            images = self.find_images(cell)
            if len(images) > 1:
                raise AmbiguousTableError(
                    f"{format_location(self.path, row.line_number)}: {cell!r} could be"
                    f" {images[0]!r} or {images[1]!r}. Add its directory and suffix."
                )
            image_by_cell[cell] = None
            if images:
                cells_by_image[images[0]].append(cell)
        for image, cells in cells_by_image.items():
            matching_cells = select_matching_cells(cells, image) if len(cells) > 1 else cells
            image_by_cell.update(dict.fromkeys(matching_cells, image))
        return image_by_cell


def is_imagefolder_metadata(path: str) -> bool:
    """Return whether a file has the name that Hugging Face's imagefolder loader requires."""
    return os.path.basename(path).lower() in IMAGEFOLDER_FILE_NAMES
