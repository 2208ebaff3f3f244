"""Tests on seeded samples whether a dataset, or some of its classes, may repeat their scenes.

Local features take about 10 ms per image, so each test is a sequential probability ratio test
(Wald, 1945), which stops as soon as its result is clear.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from optuna_probenas.data.deduplication.filters import normalize_rows
from optuna_probenas.data.deduplication.neighbor_search import select_largest
from optuna_probenas.data.deduplication.scene_matching import SceneImages, SceneMatcher

DATASET_SAMPLE_SIZE = 200
GROUP_SAMPLE_SIZE = 32
COLOR_NEIGHBOR_COUNT = 3
# Groups are tested from the most likely on, until this many in a row have no repeated scenes.
MAX_CONSECUTIVE_NEGATIVE_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class _SequentialTest:
    """A test of the fraction of images that match one of their first `neighbor_count` neighbors.

    Attributes:
        neighbor_count: How many entries of `_Query.neighbors` are matched.
        null_fraction: The fraction without repeated scenes.
        alternative_fraction: The fraction with repeated scenes.
        lower_bound: The log-likelihood ratio at which the result is negative.
        upper_bound: The log-likelihood ratio at which it is positive.
    """

    neighbor_count: int
    null_fraction: float
    alternative_fraction: float
    lower_bound: float
    upper_bound: float


# In Flowers-102, TrashNet and BCCD, 3% to 5% of the images match another one.
_DATASET_TEST = _SequentialTest(
    neighbor_count=COLOR_NEIGHBOR_COUNT + 1,
    null_fraction=0.03,
    alternative_fraction=0.12,
    lower_bound=-2.5,
    upper_bound=5,
)
_GROUP_TEST = _SequentialTest(
    neighbor_count=1, null_fraction=0.05, alternative_fraction=0.5, lower_bound=-1.5, upper_bound=6
)


@dataclass(frozen=True, kw_only=True)
class _Query:
    """A sampled image, with the images of its group that may show its scene.

    Attributes:
        index: The index of the image.
        sample_rank: Its rank in a random order of all images.
        neighbors: The nearest images by color, then the next one by name, all in other clusters.
        distance_ratio: The color distance to `neighbors[0]`, divided by the mean in the group.
    """

    index: int
    sample_rank: int
    neighbors: list[int]
    distance_ratio: float


def screen_groups(
    matcher: SceneMatcher, cluster_ids: np.ndarray, groups: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return the groups in which all images are worth comparing.

    Args:
        matcher: Matches the images.
        cluster_ids: The cluster of each image. Images of one cluster are not compared.
        groups: Disjoint arrays of image indices, each with over `COLOR_NEIGHBOR_COUNT` clusters.
    """
    if not groups:
        return []
    sample_ranks = np.empty(len(cluster_ids), int)
    shuffled = np.random.default_rng(0).permutation(np.concatenate(groups))
    sample_ranks[shuffled] = np.arange(len(shuffled))
    queries_by_group = [
        list(_create_queries(matcher.images, members, cluster_ids, sample_ranks))
        for members in groups
    ]
    queries = [query for group_queries in queries_by_group for query in group_queries]
    queries.sort(key=lambda query: query.sample_rank)
    if _run_test(_DATASET_TEST, matcher, queries[:DATASET_SAMPLE_SIZE]):
        return list(groups)

    median_ratios = [
        np.median([query.distance_ratio for query in group_queries])
        for group_queries in queries_by_group
    ]
    selected_groups = []
    negative_count = 0
    for group_id in np.argsort(median_ratios, kind="stable").tolist():
        if _run_test(_GROUP_TEST, matcher, queries_by_group[group_id][:GROUP_SAMPLE_SIZE]):
            selected_groups.append(groups[group_id])
            negative_count = 0
        else:
            negative_count += 1
            if negative_count == MAX_CONSECUTIVE_NEGATIVE_COUNT:
                break
    return selected_groups


def _create_queries(
    images: SceneImages, members: np.ndarray, cluster_ids: np.ndarray, sample_ranks: np.ndarray
) -> Iterator[_Query]:
    """Yield the members that are in the dataset's sample or in the group's, in random order."""
    ranks = sample_ranks[members]
    count = max(GROUP_SAMPLE_SIZE, int(np.count_nonzero(ranks < DATASET_SAMPLE_SIZE)))
    rows = ranks.argsort()[:count]
    histograms = normalize_rows(images.histograms[members])
    similarities = histograms[rows] @ histograms.T
    mean_distances = (1 - similarities.mean(1)).clip(np.finfo(np.float32).eps)
    is_same_cluster = cluster_ids[members[rows], None] == cluster_ids[members]
    similarities[is_same_cluster] = -np.inf
    nearest_similarities, columns = select_largest(similarities, COLOR_NEIGHBOR_COUNT)
    distance_ratios = (1 - nearest_similarities[:, 0]) / mean_distances
    name_ranks = images.name_ranks[members]
    for query_index, row in enumerate(rows.tolist()):
        neighbors = members[columns[query_index]].tolist()
        later_rows = np.flatnonzero((name_ranks > name_ranks[row]) & ~is_same_cluster[query_index])
        if len(later_rows):
            neighbors.append(int(members[later_rows[name_ranks[later_rows].argmin()]]))
        yield _Query(
            index=int(members[row]),
            sample_rank=int(ranks[row]),
            neighbors=list(dict.fromkeys(neighbors)),
            distance_ratio=float(distance_ratios[query_index]),
        )


def _run_test(test: _SequentialTest, matcher: SceneMatcher, queries: Iterable[_Query]) -> bool:
    """Return whether `queries` repeat scenes. If they run out, the likelier answer is returned."""
    log_ratio = 0.0
    for query in queries:
        candidates = [(query.index, index) for index in query.neighbors[: test.neighbor_count]]
        if matcher.match_pairs(np.transpose(candidates)).is_verified.any():
            log_ratio += math.log(test.alternative_fraction / test.null_fraction)
        else:
            log_ratio += math.log((1 - test.alternative_fraction) / (1 - test.null_fraction))
        if not test.lower_bound < log_ratio < test.upper_bound:
            break
    return log_ratio > 0
