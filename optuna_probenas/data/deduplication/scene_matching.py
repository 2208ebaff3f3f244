"""Proposes pairs of images that may show one scene, and verifies them by local features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from optuna_probenas.data.concurrency import map_in_threads
from optuna_probenas.data.deduplication.filters import normalize_rows
from optuna_probenas.data.deduplication.local_features import (
    LocalFeatures,
    count_inliers,
    extract_local_features,
)
from optuna_probenas.data.deduplication.neighbor_search import NO_NEIGHBOR, search_neighbors
from optuna_probenas.runtime.images import Pixels
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress, track_progress

# Different objects of one shape on a plain background reach 8 inliers.
MIN_INLIER_COUNT = 10
NEIGHBOR_COUNT = 8
PAIR_CHUNK_SIZE = 4096

type ImageReader = Callable[[int], Pixels]


@dataclass(frozen=True, kw_only=True)
class SceneImages:
    """The N images of a dataset.

    Attributes:
        name_ranks: The rank of each image in the order of the file names.
        histograms: The result of `create_color_histograms`.
        read_image: Decodes the image with an index to RGB pixels. It is called from threads.
    """

    name_ranks: np.ndarray
    histograms: np.ndarray
    read_image: ImageReader


@dataclass(frozen=True, kw_only=True)
class ScenePairs:
    """E pairs of images, with `indices` of shape (2, E). Unmatched pairs have no inliers."""

    indices: np.ndarray
    color_distances: np.ndarray
    inlier_counts: np.ndarray

    @property
    def is_verified(self) -> np.ndarray:
        """Whether local features show that each pair has one scene."""
        return self.inlier_counts >= MIN_INLIER_COUNT

    def select(self, is_selected: np.ndarray) -> Self:
        """Return the pairs that a Boolean mask selects."""
        return replace(
            self,
            indices=self.indices[:, is_selected],
            color_distances=self.color_distances[is_selected],
            inlier_counts=self.inlier_counts[is_selected],
        )


class SceneMatcher:
    """Matches pairs of `images`, and extracts the local features of each image once."""

    def __init__(self, images: SceneImages) -> None:
        self.images = images
        self._features: dict[int, LocalFeatures] = {}

    def match_pairs(
        self, indices: np.ndarray, progress: ProgressCallback = ignore_progress
    ) -> ScenePairs:
        """Count the inliers of the pairs `indices`, which has shape (2, E)."""
        missing = sorted(set(indices.ravel().tolist()) - self._features.keys())
        features = track_progress(
            map_in_threads(self._extract_features, missing),
            progress,
            stage="Extracting local features",
            total=len(missing),
            unit="image",
        )
        self._features.update(zip(missing, features, strict=True))
        pairs = compare_colors(self.images, indices)
        pairs.inlier_counts[:] = [
            count_inliers(self._features[first], self._features[second])
            for first, second in track_progress(
                indices.T.tolist(),
                progress,
                stage="Matching scenes",
                total=indices.shape[1],
                unit="pair",
            )
        ]
        return pairs

    def _extract_features(self, index: int) -> LocalFeatures:
        return extract_local_features(self.images.read_image(index))


def propose_pairs(images: SceneImages, members: np.ndarray) -> np.ndarray:
    """Return the distinct pairs of `members` that are neighbors by color or by name, as (2, E)."""
    neighbors = search_neighbors(normalize_rows(images.histograms[members]), NEIGHBOR_COUNT)
    rows, columns = np.nonzero(neighbors != NO_NEIGHBOR)
    color_pairs = [members[rows], members[neighbors[rows, columns]]]
    ordered = members[images.name_ranks[members].argsort()]
    first, second = np.sort(np.hstack([color_pairs, [ordered[:-1], ordered[1:]]]), axis=0)
    image_count = len(images.histograms)
    return np.array(np.divmod(np.unique(first * image_count + second), image_count))


def compare_colors(images: SceneImages, indices: np.ndarray) -> ScenePairs:
    """Compute the cosine distance of the histograms of the pairs `indices`."""
    similarities = []
    for chunk in np.array_split(indices, 1 + indices.shape[1] // PAIR_CHUNK_SIZE, axis=1):
        first, second = (normalize_rows(images.histograms[row]) for row in chunk)
        similarities.append(np.vecdot(first, second))
    return ScenePairs(
        indices=indices,
        color_distances=1 - np.concatenate(similarities),
        inlier_counts=np.zeros(indices.shape[1], int),
    )
