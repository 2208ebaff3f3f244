"""Runs the readers on a directory, and selects the task and the candidates for it."""

import logging
from collections.abc import Sequence

from optuna_probenas.data.readers import registry
from optuna_probenas.data.readers.annotations.mask_reader import MaskReader
from optuna_probenas.data.readers.base import AnnotationCandidate, Candidate, LabelCandidate
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.constants import CLASSIFY, SEGMENT

# With class directories, annotations of fewer images than this fraction are ignored.
MIN_ANNOTATED_FRACTION = 0.2

logger = logging.getLogger(__name__)


def find_candidates(files: DatasetFiles, task: str | None) -> tuple[list[Candidate], DatasetFiles]:
    """Return the candidates of all readers that matter for `task`, and `files` without masks."""
    candidates: list[Candidate] = []
    for reader in registry.READERS:
        # The mask reader runs for every task, because masks must not count as images.
        if task == CLASSIFY and CLASSIFY not in reader.tasks and not isinstance(reader, MaskReader):
            continue
        if task not in (None, CLASSIFY) and reader.tasks == (CLASSIFY,):
            continue
        for candidate in reader.find_candidates(files):
            candidates.append(candidate)
            if isinstance(candidate, AnnotationCandidate) and candidate.mask_paths:
                files = files.without_images(candidate.mask_paths)
    return candidates, files


def select_candidates(
    candidates: Sequence[Candidate], files: DatasetFiles, task: str | None
) -> list[Candidate]:
    """Return the candidates for one task, with the preferred one first.

    Args:
        candidates: The result of `find_candidates`.
        files: The dataset.
        task: The task. By default it is inferred.

    Raises:
        ProbeNASError: If the task is ambiguous, or there are no annotations for it.
    """
    if task is None:
        applicable = _select_default_candidates(candidates, files)
    else:
        applicable = [candidate for candidate in candidates if candidate.task == task]
    if not applicable and task not in (None, CLASSIFY):
        expected = "masks or polygons" if task == SEGMENT else "boxes"
        raise ProbeNASError(
            f"The task is {task!r}, but {files.root.path!r} has no {expected} in a supported"
            f" format: {registry.describe_formats(task)}."
        )
    if task == SEGMENT:
        applicable = list(filter(_has_outlines, applicable)) or applicable
    return sorted(applicable, key=_rank_candidate, reverse=True)


def _select_default_candidates(
    candidates: Sequence[Candidate], files: DatasetFiles
) -> list[Candidate]:
    """Select the candidates of the only task that the directory is evidently labeled for."""
    defaults = [candidate for candidate in candidates if candidate.is_default]
    labels = [candidate for candidate in defaults if isinstance(candidate, LabelCandidate)]
    annotations = [item for item in defaults if isinstance(item, AnnotationCandidate)]
    if not annotations:
        return list(labels)
    competing_labels = [candidate for candidate in labels if not candidate.yields_to_annotations]
    best = max(annotations, key=_rank_candidate)
    is_sparse = len(best.images) < MIN_ANNOTATED_FRACTION * len(files.images)
    has_class_directories = any(candidate.is_directory_layout for candidate in competing_labels)
    if has_class_directories and (is_sparse or best.yields_to_class_directories):
        logger.warning(
            "Read the class directories, and ignored %s, which annotate %d of %d images. To use"
            " those instead, pass --task %s.",
            best.describe_source(),
            len(best.images),
            len(files.images),
            best.task,
        )
        return list(labels)
    source_by_task: dict[str, str] = {}
    for candidate in (*annotations, *competing_labels):
        source_by_task.setdefault(candidate.task, candidate.describe_source())
    if len(source_by_task) > 1:
        sources = " and ".join(source for _, source in sorted(source_by_task.items()))
        raise ProbeNASError(
            f"{files.root.path!r} is labeled for more than one task, by {sources}. Choose with"
            f" --task or task=: {' or '.join(sorted(source_by_task))}."
        )
    return list(annotations)


def _has_outlines(candidate: Candidate) -> bool:
    """Return whether a candidate for segmentation has more than the rectangles of its boxes."""
    if isinstance(candidate, AnnotationCandidate) and candidate.raw_set:
        return any(raw_object.has_outline() for raw_object in candidate.raw_set.list_objects())
    return True


def _rank_candidate(candidate: Candidate) -> tuple[int, int]:
    """Prefer annotations of more images, then named classes; and class directories to files."""
    if isinstance(candidate, AnnotationCandidate):
        has_class_names = candidate.raw_set is None or candidate.raw_set.has_class_names
        return len(candidate.images), int(has_class_names)
    if isinstance(candidate, LabelCandidate):
        splits = (candidate.dataset, *candidate.dataset.eval_splits.values())
        counts = (len(images) for split in splits for images in split.images_by_label.values())
        return int(candidate.is_directory_layout), sum(counts)
    return 0, 0
