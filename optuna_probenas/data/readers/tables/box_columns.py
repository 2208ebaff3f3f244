"""Finds the box coordinates among the columns of a table."""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass

from optuna_probenas.data.readers.tables.cells import normalize_column_name
from optuna_probenas.data.readers.tables.table import Table, is_imagefolder_metadata


class BoxFormat(enum.Enum):
    """The meaning of the four numbers of a box. The value has the column names that state it."""

    XYXY = "xmin, ymin, xmax, ymax"
    XYWH = "xmin, ymin, box_width, box_height"
    CXCYWH = "x_center, y_center, box_width, box_height"


# These names are normalized, and lack a prefix such as "bbox".
CORNER_NAMES = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("left", "top", "right", "bottom"),
    ("xtl", "ytl", "xbr", "ybr"),
    ("xstart", "ystart", "xend", "yend"),
    ("startx", "starty", "endx", "endy"),
    ("topleftx", "toplefty", "bottomrightx", "bottomrighty"),
)
CENTER_NAMES = (
    ("xcenter", "ycenter"),
    ("xcentre", "ycentre"),
    ("centerx", "centery"),
    ("centrex", "centrey"),
    ("cx", "cy"),
    ("xc", "yc"),
)
BOX_SIZE_NAMES = (("w", "h"), ("width", "height"))
IMAGE_SIZE_NAMES = (
    ("imagewidth", "imageheight"),
    ("imgwidth", "imgheight"),
    ("imgw", "imgh"),
    ("width", "height"),
)
# With these, x1 and x2 belong to polygons or keypoints.
POLYGON_NAMES = {"x3", "y3"}
# A cell of such a column holds one or more lists of four numbers.
BOX_LIST_NAMES = {"bbox", "bboxes", "box", "boxes", "boundingbox", "boundingboxes", "boxesstring"}
# A cell of such a column holds the records of all objects in an image.
OBJECT_LIST_NAMES = {"objects", "annotations", *BOX_LIST_NAMES}
OTHER_SHAPE_NAMES = {"encodedpixels", "rle", "predictionstring", "polygon", "polygons", "points"}
COORDINATE_COUNT = 4
# A box has at most a class ID and an image size too. More numbers are features.
MAX_UNNAMED_NUMBER_COUNT = 7

_BOX_PREFIX = re.compile(r"^(?:bbox|boundingbox|bndbox|box|bb|roi|rect)(?=.)")
_UNIT_SUFFIX = re.compile(r"(?<=.)(?:px|pixels|norm|normalized)$")
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_RECORD_WITH_COORDINATES = re.compile(r"""["'](?:x|cx|all_points_x|points|bbox)["']\s*:""")


@dataclass(frozen=True, kw_only=True)
class BoxColumns:
    """The columns that define the boxes.

    Attributes:
        indices: The four columns of a box, or the one column whose cells list its numbers.
        formats: The formats that the column names allow.
        default_format: The one to use if it fits the images, because the file format defines it.
    """

    indices: Sequence[int]
    formats: Sequence[BoxFormat]
    default_format: BoxFormat | None = None


def has_boxes(table: Table) -> bool:
    """Return whether a table holds boxes, rather than image labels."""
    return find_object_column(table) is not None or find_box_columns(table) is not None


def find_object_column(table: Table) -> int | None:
    """Return the column of nested records, such as Hugging Face's `objects`, if there is one."""
    for index, name in enumerate(map(normalize_column_name, table.header)):
        if name == "objects" and is_imagefolder_metadata(table.path):
            return index
        if name in OBJECT_LIST_NAMES and any("{" in row.cells[index] for row in table.first_rows):
            return index
    return None


def find_box_columns(table: Table) -> BoxColumns | None:
    """Find the columns of the boxes by their names, or without a header by their values."""
    if not any(table.header):
        return _find_unnamed_box_columns(table)
    columns = find_named_box_columns(table.header, path=table.path)
    # A file without image names has only numbers that happen to match the names of images.
    return columns if columns and table.file_column not in columns.indices else None


def find_named_box_columns(header: Sequence[str], *, path: str) -> BoxColumns | None:
    """Find the columns of the boxes in the `header` of the table at `path`."""
    index_by_name = _index_box_names(header)
    if index_by_name.keys() >= POLYGON_NAMES:
        return None
    if indices := _find_names(CORNER_NAMES, index_by_name):
        return BoxColumns(indices=indices, formats=[BoxFormat.XYXY])
    names = list(map(normalize_column_name, header))
    # Hugging Face uses the format of COCO, and so does makesense.ai.
    uses_coco_format = is_imagefolder_metadata(path) or {"labelname", "bboxx"} <= set(names)
    default_format = BoxFormat.XYWH if uses_coco_format else None
    for position_names, formats in (
        ([corner_names[:2] for corner_names in CORNER_NAMES], [BoxFormat.XYWH]),
        (CENTER_NAMES, [BoxFormat.CXCYWH]),
        ([("x", "y")], [BoxFormat.XYWH, BoxFormat.CXCYWH]),
    ):
        position_indices = _find_names(position_names, index_by_name)
        size_indices = _find_names(BOX_SIZE_NAMES, index_by_name)
        if position_indices and size_indices:
            return BoxColumns(
                indices=position_indices + size_indices,
                formats=formats,
                default_format=default_format,
            )
    for index, name in enumerate(names):
        for box_format in BoxFormat:
            if name.removesuffix(box_format.name.lower()) in BOX_LIST_NAMES - {name}:
                return BoxColumns(indices=[index], formats=[box_format])
        if name in BOX_LIST_NAMES:
            return BoxColumns(indices=[index], formats=[*BoxFormat], default_format=default_format)
    return None


def find_image_size_columns(header: Sequence[str], box_columns: BoxColumns) -> list[int]:
    """Return the columns of the image's width and height, or none."""
    index_by_name = {
        normalize_column_name(name): index
        for index, name in enumerate(header)
        if index not in box_columns.indices
    }
    return _find_names(IMAGE_SIZE_NAMES, index_by_name)


def find_shape_column(table: Table) -> str | None:
    """Return the name of a column with coordinates, in a table that has no readable boxes."""
    coordinate_names = {name for names in (*CORNER_NAMES[:3], *CENTER_NAMES[:4]) for name in names}
    for name, index in _index_box_names(table.header).items():
        cells = (row.cells[index] for row in table.first_rows)
        has_shape_name = name in coordinate_names or name in OTHER_SHAPE_NAMES
        if has_shape_name or any(map(_RECORD_WITH_COORDINATES.search, cells)):
            return table.header[index]
    return None


def is_number(cell: str) -> bool:
    """Return whether a cell is a number, with either decimal separator."""
    return _NUMBER.fullmatch(cell) is not None


def _index_box_names(header: Sequence[str]) -> dict[str, int]:
    """Index the names without prefixes and units. `box_width` takes precedence over `width`."""
    names = [_UNIT_SUFFIX.sub("", normalize_column_name(name)) for name in header]
    index_by_name = {name: index for index, name in enumerate(names)}
    for index, name in enumerate(names):
        if _BOX_PREFIX.match(name):
            index_by_name[_BOX_PREFIX.sub("", name)] = index
    return index_by_name


def _find_names(alternatives: Sequence[Sequence[str]], index_by_name: dict[str, int]) -> list[int]:
    """Return the indices of the first alternative whose names all exist, or none."""
    for names in alternatives:
        if all(name in index_by_name for name in names):
            return [index_by_name[name] for name in names]
    return []


def _find_unnamed_box_columns(table: Table) -> BoxColumns | None:
    """Find the first four adjacent columns of numbers that are not just flags."""
    columns = [
        [row.cells[index] for row in table.first_rows if row.cells[index]]
        for index in range(len(table.header))
    ]
    is_numeric = [
        index != table.file_column and 2 * sum(map(is_number, cells)) > len(cells)
        for index, cells in enumerate(columns)
    ]
    if sum(is_numeric) > MAX_UNNAMED_NUMBER_COUNT:
        return None
    for start in range(len(columns) - COORDINATE_COUNT + 1):
        indices = range(start, start + COORDINATE_COUNT)
        if all(is_numeric[index] for index in indices):
            if all(set(columns[index]) <= {"0", "1"} for index in indices):
                return None
            is_retinanet = table.file_column == 0 and start == 1 and len(columns) > indices.stop
            default_format = BoxFormat.XYXY if is_retinanet else None
            return BoxColumns(indices=indices, formats=[*BoxFormat], default_format=default_format)
    return None
