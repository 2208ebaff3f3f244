"""Synthetic images, and shortcuts that read a dataset as a search or a training run does."""

import numpy as np
from PIL import ExifTags, Image

from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.search_subset import (
    SubsetSize,
    draw_search_subset,
    open_dataset_for_search,
)
from optuna_probenas.data.source import open_dataset
from optuna_probenas.tasks.classification.task import Classification


def make_search_subset(data, side=96, seed=0):
    dataset = open_dataset_for_search(data, seed=seed)
    return draw_search_subset(dataset, SubsetSize(side), seed=seed)


def make_splits(data, searched_hashes=frozenset(), seed=0):
    used_hashes = UsedImageHashes(searched=searched_hashes)
    return Classification().split_dataset(open_dataset(data), seed=seed, used_hashes=used_hashes)


def generate_smooth_image(seed):
    """Generate a smooth image that is no near-duplicate of that of another seed."""
    coarse = np.random.default_rng(seed).integers(0, 255, (14, 18, 3), np.uint8)
    return Image.fromarray(coarse).resize((160, 120), Image.Resampling.BICUBIC)


def generate_noise(count, height, width):
    return np.random.default_rng(0).integers(0, 255, (count, height, width, 3), np.uint8)


def save_image(root, relative_path, image):
    path = root / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def write_noise_directories(root, **image_counts):
    """Write distinct images: `train__cat=3` puts three in train/cat. Return `root`."""
    for name, image_count in image_counts.items():
        directory = root.joinpath(*name.split("__"))
        directory.mkdir(parents=True)
        rng = np.random.default_rng(list(name.encode()))
        for index in range(image_count):
            image = Image.fromarray(rng.integers(0, 255, (8, 8, 3), np.uint8))
            image.save(directory / f"{index}.png")
    return root


def _save_rotated_with_exif(image, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    image.rotate(180).save(path, exif=exif, quality=98)


def _save_with_palette(image, path):
    image.convert("P", palette=Image.Palette.ADAPTIVE).save(path)


def _save_as_16_bit(image, path):
    Image.fromarray(np.asarray(image, np.uint16) * 257).save(path)


# Functions that save a grayscale image in an unusual way, by the file name to save it under.
IMAGE_WRITERS = {
    "exif.jpg": _save_rotated_with_exif,
    "cmyk.jpg": lambda image, path: image.convert("CMYK").save(path, quality=98),
    "palette.png": _save_with_palette,
    "alpha.png": lambda image, path: image.convert("LA").save(path),
    "16-bit.png": _save_as_16_bit,
    "16-bit.tiff": _save_as_16_bit,
    "phone.heic": lambda image, path: image.convert("RGB").save(path, quality=95),
    "plain.BMP": lambda image, path: image.save(path),
    "web.webp": lambda image, path: image.save(path, lossless=True),
}
