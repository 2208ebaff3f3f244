"""Similarity of thumbnail pairs after affine alignment by the Lucas-Kanade method."""

import numpy as np

from optuna_probenas.data.concurrency import map_chunks
from optuna_probenas.data.deduplication.filters import (
    apply_filter,
    build_blur_matrix,
    build_pooling_matrix,
    normalize_rows,
)
from optuna_probenas.data.deduplication.thumbnails import THUMBNAIL_SIDE

# The side and the number of Lucas-Kanade iterations at each pyramid level, from coarse to fine.
PYRAMID_LEVELS = ((12, 8), (24, 6), (THUMBNAIL_SIDE, 3))
# A pair that is no more similar than this at some level is dropped, and gets similarity 0.
MIN_SIMILARITY_PER_LEVEL = 0.55
# Detail with a lower contrast than this, in gray levels, is treated as noise.
NOISE_CONTRAST = 1.5
MIN_OVERLAP_FRACTION = 0.6
MAX_ZOOM = 1.5
# A chunk is warped as one tall image, which OpenCV limits to 32,767 rows.
PAIR_CHUNK_SIZE = 256


def compute_aligned_similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compute the correlation of each pair's fine detail under the best affine transform.

    Args:
        first: Grayscale images of shape (N, THUMBNAIL_SIDE, THUMBNAIL_SIDE).
        second: The images to align with them, of the same shape.

    Returns:
        N similarities of at most 1. A pair that cannot be aligned gets 0.
    """
    similarities = np.empty(len(first), np.float32)

    def align_chunk(chunk: slice) -> None:
        similarities[chunk] = _align_pyramid(first[chunk], second[chunk])

    map_chunks(align_chunk, len(first), PAIR_CHUNK_SIZE)
    return similarities


def _align_pyramid(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Align pairs of shape (N, H, W) from coarse to fine, and return their similarities."""
    result = np.zeros(len(first), np.float32)
    active_indices = np.arange(len(first))
    transforms = np.tile(np.eye(2, 3, dtype=np.float32), (len(first), 1, 1))
    for side, iteration_count in PYRAMID_LEVELS:
        fixed = _extract_detail(first[active_indices], side)
        moving = _extract_detail(second[active_indices], side)
        transforms, similarities = _refine_transforms(fixed, moving, transforms, iteration_count)
        keep = similarities > MIN_SIMILARITY_PER_LEVEL
        if not keep.any():
            return result
        active_indices = active_indices[keep]
        transforms = transforms[keep]
        similarities = similarities[keep]
    scales = np.linalg.svdvals(transforms[:, :, :2])
    has_small_zoom = ((scales < MAX_ZOOM) & (scales > 1 / MAX_ZOOM)).all(1)
    result[active_indices] = np.where(has_small_zoom, similarities, 0)
    return result


def _refine_transforms(
    fixed: np.ndarray, moving: np.ndarray, transforms: np.ndarray, iteration_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run damped Gauss-Newton steps, and return the (N, 2, 3) transforms and the similarities."""
    pair_count, side, _ = fixed.shape
    centers = (2 * np.arange(side, dtype=np.float32) + 1) / side - 1
    x, y = np.meshgrid(centers, centers)
    points = np.stack([x, y, np.ones_like(x)]).reshape(3, -1)
    # The gradients are with respect to coordinates in [-1, 1].
    derivative = np.asarray(np.gradient(np.eye(side, dtype=np.float32), 2 / side, axis=0))
    gradients = np.stack([fixed @ np.ascontiguousarray(derivative.T), derivative @ fixed], axis=1)
    jacobian = (gradients.reshape(pair_count, 2, 1, -1) * points).reshape(pair_count, 6, -1)
    inverse_hessian = np.linalg.inv(jacobian @ jacobian.mT + side * np.eye(6, dtype=np.float32))
    expected = fixed.reshape(pair_count, -1)
    for _ in range(iteration_count):
        errors, overlap = _warp_images(moving, transforms, points)
        errors -= expected
        errors *= overlap
        update = inverse_hessian @ (jacobian @ errors[..., None])
        transforms = transforms - update.reshape(-1, 2, 3)
    actual, overlap = _warp_images(moving, transforms, points)
    similarities = np.vecdot(normalize_rows(actual * overlap), normalize_rows(expected * overlap))
    return transforms, np.where(overlap.mean(1) > MIN_OVERLAP_FRACTION, similarities, 0)


def _warp_images(
    images: np.ndarray, transforms: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sample each image at its transform of the P `points`, which are in [-1, 1].

    Returns:
        The interpolated values, and whether each point is inside its image, both as (N, P).
    """
    import cv2  # Commands that split no dataset do not pay for the import.

    image_count, side, _ = images.shape
    # The pixel coordinates of x and of y, relative to the image's center.
    coordinates = (side / 2 * transforms.transpose(1, 0, 2)) @ points
    is_inside = np.abs(coordinates) < side / 2
    center = (side - 1) / 2
    x, y = coordinates.clip(-center, center, out=coordinates)
    x += center
    y += center + side * np.arange(image_count, dtype=np.float32)[:, None]
    values = cv2.remap(images.reshape(-1, side), x, y, cv2.INTER_LINEAR)
    return values, is_inside[0] & is_inside[1]


def _extract_detail(images: np.ndarray, side: int) -> np.ndarray:
    """Downscale, and normalize the local contrast, so that one strong outline does not dominate."""
    values = images.astype(np.float32)
    factor = THUMBNAIL_SIDE // side
    if factor > 1:
        pooling = build_pooling_matrix(THUMBNAIL_SIDE, kernel_size=factor, stride=factor)
        values = apply_filter(values, pooling)
    blur = build_blur_matrix(side, radius=2)
    values -= apply_filter(values, blur)
    values /= np.sqrt(apply_filter(np.square(values), blur) + NOISE_CONTRAST**2)
    return values
