"""The datasets of the golden tests. The expected hashes depend on every pixel."""

import numpy as np
from PIL import Image

CLASS_NAMES = ("red", "green", "blue")
HEIGHT = 48
WIDTH = 64
OBJECT_SIZE = 20


def create_noise(seed):
    # Unlike Generator, RandomState guarantees the same stream in every NumPy release.
    return np.random.RandomState(seed).randint(0, 160, (HEIGHT, WIDTH, 3)).astype(np.uint8)


def save_png(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_classification_dataset(directory):
    for index in range(45):
        class_id = index % 3
        pixels = create_noise(index)
        pixels[..., class_id] += 90
        save_png(pixels, directory / CLASS_NAMES[class_id] / f"{index}.png")


def iter_scenes():
    """Yield each image with the class and the top-left corner of its one square."""
    for index in range(30):
        class_id = index % 2
        left = 7 * index % (WIDTH - OBJECT_SIZE)
        top = 5 * index % (HEIGHT - OBJECT_SIZE)
        pixels = create_noise(index)
        pixels[top : top + OBJECT_SIZE, left : left + OBJECT_SIZE, class_id] = 255
        yield pixels, class_id, left, top


def write_detection_dataset(directory):
    (directory / "labels").mkdir(parents=True)
    (directory / "classes.txt").write_text("red\ngreen\n")
    for index, (pixels, class_id, left, top) in enumerate(iter_scenes()):
        save_png(pixels, directory / "images" / f"{index}.png")
        center_x = (left + OBJECT_SIZE / 2) / WIDTH
        center_y = (top + OBJECT_SIZE / 2) / HEIGHT
        row = f"{class_id} {center_x} {center_y} {OBJECT_SIZE / WIDTH} {OBJECT_SIZE / HEIGHT}"
        (directory / "labels" / f"{index}.txt").write_text(row)


def write_segmentation_dataset(directory):
    directory.mkdir(parents=True)
    (directory / "classes.txt").write_text("noise\nred\ngreen\n")
    for index, (pixels, class_id, left, top) in enumerate(iter_scenes()):
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        mask[top : top + OBJECT_SIZE, left : left + OBJECT_SIZE] = class_id + 1
        save_png(pixels, directory / "images" / f"{index}.png")
        save_png(mask, directory / "masks" / f"{index}.png")
