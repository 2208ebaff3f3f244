"""Keeps a video or a tiled image within one split, even if its images are in several classes."""

import functools
import os
from collections.abc import Hashable, Sequence, Set
from dataclasses import replace

from optuna_probenas.data.deduplication.clustering import cluster_by_keys, has_dominant_cluster
from optuna_probenas.data.deduplication.file_names import (
    SourceKind,
    get_original_keys,
    parse_origins,
)
from optuna_probenas.data.partitioning import Partition, partition_samples
from optuna_probenas.data.readers.layout import is_clip_name
from optuna_probenas.data.samples import Sample, count_classes

MIN_SOURCE_COUNT = 3


def partition_by_source(
    samples: list[Sample], *, needs_test: bool, needs_validation: bool, trained_hashes: Set[str]
) -> Partition:
    """Run `partition_samples` with whole sources, unless a class would be untrained or untested."""
    partition = functools.partial(
        partition_samples,
        needs_test=needs_test,
        needs_validation=needs_validation,
        trained_hashes=trained_hashes,
    )
    merged_samples = _merge_sources(samples)
    if merged_samples is None:
        return partition(samples)
    result = partition(merged_samples)
    required_splits = [result.training, result.test] if needs_test else [result.training]
    class_ids = count_classes(samples).keys()
    if any(count_classes(split).keys() != class_ids for split in required_splits):
        return partition(samples)
    if needs_test:
        return result
    # The IDs of merged clusters could not be compared with those in the dataset's own test set.
    sample_by_hash = {sample.image_hash: sample for sample in samples}
    return replace(
        result,
        training=[sample_by_hash[sample.image_hash] for sample in result.training],
        validation=[sample_by_hash[sample.image_hash] for sample in result.validation],
    )


def _merge_sources(samples: Sequence[Sample]) -> list[Sample] | None:
    """Give all frames or tiles of a source that spans several classes one cluster ID.

    Returns:
        The samples with new cluster IDs. None if no source spans two classes, if there are too few
        sources to fill the splits, or if the classes only reuse the same file names.
    """
    if not any(sample.position for sample in samples):
        return None
    origins = parse_origins(get_original_keys([sample.image.name for sample in samples]))
    source_keys: list[Hashable] = list(range(len(samples)))
    stratum_by_position: dict[Hashable, int] = {}
    strata_by_source: dict[Hashable, set[int]] = {}
    for index, (sample, origin) in enumerate(zip(samples, origins, strict=True)):
        if origin is not None and origin.kind is not SourceKind.NUMBERED:
            directory_name = os.path.basename(origin.directory)
            source = (directory_name if is_clip_name(directory_name) else "", origin.source)
            stratum = sample.target.stratum
            if stratum_by_position.setdefault((source, origin.position), stratum) != stratum:
                return None
            source_keys[index] = source
            strata_by_source.setdefault(source, set()).add(stratum)
    if len(strata_by_source) < MIN_SOURCE_COUNT or max(map(len, strata_by_source.values())) == 1:
        return None
    for index, source_key in enumerate(source_keys):
        # A source within one class keeps its clusters, which may be blocks.
        if len(strata_by_source.get(source_key, ())) == 1:
            source_keys[index] = index
    component_ids = cluster_by_keys([[sample.cluster_id for sample in samples], source_keys])
    if has_dominant_cluster(component_ids):
        return None
    cluster_id_by_component: dict[int, int] = {}
    return [
        replace(sample, cluster_id=cluster_id_by_component.setdefault(component, sample.cluster_id))
        for sample, component in zip(samples, component_ids.tolist(), strict=True)
    ]
