"""Checks whether two candidates for one task are exports of the same labels or annotations."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from scipy.optimize import linear_sum_assignment

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.grids import compute_pixel_centers
from optuna_probenas.data.readers.annotations.raw import BOX_TOLERANCE_PIXELS, match_boxes
from optuna_probenas.data.readers.base import AnnotationCandidate, Candidate, LabelCandidate
from optuna_probenas.data.targets import IGNORE_INDEX, Annotation, AnnotationSet, Boxes, Mask
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.utils.progress import ProgressCallback

# Masks are compared on a grid with this many points per side.
MASK_GRID_SIDE = 64
# Rasterizers differ at edges, so two exports of the same masks need only reach this IoU.
MIN_MASK_IOU = 0.75

# The class ID in the second annotation set of each class in the first, or -1.
type _ClassMap = np.ndarray


def find_label_conflict(first: LabelCandidate, second: LabelCandidate) -> str | None:
    """Return an error message unless the classes of two candidates correspond one to one."""
    first_labels = _index_labels(first.dataset)
    second_labels = _index_labels(second.dataset)
    # Classes of the same name must correspond. Equal numbers need not, as they may be offset.
    shared_labels = set(first_labels.values()) & set(second_labels.values())
    second_by_first = {label: label for label in shared_labels if not label.isdecimal()}
    first_by_second = dict(second_by_first)
    for image, first_label in first_labels.items():
        second_label = second_labels.get(image)
        if second_label is None:
            continue
        expected_second = second_by_first.setdefault(first_label, second_label)
        expected_first = first_by_second.setdefault(second_label, first_label)
        if (expected_first, expected_second) != (first_label, second_label):
            detail = f"{image!r} is {first_label!r} in the first and {second_label!r} in the second"
            return _format_conflict(first, second, detail)
    for image in second_labels:
        if image not in first_labels and not first.is_directory_layout:
            return _format_conflict(first, second, f"only the second labels {image!r}")
    return None


def validate_annotations_agree(
    selected: AnnotationCandidate,
    annotation_set: AnnotationSet,
    alternative: AnnotationCandidate,
    *,
    progress: ProgressCallback,
) -> None:
    """Check that `alternative` repeats some or all of the annotations of `selected`.

    Args:
        selected: The candidate that is used.
        annotation_set: Its parsed annotations.
        alternative: Another candidate for the same task.
        progress: Receives the steps of parsing `alternative`.

    Raises:
        ProbeNASError: If `alternative` has other annotations. The message names both candidates.
    """
    other_set = alternative.parse(progress)
    invalid_images = selected.errors.rejected_images | alternative.errors.rejected_images
    pairs = {}
    for image, other in other_set.annotations.items():
        if image in invalid_images:
            continue
        if image in annotation_set.annotations:
            pairs[image] = (annotation_set.annotations[image], other)
        elif other.get_class_ids():
            detail = f"only the second annotates {image!r}"
            raise ProbeNASError(_format_conflict(selected, alternative, detail))
    if differing_image := _find_differing_image(pairs, annotation_set, other_set):
        detail = f"they annotate {differing_image!r} differently"
        raise ProbeNASError(_format_conflict(selected, alternative, detail))


def _format_conflict(first: Candidate, second: Candidate, detail: str) -> str:
    return (
        f"{first.describe_source()} and {second.describe_source()} disagree: {detail}. Move one of"
        " them out of the dataset."
    )


def _index_labels(dataset: ImageDataset) -> dict[str, str]:
    return {
        image.name: label
        for split in (dataset, *dataset.eval_splits.values())
        for label, images in split.images_by_label.items()
        for image in images
    }


def _find_differing_image(
    pairs: Mapping[str, tuple[Annotation, Annotation]],
    first_set: AnnotationSet,
    second_set: AnnotationSet,
) -> str | None:
    """Return an image whose two annotations differ, if there is any."""
    box_pairs = {}
    mask_pairs = {}
    for image, (first, second) in pairs.items():
        if isinstance(first, Boxes) and isinstance(second, Boxes):
            box_pairs[image] = (first, second)
        elif isinstance(first, Mask) and isinstance(second, Mask):
            mask_pairs[image] = (first, second)
    if mask_pairs:
        return _find_differing_masks(mask_pairs, first_set, second_set)
    return _find_differing_boxes(box_pairs, first_set, second_set)


def _find_differing_boxes(
    pairs: Mapping[str, tuple[Boxes, Boxes]], first_set: AnnotationSet, second_set: AnnotationSet
) -> str | None:
    """Require a counterpart for each box, and return the first image that lacks one."""
    matches_by_image = {}
    counts = np.zeros((len(first_set.labels), len(second_set.labels)))
    for image, (first, second) in pairs.items():
        scale = np.tile(first.shape[::-1], 2)
        matches = match_boxes(first.boxes_xyxy * scale, second.boxes_xyxy * scale)
        rows, columns = matches.nonzero()
        np.add.at(counts, (first.class_ids[rows], second.class_ids[columns]), 1)
        matches_by_image[image] = matches
    class_map = _map_classes(counts, first_set, second_set)
    for image, (first, second) in pairs.items():
        matches = matches_by_image[image] & (class_map[first.class_ids, None] == second.class_ids)
        is_first_matched = matches.any(1) | _find_optional_boxes(first)
        is_second_matched = matches.any(0) | _find_optional_boxes(second)
        if not (is_first_matched.all() and is_second_matched.all()):
            return image
    return None


def _find_optional_boxes(boxes: Boxes) -> np.ndarray:
    """Find the boxes that a converter may drop: crowds, and those that rounding makes empty."""
    sizes = (boxes.boxes_xyxy[:, 2:] - boxes.boxes_xyxy[:, :2]) * boxes.shape[::-1]
    return boxes.is_crowd | (sizes.min(1) < BOX_TOLERANCE_PIXELS)


def _find_differing_masks(
    pairs: Mapping[str, tuple[Mask, Mask]], first_set: AnnotationSet, second_set: AnnotationSet
) -> str | None:
    """Require a high IoU over the dataset. If it is low, return the most different image."""
    centers = compute_pixel_centers(MASK_GRID_SIDE)
    counts = np.zeros((len(first_set.labels), len(second_set.labels)))
    samples = {}
    for image, masks in pairs.items():
        first, second = (mask.sample_grid(centers, centers) for mask in masks)
        is_valid = (first != IGNORE_INDEX) & (second != IGNORE_INDEX)
        samples[image] = (first[is_valid], second[is_valid])
        np.add.at(counts, samples[image], 1)
    class_map = _map_classes(counts, first_set, second_set)
    # Tools name the background class differently.
    if class_map[0] < 0 and 0 not in class_map:
        class_map[0] = 0
    mismatch_counts = Counter(
        {
            image: int((class_map[first] != second).sum())
            for image, (first, second) in samples.items()
        }
    )
    # The most frequent pair of classes is the background, which would hide any difference.
    union_count = counts.sum() - counts.max()
    if mismatch_counts.total() <= (1 - MIN_MASK_IOU) * union_count:
        return None
    return mismatch_counts.most_common(1)[0][0]


def _map_classes(
    counts: np.ndarray, first_set: AnnotationSet, second_set: AnnotationSet
) -> _ClassMap:
    """Pair classes by name or, if one set has no names, by their co-occurrence `counts`."""
    if first_set.has_class_names and second_set.has_class_names:
        class_id_by_label = {label: index for index, label in enumerate(second_set.labels)}
        return np.array([class_id_by_label.get(label, -1) for label in first_set.labels], int)
    class_map = np.full(len(first_set.labels), -1)
    rows, columns = linear_sum_assignment(counts, maximize=True)
    class_map[rows] = columns
    return class_map
