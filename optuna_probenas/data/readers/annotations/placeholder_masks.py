"""Excludes the evaluation splits whose masks are placeholders for withheld annotations.

Such masks are blank or, as in the test split of Cityscapes, show only the camera's own vehicle.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from optuna_probenas.data.readers.annotations.mask_values import find_background_id
from optuna_probenas.data.readers.layout import TRAIN
from optuna_probenas.data.targets import AnnotationSet, Mask

# The classes of placeholders have less than this fraction of the training set's foreground pixels.
MAX_COVERED_FRACTION = 0.5
# A small split may lack most classes by chance, but not one of nearly every training mask.
MIN_UNCOVERED_MASK_FRACTION = 0.95

logger = logging.getLogger(__name__)


def drop_placeholder_masks(
    annotation_set: AnnotationSet, split_by_image: Mapping[str, str]
) -> AnnotationSet:
    """Return `annotation_set` without the splits that have placeholder masks, and log those."""
    labels = annotation_set.labels
    fractions_by_split = defaultdict(list)
    for image, mask in annotation_set.annotations.items():
        if isinstance(mask, Mask):
            split = split_by_image.get(image, TRAIN)
            fractions_by_split[split].append(mask.compute_class_fractions(len(labels)))
    training_fractions = np.array(fractions_by_split.pop(TRAIN, []))
    if not training_fractions.size:
        return annotation_set
    training_fractions[:, find_background_id(labels)] = 0
    dropped_splits = set()
    for split, fractions in fractions_by_split.items():
        has_class = np.any(fractions, axis=0)
        if _are_placeholder_classes(has_class, training_fractions):
            dropped_splits.add(split)
            logger.warning(
                "Excluded the %s split, because its %d masks are placeholders: they have only the"
                " classes %s.",
                split,
                len(fractions),
                [labels[class_id] for class_id in np.flatnonzero(has_class)],
            )
    annotations = {
        image: mask
        for image, mask in annotation_set.annotations.items()
        if split_by_image.get(image) not in dropped_splits
    }
    return replace(annotation_set, annotations=annotations)


def _are_placeholder_classes(has_class: np.ndarray, training_fractions: np.ndarray) -> bool:
    """Compare the classes of a split with the foreground fractions, of shape (masks, classes)."""
    if np.count_nonzero(has_class) < 2:
        return True
    covered_area = training_fractions[:, has_class].sum()
    uncovered_mask_fraction = training_fractions[:, ~has_class].any(1).mean()
    return bool(
        covered_area < MAX_COVERED_FRACTION * training_fractions.sum()
        and uncovered_mask_fraction >= MIN_UNCOVERED_MASK_FRACTION
    )
