"""Reads segmentation masks that are stored as images."""

import os
from typing import override

from optuna_probenas.data.readers.annotations.class_names import read_class_names
from optuna_probenas.data.readers.annotations.errors import AnnotationErrors
from optuna_probenas.data.readers.annotations.mask_discovery import are_masks, list_directory_masks
from optuna_probenas.data.readers.annotations.mask_files import read_masks
from optuna_probenas.data.readers.annotations.mask_matching import (
    MaskMatcher,
    assign_masks,
    drop_orphaned_masks,
    find_auxiliary_masks,
)
from optuna_probenas.data.readers.base import AnnotationCandidate, Candidate, DatasetReader
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.targets import AnnotationSet
from optuna_probenas.runtime.constants import SEGMENT
from optuna_probenas.runtime.images import IMAGE_SUFFIXES
from optuna_probenas.utils.progress import ProgressCallback

# Files count as masks only if more than this fraction of them matches an image.
MIN_MATCHED_FRACTION = 0.2
# The directory of VOC's instance masks. Some tools append the file format to it.
INSTANCE_DIRECTORY_PREFIX = f"{os.sep}SegmentationObject"


class MaskReader(DatasetReader):
    """Masks beside their images, or in mask directories."""

    format_name = "masks"
    file_description = "a mask image per image"
    tasks = (SEGMENT,)

    @override
    def find_candidates(self, files: DatasetFiles) -> list[Candidate]:
        root = files.root.path
        sibling_masks = files.select_files(*IMAGE_SUFFIXES)
        named_masks, unnamed_masks = list_directory_masks(files.images, root)
        all_masks = sibling_masks + named_masks + unnamed_masks
        if not all_masks:
            return []
        mask_paths = frozenset(all_masks)
        class_masks = [
            path for path in all_masks if INSTANCE_DIRECTORY_PREFIX not in path.removeprefix(root)
        ]
        all_matches = MaskMatcher(root, files.without_images(mask_paths).images).match_masks(
            class_masks
        )
        if len(all_matches) <= MIN_MATCHED_FRACTION * len(class_masks):
            return []
        auxiliary_masks = find_auxiliary_masks(
            all_matches, root=root, unnamed_masks=set(unnamed_masks)
        )
        matches = drop_orphaned_masks(
            [match for match in all_matches if match.path not in auxiliary_masks]
        )
        matched_masks = [match.path for match in matches]
        if not are_masks(matched_masks):
            return []
        errors = AnnotationErrors()
        for path in sorted(set(class_masks) - set(matched_masks) - auxiliary_masks):
            errors.add_warning("Skipped {} masks without an image", repr(path))

        def parse(progress: ProgressCallback) -> AnnotationSet:
            class_names = read_class_names(files.other_files)
            return read_masks(assign_masks(matches), class_names, errors=errors, progress=progress)

        has_mask_directories = bool(named_masks or unnamed_masks)
        mask_directories = list(dict.fromkeys(map(os.path.dirname, matched_masks)))
        candidate = AnnotationCandidate(
            task=SEGMENT,
            format_name=self.format_name,
            source_paths=mask_directories if has_mask_directories else matched_masks,
            images=list(dict.fromkeys(match.images[0] for match in matches)),
            parse=parse,
            errors=errors,
            mask_paths=mask_paths,
            yields_to_class_directories=not has_mask_directories,
        )
        return [candidate]
