"""Reads a dataset from a directory, with whichever reader its contents call for."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.readers import layout, registry
from optuna_probenas.data.readers.agreement import find_label_conflict
from optuna_probenas.data.readers.annotations.assembly import build_annotated_dataset
from optuna_probenas.data.readers.base import AnnotationCandidate, Candidate, LabelCandidate
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.readers.listing import Directory
from optuna_probenas.data.readers.selection import find_candidates, select_candidates
from optuna_probenas.data.readers.unknown_formats import (
    find_empty_annotation_file,
    find_unknown_annotations,
)
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.images import IMAGE_SUFFIXES

logger = logging.getLogger(__name__)


def read_directory(path: Path, task: str | None = None) -> ImageDataset:
    """List the images in a directory by split and class, and log the count of skipped files.

    Args:
        path: Root of the dataset.
        task: Name of the task to read the labels for. By default it is inferred from the labels.

    Raises:
        ProbeNASError: If `path` is not a directory, has no training images, or is not labeled
            for `task`.
    """
    if not path.is_dir():
        cause = "is a file, not a directory" if path.exists() else "does not exist"
        raise ProbeNASError(f"The image directory {str(path)!r} {cause}.")
    candidates, files = find_candidates(DatasetFiles.from_path(str(path)), task)
    selected = select_candidates(candidates, files, task)
    annotations = [item for item in selected if isinstance(item, AnnotationCandidate)]
    if annotations:
        dataset = build_annotated_dataset(files, annotations[0], annotations[1:])
    else:
        labels = [item for item in selected if isinstance(item, LabelCandidate)]
        format_error = None if task else _check_unknown_formats(files, candidates)
        dataset = _build_labeled_dataset(files, labels, format_error)
    if not selected:
        return dataset
    return replace(
        dataset, format_name=selected[0].format_name, source_paths=selected[0].source_paths
    )


def _build_labeled_dataset(
    files: DatasetFiles, candidates: Sequence[LabelCandidate], format_error: str | None
) -> ImageDataset:
    """Return the dataset of the first candidate. Any ambiguity becomes its `layout_error`."""
    dataset = candidates[0].dataset if candidates else files.directory_dataset
    _log_skipped_files(files.root, dataset, candidates)
    if not dataset.list_images():
        raise ProbeNASError(
            f"The image directory {files.root.path!r} contains no training images"
            f" ({', '.join(IMAGE_SUFFIXES)})."
        )
    errors = [
        format_error,
        *(candidate.dataset.layout_error for candidate in reversed(candidates)),
        dataset.layout_error,
        *(find_label_conflict(candidates[0], candidate) for candidate in candidates[1:]),
        _check_labels(dataset),
    ]
    return replace(dataset, layout_error=next(filter(None, errors), None))


def _check_unknown_formats(files: DatasetFiles, candidates: Sequence[Candidate]) -> str | None:
    """Return a layout error if a file in an unknown format may hold class labels.

    Raises:
        ProbeNASError: If it holds boxes or polygons, because a search would be for the wrong task.
    """
    used_paths = {path for candidate in candidates for path in candidate.source_paths}
    has_label_files = any(
        isinstance(candidate, LabelCandidate) and not candidate.is_directory_layout
        for candidate in candidates
    )
    unknown = find_unknown_annotations(files, used_paths, has_label_files=has_label_files)
    if unknown is None:
        empty_path = None if has_label_files else find_empty_annotation_file(files)
        return f"The annotation file {empty_path!r} is empty." if empty_path else None
    message = (
        f"{unknown.path!r} appears to hold annotations in an unsupported format. Convert them, or"
        " ignore them with --task classify. The supported formats are:"
        f" {registry.describe_formats()}."
    )
    if unknown.has_geometry:
        raise ProbeNASError(message)
    return message


def _check_labels(dataset: ImageDataset) -> str | None:
    """Return a layout error if the class names are unlikely to be meant as classes."""
    labels = list(dataset.images_by_label)
    if message := layout.check_label_case(labels):
        return message
    if pair := layout.find_annotated_layout(labels):
        return (
            f"{pair[0]!r} and {pair[1]!r} look like a dataset for segmentation or detection, which"
            " requires each annotation file to have the name of its image. If they are classes,"
            f" rename them. The supported formats are: {registry.describe_formats()}."
        )
    return None


def _log_skipped_files(
    root: Directory, dataset: ImageDataset, candidates: Sequence[Candidate]
) -> None:
    """Log the images that are in no split, and the unread files that are not images or tables."""
    splits = (dataset, *dataset.eval_splits.values())
    used_images = {image.name for split in splits for image in split.list_images()}
    unused_images = [image for image in root.list_all_images() if image not in used_images]
    if unused_images:
        logger.warning(
            "Excluded %d images that are in no split, such as %r.",
            len(unused_images),
            unused_images[0],
        )
    used_paths = {path for candidate in candidates for path in candidate.source_paths}
    other_files = [
        path
        for directory in root.walk()
        for path in directory.other_files
        if path not in used_paths
    ]
    if other_files:
        suffixes = Counter(os.path.splitext(path)[1].lower() or "no suffix" for path in other_files)
        logger.warning(
            "Skipped %d files that are masks or have an unsupported format: %s.",
            len(other_files),
            ", ".join(f"{count} {suffix!r}" for suffix, count in suffixes.most_common(5)),
        )
