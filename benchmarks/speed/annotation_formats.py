"""Speed of reading bounding boxes in each format, compared with globox."""

import functools
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

import globox
import numpy as np
from PIL import Image

from benchmarks.output import print_table
from benchmarks.speed.config import SpeedConfig
from benchmarks.speed.measurement import measure_seconds
from optuna_probenas.data.readers.annotations.orientation import read_orientation
from optuna_probenas.data.source import open_dataset

FORMATS = ("YOLO", "COCO", "Pascal VOC")
IMAGE_COUNTS = (200, 5000)
IMAGE_SIZE = (640, 480)
BOXES_PER_IMAGE = 12
CLASS_COUNT = 3
ROUND_COUNT = 3


def benchmark_annotation_readers(config: SpeedConfig) -> None:
    """Read datasets that globox wrote, with the package and with globox."""
    rows = (
        _measure_row(format_name, config.scale_count(image_count), config.seed)
        for format_name in FORMATS
        for image_count in IMAGE_COUNTS
    )
    header = ["Format, images", "probenas", "Of which image headers", "globox", "Speedup"]
    print_table("Seconds to read bounding boxes", header, rows)


def _measure_row(format_name: str, image_count: int, seed: int) -> list[str]:
    durations = []
    header_durations = []
    globox_durations = []
    with tempfile.TemporaryDirectory() as directory:
        annotations = _generate_annotations(image_count, seed)
        read_with_globox = _write_dataset(Path(directory), format_name, annotations)
        images = list(map(str, Path(directory).rglob("*.jpg")))
        for _ in range(ROUND_COUNT):
            header_durations.append(measure_seconds(lambda: list(map(read_orientation, images))))
            durations.append(measure_seconds(lambda: open_dataset(directory).load_annotations()))
            globox_durations.append(measure_seconds(read_with_globox))
    seconds = median(durations)
    globox_seconds = median(globox_durations)
    return [
        f"{format_name}, {image_count:,}",
        f"{seconds:.2f}",
        f"{median(header_durations):.2f}",
        f"{globox_seconds:.2f}",
        f"{globox_seconds / seconds:.1f}x",
    ]


def _generate_annotations(image_count: int, seed: int) -> globox.AnnotationSet:
    rng = np.random.default_rng(seed)
    annotations = []
    for index in range(image_count):
        boxes = [_generate_box(rng) for _ in range(BOXES_PER_IMAGE)]
        annotations.append(globox.Annotation(f"{index}.jpg", IMAGE_SIZE, boxes))
    return globox.AnnotationSet(annotations)


def _generate_box(rng: np.random.Generator) -> globox.BoundingBox:
    x, y, width, height = rng.integers(10, 200, 4).tolist()
    label = str(rng.integers(CLASS_COUNT))
    return globox.BoundingBox(label=label, xmin=x, ymin=y, xmax=x + width, ymax=y + height)


def _write_dataset(
    directory: Path, format_name: str, annotations: globox.AnnotationSet
) -> Callable[[], object]:
    """Write blank images and their annotations, and return globox's reader for the dataset."""
    image_directory = directory / "images"
    image_directory.mkdir()
    first_image_path = image_directory / "0.jpg"
    Image.new("RGB", IMAGE_SIZE).save(first_image_path)
    for index in range(1, len(annotations)):
        shutil.copyfile(first_image_path, image_directory / f"{index}.jpg")

    if format_name == "COCO":
        path = directory / "coco.json"
        annotations.save_coco(path, auto_ids=True)
        return functools.partial(globox.AnnotationSet.from_coco, path)
    if format_name == "Pascal VOC":
        path = directory / "annotations"
        annotations.save_pascal_voc(path)
        return functools.partial(globox.AnnotationSet.from_pascal_voc, path)
    path = directory / "labels"
    annotations.save_yolo_v5(path)
    return functools.partial(globox.AnnotationSet.from_yolo_v5, path, image_folder=image_directory)
