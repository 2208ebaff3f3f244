"""Tells the values of classes in masks from the blends that antialiasing and compression add."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from optuna_probenas.data.readers.annotations.class_names import Color
from optuna_probenas.exceptions import ProbeNASError

WHITE = (255, 255, 255)
# Lossless masks with at most this many values contain no blends.
MAX_EXACT_VALUE_COUNT = 4
# Lossless masks are antialiased if this fraction of their values occurs mainly in gradients.
MIN_BLEND_VALUE_FRACTION = 1 / 3
# Among blends, the colors of two classes must differ by more than this in at least one channel.
MIN_COLOR_DISTANCE = 24
# Compression shifts the color of a whole region by at most this much.
MAX_COMPRESSION_SHIFT = 4
# A color with fewer interior pixels occurs mainly on edges, so it is a blend.
MIN_INTERIOR_FRACTION = 0.2
# A color that fills regions of this fraction of all pixels is a class.
MIN_REGION_FRACTION = 0.002
# A mask counts as enlarged if a third of its runs of equal rows, and at least this many, are as
# short as the shortest, and if the original would have at least this many pixels per side.
MIN_BLOCK_COUNT = 2
MIN_ORIGINAL_SIDE = 24


@dataclass(frozen=True, kw_only=True)
class MaskStatistics:
    """The codes in one mask.

    Attributes:
        path: The file.
        colors: The RGB color of each code. A gray level may exceed 255.
        pixel_counts: The number of pixels with each code.
        interior_counts: The number of those whose four neighbors have the same code.
        gradient_counts: The number of those with at least two other codes among these neighbors.
        has_palette: Whether the codes are the palette indices of the file.
        is_lossy: Whether the file is a JPEG.
    """

    path: str
    colors: np.ndarray
    pixel_counts: np.ndarray
    interior_counts: np.ndarray
    gradient_counts: np.ndarray
    has_palette: bool
    is_lossy: bool

    def get_used_colors(self) -> dict[int, Color]:
        """Return the color of each code that occurs."""
        used_codes = np.flatnonzero(self.pixel_counts).tolist()
        return dict(zip(used_codes, map(tuple, self.colors[used_codes].tolist()), strict=True))


@dataclass(frozen=True, kw_only=True)
class ColorCounts:
    """The counts of `MaskStatistics`, summed by color over all masks of a dataset."""

    pixels: Counter[Color]
    interior: Counter[Color]
    gradient: Counter[Color]

    @classmethod
    def from_masks(cls, masks: Sequence[MaskStatistics]) -> Self:
        """Sum the counts of `masks`."""
        counts = cls(pixels=Counter(), interior=Counter(), gradient=Counter())
        for mask in masks:
            for code, color in mask.get_used_colors().items():
                counts.pixels[color] += int(mask.pixel_counts[code])
                counts.interior[color] += int(mask.interior_counts[code])
                counts.gradient[color] += int(mask.gradient_counts[code])
        return counts

    def has_blends(self) -> bool:
        """Return whether the edges between regions have colors of their own.

        A pixel of a class, even of a thin line, borders on at most one other class, except where
        three meet. A blend lies between two other colors.
        """
        if self._has_speckles_on_white():
            return True
        if len(self.pixels) <= MAX_EXACT_VALUE_COUNT:
            return False
        blend_counts = [
            count for color, count in self.pixels.items() if 2 * self.gradient[color] > count
        ]
        has_regions = 2 * sum(blend_counts) < self.pixels.total()
        return has_regions and len(blend_counts) >= MIN_BLEND_VALUE_FRACTION * len(self.pixels)

    def _has_speckles_on_white(self) -> bool:
        """Return whether white regions have the faint noise of an earlier compression."""
        return WHITE in self.pixels and any(
            WHITE[0] - MAX_COMPRESSION_SHIFT <= min(color) < WHITE[0]
            and self.interior[color] < MIN_INTERIOR_FRACTION * count
            for color, count in self.pixels.items()
        )

    def find_solid_colors(self) -> list[Color]:
        """Find the class colors among blends."""
        ranking = self.pixels.most_common()
        main_color = ranking[0][0]
        solid_colors = [main_color]
        for color, pixel_count in ranking:
            has_interior = self.interior[color] >= MIN_INTERIOR_FRACTION * pixel_count
            if has_interior and compute_distance(color, solid_colors) > MIN_COLOR_DISTANCE:
                solid_colors.append(color)
        if len(solid_colors) == 1:
            # A class of thin lines has no interior pixels.
            farthest = max(self.pixels, key=lambda color: compute_distance(color, [main_color]))
            if farthest != main_color:
                solid_colors.append(farthest)
        return sorted(solid_colors)

    def validate_separation(self, class_colors: Sequence[Color], path: str) -> None:
        """Check that assigning each blend to the nearest of `class_colors` merges no classes.

        Raises:
            ProbeNASError: If two classes are closer than the blends allow. It names `path`.
        """
        min_region_size = MIN_REGION_FRACTION * self.pixels.total()
        close_colors = [
            color
            for color, count in self.interior.most_common()
            if count >= max(min_region_size, self.pixels[color] / 2)
            and MAX_COMPRESSION_SHIFT < compute_distance(color, class_colors) <= MIN_COLOR_DISTANCE
        ]
        has_contrast = np.ptp(class_colors, axis=0).max() > MIN_COLOR_DISTANCE
        if close_colors or (len(class_colors) > 1 and not has_contrast):
            raise ProbeNASError(
                f"Masks such as {path!r} are compressed or interpolated, and their classes differ"
                f" by at most {MIN_COLOR_DISTANCE} levels, so they cannot be separated. Save the"
                " masks as PNG files, and resize them only by nearest-neighbor interpolation."
            )

    def validate_jpeg_colors(self, solid_colors: Sequence[Color], path: str) -> None:
        """Check that no class color could be a thin line whose chroma JPEG has subsampled.

        Raises:
            ProbeNASError: If one of more than two colors has little interior. It names `path`.
        """
        for color in solid_colors:
            if len(solid_colors) > 2 and 2 * self.interior[color] < self.pixels[color]:
                raise ProbeNASError(
                    f"In JPEG masks such as {path!r}, the color {color} could be a class or a"
                    " compression artifact. List the classes in labelmap.txt, as"
                    " name:red,green,blue."
                )


def count_neighborhoods(
    codes: np.ndarray, pixel_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `interior_counts` and the `gradient_counts` of a mask with `pixel_counts`."""
    original_codes = _undo_enlargement(codes)

    def count_codes(values: np.ndarray) -> np.ndarray:
        return np.bincount(values.ravel(), minlength=len(pixel_counts))

    center = original_codes[1:-1, 1:-1]
    neighbors = (
        original_codes[:-2, 1:-1],
        original_codes[2:, 1:-1],
        original_codes[1:-1, :-2],
        original_codes[1:-1, 2:],
    )
    is_edge = np.logical_or.reduce([center != neighbor for neighbor in neighbors])
    is_interior = np.zeros(original_codes.shape, bool)
    is_interior[1:-1, 1:-1] = ~is_edge
    original_counts = pixel_counts if original_codes is codes else count_codes(original_codes)
    interior_counts = original_counts - count_codes(original_codes[~is_interior])
    edge_codes = np.stack([pixels[is_edge] for pixels in (center, *neighbors)])
    is_gradient = ((edge_codes > edge_codes.min(0)) & (edge_codes < edge_codes.max(0))).any(0)
    scales = pixel_counts / np.maximum(original_counts, 1)
    return interior_counts * scales, count_codes(edge_codes[0, is_gradient]) * scales


def _undo_enlargement(codes: np.ndarray) -> np.ndarray:
    """Remove the rows and columns that nearest-neighbor interpolation has repeated, if it has.

    In an enlarged mask, a blend forms blocks with interior pixels, as the region of a class does.
    """
    rows = _find_original_rows(codes)
    columns = _find_original_rows(codes.T)
    if (len(rows), len(columns)) == codes.shape:
        return codes
    return codes[np.ix_(rows, columns)]


def _find_original_rows(codes: np.ndarray) -> np.ndarray:
    """Return the index of one row in `codes` for each row before an enlargement."""
    starts = np.flatnonzero(np.r_[True, (codes[1:] != codes[:-1]).any(1)])
    lengths = np.diff(starts, append=len(codes))
    # The first and the last run may have been cropped.
    inner_lengths = lengths[1:-1]
    min_length = inner_lengths.min(initial=len(codes))
    # With a fractional factor, an original row is repeated either k or k + 1 times.
    block_lengths = inner_lengths[inner_lengths <= min_length + 1]
    has_blocks = len(block_lengths) >= max(MIN_BLOCK_COUNT, len(inner_lengths) / 3)
    if not has_blocks or not 1 < min_length <= len(codes) / MIN_ORIGINAL_SIDE:
        return np.arange(len(codes))
    return starts.repeat(np.maximum(1, np.rint(lengths / block_lengths.mean()).astype(int)))


def compute_distance(color: Color, others: Sequence[Color]) -> int:
    """Return the Chebyshev distance to the nearest of `others`."""
    return int(np.abs(np.subtract(others, color)).max(1).min())
