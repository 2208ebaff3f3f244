"""Writes a few blank images, and reads their annotations back in pixels."""

import json
import os

from PIL import Image

from optuna_probenas.data.readers.directory import read_directory

WIDTH = 100
HEIGHT = 80
# Each format other than the right one puts some of these boxes outside the image.
BOXES = {
    "a": [("cat", 2, 4, 30, 20), ("dog", 60, 50, 98, 78)],
    "b": [("dog", 70, 2, 90, 40)],
    "c": [("cat", 4, 60, 40, 76)],
}
ROWS = [(stem, *box) for stem, boxes in BOXES.items() for box in boxes]


def write_images(directory, stems=BOXES, size=(WIDTH, HEIGHT)):
    directory.mkdir(parents=True, exist_ok=True)
    for stem in stems:
        Image.new("L", size).save(directory / f"{stem}.png")
    return directory


def write_json(path, content):
    path.write_text(json.dumps(content))


def get_stem(path):
    return os.path.splitext(os.path.basename(path))[0]


def read_boxes(root, task=None):
    """Return the sorted boxes of each image, in the form of `BOXES`."""
    dataset = read_directory(root, task)
    assert dataset.task == "detect"
    annotation_set = dataset.load_annotations()
    boxes_by_stem = {}
    for image, boxes in annotation_set.annotations.items():
        rows = (boxes.boxes_xyxy.astype(float) * (boxes.shape[::-1] * 2)).round(1).tolist()
        boxes_by_stem[get_stem(image)] = sorted(
            (annotation_set.labels[class_id], *row)
            for class_id, row in zip(boxes.class_ids, rows, strict=True)
        )
    return boxes_by_stem


def read_masks(root, task=None):
    """Return the class names, and the class ID of each pixel by image."""
    dataset = read_directory(root, task)
    assert dataset.task == "segment"
    annotation_set = dataset.load_annotations()
    masks = {get_stem(name): mask.decompress() for name, mask in annotation_set.annotations.items()}
    return annotation_set.labels, masks


def read_labels(root, task=None):
    """Return the split and the label of each labeled image."""
    dataset = read_directory(root, task)
    assert dataset.task == "classify"
    assert dataset.layout_error is None
    return {
        get_stem(image.name): (split, label)
        for split, split_dataset in {"train": dataset, **dataset.eval_splits}.items()
        for label, images in split_dataset.images_by_label.items()
        for image in images
    }


def list_split_stems(root, split):
    return [get_stem(image.name) for image in read_directory(root).eval_splits[split].list_images()]
