"""Builds the `Splits` of a dataset: reads it, removes duplicates and partitions the samples."""

import hashlib
import itertools
import logging
import random
from collections.abc import Set
from dataclasses import replace

import numpy as np

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.deduplication.clustering import cluster_near_duplicates
from optuna_probenas.data.image_summaries import HASH_SIDE
from optuna_probenas.data.inspection import (
    InspectedImage,
    assign_clusters,
    inspect_images,
)
from optuna_probenas.data.intensity import compute_intensity_range
from optuna_probenas.data.partitioning import Partition, split_holdout
from optuna_probenas.data.samples import Sample, UsedImageHashes
from optuna_probenas.data.scene_clusters import assign_scene_clusters
from optuna_probenas.data.shared_sources import partition_by_source
from optuna_probenas.data.splits import Splits
from optuna_probenas.data.targets import UNLABELED
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

MAX_UNLABELED_COUNT = 10_000
# The `test_source` of a generated test set. It is stored in model.json.
GENERATED_TEST_SOURCE = "20% of the dataset"

logger = logging.getLogger(__name__)


def split_dataset(
    dataset: ImageDataset,
    labels: list[str],
    *,
    seed: int,
    used_hashes: UsedImageHashes,
    progress: ProgressCallback = ignore_progress,
) -> Splits:
    """Split a dataset by class, and keep near-duplicates within one split.

    The dataset's own splits take precedence. If it has only one, that is the test set.

    Args:
        dataset: The dataset to split.
        labels: The keys of `dataset.images_by_label` to use, by class ID.
        seed: Seed of the assignment, which does not depend on file names.
        used_hashes: Images to keep out of the test set and, if possible, the validation set.
        progress: Receives the progress of reading the images.

    Raises:
        ProbeNASError: If a class, the validation set or the test set has too few images.
    """
    eval_splits = {
        name: dataset.eval_splits[name]
        for name in ("test", "val")
        if name in dataset.eval_splits and dataset.eval_splits[name].has_usable_labels()
    }
    # An image that occurs in several splits counts for the first.
    inspected_splits = _drop_exact_duplicates(
        [
            _inspect_split(split, labels, seed=seed, used_hashes=used_hashes, progress=progress)
            for split in (*eval_splits.values(), dataset)
        ],
        annotation_labels=dataset.load_annotations().labels,
    )
    main_images = inspected_splits[-1]
    _validate_class_sizes(main_images, labels, min_image_count=3 - len(eval_splits))

    all_images = list(itertools.chain.from_iterable(inspected_splits))
    samples, single_cluster_ids = assign_clusters(all_images, progress=progress)
    samples = assign_scene_clusters(
        samples, inspected_splits, single_cluster_strata=single_cluster_ids, progress=progress
    )
    sample_iterator = iter(samples)
    *eval_samples, main_samples = [
        list(itertools.islice(sample_iterator, len(images))) for images in inspected_splits
    ]
    partition = _complete_partition(main_samples, eval_samples, used_hashes.trained)
    halving = split_holdout(partition.training)
    eval_hashes = {sample.image_hash for sample in partition.validation + partition.test}
    max_image_side = max(inspected.longer_side for inspected in main_images)
    color_images = (image.sample.image.name for image in all_images if not image.is_grayscale)
    return Splits(
        labels=labels,
        training=_restore_order([halving.others, halving.gap, halving.holdout], main_samples),
        validation=partition.validation,
        test=partition.test,
        test_source=next(iter(eval_splits), GENERATED_TEST_SOURCE),
        intensity_range=compute_intensity_range(image.image_range for image in main_images),
        single_cluster_labels=[labels[class_id] for class_id in single_cluster_ids],
        gap_count=partition.gap_count,
        previously_trained_cluster_ids={
            sample.cluster_id for sample in samples if sample.image_hash in used_hashes.trained
        },
        unlabeled=_select_unlabeled_samples(
            dataset, all_images, eval_hashes=eval_hashes, seed=seed, progress=progress
        ),
        holdout_count=len(halving.holdout),
        holdout_gap_count=len(halving.gap),
        # A larger image may have been decoded at a reduced scale, so its size is unknown.
        max_image_side=max_image_side if max_image_side < 2 * HASH_SIDE else None,
        color_image_name=next(color_images, None),
    )


def _inspect_split(
    split: ImageDataset,
    labels: list[str],
    *,
    seed: int,
    used_hashes: UsedImageHashes,
    progress: ProgressCallback,
) -> list[InspectedImage]:
    """Inspect the labeled images, and shuffle them by their hashes rather than their names."""

    def compute_sort_key(inspected: InspectedImage) -> bytes:
        return hashlib.sha256(f"{seed}:{inspected.sample.image_hash}".encode()).digest()

    images = [
        (image, class_id)
        for class_id, label in enumerate(labels)
        for image in split.images_by_label.get(label, ())
    ]
    inspected_images = inspect_images(split, images, used_hashes, progress=progress)
    return sorted(inspected_images, key=compute_sort_key)


def _drop_exact_duplicates(
    splits: list[list[InspectedImage]], *, annotation_labels: list[str]
) -> list[list[InspectedImage]]:
    """Keep the first copy of each image, and no copy of an image with conflicting labels."""
    first_by_hash: dict[str, InspectedImage] = {}
    conflicting_hashes = set()
    duplicate_count = 0
    reannotated_names = []
    for inspected in itertools.chain.from_iterable(splits):
        first = first_by_hash.setdefault(inspected.resized_pixel_hash, inspected)
        if first.sample.target.stratum != inspected.sample.target.stratum:
            conflicting_hashes.add(inspected.resized_pixel_hash)
            logger.warning(
                "Excluded %r and %r: they are the same image in two classes.",
                first.sample.image.name,
                inspected.sample.image.name,
            )
        elif first is not inspected:
            duplicate_count += 1
            if _has_different_annotation(first.sample, inspected.sample, annotation_labels):
                reannotated_names.append((inspected.sample.image.name, first.sample.image.name))
    if duplicate_count:
        logger.warning("Excluded %d exact duplicates of other images.", duplicate_count)
    if reannotated_names:
        logger.warning(
            "The boxes or masks of %d of these duplicates differ from those of the copy that is"
            " used. For example, %r is excluded and %r is used. Delete the incorrect copies.",
            len(reannotated_names),
            *reannotated_names[0],
        )

    def is_kept(inspected: InspectedImage) -> bool:
        pixel_hash = inspected.resized_pixel_hash
        return first_by_hash[pixel_hash] is inspected and pixel_hash not in conflicting_hashes

    return [list(filter(is_kept, images)) for images in splits]


def _has_different_annotation(first: Sample, second: Sample, labels: list[str]) -> bool:
    if first.target.is_determined_by_stratum:
        return False
    return first.target.get_content_key(labels) != second.target.get_content_key(labels)


def _validate_class_sizes(
    images: list[InspectedImage], labels: list[str], *, min_image_count: int
) -> None:
    """Check that each class has an image for every split that it must supply."""
    strata = [inspected.sample.target.stratum for inspected in images]
    image_counts = np.bincount(strata, minlength=len(labels))
    if image_counts.min() < min_image_count:
        subject = f"Class {labels[image_counts.argmin()]!r}" if len(labels) > 1 else "The dataset"
        raise ProbeNASError(
            f"{subject} has too few images: {image_counts.min()} unique readable ones, but"
            f" splitting into training, validation and test sets requires {min_image_count}."
        )


def _complete_partition(
    main_samples: list[Sample], eval_samples: list[list[Sample]], trained_hashes: Set[str]
) -> Partition:
    """Take the test and then the validation set from `eval_samples`, and generate missing ones."""
    provided_test = eval_samples[0] if eval_samples else []
    provided_validation = eval_samples[1] if len(eval_samples) > 1 else []
    generated = partition_by_source(
        main_samples,
        needs_test=not eval_samples,
        needs_validation=not provided_validation,
        trained_hashes=trained_hashes,
    )
    validation = provided_validation + generated.validation
    test = [sample for sample in provided_test if not sample.is_used_by_search] + generated.test
    if not test or not validation:
        raise ProbeNASError(
            "There are too few images: no readable image that the search has not used is left for"
            " the validation and test sets. Add images, or a val directory with new ones."
        )
    total_count = len(main_samples) + len(provided_validation) + len(provided_test)
    used_count = len(generated.training) + len(validation) + len(test)
    dropped_count = total_count - used_count - generated.gap_count
    if dropped_count:
        logger.warning(
            "Excluded %d images from the test set, because a search or a previous model used them.",
            dropped_count,
        )
    return replace(generated, validation=validation, test=test)


def _restore_order(parts: list[list[Sample]], shuffled_samples: list[Sample]) -> list[Sample]:
    """Concatenate `parts`, each in the order of `shuffled_samples`."""
    index_by_hash = {sample.image_hash: index for index, sample in enumerate(shuffled_samples)}
    return [
        sample
        for part in parts
        for sample in sorted(part, key=lambda sample: index_by_hash[sample.image_hash])
    ]


def _select_unlabeled_samples(
    dataset: ImageDataset,
    labeled_images: list[InspectedImage],
    *,
    eval_hashes: Set[str],
    seed: int,
    progress: ProgressCallback,
) -> list[Sample]:
    """Read the unlabeled images, except duplicates of labeled ones and leaks of evaluation ones."""
    images = dataset.unlabeled_images
    if len(images) > MAX_UNLABELED_COUNT:
        images = random.Random(seed).sample(images, MAX_UNLABELED_COUNT)
    inspected_images = inspect_images(
        dataset, [(image, UNLABELED) for image in images], UsedImageHashes(), progress=progress
    )
    image_by_hash = {inspected.resized_pixel_hash: inspected for inspected in inspected_images}
    labeled_hashes = {inspected.resized_pixel_hash for inspected in labeled_images}
    candidates = [image_by_hash[key] for key in sorted(image_by_hash.keys() - labeled_hashes)]
    if not candidates:
        return []
    eval_images = [image for image in labeled_images if image.sample.image_hash in eval_hashes]
    return _drop_near_duplicates(candidates, eval_images)


def _drop_near_duplicates(
    candidates: list[InspectedImage], eval_images: list[InspectedImage]
) -> list[Sample]:
    """Return the samples of the candidates that share no cluster with `eval_images`."""
    images = eval_images + candidates
    # The two sets come from different directories, so their file names carry no information.
    names = [str(index) for index in range(len(images))]
    thumbnails = np.stack([inspected.thumbnail for inspected in images])
    cluster_ids, _ = cluster_near_duplicates(names, thumbnails, np.zeros(len(images), int))
    is_leak = np.isin(cluster_ids[len(eval_images) :], cluster_ids[: len(eval_images)])
    if is_leak.any():
        logger.warning(
            "Excluded %d unlabeled near-duplicates of validation or test images.", is_leak.sum()
        )
    return [inspected.sample for inspected in itertools.compress(candidates, ~is_leak)]
