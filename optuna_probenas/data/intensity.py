"""One intensity range for all images of more than 8 bits, so that their values stay comparable."""

import math
from collections.abc import Iterable

import numpy as np

from optuna_probenas.runtime.constants import FULL_INTENSITY_RANGE, IntensityRange
from optuna_probenas.runtime.images import DecodedImage

# Percentages that are ignored at either end: dead or hot pixels, and atypical images.
OUTLIER_PIXEL_PERCENT = 0.1
OUTLIER_IMAGE_PERCENT = 1.0
MAX_SAMPLED_VALUE_COUNT = 100_000
# Headroom for future images with slightly more extreme values, as a fraction of the range.
RANGE_MARGIN = 0.05


def compute_image_range(image: DecodedImage) -> IntensityRange | None:
    """Return the range of an image's values without outliers, or None for an 8-bit image.

    Raises:
        ValueError: If the image has no finite value.
    """
    if not isinstance(image, np.ndarray):
        return None
    stride = math.ceil(math.sqrt(image.size / MAX_SAMPLED_VALUE_COUNT))
    values = image[::stride, ::stride]
    values = values[np.isfinite(values)]
    if not values.size:
        raise ValueError("the image has no finite pixel values")
    low, high = np.percentile(values, [OUTLIER_PIXEL_PERCENT, 100 - OUTLIER_PIXEL_PERCENT])
    return float(low), float(high)


def compute_intensity_range(image_ranges: Iterable[IntensityRange | None]) -> IntensityRange:
    """Combine the results of `compute_image_range` into the range of a dataset.

    Values that fill a bit depth from 8 to 16 get the full range of that depth. Other values, such
    as temperatures, get their own range plus a margin.
    """
    known_ranges = [image_range for image_range in image_ranges if image_range]
    if not known_ranges:
        return FULL_INTENSITY_RANGE
    lows, highs = zip(*known_ranges, strict=True)
    low = float(np.percentile(lows, OUTLIER_IMAGE_PERCENT, method="nearest"))
    high = float(np.percentile(highs, 100 - OUTLIER_IMAGE_PERCENT, method="nearest"))
    fills_bit_depth = 128 <= high < FULL_INTENSITY_RANGE[1] and 0 <= low < high / 4
    if fills_bit_depth:
        return 0.0, float(1 << int(high).bit_length())
    margin = RANGE_MARGIN * (high - low) or 1.0
    return low - margin, high + margin
