"""Validation of class labels for training, and selection of labeled images for evaluation."""

import dataclasses
import logging
from collections.abc import Sequence

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.image_refs import ImageRef
from optuna_probenas.data.readers.layout import get_label
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.tasks.labels import MAX_LABELS_IN_MESSAGE, find_shared_labels

logger = logging.getLogger(__name__)


def validate_training_labels(dataset: ImageDataset) -> list[str]:
    """Return the class names of `dataset`, after checking that a classifier can train on it.

    Raises:
        ProbeNASError: If the directory layout is ambiguous, there are fewer than two classes, a
            class is empty, or a validation or test split has a class that is not trained on.
    """
    if dataset.layout_error:
        raise ProbeNASError(dataset.layout_error)
    labels = list(dataset.images_by_label)
    if len(labels) < 2:
        raise ProbeNASError(
            "Training requires labeled images of at least two classes, such as one directory per"
            f" class, but the dataset {dataset.name!r} has {len(labels)}."
        )
    for label, images in dataset.images_by_label.items():
        if not images:
            raise ProbeNASError(
                f"The class {label!r} of the dataset {dataset.name!r} has no images."
            )
    for split in dataset.eval_splits.values():
        _validate_eval_split(split, dataset)
    return labels


def select_evaluation_images(
    dataset: ImageDataset, model_labels: Sequence[list[str]]
) -> tuple[list[tuple[ImageRef, int]], list[str]]:
    """Select the images of all splits whose class every model was trained on.

    Args:
        dataset: The dataset. It may also be the directory of a single class.
        model_labels: The class names of each model.

    Returns:
        Each image with its class ID, and the class names that these IDs index.

    Raises:
        ProbeNASError: If the dataset has no labels, or a class that no model has.
    """
    directory_label = get_label(dataset.name)
    if not dataset.class_count and directory_label in model_labels[0]:
        dataset = dataclasses.replace(
            dataset,
            images_by_label={directory_label: dataset.unlabeled_images},
            unlabeled_images=[],
        )
    if dataset.layout_error:
        raise ProbeNASError(dataset.layout_error)
    splits = [dataset, *dataset.eval_splits.values()]
    dataset_labels = {label for split in splits for label in _get_nonempty_labels(split)}
    if not dataset_labels:
        raise ProbeNASError(
            f"The dataset {dataset.name!r} has no labels. Create one directory per class."
        )
    labels = find_shared_labels(dataset_labels, model_labels, dataset_name=dataset.name)
    if unlabeled_count := sum(len(split.unlabeled_images) for split in splits):
        logger.warning("Skipped %d unlabeled images.", unlabeled_count)
    images = [
        (image, class_id)
        for class_id, label in enumerate(labels)
        for split in splits
        for image in split.images_by_label.get(label, ())
    ]
    return images, labels


def _validate_eval_split(split: ImageDataset, dataset: ImageDataset) -> None:
    """Check that `dataset` has all classes of its validation or test `split`."""
    training_labels = set(dataset.images_by_label)
    if unknown_labels := _get_nonempty_labels(split) - training_labels:
        missing_labels = training_labels - set(split.images_by_label)
        differing_labels = sorted(unknown_labels | missing_labels)[:MAX_LABELS_IN_MESSAGE]
        raise ProbeNASError(
            f"The classes of {dataset.name!r} and {split.name!r} differ: only one of them has"
            f" {', '.join(map(repr, differing_labels))}."
        )
    if split.unlabeled_images:
        logger.warning(
            "Skipped %d unlabeled images, such as %r.",
            len(split.unlabeled_images),
            split.unlabeled_images[0].name,
        )


def _get_nonempty_labels(split: ImageDataset) -> set[str]:
    return {label for label, images in split.images_by_label.items() if images}
