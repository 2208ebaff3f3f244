"""Images that are resized to small squares, as the search subset holds them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.image_refs import ImageRef, reread_image
from optuna_probenas.data.intensity import compute_intensity_range
from optuna_probenas.data.samples import Sample
from optuna_probenas.runtime.constants import FULL_INTENSITY_RANGE, IntensityRange
from optuna_probenas.runtime.images import Pixels, get_image_shape
from optuna_probenas.runtime.preprocessing import Preprocessor
from optuna_probenas.utils.hashing import hash_bytes


@dataclass(frozen=True, kw_only=True)
class ResizedImage:
    """An image that is resized to a square.

    Attributes:
        image: Reference to the original.
        pixels: Array of shape (side, side, 3). Above 8 bits, it uses `FULL_INTENSITY_RANGE`.
        image_hash: The result of `ImageRef.compute_hash`.
        image_range: The range of the original values above 8 bits, and otherwise None.
        aspect_ratio: Width divided by height of the original.
    """

    image: ImageRef
    pixels: Pixels
    image_hash: str
    image_range: IntensityRange | None
    aspect_ratio: float

    def compute_pixel_hash(self) -> str:
        """Hash the resized pixels. Above 8 bits they depend on the range, so use `image_hash`."""
        return self.image_hash if self.image_range else hash_bytes(self.pixels)


def load_resized_image(dataset: ImageDataset, image: ImageRef, side: int) -> ResizedImage | None:
    """Decode an image and resize it to a square, or return None if it is unreadable."""
    loaded = dataset.load_image(image, side)
    if loaded is None:
        return None
    height, width = get_image_shape(loaded.decoded)
    return ResizedImage(
        image=image,
        pixels=Preprocessor(side, side).resize(loaded.decoded),
        image_hash=loaded.image_hash,
        image_range=loaded.image_range,
        aspect_ratio=width / height,
    )


def read_scaled_image(
    sample: Sample, longer_side: int, intensity_range: IntensityRange
) -> Image.Image:
    """Read an image as 8-bit RGB, and resize it without changing its aspect ratio."""
    decoded = sample.read_image(longer_side)
    shape = get_image_shape(decoded)
    height, width = (max(1, side * longer_side // max(shape)) for side in shape)
    preprocessor = Preprocessor(height=height, width=width, intensity_range=intensity_range)
    return Image.fromarray(preprocessor.resize(decoded))


def stack_pixels(images: Sequence[ResizedImage], side: int) -> Pixels:
    """Stack images into a uint8 array of shape (N, 3, side, side).

    Images of more than 8 bits are decoded again, now that their common intensity range is known.
    """
    intensity_range = compute_intensity_range(resized.image_range for resized in images)
    preprocessor = Preprocessor(side, side, intensity_range=intensity_range)
    arrays = []
    for resized in images:
        pixels = resized.pixels
        if resized.image_range and intensity_range != FULL_INTENSITY_RANGE:
            decoded = reread_image(resized.image, side, image_hash=resized.image_hash)
            pixels = preprocessor.resize(decoded)
        arrays.append(pixels.transpose(2, 0, 1))
    return np.ascontiguousarray(arrays)
