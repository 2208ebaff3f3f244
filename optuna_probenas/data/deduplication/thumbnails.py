"""The reduced images that near-duplicates are found by."""

import numpy as np
from PIL import Image

from optuna_probenas.runtime.images import Pixels

THUMBNAIL_SIDE = 48
GRID_SIDE = 8


def create_thumbnail(pixels: Pixels) -> Pixels:
    """Convert RGB pixels of shape (..., H, W, 3) to grayscale squares of side `THUMBNAIL_SIDE`."""
    *batch_shape, height, width, channel_count = pixels.shape
    # A batch is resized as one tall image, because Pillow's overhead per call exceeds its work.
    column = Image.fromarray(pixels.reshape(-1, width, channel_count)).convert("L")
    size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE * column.height // height)
    resized = np.asarray(column.resize(size, Image.Resampling.BOX))
    return resized.reshape(*batch_shape, THUMBNAIL_SIDE, THUMBNAIL_SIDE)


def create_color_grid(pixels: Pixels) -> Pixels:
    """Average RGB squares of shape (..., S, S, 3) to shape (..., GRID_SIDE, GRID_SIDE, 3)."""
    *batch_shape, side, _, channel_count = pixels.shape
    cell_side = side // GRID_SIDE
    used_side = GRID_SIDE * cell_side
    rows = pixels[..., :used_side, :used_side, :].reshape(-1, cell_side, used_side * channel_count)
    column_sums = rows.sum(1, dtype=np.uint16).reshape(-1, cell_side, channel_count)
    sums = np.einsum("ijk->ik", column_sums, dtype=np.uint32)
    means = np.rint(sums / cell_side**2).astype(np.uint8)
    return means.reshape(*batch_shape, GRID_SIDE, GRID_SIDE, channel_count)
