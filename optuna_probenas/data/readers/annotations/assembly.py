"""Builds the dataset of the selected boxes or masks: its splits and its background images."""

import os
from collections.abc import Sequence
from dataclasses import replace

from optuna_probenas.data.dataset import AnnotationSource, ImageDataset
from optuna_probenas.data.image_refs import ImageFile, ImageRef
from optuna_probenas.data.readers import layout
from optuna_probenas.data.readers.agreement import validate_annotations_agree
from optuna_probenas.data.readers.annotations.placeholder_masks import drop_placeholder_masks
from optuna_probenas.data.readers.annotations.raw import RawAnnotation
from optuna_probenas.data.readers.annotations.split_assignment import assign_splits
from optuna_probenas.data.readers.base import AnnotationCandidate
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.targets import AnnotationSet
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.constants import DETECT, SEGMENT
from optuna_probenas.utils.progress import ProgressCallback

# The only key of `images_by_label` in an annotated dataset.
PLACEHOLDER_LABEL = "annotated"


def build_annotated_dataset(
    files: DatasetFiles, selected: AnnotationCandidate, alternatives: Sequence[AnnotationCandidate]
) -> ImageDataset:
    """List the annotated images by split. The annotations are converted on first use.

    Args:
        files: The dataset, without its masks.
        selected: The annotations to use.
        alternatives: Other annotations for the same task. They must agree with `selected`.
    """
    root = files.root.path
    split_by_image = assign_splits(files, selected)
    usable_images = {*selected.images, *_add_negative_images(selected, split_by_image, root)}
    images_by_split: dict[str, list[ImageRef]] = {layout.TRAIN: [], "val": [], "test": []}
    for image, split in split_by_image.items():
        if image in usable_images:
            images_by_split[split].append(ImageFile(image))
    _drop_splits_without_objects(images_by_split, selected)

    def parse(progress: ProgressCallback) -> AnnotationSet:
        annotation_set = _parse_annotations(selected, root, progress)
        for alternative in alternatives:
            validate_annotations_agree(selected, annotation_set, alternative, progress=progress)
        if selected.task == SEGMENT:
            return drop_placeholder_masks(annotation_set, split_by_image)
        return annotation_set

    source = AnnotationSource(selected.task, parse)
    datasets = {
        split: ImageDataset(
            name=root, images_by_label={PLACEHOLDER_LABEL: images}, annotation_source=source
        )
        for split, images in images_by_split.items()
        if images
    }
    # If no training image is annotated, the next split takes over.
    training_dataset = datasets.pop(next(iter(datasets)))
    return replace(training_dataset, eval_splits=datasets)


def _add_negative_images(
    candidate: AnnotationCandidate, split_by_image: dict[str, str], root: str
) -> list[str]:
    """Give an empty annotation to the images that are meant to have no objects, and return them.

    Tools that write one file per image often write none for an image without objects.
    """
    annotated_images = set(candidate.images)
    other_images = [image for image in split_by_image if image not in annotated_images]
    if not other_images:
        return []
    annotated_directories = {
        (_get_image_directory(image, root), split_by_image[image])
        for image in annotated_images & split_by_image.keys()
    }
    negative_images = []
    for image in other_images:
        words = set(layout.split_words(os.path.basename(os.path.dirname(image))))
        directory = (_get_image_directory(image, root), split_by_image[image])
        is_negative = directory in annotated_directories or bool(words & layout.NEGATIVE_WORDS)
        is_unlabeled = not words.isdisjoint(layout.UNLABELED_DIRECTORY_NAMES)
        if candidate.raw_set and candidate.omits_empty_images and is_negative and not is_unlabeled:
            candidate.raw_set.annotations[image] = RawAnnotation()
            negative_images.append(image)
            template = "Assumed that {} images without an annotation file contain no object"
        else:
            template = "Excluded {} images without annotations"
        candidate.errors.add_warning(template, repr(image))
    return negative_images


def _get_image_directory(image: str, root: str) -> str:
    """Return the innermost directory with a name such as `images`, or else the image's parent."""
    names = image[len(root) :].split(os.sep)[:-1]
    depths = [depth for depth, name in enumerate(names, 1) if name.lower() in layout.IMAGE_WORDS]
    return os.sep.join(names[: max(depths, default=len(names))])


def _drop_splits_without_objects(
    images_by_split: dict[str, list[ImageRef]], candidate: AnnotationCandidate
) -> None:
    """Drop each evaluation split whose annotations are all empty, because they are withheld."""
    if candidate.raw_set is None:
        return
    annotations = candidate.raw_set.annotations
    invalid_images = candidate.errors.rejected_images
    for split, images in images_by_split.items():
        is_labeled = any(
            annotations[image.name].objects or image.name in invalid_images for image in images
        )
        if split != layout.TRAIN and not is_labeled:
            template = f"Excluded the {split} split, because none of its {{}} images has an object"
            for image in images:
                candidate.errors.add_warning(template, repr(image.name))
            images.clear()


def _parse_annotations(
    candidate: AnnotationCandidate, root: str, progress: ProgressCallback
) -> AnnotationSet:
    """Parse the annotations, report their errors, and drop the rejected images."""
    annotation_set = candidate.parse(progress)
    candidate.errors.report(len(candidate.images))
    if candidate.task == SEGMENT and len(annotation_set.labels) < 2:
        raise ProbeNASError(f"The masks in {root!r} contain only one value.")
    if not annotation_set.labels:
        raise ProbeNASError(f"The annotations in {root!r} contain no box.")
    if message := layout.check_label_case(annotation_set.labels):
        raise ProbeNASError(message)
    valid_annotations = {
        image: annotation
        for image, annotation in annotation_set.annotations.items()
        if image not in candidate.errors.rejected_images
    }
    if candidate.task == DETECT and not any(
        annotation.get_class_ids() for annotation in annotation_set.annotations.values()
    ):
        raise ProbeNASError(f"Every box in {root!r} is marked as difficult or as a crowd.")
    return replace(annotation_set, annotations=valid_annotations)
