"""Measure the accuracy of a bundle when an application resizes images with another method."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.output import print_table
from optuna_probenas.export.onnx.exporter import OnnxExporter
from optuna_probenas.storage.bundles import MODEL_FILE
from optuna_probenas.storage.finalists import require_model_metadata

type ImageSize = tuple[int, int]
type ResizeFunction = Callable[[Image.Image, ImageSize], np.ndarray]


def resize_with_pillow(
    image: Image.Image, size: ImageSize, *, resample: Image.Resampling
) -> np.ndarray:
    """Resize `image` to the (width, height) `size` with Pillow."""
    return np.asarray(image.resize(size, resample))


def resize_with_opencv(image: Image.Image, size: ImageSize, *, interpolation: int) -> np.ndarray:
    """Resize `image` to the (width, height) `size` with OpenCV."""
    return cv2.resize(np.asarray(image), size, interpolation=interpolation)


# The first method is that of `predict.py`, and the others are compared with it.
RESIZE_FUNCTIONS: dict[str, ResizeFunction] = {
    "Pillow, bicubic": functools.partial(resize_with_pillow, resample=Image.Resampling.BICUBIC),
    "Pillow, bilinear": functools.partial(resize_with_pillow, resample=Image.Resampling.BILINEAR),
    "OpenCV, area": functools.partial(resize_with_opencv, interpolation=cv2.INTER_AREA),
    "OpenCV, linear": functools.partial(resize_with_opencv, interpolation=cv2.INTER_LINEAR),
    "OpenCV, cubic": functools.partial(resize_with_opencv, interpolation=cv2.INTER_CUBIC),
    "OpenCV, nearest": functools.partial(resize_with_opencv, interpolation=cv2.INTER_NEAREST),
}


def evaluate_resize_methods(bundle: Path, data: Path) -> list[list[str]]:
    """Return a table row for each method, with its accuracy and its changed predictions."""
    metadata = require_model_metadata(bundle)
    exporter = OnnxExporter()
    session = exporter.load_file(bundle / MODEL_FILE)
    height, width = metadata.input_shape
    paths = sorted(data.glob("*/*"))
    class_ids = np.array([metadata.labels.index(path.parent.name) for path in paths])

    def predict_per_method(path: Path) -> np.ndarray:
        with Image.open(path) as file:
            image = file.convert("RGB")
        pixels = np.stack([resize(image, (width, height)) for resize in RESIZE_FUNCTIONS.values()])
        return np.argmax(exporter.run(session, pixels), axis=1)

    predictions_by_method = np.stack([predict_per_method(path) for path in paths], axis=1)
    rows = []
    for name, predictions in zip(RESIZE_FUNCTIONS, predictions_by_method, strict=True):
        accuracy = np.mean(predictions == class_ids)
        changed_count = np.count_nonzero(predictions != predictions_by_method[0])
        rows.append([name, f"{100 * accuracy:.1f}", str(changed_count)])
    return rows


def main() -> None:
    """Print one row for each resize method."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="bundle of a classifier")
    parser.add_argument("data", type=Path, help="class directories that it was not trained on")
    arguments = parser.parse_args()
    header = ["Resize method", "Accuracy (%)", "Changed predictions"]
    print_table("Resize methods", header, evaluate_resize_methods(arguments.bundle, arguments.data))


if __name__ == "__main__":
    main()
