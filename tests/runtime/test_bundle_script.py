"""The `predict.py` of a trained classifier."""

import runpy
import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import optuna_probenas as pn
from optuna_probenas.runtime.images import read_image
from optuna_probenas.runtime.preprocessing import Preprocessor, to_normalized_batch
from tests.support.constants import CLASS_NAMES
from tests.support.images import IMAGE_WRITERS
from tests.support.predict_script import run_predict_script, unescape_label


def test_predict_script_runs_on_oldest_libraries_and_matches_pytorch(
    bundle, device_python, labeled_directory, tmp_path
):
    image = Image.open(labeled_directory / CLASS_NAMES[2] / "0.png")
    for name, write_image in IMAGE_WRITERS.items():
        write_image(image.convert("L") if name.startswith("16-bit") else image, tmp_path / name)
    paths = [str(tmp_path / name) for name in IMAGE_WRITERS]

    rows, result = run_predict_script(device_python, bundle, *paths)

    # Only the HEIC file fails, because the device environment lacks its plugin.
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "pip install pillow-heif" in result.stderr
    assert len(rows) == len(paths) - 1
    rows_with_plugin, _ = run_predict_script(sys.executable, bundle, *paths)
    assert len(rows_with_plugin) == len(paths)
    model = pn.load(bundle)
    for path, label, probability in rows:
        pixels = Preprocessor(*model.input_shape).resize(read_image(path, max(model.input_shape)))
        logits = model(torch.from_numpy(to_normalized_batch(pixels[None])))[0]
        expected = logits.softmax(0)[model.labels.index(unescape_label(label))].item()
        assert float(probability) == pytest.approx(expected, abs=0.05)


def test_predict_script_accepts_directories(bundle, device_python, new_image_directory, tmp_path):
    directory = shutil.copytree(new_image_directory, tmp_path / "images")
    for ignored_name in ("._0.png", "notes.txt", "@eaDir/0.png", "empty/.keep"):
        (directory / ignored_name).parent.mkdir(exist_ok=True)
        (directory / ignored_name).write_text("not an image")

    rows, result = run_predict_script(device_python, bundle, directory)
    assert len(rows) == 30
    assert result.returncode == 0
    assert result.stderr == ""

    rows, result = run_predict_script(device_python, bundle, directory / "empty")
    assert not rows
    assert result.returncode == 1
    assert "contains no images" in result.stderr


def test_predictor_accepts_paths_images_and_arrays(bundle, new_image_directory):
    predictor = runpy.run_path(str(bundle / "predict.py"))["Predictor"]()
    path = new_image_directory / CLASS_NAMES[2] / "0.png"
    image = Image.open(path)
    pixels = np.asarray(image)
    equivalent_inputs = (
        path,
        image,
        pixels,
        np.asarray(image.convert("RGBA")),
        pixels[..., ::-1].copy()[..., ::-1],
        pixels * np.uint16(256),
    )
    assert {predictor(value) for value in equivalent_inputs} == {predictor(str(path))}
    assert predictor(pixels[..., :1]) == predictor(image.getchannel(0))
    invalid_arrays = (
        pixels / 255,
        pixels / 1.0,
        pixels[None],
        pixels.transpose(2, 0, 1),
        pixels[:0],
    )
    for array in invalid_arrays:
        with pytest.raises(ValueError, match="array"):
            predictor(array)
