"""Clusters the search subset, so that its cross-validation keeps each scene within one fold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optuna_probenas.data.deduplication.clustering import cluster_near_duplicates
from optuna_probenas.data.deduplication.color_histograms import create_color_histograms
from optuna_probenas.data.deduplication.scenes import merge_scenes
from optuna_probenas.data.deduplication.sequences import cluster_sequences
from optuna_probenas.data.deduplication.thumbnails import create_color_grid, create_thumbnail
from optuna_probenas.data.resized_images import ResizedImage
from optuna_probenas.data.samples import SequencePosition
from optuna_probenas.data.scene_clusters import create_scene_images


@dataclass(frozen=True, kw_only=True)
class SubsetClusters:
    """The clusters of the search subset.

    Attributes:
        cluster_ids: For each image, the index of the first image of its cluster.
        gap_indices: The frames to leave out, so that no frame has a neighbor in another cluster.
    """

    cluster_ids: list[int]
    gap_indices: set[int]


def cluster_subset_images(images: Sequence[ResizedImage], class_ids: np.ndarray) -> SubsetClusters:
    """Cluster the images by their near-duplicates, their sequences and their scenes."""
    names = [resized.image.name for resized in images]
    pixels = np.stack([resized.pixels for resized in images])
    thumbnails = np.stack([create_thumbnail(resized.pixels) for resized in images])
    cluster_ids, single_cluster_strata = cluster_near_duplicates(names, thumbnails, class_ids)
    clusters = cluster_sequences(
        names,
        create_color_grid(pixels),
        class_ids,
        cluster_ids=cluster_ids,
        single_cluster_strata=single_cluster_strata,
    )
    # Scenes would chain the blocks of a continuous video into one cluster.
    is_continuous = np.array(
        [position is not None and position.gap_length > 0 for position in clusters.positions]
    )
    groups = [
        np.flatnonzero((class_ids == class_id) & ~is_continuous)
        for class_id in np.unique(class_ids)
        if class_id not in clusters.single_cluster_strata
    ]
    scene_images = create_scene_images(
        [resized.image for resized in images],
        [resized.image_range for resized in images],
        create_color_histograms(pixels),
    )
    merged_ids = merge_scenes(scene_images, clusters.cluster_ids, groups).tolist()
    # No gap separates the frames of a class that is all one scene.
    positions = [
        None if class_id in clusters.single_cluster_strata else position
        for class_id, position in zip(class_ids.tolist(), clusters.positions, strict=True)
    ]
    gap_indices = _find_gap_indices(positions, merged_ids)
    return SubsetClusters(cluster_ids=merged_ids, gap_indices=gap_indices)


def _find_gap_indices(
    positions: Sequence[SequencePosition | None], cluster_ids: Sequence[int]
) -> set[int]:
    """Return the frames that are within the gap of an earlier frame of another cluster."""
    gap_indices = set()
    cluster_by_frame: dict[tuple[int, int], int] = {}
    frames = sorted((position, index) for index, position in enumerate(positions) if position)
    for (sequence_id, frame_index, gap_length), index in frames:
        cluster_id = cluster_ids[index]
        if any(
            cluster_by_frame.get((sequence_id, previous_index), cluster_id) != cluster_id
            for previous_index in range(frame_index - gap_length, frame_index)
        ):
            gap_indices.add(index)
        else:
            cluster_by_frame[sequence_id, frame_index] = cluster_id
    return gap_indices
