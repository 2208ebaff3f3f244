"""Merges the clusters that show one scene from several viewpoints, or overlapping parts of it.

Local features link two images if they are geometrically consistent. That is expensive, so it is
done only where seeded samples show that scenes repeat. Color histograms propose the pairs, and link
the views that have too little in common for local features.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from optuna_probenas.data.deduplication.scene_matching import (
    SceneImages,
    SceneMatcher,
    ScenePairs,
    compare_colors,
    propose_pairs,
)
from optuna_probenas.data.deduplication.scene_screening import screen_groups
from optuna_probenas.data.deduplication.similarity import label_connected_components
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress, track_progress

# Local features take about 10 ms and 35 KB per image. If the groups with repeated scenes have more
# images than this, only a sample of their pairs is matched, to calibrate the color distance.
MAX_MATCHED_IMAGE_COUNT = 20_000
CALIBRATION_PAIR_COUNT = 256
# All classes are linked if this fraction and this number of the dataset's images match another.
# Sets of independent photos reach 5%, which inflates an accuracy by about one point.
MIN_DATASET_MATCH_FRACTION = 0.07
MIN_DATASET_MATCH_COUNT = 12
# Otherwise only the classes with this many such images. A class of Flowers-102 has up to 7.
MIN_GROUP_MATCH_COUNT = 8
# Links by color are mostly false unless this fraction of a class or dataset repeats a scene.
MIN_REPEATED_FRACTION = 0.25
# Color predicts a match if the typical verified pair is within this quantile of all pairs.
MAX_PREDICTIVE_COLOR_QUANTILE = 0.25
# Color links two images within this multiple of this quantile of the verified pairs' distances.
# The multiple exceeds 1 because the views that local features cannot match differ more.
COLOR_DISTANCE_FACTOR = 1.5
COLOR_DISTANCE_QUANTILE = 0.95
# Color is weak evidence, so it grows a cluster only to this multiple of the typical scene size.
MAX_COLOR_GROWTH_FACTOR = 4
# The typical scene size that is assumed above `MAX_MATCHED_IMAGE_COUNT`.
DEFAULT_SCENE_SIZE = 25
# A class needs a cluster for each split, and enough images outside its largest one to test on.
MIN_CLUSTER_COUNT = 3
MAX_SCENE_FRACTION = 0.8


@dataclass(frozen=True, kw_only=True)
class _Links:
    """The pairs that may be linked, and the largest cluster that an unverified one may form."""

    pairs: ScenePairs
    max_color_cluster_size: float


def merge_scenes(
    images: SceneImages,
    cluster_ids: np.ndarray,
    groups: Sequence[np.ndarray],
    *,
    progress: ProgressCallback = ignore_progress,
) -> np.ndarray:
    """Merge the clusters of each scene, in the groups that have repeated scenes.

    A group that is nearly all one scene is cut at its weakest links, so that the views that are
    held out are those that have least in common with the others.

    Args:
        images: The images.
        cluster_ids: For each image, the index of the first image of its cluster.
        groups: Disjoint arrays of image indices, such as classes. Only images of one are compared.
        progress: Receives the progress of searching and matching.

    Returns:
        The new `cluster_ids`.
    """
    groups = [members for members in groups if len(set(cluster_ids[members])) > MIN_CLUSTER_COUNT]
    matcher = SceneMatcher(images)
    image_count = sum(map(len, groups))
    groups = screen_groups(matcher, cluster_ids, groups)
    if not groups:
        return cluster_ids
    indices = np.hstack(
        [
            propose_pairs(images, members)
            for members in track_progress(
                groups, progress, stage="Finding similar scenes", total=len(groups), unit="class"
            )
        ]
    )
    if sum(map(len, groups)) <= MAX_MATCHED_IMAGE_COUNT:
        pairs = matcher.match_pairs(indices, progress)
        links = _find_matched_links(pairs, cluster_ids, groups, image_count=image_count)
    else:
        links = _find_color_links(matcher, indices)
    component_ids = _label_linked_clusters(cluster_ids, _apply_links(links, cluster_ids, groups))
    _, first_indices = np.unique(component_ids, return_index=True)
    return first_indices[component_ids]


def _label_linked_clusters(cluster_ids: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Return consecutive IDs for the clusters that result from adding `links`, of shape (2, E)."""
    edges = np.hstack([links, [np.arange(len(cluster_ids)), cluster_ids]])
    return label_connected_components(len(cluster_ids), edges)


def _find_matched_links(
    pairs: ScenePairs, cluster_ids: np.ndarray, groups: Sequence[np.ndarray], *, image_count: int
) -> _Links:
    """Select the verified pairs, and those with similar colors, where enough images repeat a scene.

    Args:
        pairs: The matched pairs of `groups`.
        cluster_ids: The cluster of each image.
        groups: The result of `screen_groups`.
        image_count: The number of images in all groups, before screening.
    """
    first, second = pairs.indices
    spans_clusters = cluster_ids[first] != cluster_ids[second]

    def mark_images(is_selected: np.ndarray) -> np.ndarray:
        return np.isin(np.arange(len(cluster_ids)), pairs.indices[:, is_selected & spans_clusters])

    is_matched = mark_images(pairs.is_verified)
    color_groups = [
        members
        for members in groups
        if is_matched[members].sum()
        >= max(MIN_GROUP_MATCH_COUNT, MIN_REPEATED_FRACTION * len(members))
    ]
    is_link = np.zeros(len(first), bool)
    if is_matched.sum() >= max(MIN_DATASET_MATCH_COUNT, MIN_DATASET_MATCH_FRACTION * image_count):
        is_link |= pairs.is_verified
        if mark_images(_find_probable_matches(pairs)).sum() >= MIN_REPEATED_FRACTION * image_count:
            color_groups = list(groups)
    if not color_groups:
        return _Links(pairs=pairs.select(is_link), max_color_cluster_size=0)

    members = np.concatenate(color_groups)
    is_member = np.isin(first, members)
    max_distance = _compute_max_color_distance(pairs.select(is_member))
    is_link |= is_member & (pairs.is_verified | (pairs.color_distances <= max_distance))
    component_ids = label_connected_components(
        len(cluster_ids), pairs.indices[:, pairs.is_verified]
    )
    component_sizes = np.bincount(component_ids)[component_ids[members]]
    # The fewer images local features match, as on smooth objects, the more they fragment a scene.
    scene_size = component_sizes.mean() / np.mean(component_sizes > 1)
    return _Links(
        pairs=pairs.select(is_link), max_color_cluster_size=MAX_COLOR_GROWTH_FACTOR * scene_size
    )


def _find_probable_matches(pairs: ScenePairs) -> np.ndarray:
    """Mark the verified pairs and, if color predicts them, those as similar as the typical one."""
    typical_distance = np.median(pairs.color_distances[pairs.is_verified])
    if typical_distance > np.quantile(pairs.color_distances, MAX_PREDICTIVE_COLOR_QUANTILE):
        return pairs.is_verified
    return pairs.is_verified | (pairs.color_distances <= typical_distance)


def _find_color_links(matcher: SceneMatcher, indices: np.ndarray) -> _Links:
    """Select the pairs whose colors are about as similar as those of a verified sample."""
    sample = np.random.default_rng(0).permutation(indices.shape[1])[:CALIBRATION_PAIR_COUNT]
    max_distance = _compute_max_color_distance(matcher.match_pairs(indices[:, sample]))
    pairs = compare_colors(matcher.images, indices)
    return _Links(
        pairs=pairs.select(pairs.color_distances <= max_distance),
        max_color_cluster_size=MAX_COLOR_GROWTH_FACTOR * DEFAULT_SCENE_SIZE,
    )


def _compute_max_color_distance(pairs: ScenePairs) -> float:
    """Calibrate the color distance of a link on the verified pairs. Without any, nothing links."""
    distances = pairs.color_distances[pairs.is_verified]
    if not len(distances):
        return -np.inf
    return COLOR_DISTANCE_FACTOR * float(np.quantile(distances, COLOR_DISTANCE_QUANTILE))


def _apply_links(
    links: _Links, cluster_ids: np.ndarray, groups: Sequence[np.ndarray]
) -> np.ndarray:
    """Run Kruskal's algorithm within the limits on the clusters, and return its edges as (2, E)."""
    pairs = links.pairs
    is_verified = pairs.is_verified
    scene_ids = _label_linked_clusters(cluster_ids, pairs.indices[:, is_verified])
    clusters = DisjointSet(range(len(cluster_ids)))
    group_ids = {}
    remaining_link_counts = []
    for group_id, members in enumerate(groups):
        first_members: dict[int, int] = {}
        for index, cluster_id in zip(members.tolist(), cluster_ids[members].tolist(), strict=True):
            clusters.merge(index, first_members.setdefault(cluster_id, index))
            group_ids[index] = group_id
        remaining_link_counts.append(
            len(first_members) - _get_min_cluster_count(scene_ids[members])
        )

    # The inlier count is no measure of strength: a printed object has many in any two scenes.
    order = np.lexsort([pairs.color_distances, ~is_verified])
    edges = []
    for first, second, is_verified_pair in zip(
        *pairs.indices[:, order].tolist(), is_verified[order].tolist(), strict=True
    ):
        group_id = group_ids[first]
        max_size = MAX_SCENE_FRACTION * len(groups[group_id])
        if not is_verified_pair:
            max_size = min(max_size, links.max_color_cluster_size)
        if (
            remaining_link_counts[group_id] > 0
            and clusters.subset_size(first) + clusters.subset_size(second) <= max_size
            and clusters.merge(first, second)
        ):
            remaining_link_counts[group_id] -= 1
            edges.append((first, second))
    return np.array(edges, int).reshape(-1, 2).T


def _get_min_cluster_count(scene_ids: np.ndarray) -> int:
    """Return how many clusters a group keeps. Two scenes stay whole, for training and testing."""
    scene_sizes = np.unique_counts(scene_ids).counts
    if scene_sizes.max() > MAX_SCENE_FRACTION * len(scene_ids):
        return MIN_CLUSTER_COUNT
    return min(MIN_CLUSTER_COUNT, len(scene_sizes))
