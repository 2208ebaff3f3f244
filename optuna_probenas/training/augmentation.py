"""Data augmentation that keeps the whole image and its hue.

Any region of an image may determine its class, and so may its hue. A sample that has a label is
therefore never cropped, erased or shifted in hue. In place of a random crop, a piecewise linear
warp magnifies a random region and compresses the rest around it.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.data.grids import compute_pixel_centers
from optuna_probenas.data.image_cache import add_augmentation_margin
from optuna_probenas.ops.resampling import jitter_color, resample
from optuna_probenas.ops.threading import run_kernel
from optuna_probenas.runtime.constants import PIXEL_STD, Shape
from optuna_probenas.runtime.images import Pixels
from optuna_probenas.runtime.preprocessing import normalize
from optuna_probenas.tasks.loss import AugmentedBatch
from optuna_probenas.tasks.recipe import Augmentation

MAX_AREA_FRACTION = 1.2  # Of the magnified region, which is clipped to the image.
MAX_ASPECT_RATIO_CHANGE = 4 / 3
COMPRESSION_FACTOR = 0.5  # The scale of everything outside the magnified region.
# These samples are aliased, as they are after a fast resize in a deployed application.
NEAREST_NEIGHBOR_FRACTION = 0.3
DEFAULT_AUGMENTATION = Augmentation()


@dataclass(frozen=True, kw_only=True, eq=False)
class Crops:
    """The samples of a batch that are cropped, and are therefore trained without their labels.

    Attributes:
        mask: Whether each sample of the batch is cropped.
        boxes: For each of those, the start and the end along the height and along the width, as
            fractions of the side. The shape is (crops, 2, 2).
        rows: For each sample of the batch, its row in the `CropBank`. It is past the last row for
            a whole image.
    """

    mask: np.ndarray
    boxes: np.ndarray
    rows: np.ndarray


def augment_images(
    pixels: Pixels,
    shape: Shape,
    rng: np.random.Generator,
    augmentation: Augmentation = DEFAULT_AUGMENTATION,
    crops: Crops | None = None,
) -> AugmentedBatch:
    """Warp, flip, color-jitter and normalize a batch of images.

    Args:
        pixels: uint8 images, of shape (batch, height, width, 3).
        shape: The height and width of the result.
        rng: The source of all randomness.
        augmentation: The strength of the augmentation.
        crops: The samples that are cropped instead of warped.

    Returns:
        The batch, with its images in channels-last memory format.
    """
    count = len(pixels)
    nearest_count = int(_round_below_one(NEAREST_NEIGHBOR_FRACTION * count, rng))
    sides = np.sqrt(rng.uniform(augmentation.min_area_fraction, MAX_AREA_FRACTION, count))
    stretches = MAX_ASPECT_RATIO_CHANGE ** rng.uniform(-0.5, 0.5, count)
    mirrored = torch.from_numpy(rng.random(count) < 0.5)
    y = _draw_warp(shape[0], sides / stretches, rng)
    x = _draw_warp(shape[1], sides * stretches, rng)
    x = torch.where(mirrored[:, None], -x, x)
    is_cropped = np.zeros(count, bool)
    if crops is not None:
        is_cropped = crops.mask
        y[is_cropped], crop_x = _compute_crop_coordinates(crops.boxes, shape)
        x[is_cropped] = torch.where(mirrored[is_cropped, None], crop_x.flip(1), crop_x)

    images = _warp_images(pixels, y, x, nearest_count=nearest_count)

    unwarped_count = round(_round_below_one(augmentation.unwarped_fraction * count, rng))
    unwarped = np.flatnonzero(~is_cropped[:unwarped_count])
    if len(unwarped):
        images[unwarped] = _resize(pixels[unwarped], shape).float()
        mirrored[unwarped] = False
        y[unwarped] = torch.from_numpy(2 * compute_pixel_centers(shape[0]) - 1).float()
        x[unwarped] = torch.from_numpy(2 * compute_pixel_centers(shape[1]) - 1).float()

    _jitter_and_normalize(images, augmentation.color_jitter, rng)
    return AugmentedBatch(images=images.permute(0, 3, 1, 2), mirrored=mirrored, y=y, x=x)


def crop_images(pixels: Pixels, boxes: np.ndarray, shape: Shape) -> Tensor:
    """Resize one of `boxes` from each uint8 image to `shape`, and normalize it as an input."""
    y, x = _compute_crop_coordinates(boxes, shape)
    return normalize(_warp_images(pixels, y, x, nearest_count=0).permute(0, 3, 1, 2) / 255)


def rotate_images(
    images: Tensor, rng: np.random.Generator, *, min_step_count: int = 0
) -> np.ndarray:
    """Rotate each image in place by random steps of 90°, or of 180° if it is not square.

    Returns:
        The number of steps of each image, from `min_step_count` to less than a full turn.
    """
    count, _, height, width = images.shape
    step = 1 if height == width else 2
    step_counts = rng.integers(min_step_count, 4 // step, size=count)
    for image, step_count in zip(images, step_counts.tolist(), strict=True):
        image.copy_(image.rot90(step * step_count, (1, 2)))
    return step_counts


def rotate_batch(batch: AugmentedBatch, rng: np.random.Generator) -> None:
    """Apply `rotate_images` to `batch`.

    A rotation may change the class, as a flip may, so a rotated image counts as `mirrored`. The
    coordinates are not rotated, so the batch suits only a loss on pooled features.
    """
    step_counts = rotate_images(batch.images, rng)
    batch.mirrored[torch.from_numpy(step_counts > 0)] = True


def _compute_crop_coordinates(boxes: np.ndarray, shape: Shape) -> tuple[Tensor, Tensor]:
    """Return the source coordinates of the rows and of the columns, as `_draw_warp` does."""
    starts, ends = boxes.transpose(2, 1, 0)[..., None]
    y, x = (
        torch.from_numpy(2 * (start + (end - start) * compute_pixel_centers(length)) - 1).float()
        for start, end, length in zip(starts, ends, shape, strict=True)
    )
    return y, x


def _round_below_one(count: float, rng: np.random.Generator) -> float:
    """Round a `count` between 0 and 1 stochastically, and return any other unchanged.

    Large images come in micro-batches of one or two, where rounding would always give zero.
    """
    if 0 < count < 1:
        return 1.0 if rng.random() < count else 0.0
    return count


def _draw_warp(length: int, region_sizes: np.ndarray, rng: np.random.Generator) -> Tensor:
    """Draw, for each image, the source coordinate of each output pixel along one axis.

    Args:
        length: The number of output pixels.
        region_sizes: The size of each image's magnified region, as a fraction of its side.
        rng: Draws the positions of the regions.

    Returns:
        Shape (images, length). Each row covers the whole side, from -1 to 1.
    """
    rows = []
    for margin in 1 - np.minimum(region_sizes, 1):
        start_margin = rng.uniform(0, margin)
        end_margin = margin - start_margin
        source_knots = (0, start_margin, 1 - end_margin, 1)
        output_knots = (
            0,
            COMPRESSION_FACTOR * start_margin,
            1 - COMPRESSION_FACTOR * end_margin,
            1,
        )
        rows.append(np.interp(compute_pixel_centers(length), output_knots, source_knots))
    return torch.from_numpy(2 * np.stack(rows) - 1).float()


def _resize(pixels: Pixels, shape: Shape) -> Tensor:
    """Resize uint8 images of shape (batch, height, width, 3), with antialiasing."""
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    return F.interpolate(images, shape, mode="bicubic", antialias=True).permute(0, 2, 3, 1)


def _warp_images(pixels: Pixels, y: Tensor, x: Tensor, *, nearest_count: int) -> Tensor:
    """Sample the images at `y` and `x`: bilinearly, but the last ones by nearest neighbor."""
    shape = (y.shape[1], x.shape[1])
    output = torch.empty(len(pixels), *shape, 3)
    split = len(pixels) - nearest_count
    antialiased = _resize(pixels[:split], add_augmentation_margin(shape)).contiguous()
    run_kernel(resample, antialiased, y, x, output, item_count=split, mac_count=output.numel())
    run_kernel(
        resample,
        torch.from_numpy(pixels[split:]).contiguous(),
        _snap_to_pixels(y[split:], pixels.shape[1]),
        _snap_to_pixels(x[split:], pixels.shape[2]),
        output[split:],
        item_count=nearest_count,
        mac_count=output.numel(),
    )
    return output


def _snap_to_pixels(coordinates: Tensor, length: int) -> Tensor:
    """Move each coordinate to the center of its pixel, on an axis of `length` pixels."""
    return (2 * ((coordinates + 1) * length / 2).floor() + 1) / length - 1


def _jitter_and_normalize(images: Tensor, strength: float, rng: np.random.Generator) -> None:
    """Jitter brightness, contrast and saturation, and normalize, as one affine map in place."""
    factors = rng.uniform(1 - strength, 1 + strength, (3, len(images)))
    brightness, contrast, saturation = torch.from_numpy(factors).float()
    gain = brightness * contrast / 255 / PIXEL_STD
    offset = normalize(brightness * (1 - contrast) * images.flatten(1).mean(1) / 255)
    coefficients = torch.stack([gain * saturation, gain * (1 - saturation) / 3, offset], 1)
    run_kernel(
        jitter_color,
        images,
        coefficients,
        normalize(0.0),
        normalize(1.0),
        item_count=len(images),
        mac_count=images.numel(),
    )
