"""A synthetic classification dataset that a tiny network learns in a few epochs."""

import numpy as np
from PIL import Image

from tests.support.constants import CLASS_NAMES


def write_color_noise_images(root, count, seed):
    """Write `count` noise images for each of three classes, which differ in one color channel."""
    rng = np.random.default_rng(seed)
    for channel, class_name in enumerate(CLASS_NAMES):
        (root / class_name).mkdir()
        for index in range(count):
            pixels = rng.integers(0, 160, (48, 64, 3), np.uint8)
            pixels[..., channel] += 90
            Image.fromarray(pixels).save(root / class_name / f"{index}.png")
    return root
