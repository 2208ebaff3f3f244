"""Decodes images and reduces them to what splitting needs.

Worker processes import this module, so it loads no PyTorch.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optuna_probenas.data.dataset import LoadedImage, decode_image
from optuna_probenas.data.deduplication.color_histograms import create_color_histograms
from optuna_probenas.data.deduplication.fingerprints import compute_fingerprints
from optuna_probenas.data.deduplication.thumbnails import create_color_grid, create_thumbnail
from optuna_probenas.data.image_refs import ImageRef
from optuna_probenas.data.intensity import compute_intensity_range
from optuna_probenas.runtime.constants import RESIZE_STRETCH, IntensityRange
from optuna_probenas.runtime.images import DECODE_ERRORS, Pixels, get_image_shape
from optuna_probenas.runtime.preprocessing import Preprocessor
from optuna_probenas.utils.hashing import hash_bytes

# Images are resized to a square of this side before their pixels are hashed.
HASH_SIDE = 96
# The mean difference between the channels of a grayscale image. Compression leaves a few levels.
MAX_GRAYSCALE_CHANNEL_DIFFERENCE = 3


@dataclass(frozen=True, kw_only=True)
class ImageProperties:
    """What is measured on one decoded image.

    Attributes:
        image_hash: The result of `ImageRef.compute_hash`.
        resized_pixel_hash: A hash that exact duplicates share, even in different file formats.
        hash_in_search: The hash of its pixels as a search has resized them.
        image_range: The range of its values if it has more than 8 bits, and otherwise None.
        longer_side: The longer side of the decoded image. A large JPEG is decoded at reduced scale.
    """

    image_hash: str
    resized_pixel_hash: str
    hash_in_search: str
    image_range: IntensityRange | None
    longer_side: int


@dataclass(frozen=True, kw_only=True)
class BatchSummary:
    """The summaries of a batch. All but `errors` have one entry per readable image.

    Attributes:
        errors: For each image of the batch, why it is unreadable, or None.
        properties: The hashes and the size of each image.
        thumbnails: The stacked results of `create_thumbnail`.
        color_grids: The stacked results of `create_color_grid`.
        color_histograms: The results of `create_color_histograms`.
        fingerprints: The results of `compute_fingerprints`.
        is_grayscale: Whether all channels of an image are equal, up to compression artifacts.
    """

    errors: Sequence[Exception | None]
    properties: Sequence[ImageProperties] = ()
    thumbnails: Pixels | tuple[()] = ()
    color_grids: Pixels | tuple[()] = ()
    color_histograms: np.ndarray | tuple[()] = ()
    fingerprints: Sequence[bytes] = ()
    is_grayscale: Sequence[bool] = ()


def summarize_images(images: Sequence[ImageRef], *, search_resize_mode: str) -> BatchSummary:
    """Decode a batch of images, one at a time, and summarize the readable ones.

    Args:
        images: The images of the batch.
        search_resize_mode: How the search resized images before it hashed their pixels.
    """
    errors: list[Exception | None] = []
    results = []
    for image in images:
        try:
            loaded = decode_image(image, HASH_SIDE)
        except DECODE_ERRORS as error:
            errors.append(error)
        else:
            errors.append(None)
            results.append(_resize_and_hash(loaded, search_resize_mode))
    if not results:
        return BatchSummary(errors=errors)
    pixels = np.stack([pixels for pixels, _ in results])
    color_grids = create_color_grid(pixels)
    # NumPy reduces a short last axis slowly, so the channels become the first axis.
    channels = np.ascontiguousarray(np.moveaxis(pixels[:, ::4, ::4], 3, 0))
    channel_differences = np.ptp(channels, axis=0).mean((1, 2))
    return BatchSummary(
        errors=errors,
        properties=[properties for _, properties in results],
        thumbnails=create_thumbnail(pixels),
        color_grids=color_grids,
        color_histograms=create_color_histograms(pixels),
        fingerprints=compute_fingerprints(color_grids),
        is_grayscale=(channel_differences < MAX_GRAYSCALE_CHANNEL_DIFFERENCE).tolist(),
    )


def _resize_and_hash(
    loaded: LoadedImage, search_resize_mode: str
) -> tuple[Pixels, ImageProperties]:
    intensity_range = compute_intensity_range([loaded.image_range])
    preprocessor = Preprocessor(HASH_SIDE, HASH_SIDE, intensity_range=intensity_range)
    pixels = preprocessor.resize(loaded.decoded)
    # Above 8 bits, the resized pixels depend on the intensity range, so they identify nothing.
    resized_pixel_hash = loaded.image_hash if loaded.image_range else hash_bytes(pixels)
    if search_resize_mode == RESIZE_STRETCH:
        hash_in_search = resized_pixel_hash
    else:
        search_preprocessor = Preprocessor(HASH_SIDE, HASH_SIDE, search_resize_mode)
        hash_in_search = hash_bytes(search_preprocessor.resize(loaded.decoded))
    properties = ImageProperties(
        image_hash=loaded.image_hash,
        resized_pixel_hash=resized_pixel_hash,
        hash_in_search=hash_in_search,
        image_range=loaded.image_range,
        longer_side=max(get_image_shape(loaded.decoded)),
    )
    return pixels, properties
