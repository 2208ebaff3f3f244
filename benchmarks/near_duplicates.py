"""Measure near-duplicate detection from image content alone.

It reports the fraction of a dataset that is merged into clusters, and the recall on edited copies
of its images.
"""

import argparse
import functools
import io
import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from benchmarks.output import print_table
from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.deduplication.similarity import cluster_by_similarity
from optuna_probenas.data.image_refs import ImageRef
from optuna_probenas.data.inspection import inspect_images
from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.source import open_dataset

COPY_COUNT = 100
MIN_DECODED_SIDE = 256
BLUR_RADIUS_DIVISOR = 150
JPEG_QUALITY = 30

type ImageTransform = Callable[[Image.Image, random.Random], Image.Image]


def blur_and_compress(image: Image.Image, rng: random.Random) -> Image.Image:
    """Apply a Gaussian blur and strong JPEG compression."""
    blurred = image.filter(ImageFilter.GaussianBlur(min(image.size) / BLUR_RADIUS_DIVISOR))
    buffer = io.BytesIO()
    blurred.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return Image.open(buffer)


def flip_or_rotate(image: Image.Image, rng: random.Random) -> Image.Image:
    """Apply a random reflection, or a rotation by a multiple of 90 degrees."""
    return image.transpose(rng.choice(list(Image.Transpose)))


def rotate_and_crop(
    image: Image.Image, rng: random.Random, *, max_degrees: float, max_crop_fraction: float
) -> Image.Image:
    """Rotate by a random angle, crop each edge at random and change the brightness by up to 20%."""
    left, top, right, bottom = (
        round(rng.uniform(0, max_crop_fraction) * side) for side in (*image.size, *image.size)
    )
    rotated = image.rotate(rng.uniform(-max_degrees, max_degrees), Image.Resampling.BILINEAR)
    cropped = ImageOps.crop(rotated, (left, top, right, bottom))
    return ImageEnhance.Brightness(cropped).enhance(rng.uniform(0.8, 1.2))


TRANSFORMS: dict[str, ImageTransform] = {
    "Blur and JPEG": blur_and_compress,
    "Flip or 90° rotation": flip_or_rotate,
    "4° rotation, 4% crop": functools.partial(
        rotate_and_crop, max_degrees=4, max_crop_fraction=0.04
    ),
    "10° rotation, 10% crop": functools.partial(
        rotate_and_crop, max_degrees=10, max_crop_fraction=0.1
    ),
}


def evaluate_dataset(data: Path) -> list[str]:
    """Cluster a dataset alone, then with the copies of each transform, and return a table row."""
    dataset = open_dataset(data)
    rng = random.Random(0)
    labeled_images = [
        (image, class_id)
        for class_id, images in enumerate(dataset.images_by_label.values())
        for image in images
    ]
    rng.shuffle(labeled_images)
    thumbnails = _compute_thumbnails(dataset, labeled_images)
    class_ids = np.array([class_id for _, class_id in labeled_images])

    start_time = time.process_time()
    cluster_ids = cluster_by_similarity(thumbnails, class_ids)
    cpu_seconds = time.process_time() - start_time
    merged_fraction = 1 - len(set(cluster_ids)) / len(cluster_ids)
    row = [f"{data.name}, {len(labeled_images):,}", f"{merged_fraction:.1%}", f"{cpu_seconds:.1f}"]

    originals = [_read_image(image) for image, _ in labeled_images[:COPY_COUNT]]
    for transform in TRANSFORMS.values():
        copies = [transform(image, rng) for image in originals]
        row.append(f"{_compute_recall(copies, thumbnails, class_ids):.0%}")
    return row


def _read_image(image: ImageRef) -> Image.Image:
    decoded = image.read(MIN_DECODED_SIDE)
    if not isinstance(decoded, Image.Image):
        raise ValueError(f"The transforms require 8 bits per channel, but {image.name} has more.")
    return decoded


def _compute_thumbnails(
    dataset: ImageDataset, labeled_images: Sequence[tuple[ImageRef, int]]
) -> np.ndarray:
    inspected_images = inspect_images(dataset, labeled_images, UsedImageHashes())
    return np.stack([inspected.thumbnail for inspected in inspected_images])


def _compute_recall(
    copies: list[Image.Image], thumbnails: np.ndarray, class_ids: np.ndarray
) -> float:
    """Return the fraction of the copies of the first images that join their original's cluster."""
    copy_count = len(copies)
    dataset = open_dataset(copies)
    copy_thumbnails = _compute_thumbnails(dataset, [(image, 0) for image in dataset.list_images()])
    cluster_ids = cluster_by_similarity(
        np.concatenate([thumbnails, copy_thumbnails]),
        np.concatenate([class_ids, class_ids[:copy_count]]),
    )
    return float(np.mean(cluster_ids[:copy_count] == cluster_ids[-copy_count:]))


def main() -> None:
    """Print one row for each dataset."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, nargs="+", help="dataset with class directories, optionally in `train`"
    )
    arguments = parser.parse_args()
    header = ["Dataset, images", "Merged without copies", "CPU seconds", *TRANSFORMS]
    print_table("Near-duplicates", header, map(evaluate_dataset, arguments.data))


if __name__ == "__main__":
    main()
