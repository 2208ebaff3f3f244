"""Builds a classification dataset from the labels that files assign to single images."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.image_refs import ImageFile
from optuna_probenas.data.readers.annotations.raw import ImageLabel
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.readers.layout import TRAIN, infer_image_split
from optuna_probenas.data.readers.text import validate_encoding

SINGLE_LABEL_ADVICE = "Only one class per image is supported."


def build_labeled_dataset(files: DatasetFiles, labels: Sequence[ImageLabel]) -> ImageDataset:
    """Build a dataset in which the images without a label are unlabeled.

    If an image has several classes, the result is that of `files` with a `layout_error`.

    Raises:
        EncodingError: If a label could not be decoded.
    """
    for entry in labels:
        validate_encoding(entry.label, entry.location)
    if layout_error := _check_single_labels(labels):
        return replace(files.directory_dataset, layout_error=layout_error)
    root = files.content_root.path
    datasets: dict[str, ImageDataset] = defaultdict(lambda: ImageDataset(name=root))
    entries = {
        (entry.label, entry.image, entry.split or infer_image_split(entry.image, root))
        for entry in labels
    }
    for label, image, split in sorted(entries):
        datasets[split].images_by_label.setdefault(label, []).append(ImageFile(image))
    labeled_images = {entry.image for entry in labels}
    for image in files.images:
        if image not in labeled_images:
            datasets[infer_image_split(image, root)].unlabeled_images.append(ImageFile(image))
    eval_splits = {split: dataset for split, dataset in datasets.items() if split != TRAIN}
    return replace(datasets[TRAIN], eval_splits=eval_splits)


def _check_single_labels(labels: Sequence[ImageLabel]) -> str | None:
    """Return a layout error if an image has two different labels."""
    first_by_image: dict[str, ImageLabel] = {}
    for entry in labels:
        first = first_by_image.setdefault(entry.image, entry)
        if first.label != entry.label:
            return (
                f"{entry.image!r} has several classes: {first.label!r} ({first.location}) and"
                f" {entry.label!r} ({entry.location}). {SINGLE_LABEL_ADVICE}"
            )
    return None
