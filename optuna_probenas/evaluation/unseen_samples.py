"""Selects the images of a dataset that a model has seen neither as they are nor as copies."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from optuna_probenas.data.deduplication.fingerprints import match_fingerprints
from optuna_probenas.data.inspection import InspectedImage, assign_clusters
from optuna_probenas.data.samples import Sample, describe_scene_count
from optuna_probenas.data.scene_clusters import assign_scene_clusters
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.schemas.images import ImageManifest
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)


def select_unseen_samples(
    images: Sequence[InspectedImage],
    manifests: Sequence[ImageManifest],
    *,
    dataset_name: str,
    progress: ProgressCallback = ignore_progress,
) -> list[Sample]:
    """Cluster the images, and remove each cluster with a training or validation image.

    Args:
        images: The labeled images of the dataset.
        manifests: The manifests of the models to evaluate.
        dataset_name: The name of the dataset, for the error message.
        progress: Receives progress events.

    Raises:
        ProbeNASError: If no image remains.
    """
    samples, single_cluster_strata = assign_clusters(images, progress=progress)
    color_grids = np.stack([inspected.color_grid for inspected in images])
    is_unseen = np.ones(len(samples), bool)
    for manifest in manifests:
        is_unseen &= ~_find_seen_samples(samples, color_grids, manifest)
    unseen_samples = list(itertools.compress(samples, is_unseen))
    if not unseen_samples:
        raise ProbeNASError(
            f"Every image in {dataset_name!r} was used for training or validation, or is a"
            " near-duplicate of such an image. Evaluate on new images."
        )
    if excluded_count := len(samples) - len(unseen_samples):
        logger.warning(
            "Excluded %d images that were used for training or validation, or are near-duplicates"
            " of such images.",
            excluded_count,
        )
    # Scenes do not exclude images: a printed object also matches itself in a new scene.
    unseen_samples = assign_scene_clusters(
        _renumber_clusters(unseen_samples),
        [list(itertools.compress(images, is_unseen))],
        single_cluster_strata=single_cluster_strata,
        progress=progress,
    )
    if manifests:
        unseen_samples = _restore_test_set(unseen_samples, manifests[0])
    cluster_count = len({sample.cluster_id for sample in unseen_samples})
    if cluster_count < len(unseen_samples):
        logger.info("%s", describe_scene_count(len(unseen_samples), cluster_count))
    return unseen_samples


def _find_seen_samples(
    samples: Sequence[Sample], color_grids: np.ndarray, manifest: ImageManifest
) -> np.ndarray:
    """Return whether each sample shares a cluster with a training or validation image."""
    seen_hashes = manifest.seen_hashes
    is_seen = np.array([sample.image_hash in seen_hashes for sample in samples])
    # The model's own test images need no fingerprint match: the split has compared them in full.
    test_hashes = {prediction.image_hash for prediction in manifest.test_predictions}
    is_test = np.array([sample.image_hash in test_hashes for sample in samples])
    is_unknown = ~is_seen & ~is_test
    if manifest.seen_fingerprints:
        fingerprints = [bytes.fromhex(fingerprint) for fingerprint in manifest.seen_fingerprints]
        is_seen[is_unknown] = match_fingerprints(color_grids[is_unknown], fingerprints)
    cluster_ids = np.array([sample.cluster_id for sample in samples])
    return np.isin(cluster_ids, cluster_ids[is_seen])


def _restore_test_set(samples: list[Sample], manifest: ImageManifest) -> list[Sample]:
    """Give the model's own test images their original order and clusters, if there are no others.

    The bootstrap draws clusters by the order of their IDs, and the blocks of a video depend on the
    whole dataset, so the confidence intervals would otherwise differ from those in `model.json`.
    """
    index_by_hash = {
        prediction.image_hash: index for index, prediction in enumerate(manifest.test_predictions)
    }
    if not all(sample.image_hash in index_by_hash for sample in samples):
        return samples
    ordered = sorted(samples, key=lambda sample: index_by_hash[sample.image_hash])
    stored_ids = manifest.test_cluster_ids
    if len(stored_ids) != len(manifest.test_predictions):
        return _renumber_clusters(ordered)
    return [
        replace(sample, cluster_id=stored_ids[index_by_hash[sample.image_hash]])
        for sample in ordered
    ]


def _renumber_clusters(samples: list[Sample]) -> list[Sample]:
    """Set each cluster ID to the index of the cluster's first sample."""
    first_index_by_cluster: dict[int, int] = {}
    return [
        replace(sample, cluster_id=first_index_by_cluster.setdefault(sample.cluster_id, index))
        for index, sample in enumerate(samples)
    ]
