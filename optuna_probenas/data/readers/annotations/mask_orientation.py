"""Decides whether masks were drawn before or after the EXIF rotation of their images.

The shape of a mask tells, unless the rotation is by 180 degrees, a flip, or of a square image. In
those cases the mask's boundaries are compared with the image's edges in both orientations.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass

import numpy as np
from PIL import Image

from optuna_probenas.data.grids import compute_pixel_centers
from optuna_probenas.data.readers.annotations.errors import AnnotationErrors
from optuna_probenas.data.readers.annotations.orientation import ExifOrientation
from optuna_probenas.data.targets import Mask
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.runtime.images import DECODE_ERRORS, read_image

# The relative difference that is allowed between the aspect ratios of a mask and its image.
ASPECT_RATIO_TOLERANCE = 0.03
COMPARISON_SIDE = 96
# An image is evidence if its gradient on one orientation's boundaries is larger by this factor.
MIN_EVIDENCE_RATIO = 1.25
# An image that contradicts the others by this factor is excluded.
MIN_CONTRADICTION_RATIO = 2.0
# One orientation must have evidence from this fraction of the images, and this many times the
# evidence of the other.
MIN_EVIDENCE_FRACTION = 0.4
MIN_MAJORITY_RATIO = 5


@dataclass(frozen=True, kw_only=True)
class AmbiguousMask:
    """A mask whose shape fits its image both before and after the EXIF rotation.

    Attributes:
        path: The file.
        mask: Its classes, as stored in the file.
        orientation: The orientation of its image.
    """

    path: str
    mask: Mask
    orientation: ExifOrientation

    def rotate(self) -> Mask:
        """Return the mask after the rotation of its image."""
        class_ids = self.orientation.transform_pixels(self.mask.decompress())
        return Mask.from_codes(class_ids, self.mask.shape)


def list_possible_rotations(shape: Shape, orientation: ExifOrientation) -> set[bool]:
    """Return whether a mask of `shape` can need its image's rotation (True), or not (False)."""
    if not (orientation.transpose or orientation.flip_x or orientation.flip_y):
        shapes = {False: orientation.upright_shape}
    else:
        shapes = {False: orientation.upright_shape, True: orientation.stored_shape}
    exact = {needs_rotation for needs_rotation, size in shapes.items() if size == shape}
    return exact or {
        needs_rotation for needs_rotation, size in shapes.items() if _has_aspect_ratio(shape, size)
    }


def align_masks(
    masks: Mapping[str, AmbiguousMask], *, known_rotations: Set[bool], errors: AnnotationErrors
) -> dict[str, Mask]:
    """Return the upright mask of each image.

    Args:
        masks: The ambiguous masks, by image.
        known_rotations: Whether the dataset's other masks of rotated images needed the rotation.
        errors: Receives the images that contradict the others.

    Raises:
        ProbeNASError: If neither the images nor `known_rotations` determine the orientation.
    """
    ratios = {image: _compare_orientations(image, mask) for image, mask in masks.items()}
    ratio_by_image = {image: ratio for image, ratio in ratios.items() if ratio is not None}
    if not ratio_by_image:
        return {image: ambiguous.mask for image, ambiguous in masks.items()}
    needs_rotation = _select_rotation(np.array(list(ratio_by_image.values())), known_rotations)
    if needs_rotation is None:
        image = next(iter(ratio_by_image))
        raise ProbeNASError(
            f"It is ambiguous whether {len(ratio_by_image):,} masks, such as {masks[image].path!r},"
            f" were drawn before or after the EXIF rotation of their images, such as {image!r}."
            " Save those images without an EXIF orientation, rotated as their masks are."
        )
    for image, ratio in ratio_by_image.items():
        if (1 / ratio if needs_rotation else ratio) > MIN_CONTRADICTION_RATIO:
            cause = "unlike the other masks, it fits its image's other EXIF orientation"
            errors.reject_image(image, repr(masks[image].path), cause)
    return {
        image: ambiguous.rotate() if needs_rotation else ambiguous.mask
        for image, ambiguous in masks.items()
    }


def _select_rotation(ratios: np.ndarray, known_rotations: Set[bool]) -> bool | None:
    """Decide from the results of `_compare_orientations`, or return None."""
    evidence_counts = {
        True: np.count_nonzero(ratios > MIN_EVIDENCE_RATIO),
        False: np.count_nonzero(ratios < 1 / MIN_EVIDENCE_RATIO),
    }
    for needs_rotation, count in evidence_counts.items():
        has_majority = count >= MIN_MAJORITY_RATIO * evidence_counts[not needs_rotation]
        if has_majority and count >= MIN_EVIDENCE_FRACTION * len(ratios):
            return needs_rotation
    return next(iter(known_rotations)) if len(known_rotations) == 1 else None


def _compare_orientations(image: str, ambiguous: AmbiguousMask) -> float | None:
    """Divide the image's mean gradient on the rotated mask's boundaries by that on the other's.

    Returns:
        None if the rotation does not change the boundaries, or the image is unreadable.
    """
    centers = compute_pixel_centers(COMPARISON_SIDE)
    stored = _find_boundaries(ambiguous.mask.sample_grid(centers, centers))
    rotated = ambiguous.orientation.transform_pixels(stored)
    only_stored = stored & ~rotated
    only_rotated = rotated & ~stored
    if not only_stored.any():
        return None
    try:
        gradient = _compute_gradient(image)
    except DECODE_ERRORS:
        return None  # It is reported when the images are read.
    # The offset keeps the ratio finite in a constant region.
    offset = 0.1 * gradient.mean() or 1.0
    return float((gradient[only_rotated].mean() + offset) / (gradient[only_stored].mean() + offset))


def _find_boundaries(class_ids: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the pixels between two different classes."""
    return np.any(np.gradient(class_ids.astype(int)), axis=0)


def _compute_gradient(image: str) -> np.ndarray:
    """Return the gradient magnitude of the upright image, resized to `COMPARISON_SIDE` squared."""
    decoded = np.asarray(read_image(image, COMPARISON_SIDE), np.float32)
    pixels = np.nan_to_num(np.atleast_3d(decoded))
    size = (COMPARISON_SIDE, COMPARISON_SIDE)
    channels = [
        np.asarray(Image.fromarray(channel).resize(size, Image.Resampling.BOX))
        for channel in np.moveaxis(pixels, 2, 0)
    ]
    return np.sqrt(np.square(np.gradient(channels, axis=(1, 2))).sum((0, 1)))


def _has_aspect_ratio(mask_shape: Shape, image_shape: Shape) -> bool:
    """Compare aspect ratios, with one pixel of tolerance for rounding."""
    ratio = mask_shape[0] * image_shape[1] / (mask_shape[1] * image_shape[0])
    return abs(ratio - 1) <= ASPECT_RATIO_TOLERANCE + 1 / min(mask_shape)
