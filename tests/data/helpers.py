"""Reads annotated datasets into a form that is easy to compare."""

from pathlib import Path
from typing import NamedTuple

from optuna_probenas.data.source import open_dataset
from tests.support.annotated_datasets import CLASS_NAMES, IMAGE_SIZE, generate_images

ITEMS = generate_images(12)
SPLIT_BY_STEM = {item.name: item.split for item in ITEMS}


class ParsedDataset(NamedTuple):
    """The labels, and the annotation and the split of each valid image by its stem."""

    labels: list
    annotations: dict
    splits: dict


def parse_dataset(root, task=None):
    dataset = open_dataset(root, task=task)
    annotation_set = dataset.load_annotations()
    parsed = ParsedDataset(annotation_set.labels, {}, {})
    split_datasets = (dataset, *dataset.eval_splits.values())
    for split, split_dataset in zip(("train", "valid"), split_datasets, strict=False):
        for image in split_dataset.list_images():
            if image.name in annotation_set.annotations:
                stem = Path(image.name).stem
                parsed.annotations[stem] = annotation_set.annotations[image.name]
                parsed.splits[stem] = split
    return parsed


def convert_to_objects(labels, boxes):
    """Convert `Boxes` to sorted objects in the format of `AnnotatedImage.objects`."""
    rows = (boxes.boxes_xyxy * (IMAGE_SIZE * 2)).round().tolist()
    return sorted(
        (CLASS_NAMES.index(labels[class_id]), *row)
        for class_id, row in zip(boxes.class_ids, rows, strict=True)
    )
