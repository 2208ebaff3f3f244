"""Helpers for the tests of detection and segmentation."""

import json
import subprocess
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from optuna_probenas.data.targets import Boxes

EXIF_ROTATE_90_CLOCKWISE = 6


class PredictResult(NamedTuple):
    rows: list[list[str]]
    status: int
    stderr: str


def make_single_box(box_xyxy, image_shape=(1, 1)):
    return Boxes(
        shape=image_shape,
        boxes_xyxy=np.array([box_xyxy]),
        class_ids=np.zeros(1, int),
        is_crowd=np.zeros(1, bool),
    )


def read_metadata(bundle):
    return json.loads((bundle / "model.json").read_text())


def run_predict_script(python, bundle, *arguments):
    process = subprocess.run([python, bundle / "predict.py", *arguments], capture_output=True)
    rows = [line.split("\t") for line in process.stdout.decode().splitlines()]
    return PredictResult(rows, process.returncode, process.stderr.decode())


def save_large_rotated_image(item, path):
    """Save the image at eight times its size, upright only by its EXIF orientation."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = EXIF_ROTATE_90_CLOCKWISE
    item.image.resize((1024, 768)).transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    return path
