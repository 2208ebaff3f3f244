"""Clusters near-duplicates by their content, their file names and their directories."""

import itertools
import os
from collections.abc import Hashable, Sequence

import numpy as np

from optuna_probenas.data.deduplication.candidates import find_nearest_neighbors
from optuna_probenas.data.deduplication.file_names import get_original_keys
from optuna_probenas.data.deduplication.similarity import (
    cluster_by_similarity,
    label_connected_components,
)
from optuna_probenas.data.readers.layout import is_clip_name
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

# A cluster with a larger fraction of a class is simply what the class looks like. It could not be
# assigned to a single split.
MAX_CLUSTER_FRACTION = 0.6
# Clips are recognized by content only among this many directories, and with this many images.
MIN_CLIP_DIRECTORY_COUNT = 3
MIN_CLIP_FRAME_COUNT = 3
# The chance-corrected fraction of a clip's images whose nearest neighbor is in the same clip.
MIN_CLIP_COHESION = 0.7


def cluster_near_duplicates(
    names: Sequence[str],
    thumbnails: np.ndarray,
    strata: np.ndarray,
    *,
    progress: ProgressCallback = ignore_progress,
) -> tuple[np.ndarray, list[int]]:
    """Cluster the near-duplicates within each stratum.

    No cluster spans two strata, because duplicates with different labels cannot inflate a metric.

    Args:
        names: The path of each image.
        thumbnails: The stacked results of `create_thumbnail`.
        strata: The class of each image.
        progress: Receives the progress of comparing the images.

    Returns:
        The cluster ID of each image, which is the index of the cluster's first image. Also the
        strata whose images are nearly all similar, so that their similarity was ignored.
    """
    visual_ids = cluster_by_similarity(thumbnails, strata, progress=progress)
    cluster_ids = np.arange(len(names))
    single_cluster_strata = []
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        member_names = [names[index] for index in members.tolist()]
        visual_keys = visual_ids[members].tolist()
        if len(members) > 2 and has_dominant_cluster(visual_ids[members]):
            single_cluster_strata.append(int(stratum))
            visual_keys = list(range(len(members)))
        name_keys = get_original_keys(member_names)
        clip_keys = _get_clip_keys(member_names, thumbnails[members])
        local_ids = cluster_by_keys([visual_keys, name_keys, clip_keys])
        if has_dominant_cluster(local_ids):
            local_ids = cluster_by_keys([visual_keys])
        _, first_indices = np.unique(local_ids, return_index=True)
        cluster_ids[members] = members[first_indices][local_ids]
    return cluster_ids, single_cluster_strata


def _get_clip_keys(names: list[str], thumbnails: np.ndarray) -> list[Hashable]:
    """Return a shared key for the frames of each video clip, and a unique key for other images.

    A directory is a clip if its name says so, or if its images are each other's nearest neighbors.
    """
    directories, directory_ids = np.unique(list(map(os.path.dirname, names)), return_inverse=True)
    is_clip = np.array([is_clip_name(os.path.basename(directory)) for directory in directories])
    if len(directories) >= MIN_CLIP_DIRECTORY_COUNT:
        image_counts = np.bincount(directory_ids)
        has_local_neighbor = directory_ids[find_nearest_neighbors(thumbnails)] == directory_ids
        local_fractions = np.bincount(directory_ids, has_local_neighbor) / image_counts
        chance = image_counts / len(names)
        is_cohesive = local_fractions - chance > MIN_CLIP_COHESION * (1 - chance)
        is_clip |= is_cohesive & (image_counts >= MIN_CLIP_FRAME_COUNT)
    return np.where(is_clip[directory_ids], -1 - directory_ids, np.arange(len(names))).tolist()


def cluster_by_keys(key_lists: Sequence[Sequence[Hashable]]) -> np.ndarray:
    """Return consecutive cluster IDs, which images with an equal key in any list share."""
    indices = np.arange(len(key_lists[0]))
    edges = []
    for keys in key_lists:
        first_index_by_key: dict[Hashable, int] = {}
        first_indices = list(map(first_index_by_key.setdefault, keys, itertools.count()))
        edges.append(np.array([indices, first_indices]))
    return label_connected_components(len(indices), np.hstack(edges))


def has_dominant_cluster(cluster_ids: np.ndarray) -> bool:
    """Return whether one cluster is too large to be assigned to a single split."""
    return bool(np.bincount(cluster_ids).max() / len(cluster_ids) > MAX_CLUSTER_FRACTION)
