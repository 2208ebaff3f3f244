"""Clusters visually similar images, such as frames of one video or edits of one image.

A coarse descriptor proposes pairs, alignment verifies them, and the connected components of the
verified pairs are the clusters.
"""

import numpy as np
from scipy.sparse import coo_array, csgraph

from optuna_probenas.data.deduplication.alignment import compute_aligned_similarity
from optuna_probenas.data.deduplication.candidates import (
    CandidatePairs,
    compute_descriptors,
    find_candidate_pairs,
    orient_images,
    search_candidate_pairs,
)
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress, track_progress

STAGE = "Finding near-duplicates"
NEIGHBOR_COUNT = 5
MAX_ROUND_COUNT = 6
MIN_DESCRIPTOR_SIMILARITY = 0.5
MIN_ALIGNED_SIMILARITY = 0.68
# A cluster of this size, with this fraction outside its main class, shares only a background.
MIN_BACKGROUND_CLUSTER_SIZE = 6
MIN_OTHER_CLASS_FRACTION = 0.1
# The exhaustive search is quadratic. A larger dataset is searched once, with an index.
MAX_EXHAUSTIVE_IMAGE_COUNT = 10_000
# In each round after an indexed search, a cluster verifies only its most similar pairs.
INDEXED_PAIRS_PER_CLUSTER = 2
# Those pairs are ranked and divided into batches, of which a sample is aligned first.
PAIR_BATCH_SIZE = 2048
PAIR_SAMPLE_STRIDE = 24
# Batches with a mixed sample are aligned completely, up to this many pairs per round.
MAX_ALIGNED_PAIR_COUNT = 12_000
# Any other batch is accepted if more than this fraction of its sample matches.
MIN_UNVERIFIED_MATCH_FRACTION = 0.9
# Keeps the distance ratio low among many equal images, where all distances are near zero.
DISTANCE_RATIO_OFFSET = 0.1


def cluster_by_similarity(
    thumbnails: np.ndarray, strata: np.ndarray, *, progress: ProgressCallback = ignore_progress
) -> np.ndarray:
    """Return a cluster ID for each image, which near-duplicates share.

    A cluster that spans several classes is only the background of a fixed camera. Its images are
    clustered again after background subtraction.

    Args:
        thumbnails: Grayscale images of shape (N, THUMBNAIL_SIDE, THUMBNAIL_SIDE).
        strata: The class of each image.
        progress: Receives the progress of searching and verifying.
    """
    is_exhaustive = len(thumbnails) <= MAX_EXHAUSTIVE_IMAGE_COUNT
    cluster_images = _cluster_exhaustively if is_exhaustive else _cluster_with_index
    cluster_ids = cluster_images(thumbnails, progress)
    for cluster_id in np.flatnonzero(np.bincount(cluster_ids) >= MIN_BACKGROUND_CLUSTER_SIZE):
        members = np.flatnonzero(cluster_ids == cluster_id)
        main_class_count = np.unique_counts(strata[members]).counts.max()
        if main_class_count < (1 - MIN_OTHER_CLASS_FRACTION) * len(members):
            member_images = thumbnails[members].astype(np.int16)
            foregrounds = member_images - np.quantile(member_images, 0.5, axis=0, method="lower")
            cluster_ids[members] = cluster_ids.max() + 1 + cluster_images(foregrounds, progress)
    return cluster_ids


def label_connected_components(node_count: int, edges: np.ndarray) -> np.ndarray:
    """Return the component ID of each node of an undirected graph, given edges of shape (2, E)."""
    weights = np.ones(edges.shape[1], bool)
    adjacency = coo_array((weights, (edges[0], edges[1])), shape=(node_count, node_count))
    _, component_ids = csgraph.connected_components(adjacency, directed=False)
    return component_ids


def _cluster_exhaustively(images: np.ndarray, progress: ProgressCallback) -> np.ndarray:
    """Link near-duplicates in rounds, and return the cluster IDs.

    An image that found a match is queried again outside its cluster, so that long videos join up.
    """
    descriptors = compute_descriptors(images)
    cluster_ids = np.arange(len(images))
    queries = np.arange(len(images))
    edges = np.empty((2, 0), int)
    for _ in track_progress(
        range(MAX_ROUND_COUNT), progress, stage=STAGE, total=MAX_ROUND_COUNT, unit="round"
    ):
        pairs = find_candidate_pairs(
            descriptors, queries, cluster_ids, neighbor_count=NEIGHBOR_COUNT
        )
        is_match = _verify_pairs(images, pairs)
        if not is_match.any():
            break
        edges = np.hstack([edges, [pairs.queries[is_match], pairs.neighbors[is_match]]])
        cluster_ids = label_connected_components(len(images), edges)
        queries = np.unique(pairs.queries[is_match])
    return cluster_ids


def _cluster_with_index(images: np.ndarray, progress: ProgressCallback) -> np.ndarray:
    """Link near-duplicates as Borůvka's algorithm does, and return the cluster IDs.

    Only a cluster that found a match takes part in the next round, so the work is linear.
    """
    pairs = search_candidate_pairs(compute_descriptors(images), progress)
    farthest_distances = np.zeros(len(images))
    np.maximum.at(farthest_distances, pairs.queries, 1 - pairs.similarities)
    pairs = pairs.select(pairs.similarities > MIN_DESCRIPTOR_SIMILARITY)
    cluster_ids = np.arange(len(images))
    edges = np.empty((2, 0), int)
    for _ in range(MAX_ROUND_COUNT):
        pairs = pairs.select(np.lexsort([-pairs.similarities, cluster_ids[pairs.queries]]))
        sorted_ids = cluster_ids[pairs.queries]
        ranks = np.arange(len(sorted_ids)) - np.searchsorted(sorted_ids, sorted_ids)
        best_pairs = pairs.select(ranks < INDEXED_PAIRS_PER_CLUSTER)
        # Lowe's ratio: a near-duplicate is much nearer than the other neighbors of its query.
        reference_distances = farthest_distances[best_pairs.queries] + DISTANCE_RATIO_OFFSET
        distance_ratios = (1 - best_pairs.similarities) / reference_distances
        best_pairs = best_pairs.select(distance_ratios.argsort(kind="stable"))
        best_pairs = _drop_repeated_pairs(best_pairs, len(images))
        matches = best_pairs.select(_verify_ranked_pairs(images, best_pairs, progress))
        edges = np.hstack([edges, [matches.queries, matches.neighbors]])
        cluster_ids = label_connected_components(len(images), edges)
        pairs = pairs.select(
            (ranks >= INDEXED_PAIRS_PER_CLUSTER)
            & (cluster_ids[pairs.queries] != cluster_ids[pairs.neighbors])
            & np.isin(cluster_ids[pairs.queries], cluster_ids[matches.queries])
        )
    return cluster_ids


def _drop_repeated_pairs(pairs: CandidatePairs, image_count: int) -> CandidatePairs:
    """Keep the first pair of each two images, which often propose each other."""
    first, second = np.sort([pairs.queries, pairs.neighbors], axis=0)
    _, first_indices = np.unique(first * image_count + second, return_index=True)
    return pairs.select(np.sort(first_indices))


def _verify_ranked_pairs(
    images: np.ndarray, pairs: CandidatePairs, progress: ProgressCallback
) -> np.ndarray:
    """Verify pairs in the order of their likelihood, with a bounded number of alignments.

    The sample of a batch decides for all its pairs if it is unanimous, or if the budget is spent.
    """
    is_match = np.zeros(len(pairs.queries), bool)
    # The first batch has most of the near-duplicates if there are few, so it is not sampled.
    last_start = len(is_match) // PAIR_BATCH_SIZE * PAIR_BATCH_SIZE
    is_sampled = np.zeros(len(is_match), bool)
    is_sampled[PAIR_BATCH_SIZE:last_start:PAIR_SAMPLE_STRIDE] = True
    is_match[is_sampled] = _verify_pairs(images, pairs.select(is_sampled))
    remaining_count = MAX_ALIGNED_PAIR_COUNT
    starts = range(0, len(is_match), PAIR_BATCH_SIZE)
    for start in track_progress(starts, progress, stage=STAGE, total=len(starts), unit="batch"):
        batch = np.arange(start, min(start + PAIR_BATCH_SIZE, len(is_match)))
        sample = batch[is_sampled[batch]]
        if len(sample):
            match_fraction = is_match[sample].mean()
            if match_fraction in (0, 1) or remaining_count <= 0:
                is_match[batch] = match_fraction > MIN_UNVERIFIED_MATCH_FRACTION
                continue
        is_match[batch] = _verify_pairs(images, pairs.select(batch))
        remaining_count -= len(batch)
    return is_match


def _verify_pairs(images: np.ndarray, pairs: CandidatePairs) -> np.ndarray:
    """Return whether each pair is similar both by descriptor and after alignment."""
    is_match = pairs.similarities > MIN_DESCRIPTOR_SIMILARITY
    candidates = pairs.select(is_match)
    query_images = images[candidates.queries]
    for orientation in np.unique(candidates.orientations).tolist():
        selection = candidates.orientations == orientation
        query_images[selection] = orient_images(query_images[selection], orientation)
    similarities = compute_aligned_similarity(query_images, images[candidates.neighbors])
    is_match[np.flatnonzero(is_match)] = similarities > MIN_ALIGNED_SIMILARITY
    return is_match
