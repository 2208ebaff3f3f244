"""The base class of the formats that store boxes or polygons."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, override

from optuna_probenas.data.readers.annotations.conversion import convert_to_boxes, convert_to_masks
from optuna_probenas.data.readers.annotations.raw import RawAnnotationSet, RawObject
from optuna_probenas.data.readers.base import (
    AnnotationCandidate,
    Candidate,
    DatasetReader,
    LabelCandidate,
)
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.readers.directory_layout import has_class_directories
from optuna_probenas.data.readers.image_labels import build_labeled_dataset
from optuna_probenas.data.readers.text import validate_encoding
from optuna_probenas.data.targets import AnnotationSet
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.constants import CLASSIFY, DETECT, SEGMENT

# A dataset can default to segmentation if this fraction of its objects has a segmentation.
MIN_SEGMENTED_FRACTION = 0.9


class ObjectReader(DatasetReader):
    """A reader that only parses objects. Their conversion to boxes or masks is shared.

    If the format stores image labels too, those apply if there are no objects, or on request.

    Attributes:
        omits_empty_images: Whether the format may have no entry for an image without objects.
        prefers_masks: Whether polygons are for segmentation if the user specifies no task.
    """

    tasks: ClassVar[tuple[str, ...]] = (DETECT,)
    omits_empty_images: ClassVar[bool] = False
    prefers_masks: ClassVar[bool] = False

    @abstractmethod
    def read_objects(self, files: DatasetFiles) -> RawAnnotationSet | None:
        """Parse the annotation files, or return None if the format does not apply.

        Raises:
            ProbeNASError: If the format applies, but its files cannot be read.
        """

    @override
    def find_candidates(self, files: DatasetFiles) -> list[Candidate]:
        raw_set = self.read_objects(files)
        if raw_set is None:
            return []
        if raw_set.image_labels and not raw_set.list_objects():
            raw_set.errors.report(len(raw_set.annotations))
            candidates = []
        else:
            candidates = self._create_annotation_candidates(raw_set)
        if raw_set.image_labels:
            dataset = build_labeled_dataset(files, raw_set.image_labels)
        elif (
            candidates
            or CLASSIFY not in self.tasks
            or has_class_directories(files.directory_dataset)
        ):
            return candidates
        else:
            layout_error = (
                f"The {self.format_name} files, such as {raw_set.source_paths[0]!r}, have no box,"
                " polygon, mask or image label. Points and lines are not supported."
            )
            dataset = replace(files.directory_dataset, layout_error=layout_error)
        label_candidate = LabelCandidate(
            format_name=self.format_name,
            source_paths=raw_set.source_paths,
            is_default=not raw_set.list_objects(),
            dataset=dataset,
        )
        return [*candidates, label_candidate]

    def is_segmentation_default(self, objects: list[RawObject]) -> bool:
        """Return whether `objects` are for segmentation if the user specifies no task."""
        if not self.prefers_masks:
            return False
        segmented_count = sum(1 for raw_object in objects if raw_object.segmentation)
        is_segmented = segmented_count >= MIN_SEGMENTED_FRACTION * len(objects)
        return is_segmented and any(raw_object.has_outline() for raw_object in objects)

    def _create_annotation_candidates(self, raw_set: RawAnnotationSet) -> list[Candidate]:
        """Return one candidate for each task that the parsed objects can serve.

        Raises:
            ProbeNASError: If none of the images exists, or a class name cannot be decoded.
        """
        if not raw_set.annotations and (location := raw_set.errors.get_first_warning_location()):
            raise ProbeNASError(f"None of the annotated images exists, such as {location}.")
        objects = raw_set.list_objects()
        for raw_object in {item.label: item for item in reversed(objects)}.values():
            validate_encoding(raw_object.label, raw_object.location)
        has_masks = SEGMENT in self.tasks and any(item.segmentation for item in objects)
        prefers_masks = has_masks and self.is_segmentation_default(objects)

        def create_candidate(
            task: str, convert: Callable[[RawAnnotationSet], AnnotationSet], *, is_default: bool
        ) -> Candidate:
            return AnnotationCandidate(
                task=task,
                format_name=self.format_name,
                source_paths=raw_set.source_paths,
                is_default=is_default,
                images=list(raw_set.annotations),
                parse=lambda progress: convert(raw_set),
                errors=raw_set.errors,
                raw_set=raw_set,
                omits_empty_images=self.omits_empty_images,
            )

        candidates = []
        if objects or raw_set.errors.rejected_images:
            candidates.append(
                create_candidate(DETECT, convert_to_boxes, is_default=not prefers_masks)
            )
        if has_masks:
            candidates.append(create_candidate(SEGMENT, convert_to_masks, is_default=prefers_masks))
        return candidates
