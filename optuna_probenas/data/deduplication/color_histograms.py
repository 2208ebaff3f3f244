"""Color histograms, which vary little with the viewpoint and much with the scene and its light."""

import functools

import numpy as np

from optuna_probenas.runtime.images import Pixels

PIXEL_STRIDE = 3
LEVEL_COUNT = 32
CHROMA_BIN_COUNT = 12
# The ranges of log(red / green) and of log(green / blue). Other values fall into the outer bins.
RED_GREEN_RANGE = (-0.48, 0.72)
GREEN_BLUE_RANGE = (-0.56, 1.04)
INTENSITY_BIN_COUNT = 4
COLOR_BIN_COUNT = CHROMA_BIN_COUNT**2 * INTENSITY_BIN_COUNT
# Added to each channel, because the ratios of dark pixels are mostly noise.
CHANNEL_OFFSET = 12


def create_color_histograms(pixels: Pixels) -> np.ndarray:
    """Return the square roots of the color frequencies of (N, H, W, 3) RGB images, as bytes.

    The cosine similarity of two rows is the Bhattacharyya coefficient of their images.
    """
    sampled = pixels[:, ::PIXEL_STRIDE, ::PIXEL_STRIDE]
    # NumPy is slow along a short last axis, so the channels become the first axis.
    levels = np.ascontiguousarray(np.moveaxis(sampled, 3, 0)) // (256 // LEVEL_COUNT)
    red, green, blue = levels.astype(np.uint16).reshape(3, len(pixels), -1)
    bins = _build_bin_table().take((red * LEVEL_COUNT + green) * LEVEL_COUNT + blue)
    bin_count = COLOR_BIN_COUNT + LEVEL_COUNT
    counts = np.array([np.bincount(row, minlength=bin_count) for row in bins])
    return np.sqrt(counts * (255**2 / bins[0].size)).astype(np.uint8)


@functools.cache
def _build_bin_table() -> np.ndarray:
    """Return the histogram bin of each quantized color, by its red, green and blue level."""
    levels = np.indices((LEVEL_COUNT,) * 3)
    red, green, blue = np.log(levels * (256 // LEVEL_COUNT) + CHANNEL_OFFSET)
    red_green = np.digitize(red - green, np.linspace(*RED_GREEN_RANGE, CHROMA_BIN_COUNT + 1)[1:-1])
    green_blue = np.digitize(
        green - blue, np.linspace(*GREEN_BLUE_RANGE, CHROMA_BIN_COUNT + 1)[1:-1]
    )
    intensity = levels.sum(0) * INTENSITY_BIN_COUNT // (3 * LEVEL_COUNT)
    table = (red_green * CHROMA_BIN_COUNT + green_blue) * INTENSITY_BIN_COUNT + intensity
    # Pure grays have no chroma, so they get one bin per level to tell grayscale images apart.
    gray_levels = np.arange(LEVEL_COUNT)
    table[gray_levels, gray_levels, gray_levels] = COLOR_BIN_COUNT + gray_levels
    return table
