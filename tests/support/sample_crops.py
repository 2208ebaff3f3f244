"""Natural images for tests of pretrained models: crops of the package's sample images."""

import functools
import itertools

import numpy as np

from tests.support.images import make_search_subset

CROP_SIZE = 96
CROP_OFFSETS = (0, 32, 64)


@functools.cache
def load_sample_crops():
    """Return nine overlapping crops of each sample image, as (N, 96, 96, 3) uint8 pixels."""
    images = make_search_subset(None, 160, 0).pixels.permute(0, 2, 3, 1).numpy()
    crops = [
        images[:, top : top + CROP_SIZE, left : left + CROP_SIZE]
        for top, left in itertools.product(CROP_OFFSETS, repeat=2)
    ]
    return np.concatenate(crops)
