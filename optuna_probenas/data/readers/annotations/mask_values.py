"""Infers whether the values in a set of masks are class IDs, gray levels or colors."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from optuna_probenas.data.readers.annotations.class_names import (
    MAX_SPARSE_CLASS_ID,
    ClassNames,
    Color,
)
from optuna_probenas.data.readers.annotations.conversion import validate_mask_class_count
from optuna_probenas.data.readers.annotations.mask_statistics import (
    MIN_COLOR_DISTANCE,
    ColorCounts,
    MaskStatistics,
    compute_distance,
)
from optuna_probenas.data.readers.annotations.raw import BACKGROUND_LABEL, normalize_label
from optuna_probenas.data.targets import IGNORE_INDEX
from optuna_probenas.exceptions import ProbeNASError

FOREGROUND_LABEL = "foreground"
IGNORED_LABELS = ("void", "ignore", "ignored")
NEAR_WHITE_LEVEL = 250
WHITE_16_BIT = 65535

# The class ID of each code in one mask, or the cause if a code has no class.
type ClassTable = list[int] | str


def infer_classes(
    masks: Sequence[MaskStatistics], class_names: ClassNames
) -> tuple[list[str], list[ClassTable]]:
    """Return the labels of a dataset, and the class table of each of its masks.

    Unless the masks are compressed or antialiased, no two values share a class.

    Raises:
        ProbeNASError: If the values are ambiguous, if the class names cannot be matched to the
            colors, or if there are too many classes.
    """
    counts = ColorCounts.from_masks(masks)
    is_lossy = any(mask.is_lossy for mask in masks)
    has_blends = is_lossy or counts.has_blends()
    if _needs_8_bit_levels(list(counts.pixels), class_names, has_blends=has_blends):
        masks = [replace(mask, colors=_convert_to_8_bits(mask.colors)) for mask in masks]
        counts = ColorCounts.from_masks(masks)
    solid_colors = counts.find_solid_colors() if has_blends else sorted(counts.pixels)
    is_gray = all(map(_is_gray, counts.pixels))

    used_colors = [mask.get_used_colors() for mask in masks]
    entries = {entry for color_by_code in used_colors for entry in color_by_code.items()}
    has_one_color_per_code = len(dict(entries)) == len(entries)
    has_shared_palette = has_one_color_per_code and all(mask.has_palette for mask in masks)
    listed_colors = set(class_names.id_by_color)
    uses_listed_colors = bool(listed_colors) and (not is_gray or set(solid_colors) <= listed_colors)
    if not is_lossy and not uses_listed_colors and (is_gray or has_shared_palette):
        values = [
            {code: code if has_shared_palette else color[0] for code, color in colors.items()}
            for colors in used_colors
        ]
        used_values = {value for value_by_code in values for value in value_by_code.values()}
        if _are_class_ids(used_values, solid_colors, class_names, has_blends=has_blends):
            _validate_ignored_value(masks, values)
            return _map_class_ids(values, class_names)
        if has_shared_palette and not has_blends and _are_sparse_ids(used_values, solid_colors):
            return infer_classes(list(map(_discard_palette, masks)), class_names)
    if has_blends:
        mask = max(masks, key=lambda mask: np.count_nonzero(mask.pixel_counts))
        counts.validate_separation(list(class_names.id_by_color) or solid_colors, mask.path)
        if is_lossy and not is_gray and not listed_colors:
            counts.validate_jpeg_colors(solid_colors, mask.path)
    return _map_colors(masks, solid_colors, class_names, is_exact=is_gray and not has_blends)


def find_background_id(labels: Sequence[str]) -> int:
    """Return the class that is named as the background, or else the first."""
    names = [label.strip("_").lower() for label in labels]
    return names.index(BACKGROUND_LABEL) if BACKGROUND_LABEL in names else 0


def _is_gray(color: Color) -> bool:
    return len(set(color)) == 1


def _needs_8_bit_levels(colors: list[Color], class_names: ClassNames, *, has_blends: bool) -> bool:
    """Return whether 16-bit levels are antialiased, or are 8-bit levels that were scaled up."""
    wide_levels = {color[0] for color in colors if color[0] > IGNORE_INDEX}
    if not wide_levels or set(colors) <= class_names.id_by_color.keys():
        return False
    is_scaled = all(level % (WHITE_16_BIT // IGNORE_INDEX) == 0 for level in wide_levels)
    is_lossless = len(np.unique(_convert_to_8_bits(np.array(colors)))) == len(colors)
    return has_blends or (is_scaled and is_lossless)


def _convert_to_8_bits(colors: np.ndarray) -> np.ndarray:
    """Keep the high byte of the values that have one."""
    return np.where(colors > IGNORE_INDEX, colors >> 8, colors)


def _are_class_ids(
    used_values: set[int], solid_colors: list[Color], class_names: ClassNames, *, has_blends: bool
) -> bool:
    """Decide between consecutive class IDs, among which 255 means unlabeled, and other values."""
    values = used_values - {IGNORE_INDEX}
    name_count = len(class_names.name_by_id)
    # Black and white alone are two classes.
    if values <= {0} and name_count <= 2:
        return False
    max_value = max(values, default=0)
    if max_value > IGNORE_INDEX:
        return False
    if name_count > 2 and not class_names.id_by_color:
        class_count = len(solid_colors) - len(_find_ignored_levels(solid_colors))
        if name_count not in (len(solid_colors), class_count):
            return True
    if max_value >= NEAR_WHITE_LEVEL:
        return False
    # Blends fill the gaps between levels, so their number says nothing about the IDs.
    max_dense_id = 0 if has_blends else 3 * len(values)
    return max_value <= max(MAX_SPARSE_CLASS_ID, *class_names.name_by_id, max_dense_id)


def _are_sparse_ids(indices: set[int], colors: list[Color]) -> bool:
    """Return whether palette indices are class IDs that their colors would merge or misread."""
    index_levels: list[Color] = [(index,) * 3 for index in indices]
    return len(colors) < len(indices) or bool(_find_ignored_levels(index_levels))


def _discard_palette(mask: MaskStatistics) -> MaskStatistics:
    """Return `mask` with its palette indices as gray levels."""
    levels = np.arange(len(mask.colors))[:, None].repeat(3, 1)
    return replace(mask, colors=levels, has_palette=False)


def _validate_ignored_value(masks: Sequence[MaskStatistics], values: list[dict[int, int]]) -> None:
    """Reject a mixture of binary masks with the foreground values 1 and 255."""
    path_by_foreground = {
        frozenset(value_by_code.values()) - {0}: mask.path
        for mask, value_by_code in zip(masks, values, strict=True)
    }
    path_by_foreground.pop(frozenset(), None)
    one = frozenset({1})
    white = frozenset({IGNORE_INDEX})
    if path_by_foreground.keys() == {one, white}:
        raise ProbeNASError(
            f"{path_by_foreground[one]!r} has the values 0 and 1, but {path_by_foreground[white]!r}"
            " has 0 and 255, where 255 could be the foreground or unlabeled. Use one foreground"
            " value in all masks."
        )


def _map_class_ids(
    values: list[dict[int, int]], class_names: ClassNames
) -> tuple[list[str], list[ClassTable]]:
    """Use the value of each code, per mask, as its class ID."""
    labels = _name_class_ids(values, class_names)

    def build_table(value_by_code: dict[int, int]) -> ClassTable:
        for value in value_by_code.values():
            if value >= len(labels) and value != IGNORE_INDEX:
                return f"it contains the value {value}, but {class_names.path!r} has no such class"
        return [
            _apply_ignored_labels(value_by_code.get(code, IGNORE_INDEX), labels)
            for code in range(max(value_by_code) + 1)
        ]

    return labels, list(map(build_table, values))


def _name_class_ids(values: list[dict[int, int]], class_names: ClassNames) -> list[str]:
    """Return the label of each class ID. A class list may omit the background."""
    mask_counts = Counter(value for value_by_code in values for value in value_by_code.values())
    del mask_counts[IGNORE_INDEX]
    name_by_id = {
        class_id: normalize_label(name)
        for class_id, name in class_names.name_by_id.items()
        if class_id < IGNORE_INDEX
    }
    # If the ID after the last name is common, the names start at 1.
    next_id = len(name_by_id)
    is_next_id_unnamed = next_id in mask_counts and next_id not in name_by_id
    is_offset = is_next_id_unnamed and (next_id == 1 or 10 * mask_counts[next_id] > len(values))
    if is_offset and name_by_id.get(0, "").strip("_").lower() != BACKGROUND_LABEL:
        name_by_id = {class_id + 1: name for class_id, name in name_by_id.items()}
    class_count = 1 + max(name_by_id or mask_counts, default=0)
    default_names = {}
    if name_by_id or class_count == 2:
        default_names[0] = BACKGROUND_LABEL
        if max(mask_counts, default=0) == 1:
            default_names[1] = FOREGROUND_LABEL
    return [
        name_by_id.get(class_id) or default_names.get(class_id, str(class_id))
        for class_id in range(class_count)
    ]


def _map_colors(
    masks: Sequence[MaskStatistics],
    solid_colors: list[Color],
    class_names: ClassNames,
    *,
    is_exact: bool,
) -> tuple[list[str], list[ClassTable]]:
    """Map each code to the nearest class color. Unlisted classes go from dark to light.

    Args:
        masks: The masks.
        solid_colors: The colors that are not blends.
        class_names: What the dataset states about its classes.
        is_exact: Whether the colors are gray levels without blends, which must match exactly.
    """
    ignored_colors = _find_ignored_levels(solid_colors) if is_exact else set()
    ignored_colors -= class_names.id_by_color.keys()
    solid_colors = [color for color in solid_colors if color not in ignored_colors]
    class_colors = list(class_names.id_by_color) or solid_colors
    validate_mask_class_count(len(class_colors))
    labels = _name_colors(class_colors, class_names)
    tolerance = 0 if is_exact else MIN_COLOR_DISTANCE
    unknown_colors = {
        color for color in solid_colors if compute_distance(color, class_colors) > tolerance
    }

    def build_table(mask: MaskStatistics) -> ClassTable:
        if invalid_colors := unknown_colors.intersection(mask.get_used_colors().values()):
            color = invalid_colors.pop()
            return f"it contains the color {color}, which is not in {class_names.path!r}"
        class_ids = np.square(mask.colors[:, None] - np.array(class_colors, float)).sum(2).argmin(1)
        for color in ignored_colors:
            class_ids[(mask.colors == color).all(1)] = IGNORE_INDEX
        return [_apply_ignored_labels(class_id, labels) for class_id in class_ids.tolist()]

    return labels, list(map(build_table, masks))


def _find_ignored_levels(colors: list[Color]) -> set[Color]:
    """Return white if the other gray levels are class IDs, too dark and close to be told apart."""
    *levels, highest = sorted(color[0] for color in colors)
    if highest not in (IGNORE_INDEX, WHITE_16_BIT) or len(levels) < 2:
        return set()
    has_close_levels = np.diff(levels).min() <= MIN_COLOR_DISTANCE * (highest // IGNORE_INDEX)
    return {(highest,) * 3} if has_close_levels and 2 * levels[-1] < highest else set()


def _name_colors(colors: list[Color], class_names: ClassNames) -> list[str]:
    """Return the label of each class color."""
    labels = [normalize_label(name) for _, name in sorted(class_names.name_by_id.items())]
    if len(colors) == 2 and len(labels) < 2:
        return [BACKGROUND_LABEL, *(labels or [FOREGROUND_LABEL])]
    if not labels:
        return [str(color[0]) if _is_gray(color) else f"#{bytes(color).hex()}" for color in colors]
    is_order_known = class_names.id_by_color or _is_gray(colors[-1]) or len(labels) == 2
    if len(labels) != len(colors) or not is_order_known:
        raise ProbeNASError(
            f"{class_names.path!r} names {len(labels)} classes, but not which of the masks'"
            f" {len(colors)} colors each has. Write its lines as name:red,green,blue."
        )
    return labels


def _apply_ignored_labels(class_id: int, labels: list[str]) -> int:
    """Return -1 for a class that is excluded from training, and otherwise `class_id`."""
    if class_id == IGNORE_INDEX or labels[class_id].strip("_").lower() in IGNORED_LABELS:
        return -1
    return class_id
