"""Stratified assignment of samples to splits. A duplicate cluster stays within one split."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass

from optuna_probenas.data.dataset import compute_test_count
from optuna_probenas.data.samples import Sample

VALIDATION_FRACTION = 0.1
# Beyond this size of the validation set, small classes add to it only to maintain its fraction.
MIN_VALIDATION_COUNT = 30
# A cluster of this multiple of a class's validation count is a large part of its training images.
# The class keeps it if the validation set already has its fraction, from this many classes.
MAX_VALIDATION_SIZE_RATIO = 2
SUFFICIENT_VALIDATION_STRATUM_COUNT = 10
HOLDOUT_FRACTION = 0.25
MAX_HOLDOUT_COUNT = 1000
# A validation set with a single class would select the classifier that always predicts it.
MIN_VALIDATION_STRATUM_COUNT = 2
# The stratum of the clusters that span several strata.
MIXED_STRATUM = -1

type Cluster = list[Sample]


@dataclass(frozen=True, kw_only=True)
class Partition:
    """The samples of each split, and the number of frames in the gaps between the splits."""

    training: list[Sample]
    validation: list[Sample]
    test: list[Sample]
    gap_count: int = 0


@dataclass(frozen=True, kw_only=True)
class HoldoutSplit:
    """The training set, as successive halving uses it.

    Attributes:
        others: The samples that it trains on.
        gap: The frames next to the holdout, which it does not use.
        holdout: The samples that it evaluates on.
    """

    others: list[Sample]
    gap: list[Sample]
    holdout: list[Sample]


def partition_samples(
    samples: list[Sample], *, needs_test: bool, needs_validation: bool, trained_hashes: Set[str]
) -> Partition:
    """Split each stratum into training, validation and test samples.

    Where a sequence is divided between two splits, the frames next to the boundary are left out.
    A stratum with one cluster outside the test set has no validation samples, unless fewer than
    `MIN_VALIDATION_STRATUM_COUNT` strata would have any.

    Args:
        samples: Samples with cluster IDs, in random order.
        needs_test: Whether to select test samples. Those that a search has used are dropped if
            their cluster is selected.
        needs_validation: Whether to select validation samples.
        trained_hashes: Hashes of images that are selected for evaluation only as a last resort.
    """
    partition = functools.partial(
        _partition_strata,
        samples,
        needs_test=needs_test,
        needs_validation=needs_validation,
        trained_hashes=trained_hashes,
    )
    result = partition(breaks_up_sole_clusters=False)
    min_stratum_count = min(MIN_VALIDATION_STRATUM_COUNT, _count_strata(samples))
    if needs_validation and _count_strata(result.validation) < min_stratum_count:
        return partition(breaks_up_sole_clusters=True)
    return result


def split_holdout(training: list[Sample]) -> HoldoutSplit:
    """Select the clusters that successive halving evaluates on, besides the validation set."""
    fraction = min(HOLDOUT_FRACTION, MAX_HOLDOUT_COUNT / len(training))
    others: list[Sample] = []
    holdout: list[Sample] = []
    gap: list[Sample] = []
    for members in _group_by_stratum(training):
        clusters = _group_by_cluster(members)
        selected, remaining = map(
            _flatten, _select_clusters(clusters, round(fraction * len(members)))
        )
        distant, neighbors = _separate_neighbors(remaining, selected)
        holdout += selected
        others += distant
        gap += neighbors
    return HoldoutSplit(others=others, gap=gap, holdout=holdout)


def _partition_strata(
    samples: list[Sample],
    *,
    needs_test: bool,
    needs_validation: bool,
    trained_hashes: Set[str],
    breaks_up_sole_clusters: bool,
) -> Partition:
    """Run one attempt of `partition_samples`."""
    training: list[Sample] = []
    validation: list[Sample] = []
    test: list[Sample] = []
    gap_count = 0
    for members in _group_by_stratum(samples):
        clusters = _group_by_cluster(members)
        test_clusters: list[Cluster] = []
        validation_clusters: list[Cluster] = []
        if needs_test:
            target_count = compute_test_count(len(members))
            test_clusters, clusters = _select_test_clusters(clusters, target_count, trained_hashes)
        if needs_validation and (len(clusters) > 1 or breaks_up_sole_clusters):
            target_count = _compute_validation_count(clusters, len(training), len(validation))
            selected, remaining = _select_validation_clusters(
                clusters, target_count, trained_hashes
            )
            is_oversized = sum(map(len, selected)) >= MAX_VALIDATION_SIZE_RATIO * target_count
            if not (is_oversized and _is_validation_sufficient(validation, len(training))):
                validation_clusters = selected
                clusters = remaining
        stratum_test = [
            sample for sample in _flatten(test_clusters) if not sample.is_used_by_search
        ]
        stratum_validation, validation_gap = _separate_neighbors(
            _flatten(validation_clusters), stratum_test
        )
        stratum_training, training_gap = _separate_neighbors(
            _flatten(clusters), stratum_test + stratum_validation
        )
        gap_count += len(validation_gap) + len(training_gap)
        test += stratum_test
        validation += stratum_validation
        training += stratum_training
    return Partition(training=training, validation=validation, test=test, gap_count=gap_count)


def _select_test_clusters(
    clusters: list[Cluster], target_count: int, trained_hashes: Set[str]
) -> tuple[list[Cluster], list[Cluster]]:
    """Select test clusters, first those that no search or model has used, and return the others."""
    # One sample must remain for training, and one for validation.
    max_cluster_size = sum(map(len, clusters)) - 2
    samples = _flatten(clusters)
    searched_ids = {sample.cluster_id for sample in samples if sample.is_used_by_search}
    testable_ids = {sample.cluster_id for sample in samples if not sample.is_used_by_search}
    candidates = [
        cluster
        for cluster in clusters
        if len(cluster) <= max_cluster_size and cluster[0].cluster_id in testable_ids
    ]
    candidates.sort(key=lambda cluster: cluster[0].cluster_id in searched_ids)
    candidates.sort(key=lambda cluster: _contains_any(cluster, trained_hashes))
    min_remaining_count = 1 if len(candidates) == len(clusters) else 0
    selected, _ = _select_clusters(candidates, target_count, min_remaining_count)
    selected_ids = {cluster[0].cluster_id for cluster in selected}
    return selected, [cluster for cluster in clusters if cluster[0].cluster_id not in selected_ids]


def _compute_validation_count(
    clusters: list[Cluster], training_count: int, validation_count: int
) -> int:
    """Return how many validation samples a stratum gives, from the sizes of the splits so far."""
    proportional_count = VALIDATION_FRACTION * sum(map(len, clusters))
    if proportional_count >= 1:
        return round(proportional_count)
    # One sample from each of many small classes would far exceed the fraction.
    expected_total = proportional_count + VALIDATION_FRACTION * (training_count + validation_count)
    return 1 if validation_count < max(MIN_VALIDATION_COUNT, expected_total) else 0


def _is_validation_sufficient(validation: list[Sample], training_count: int) -> bool:
    """Return whether the validation set so far is large and diverse enough."""
    expected_count = VALIDATION_FRACTION * (training_count + len(validation))
    return (
        len(validation) >= max(MIN_VALIDATION_COUNT, expected_count)
        and _count_strata(validation) >= SUFFICIENT_VALIDATION_STRATUM_COUNT
    )


def _select_validation_clusters(
    clusters: list[Cluster], target_count: int, trained_hashes: Set[str]
) -> tuple[list[Cluster], list[Cluster]]:
    """Select validation clusters, and also return the others. A sole cluster is broken up."""
    if target_count == 0:
        return [], clusters
    if len(clusters) == 1:
        return _select_clusters(_break_up_cluster(clusters[0]), target_count)
    ordered = sorted(clusters, key=lambda cluster: _contains_any(cluster, trained_hashes))
    return _select_clusters(ordered, target_count)


def _break_up_cluster(cluster: Cluster) -> list[Cluster]:
    """Return the frames of a cluster in order, with their copies, or else its single samples."""
    samples_by_position = defaultdict(list)
    for sample in cluster:
        if sample.position is not None:
            samples_by_position[sample.position].append(sample)
    if len(samples_by_position) < 2:
        return [[sample] for sample in cluster]
    frames = [samples_by_position[position] for position in sorted(samples_by_position)]
    return frames + [[sample] for sample in cluster if sample.position is None]


def _separate_neighbors(
    samples: list[Sample], other_samples: list[Sample]
) -> tuple[list[Sample], list[Sample]]:
    """Return the samples outside and inside the gaps of `other_samples`. Some remain outside."""
    gap_frames = {
        (position.sequence_id, position.frame_index + offset)
        for position in {sample.position for sample in other_samples}
        if position is not None and position.gap_length
        for offset in range(-position.gap_length, position.gap_length + 1)
    }
    distant: list[Sample] = []
    neighbors: list[Sample] = []
    for sample in samples:
        position = sample.position
        if position is not None and (position.sequence_id, position.frame_index) in gap_frames:
            neighbors.append(sample)
        else:
            distant.append(sample)
    return (distant, neighbors) if distant else (samples, [])


def _count_strata(samples: list[Sample]) -> int:
    return len({sample.target.stratum for sample in samples})


def _contains_any(cluster: Cluster, image_hashes: Set[str]) -> bool:
    return bool(image_hashes) and any(sample.image_hash in image_hashes for sample in cluster)


def _select_clusters(
    clusters: list[Cluster], target_count: int, min_remaining_count: int = 1
) -> tuple[list[Cluster], list[Cluster]]:
    """Greedily select whole clusters with about `target_count` samples in total.

    At least `min_remaining_count` clusters stay unselected. They are returned second.
    """
    max_selected_count = len(clusters) - min_remaining_count
    missing_count = target_count
    selected: list[Cluster] = []
    remaining: list[Cluster] = []
    for cluster in clusters:
        reduces_count_error = len(cluster) < 2 * missing_count
        if reduces_count_error and len(selected) < max_selected_count:
            selected.append(cluster)
            missing_count -= len(cluster)
        else:
            remaining.append(cluster)
    if not selected and target_count > 0 and max_selected_count > 0:
        smallest = min(remaining, key=len)
        remaining.remove(smallest)
        selected.append(smallest)
    return selected, remaining


def _group_by_stratum(samples: list[Sample]) -> list[list[Sample]]:
    """Group samples by stratum. The clusters that span several strata form one more group."""
    stratum_by_cluster: dict[int, int] = {}
    for sample in samples:
        stratum = sample.target.stratum
        if stratum_by_cluster.setdefault(sample.cluster_id, stratum) != stratum:
            stratum_by_cluster[sample.cluster_id] = MIXED_STRATUM
    return _group_by(samples, lambda sample: stratum_by_cluster[sample.cluster_id])


def _group_by_cluster(samples: Iterable[Sample]) -> list[Cluster]:
    return _group_by(samples, lambda sample: sample.cluster_id)


def _group_by(samples: Iterable[Sample], key: Callable[[Sample], int]) -> list[list[Sample]]:
    """Group samples, with the groups in order of first occurrence."""
    groups = defaultdict(list)
    for sample in samples:
        groups[key(sample)].append(sample)
    return list(groups.values())


def _flatten(clusters: Iterable[Cluster]) -> list[Sample]:
    return [sample for cluster in clusters for sample in cluster]
