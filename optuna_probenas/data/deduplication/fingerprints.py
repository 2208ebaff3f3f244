"""Perceptual fingerprints, by which a bundle recognizes its training images without storing them.

A fingerprint is a random projection of a coarse color grid to 16 numbers. It survives compression,
resizing and changes of brightness, and has too few values to reconstruct an image from.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from optuna_probenas.data.deduplication.thumbnails import GRID_SIDE

GRID_VALUE_COUNT = 3 * GRID_SIDE**2
FINGERPRINT_LENGTH = 16
# Added to a grid's standard deviation, in gray levels, so that a flat image's noise stays small.
NOISE_CONTRAST = 8
# The largest root mean square difference of two standardized grids that show the same image.
MAX_MATCH_DISTANCE = 0.12
# Where many images look alike, as with a fixed camera, a match must also be this much nearer than
# the neighbor of rank `REFERENCE_NEIGHBOR_RANK` (Lowe's ratio test).
MAX_DISTANCE_RATIO = 0.4
REFERENCE_NEIGHBOR_RANK = 10

# Fingerprints are stored, so the data type and the projection must not change.
_STORED_DTYPE = np.dtype("<f2")
_PROJECTION_BITS = np.unpackbits(
    np.frombuffer(
        hashlib.shake_128(b"fingerprint").digest(GRID_VALUE_COUNT * FINGERPRINT_LENGTH // 8),
        np.uint8,
    )
)
_PROJECTION = (2.0 * _PROJECTION_BITS.reshape(GRID_VALUE_COUNT, -1) - 1).astype(np.float32)
_PROJECTION /= np.sqrt(_PROJECTION.size)


def standardize_grids(color_grids: np.ndarray) -> np.ndarray:
    """Flatten stacked color grids, and remove the brightness and the contrast of each."""
    values = color_grids.reshape(len(color_grids), GRID_VALUE_COUNT).astype(np.float32)
    values -= values.mean(1, keepdims=True)
    values /= values.std(1, keepdims=True) + NOISE_CONTRAST
    return values


def compute_fingerprints(color_grids: np.ndarray) -> list[bytes]:
    """Return the fingerprint of each of the stacked color grids."""
    return [row.tobytes() for row in _project_grids(color_grids).astype(_STORED_DTYPE)]


def match_fingerprints(color_grids: np.ndarray, fingerprints: Sequence[bytes]) -> np.ndarray:
    """Return whether each image has one of `fingerprints`, also after a flip or a 90° rotation."""
    # The processes that only compute fingerprints start faster without SciPy.
    from scipy.spatial import KDTree

    is_match = np.zeros(len(color_grids), bool)
    stored = np.frombuffer(b"".join(fingerprints), _STORED_DTYPE).reshape(-1, FINGERPRINT_LENGTH)
    tree = KDTree(stored)
    for flipped_grids in (color_grids, color_grids[:, :, ::-1]):
        for rotation_count in range(4):
            queries = _project_grids(np.rot90(flipped_grids, rotation_count, (1, 2)))
            # The bounds prune the search. A neighbor beyond them has an infinite distance.
            distances, _ = tree.query(queries, distance_upper_bound=MAX_MATCH_DISTANCE)
            candidates = np.flatnonzero(np.isfinite(distances))
            reference_distances, _ = tree.query(
                queries[candidates],
                k=[REFERENCE_NEIGHBOR_RANK],
                distance_upper_bound=MAX_MATCH_DISTANCE / MAX_DISTANCE_RATIO,
            )
            is_distinct = distances[candidates] < MAX_DISTANCE_RATIO * reference_distances[:, 0]
            is_match[candidates[is_distinct]] = True
    return is_match


def _project_grids(color_grids: np.ndarray) -> np.ndarray:
    return standardize_grids(color_grids) @ _PROJECTION
