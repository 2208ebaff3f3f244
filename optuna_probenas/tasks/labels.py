"""Matching of class names between datasets and trained models."""

import logging
from collections.abc import Sequence, Set

from optuna_probenas.exceptions import ProbeNASError

MAX_LABELS_IN_MESSAGE = 10

logger = logging.getLogger(__name__)


def map_class_ids(source_labels: Sequence[str], target_labels: Sequence[str]) -> list[int]:
    """Return the index in `target_labels` of each source label, or -1 where it is absent."""
    class_ids = {label: class_id for class_id, label in enumerate(target_labels)}
    return [class_ids.get(label, -1) for label in source_labels]


def find_shared_labels(
    dataset_labels: Set[str], model_labels: Sequence[list[str]], *, dataset_name: str
) -> list[str]:
    """Return the sorted labels of a dataset that all models have, and warn about the others.

    Args:
        dataset_labels: The labels that occur in the dataset.
        model_labels: The labels of each model.
        dataset_name: Names the dataset in the error message.

    Raises:
        ProbeNASError: If no model has one of `dataset_labels`.
    """
    unknown_labels = sorted(set(dataset_labels).difference(*model_labels))
    if unknown_labels:
        listed_labels = ", ".join(map(repr, model_labels[0][:MAX_LABELS_IN_MESSAGE]))
        if len(model_labels[0]) > MAX_LABELS_IN_MESSAGE:
            listed_labels += " and more"
        raise ProbeNASError(
            f"The model was not trained on the class {unknown_labels[0]!r} of the dataset"
            f" {dataset_name!r}. Its classes are {listed_labels}."
        )
    shared_labels = set(dataset_labels).intersection(*model_labels)
    for label in sorted(dataset_labels - shared_labels):
        logger.warning("Skipped the class %r, which only one of the models was trained on.", label)
    return sorted(shared_labels)
