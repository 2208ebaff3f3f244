"""What file names reveal about the origin of images: edited copies, video frames and tiles.

The rules compose. A name is reduced from the outside in: first the affixes of export tools and of
augmentation, and then the frame number or the position of the tile.
"""

import enum
import functools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optuna_probenas.data.readers.layout import is_clip_name

# Two unlabeled numbers are pixel offsets if their distinct values are at least this far apart.
MIN_TILE_STRIDE_PIXELS = 16
# They are row and column indices if they fill this fraction of a grid, for this many sources.
MIN_GRID_FILL_FRACTION = 0.75
MIN_GRID_SOURCE_COUNT = 3
MIN_GRID_TILE_COUNT = 4

_VIDEO_FORMAT = r"(?:mp4|mov|avi|mkv|webm|m4v|mpe?g|wmv|h264)"
_IMAGE_FORMAT = r"(?:jpe?g|png|bmp|tiff?|webp)"
# An image that was exported from Roboflow several times has several suffixes.
_ROBOFLOW_SUFFIX = re.compile(rf"(?:_({_IMAGE_FORMAT}))?[._-]rf[._-][0-9a-f]{{32}}")
_LABEL_STUDIO_PREFIX = re.compile(r"^(?=\d*[a-f])[0-9a-f]{8}-(?![0-9a-f]{4}-)")
_AUGMENTOR_NAME = re.compile(rf"^.*?_original_(.+)\.{_IMAGE_FORMAT}_[0-9a-f-]{{36}}$")
_EDIT_WORD = (
    r"(?:aug(?:mented)?|copy(?: of)?|[hv]?flip(?:ped|lr|tb|ud)?|mirror(?:ed)?|rot(?:ated?)?"
    r"|blur(?:red)?)"
)
_EDIT_AFFIX = re.compile(rf"^{_EDIT_WORD}[ _-]+|(?:[ _-]+{_EDIT_WORD}[ _-]*\(?-?\d*\)?)+$")
# These words also occur in ordinary names, so they count only if the original is in the dataset.
_AMBIGUOUS_EDIT_SUFFIX = re.compile(
    rf"(?:[ _-]+(?:{_EDIT_WORD}|bright(?:ness)?|dark|contrast|gamma|hue|gr[ae]y(?:scale)?|nois[ey]"
    r"|sharp(?:en)?|zoom|shear|shift|scaled?|crop(?:ped)?|resized?|edit(?:ed)?|\d+deg)"
    r"(?:[ _-]*\d+(?:\.\d+)?)?)+$"
)
_FRAME_PATTERNS = (
    re.compile(rf"(?P<source>.+)\.{_VIDEO_FORMAT}#t=(?P<index>\d+(?:\.\d+)?)"),  # VoTT
    re.compile(rf"(?P<source>.*?[^\W_])[ _.-]*(?:frame|frm|{_VIDEO_FORMAT})[ _-]*(?P<index>\d+)"),
)
_TILE_PATTERNS = tuple(
    re.compile(rf"(?P<source>.*?[^\W_])[ _.-]+{pattern}")
    for pattern in (
        r"(?:x|r|row)[_=]?(?P<x>\d+)[ _,-]*(?:y|c|col)[_=]?(?P<y>\d+)",
        r"(?:y|c|col)[_=]?(?P<y>\d+)[ _,-]*(?:x|r|row)[_=]?(?P<x>\d+)",
        r"\[(?:d=[\d.]+,)?x=(?P<x>\d+),y=(?P<y>\d+)",  # QuPath
        r"[\d.]+__(?P<x>\d+)___(?P<y>\d+)$",  # DOTA's and Ultralytics' split_dota
        r"(?:tile|patch|chip|slice|crop)[ _-]*(?P<x>\d+)(?:[ _-]+(?P<y>\d+))?",
    )
)
# SAHI appends the corners of a tile. Many scripts append its offsets, or its row and column.
_TILE_CORNERS = re.compile(r"(.*?)[_-](\d+)[_-](\d+)[_-](\d+)[_-](\d+)$")
_NUMBER_PAIR = re.compile(r"(.+)[_-](\d+)[_-](\d+)$")
_LAST_NUMBER = re.compile(r"(.*(?<!\d))(\d+)(?![\da-z])(.*)")


class SourceKind(enum.Enum):
    """What a name says about the images that share its source."""

    VIDEO = enum.auto()
    TILED_IMAGE = enum.auto()
    # Files with a counter. Only their content can show that they are frames of a video.
    NUMBERED = enum.auto()


class Origin(NamedTuple):
    """The source of an image, and its position within that source.

    Attributes:
        kind: The kind of the source.
        directory: The directory of the image, unless an export tool has chosen it.
        source: The part of the name that all images of the source share.
        position: The frame number and 0, or the two coordinates of a tile.
    """

    kind: SourceKind
    directory: str
    source: str
    position: tuple[float, float]


def get_original_keys(paths: Sequence[str]) -> list[tuple[str, str]]:
    """Return a directory and a stem for each path, which edited copies of one image share."""
    keys = [_strip_affixes(path) for path in paths]
    existing_keys = set(keys)
    for index, (directory, stem) in enumerate(keys):
        original_key = (directory, _AMBIGUOUS_EDIT_SUFFIX.sub("", stem))
        if original_key in existing_keys:
            keys[index] = original_key
    return keys


def parse_origins(original_keys: Sequence[tuple[str, str]]) -> list[Origin | None]:
    """Return the origin of each result of `get_original_keys`, or None if it has no number."""
    tile_by_key = _find_unlabeled_tiles(set(original_keys))
    return [
        _parse_labeled_origin(*key) or tile_by_key.get(key) or _parse_numbered_origin(*key)
        for key in original_keys
    ]


def _strip_affixes(path: str) -> tuple[str, str]:
    """Return the directory, and the stem without the affixes of export tools and edits."""
    directory, name = os.path.split(path)
    stem = os.path.splitext(name)[0].lower()
    if roboflow_match := _ROBOFLOW_SUFFIX.search(stem):
        stem = _ROBOFLOW_SUFFIX.sub("", stem)
        # Roboflow spreads the copies of one image over several directories, and keeps its format.
        directory = roboflow_match[1] or ""
    stem = _AUGMENTOR_NAME.sub(r"\1", stem)
    if upload_match := _LABEL_STUDIO_PREFIX.match(stem):
        # Different uploads may have one name, so the random prefix moves behind the frame number.
        stem = f"{stem[upload_match.end() :]}~{upload_match[0][:-1]}"
    return directory, _EDIT_AFFIX.sub("", stem)


def _parse_labeled_origin(directory: str, stem: str) -> Origin | None:
    """Parse a name in which a word or a format marks the frame number or the tile's position."""
    stem, _, _ = stem.partition("~")
    for pattern in _FRAME_PATTERNS:
        if match := pattern.match(stem):
            return Origin(SourceKind.VIDEO, directory, match["source"], (float(match["index"]), 0))
    for pattern in _TILE_PATTERNS:
        if match := pattern.match(stem):
            position = (float(match["x"]), float(match["y"] or 0))
            return Origin(SourceKind.TILED_IMAGE, directory, match["source"], position)
    return None


def _parse_numbered_origin(directory: str, stem: str) -> Origin | None:
    """Parse a name with a counter. It denotes a video only after a prefix such as `clip7`."""
    stem, _, _ = stem.partition("~")
    match = _LAST_NUMBER.match(stem)
    if match is None:
        return None
    prefix, number, suffix = match.groups()
    kind = SourceKind.VIDEO if _is_clip(directory, prefix) else SourceKind.NUMBERED
    return Origin(kind, directory, f"{prefix}#{suffix}", (float(number), 0))


@functools.lru_cache(maxsize=4096)
def _is_clip(directory: str, prefix: str) -> bool:
    return is_clip_name(prefix) or is_clip_name(os.path.basename(directory))


def _find_unlabeled_tiles(keys: set[tuple[str, str]]) -> dict[tuple[str, str], Origin]:
    """Find the names that end in tile coordinates, as opposed to dates, IDs or counters."""
    corner_tiles = {}
    tile_sizes = set()
    pair_tiles = {}
    for key in keys:
        directory, stem = key
        if match := _TILE_CORNERS.match(stem):
            x0, y0, x1, y1 = map(float, match.groups()[1:])
            if min(x1 - x0, y1 - y0) >= MIN_TILE_STRIDE_PIXELS:
                corner_tiles[key] = Origin(SourceKind.TILED_IMAGE, directory, match[1], (x0, y0))
                tile_sizes.add((x1 - x0, y1 - y0))
        if match := _NUMBER_PAIR.match(stem):
            position = (float(match[2]), float(match[3]))
            pair_tiles[key] = Origin(SourceKind.TILED_IMAGE, directory, match[1], position)
    # Unlike four arbitrary numbers, the corners of tiles give few distinct sizes.
    if len(tile_sizes) * MIN_GRID_TILE_COUNT > len(corner_tiles):
        corner_tiles = {}
    return corner_tiles or _select_grid_tiles(pair_tiles)


def _select_grid_tiles(tiles: dict[tuple[str, str], Origin]) -> dict[tuple[str, str], Origin]:
    """Keep the names whose two numbers form a grid of pixel offsets, or of rows and columns."""
    positions_by_source = defaultdict(set)
    for tile in tiles.values():
        positions_by_source[tile.source].add(tile.position)
    offset_sources = set()
    index_sources = set()
    for source, positions in positions_by_source.items():
        axes = [sorted(set(values)) for values in zip(*positions, strict=True)]
        cell_count = len(axes[0]) * len(axes[1])
        if len(positions) < max(2, MIN_GRID_FILL_FRACTION * cell_count):
            continue
        start = max(axis[0] for axis in axes)
        strides = np.concatenate([np.diff(axis) for axis in axes])
        if start == 0 and np.median(strides) >= MIN_TILE_STRIDE_PIXELS:
            offset_sources.add(source)
        elif start <= 1 and strides.max() == 1 and min(map(len, axes)) > 1:
            index_sources.add(source)
    grid_sources = offset_sources
    if len(index_sources) >= MIN_GRID_SOURCE_COUNT:
        grid_sources |= index_sources
    # Tiles without objects are often deleted, so the other sources need not fill their grids.
    grid_values = {
        value
        for source in grid_sources
        for position in positions_by_source[source]
        for value in position
    }
    if not grid_values and tiles:
        grid_values = _find_shared_offsets([tile.position for tile in tiles.values()])
    grid_sources |= {
        source
        for source, positions in positions_by_source.items()
        if any(grid_values.issuperset(position) for position in positions)
    }
    return {key: tile for key, tile in tiles.items() if tile.source in grid_sources}


def _find_shared_offsets(positions: list[tuple[float, float]]) -> set[float]:
    """Return the values of a sparse grid, if they recur and are spaced like pixel offsets."""
    values = np.unique(positions)
    is_grid = (
        values[0] == 0
        and 1 < len(values) <= len(positions) / 2
        and np.median(np.diff(values)) >= MIN_TILE_STRIDE_PIXELS
    )
    return set(values.tolist()) if is_grid else set()
