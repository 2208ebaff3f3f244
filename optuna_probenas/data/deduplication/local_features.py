"""SIFT features (Lowe, 2004), and the geometric verification of their matches."""

from dataclasses import dataclass

import numpy as np

from optuna_probenas.runtime.images import Pixels

# The constants below suit images with up to the area of a square with this side.
FEATURE_IMAGE_SIDE = 128
MAX_KEYPOINT_COUNT = 256
# Half of OpenCV's default, which finds too few keypoints in images of this size.
MIN_KEYPOINT_CONTRAST = 0.02
DESCRIPTOR_LENGTH = 128
# The norm of a quantized descriptor. Products of such integers are exact in FP32 on every machine.
DESCRIPTOR_NORM = 400
# Lowe's ratio test. The geometric check removes the false matches that this high ratio admits.
MAX_DISTANCE_RATIO = 0.9
# A match that moves less than this is a watermark, or the background of a fixed camera.
MIN_DISPLACEMENT_PIXELS = 1.5
# The tolerances of an inlier. The relative ones allow for perspective and parallax.
POSITION_TOLERANCE_PIXELS = 2.5
RELATIVE_POSITION_TOLERANCE = 0.2
RELATIVE_FRAME_TOLERANCE = 0.4
# Inliers within one cell of this side count once, because SIFT repeats a keypoint per orientation.
INLIER_CELL_PIXELS = 2


@dataclass(frozen=True, kw_only=True)
class LocalFeatures:
    """The K keypoints of an image.

    Attributes:
        positions: Complex numbers x + iy, in pixels.
        frames: Complex numbers whose modulus is the scale and whose argument is the orientation.
        descriptors: RootSIFT descriptors (Arandjelović and Zisserman, 2012), as (K, 128) bytes.
    """

    positions: np.ndarray
    frames: np.ndarray
    descriptors: np.ndarray


def extract_local_features(pixels: Pixels) -> LocalFeatures:
    """Detect and describe the strongest keypoints of an RGB image."""
    import cv2  # Commands that split no dataset do not pay for the import.

    detector = cv2.SIFT.create(MAX_KEYPOINT_COUNT, contrastThreshold=MIN_KEYPOINT_CONTRAST)
    keypoints, histograms = detector.detectAndCompute(
        cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), None
    )
    if not keypoints:
        histograms = np.empty((0, DESCRIPTOR_LENGTH))
    descriptors = DESCRIPTOR_NORM * np.sqrt(histograms / histograms.sum(1, keepdims=True).clip(1))
    scales = np.array([keypoint.size for keypoint in keypoints])
    angles = np.radians([keypoint.angle for keypoint in keypoints])
    return LocalFeatures(
        positions=np.array([complex(*keypoint.pt) for keypoint in keypoints], np.complex64),
        frames=(scales * np.exp(1j * angles)).astype(np.complex64),
        descriptors=descriptors.round().clip(max=255).astype(np.uint8),
    )


def count_inliers(first: LocalFeatures, second: LocalFeatures) -> int:
    """Count the matches between two images that agree with one similarity transform.

    The scale and orientation of each match define a hypothesis. All hypotheses are tested, so the
    result is deterministic, unlike that of RANSAC (Philbin et al., 2007).
    """
    first_indices, second_indices = _match_descriptors(first.descriptors, second.descriptors)
    sources = first.positions[first_indices]
    targets = second.positions[second_indices]
    is_moving = np.abs(targets - sources) >= MIN_DISPLACEMENT_PIXELS
    if not is_moving.any():
        return 0
    sources = sources[is_moving]
    targets = targets[is_moving]
    transforms = (second.frames[second_indices] / first.frames[first_indices])[is_moving]
    # Row i of each matrix tests the hypothesis of match i on all matches.
    target_offsets = targets - targets[:, None]
    errors = np.abs(target_offsets - transforms[:, None] * (sources - sources[:, None]))
    tolerances = POSITION_TOLERANCE_PIXELS + RELATIVE_POSITION_TOLERANCE * np.abs(target_offsets)
    has_similar_frame = np.abs(transforms / transforms[:, None] - 1) < RELATIVE_FRAME_TOLERANCE
    is_inlier = (errors < tolerances) & has_similar_frame
    best_inliers = is_inlier[is_inlier.sum(1).argmax()]
    return min(_count_cells(sources[best_inliers]), _count_cells(targets[best_inliers]))


def _match_descriptors(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the mutual nearest neighbors that pass the ratio test."""
    if len(first) == 0 or len(second) == 0:
        return np.empty(0, int), np.empty(0, int)
    products = first.astype(np.float32) @ second.astype(np.float32).T
    rows = np.arange(len(first))
    columns = products.argmax(1)
    best_products = products[rows, columns]
    is_mutual = best_products == products.max(0)[columns]
    products[rows, columns] = 0
    # These are half the squared distances, because all descriptors have the same norm.
    best_distances = DESCRIPTOR_NORM**2 - best_products
    second_distances = DESCRIPTOR_NORM**2 - products.max(1)
    is_match = is_mutual & (best_distances < MAX_DISTANCE_RATIO**2 * second_distances)
    return rows[is_match], columns[is_match]


def _count_cells(positions: np.ndarray) -> int:
    return len(set(np.round(positions / INLIER_CELL_PIXELS).tolist()))
