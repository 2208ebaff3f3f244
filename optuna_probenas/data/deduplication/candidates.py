"""Proposes pairs of near-duplicates by a coarse descriptor, in any of eight orientations."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from optuna_probenas.data.concurrency import map_chunks
from optuna_probenas.data.deduplication.filters import (
    apply_filter,
    build_blur_matrix,
    build_pooling_matrix,
    normalize_rows,
)
from optuna_probenas.data.deduplication.neighbor_search import (
    NO_NEIGHBOR,
    search_neighbors,
    select_largest,
)
from optuna_probenas.data.deduplication.thumbnails import THUMBNAIL_SIDE
from optuna_probenas.utils.progress import ProgressCallback

DESCRIPTOR_SIDE = 12
DESCRIPTOR_CHUNK_SIZE = 1024
# The number of descriptor products that a thread holds in memory at once.
PRODUCT_CHUNK_SIZE = 4_000_000
# Four rotations by 90 degrees, each with and without a horizontal flip.
ORIENTATION_COUNT = 8
INDEXED_NEIGHBOR_COUNT = 10
_DOWNSCALING = THUMBNAIL_SIDE // DESCRIPTOR_SIDE
_POOLING = build_pooling_matrix(THUMBNAIL_SIDE, kernel_size=2 * _DOWNSCALING, stride=_DOWNSCALING)
_SHADING = build_blur_matrix(len(_POOLING), radius=3)


@dataclass(frozen=True, kw_only=True)
class CandidatePairs:
    """Pairs of images, with the best orientation of the query and the descriptor similarity."""

    queries: np.ndarray
    neighbors: np.ndarray
    orientations: np.ndarray
    similarities: np.ndarray

    def select(self, selection: np.ndarray) -> Self:
        """Return the pairs that an index array or a Boolean mask selects."""
        return replace(
            self,
            queries=self.queries[selection],
            neighbors=self.neighbors[selection],
            orientations=self.orientations[selection],
            similarities=self.similarities[selection],
        )


def find_nearest_neighbors(thumbnails: np.ndarray) -> np.ndarray:
    """Return, for each image, the index of the other image with the most similar descriptor."""
    descriptors = compute_descriptors(thumbnails)
    return search_neighbors(descriptors, 1, permutations=_build_orientation_permutations())[:, 0]


def compute_descriptors(images: np.ndarray) -> np.ndarray:
    """Downscale, high-pass filter and flatten images. Low frequencies mostly show lighting."""

    def describe_chunk(chunk: slice) -> np.ndarray:
        # The offset makes a flat image exactly zero, so that no rounding error is normalized.
        values = np.subtract(images[chunk], images[chunk, :1, :1], dtype=np.float32)
        smoothed = apply_filter(values, _POOLING)
        detail = smoothed - apply_filter(smoothed, _SHADING)
        return normalize_rows(detail.reshape(len(detail), -1))

    return np.concatenate(map_chunks(describe_chunk, len(images), DESCRIPTOR_CHUNK_SIZE))


def find_candidate_pairs(
    descriptors: np.ndarray, queries: np.ndarray, cluster_ids: np.ndarray, *, neighbor_count: int
) -> CandidatePairs:
    """Find the nearest descriptors outside each query's cluster, over all orientations."""
    permutations = _build_orientation_permutations()

    def search_chunk(chunk: slice) -> np.ndarray:
        rows = queries[chunk]
        oriented = descriptors[rows].take(permutations.ravel(), axis=1)
        products = oriented.reshape(-1, descriptors.shape[1]) @ descriptors.T
        scores = products.reshape(len(rows), ORIENTATION_COUNT, -1).max(1)
        scores[cluster_ids[rows, None] == cluster_ids] = -np.inf
        best_scores, neighbors = select_largest(scores, neighbor_count)
        return np.where(np.isinf(best_scores), NO_NEIGHBOR, neighbors)

    chunk_size = max(1, PRODUCT_CHUNK_SIZE // ORIENTATION_COUNT // len(descriptors))
    neighbors = np.concatenate(map_chunks(search_chunk, len(queries), chunk_size))
    return _create_pairs(descriptors, queries, neighbors)


def search_candidate_pairs(descriptors: np.ndarray, progress: ProgressCallback) -> CandidatePairs:
    """Find the approximately nearest descriptors of every image, over all orientations."""
    neighbors = search_neighbors(
        descriptors,
        INDEXED_NEIGHBOR_COUNT,
        permutations=_build_orientation_permutations(),
        progress=progress,
    )
    return _create_pairs(descriptors, np.arange(len(descriptors)), neighbors)


def orient_images(images: np.ndarray, orientation: int) -> np.ndarray:
    """Flip (N, H, W) images if `orientation` is 4 or more, then rotate by multiples of 90°."""
    if orientation >= 4:
        images = images[:, :, ::-1]
    return np.rot90(images, orientation % 4, (1, 2))


def _create_pairs(
    descriptors: np.ndarray, queries: np.ndarray, neighbors: np.ndarray
) -> CandidatePairs:
    """Find the best orientation of each query for each neighbor in its row of `neighbors`."""
    permutations = _build_orientation_permutations()

    def compare_chunk(chunk: slice) -> np.ndarray:
        oriented = descriptors[queries[chunk]].take(permutations, axis=1)
        return descriptors[neighbors[chunk]] @ oriented.mT

    scores = np.concatenate(map_chunks(compare_chunk, len(queries), DESCRIPTOR_CHUNK_SIZE))
    similarities, orientations = select_largest(scores.reshape(-1, ORIENTATION_COUNT), 1)
    pairs = CandidatePairs(
        queries=queries.repeat(neighbors.shape[1]),
        neighbors=neighbors.ravel(),
        orientations=orientations.ravel(),
        similarities=similarities.ravel(),
    )
    return pairs.select(pairs.neighbors != NO_NEIGHBOR)


def _build_orientation_permutations() -> np.ndarray:
    """Return each orientation as a permutation of the dimensions of a descriptor."""
    side = len(_POOLING)
    indices = np.arange(side**2).reshape(1, side, side)
    return np.stack(
        [orient_images(indices, orientation).ravel() for orientation in range(ORIENTATION_COUNT)]
    )
