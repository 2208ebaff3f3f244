"""Images of more than 8 bits, and the hashes that identify an image across decoders."""

import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import optuna
import pillow_heif
import pytest
from PIL import Image

import optuna_probenas as pn
from optuna_probenas.data.image_cache import build_evaluation_cache
from optuna_probenas.data.image_refs import ImageFile
from optuna_probenas.runtime.images import read_image
from optuna_probenas.storage.bundles import read_model_metadata
from tests.support.images import make_search_subset, make_splits
from tests.support.toy_spaces import ToySpace

# Only brightness separates the two classes, so scaling each image on its own would merge them.
GRAY_VALUES = np.random.default_rng(0).integers(0, 128, (40, 12, 12))
GRAY_VALUES[1::2] += 128


def save_16_bit_rgb_png(values, path):
    """Write the file directly, because Pillow cannot write 16-bit color."""

    def encode_chunk(content):
        length = struct.pack(">I", len(content) - 4)
        return length + content + struct.pack(">I", zlib.crc32(content))

    height, width, _ = values.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(encode_chunk, chunks)))


def write_two_classes(root, images, suffix="png"):
    for index, values in enumerate(images):
        path = root / "ab"[index % 2] / f"{index}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if values.ndim == 3:
            save_16_bit_rgb_png(values, path)
        else:
            Image.fromarray(values).save(path)
    return root


@pytest.mark.parametrize(
    ("values", "suffix", "tolerance"),
    [
        *(((GRAY_VALUES << bits).astype(np.uint16), "png", 0) for bits in (0, 2, 4, 6, 8)),
        (np.stack([GRAY_VALUES << 4] * 3, 3), "png", 0),
        ((7700 + 1.5 * GRAY_VALUES).astype(np.uint16), "tiff", 13),
        ((GRAY_VALUES / 10 - 5).astype(np.float32), "tiff", 13),
    ],
)
def test_shared_intensity_range_recovers_8_bit_values(tmp_path, values, suffix, tolerance):
    splits = make_splits(write_two_classes(tmp_path, values, suffix))
    pixels = build_evaluation_cache(splits.training, splits.create_preprocessor((12, 12))).pixels
    indices = [int(Path(sample.image.name).stem) for sample in splits.training]
    assert np.abs(pixels[..., 1] - GRAY_VALUES[indices]).max() <= tolerance
    assert len(make_search_subset(tmp_path).pixels.unique()) > 200


def test_intensity_range_ignores_dead_pixels():
    frames = np.tile(7700 + GRAY_VALUES.astype(np.uint16), (1, 5, 5))
    frames[:, 0, :2] = (0, 65535)
    splits = make_splits((frames, np.arange(40) % 2))
    assert splits.intensity_range == pytest.approx((7700, 7955), abs=14)


@pytest.mark.parametrize("is_color", [False, True])
def test_predict_script_applies_stored_intensity_range(tmp_path, device_python, is_color):
    values = (7700 + GRAY_VALUES).astype(np.uint16)
    data = write_two_classes(tmp_path / "data", np.stack([values] * 3, 3) if is_color else values)
    objective = pn.Objective(ToySpace(width=8), data, estimator="params")
    study = optuna.create_study(directions=objective.directions)
    study.optimize(objective, n_trials=1)
    (bundle,) = pn.train(study, data, tmp_path, epochs=20, teacher=None)
    assert read_model_metadata(bundle).to_dict()["accuracy"] == 1

    dark_path = tmp_path / "other camera.png"
    Image.fromarray(values[0] // 8).save(dark_path)
    command = [device_python, bundle / "predict.py", data / "a/0.png", data / "b/1.png", dark_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert [line.split("\t")[1] for line in result.stdout.splitlines()] == ["a", "b"]
    assert result.returncode == 1
    assert "blank in this model's intensity range" in result.stderr


@pytest.mark.parametrize("suffix", ["jpg", "heic", "png"])
def test_image_hash_is_independent_of_decoded_size(tmp_path, suffix):
    pillow_heif.register_heif_opener()
    path = str(tmp_path / f"image.{suffix}")
    image = Image.fromarray(GRAY_VALUES[0].astype(np.uint8)).resize((800, 600)).convert("RGB")
    image.save(path, thumbnails=[256])
    file = ImageFile(path)
    assert len({file.compute_hash(file.read(side)) for side in (16, 96, 400)}) == 1
    if suffix != "jpg":
        assert read_image(path, 16).size == (800, 600)


def test_other_jpeg_decoder_keeps_test_set_and_resumes_study(tmp_path, monkeypatch):
    data = write_two_classes(tmp_path, GRAY_VALUES.astype(np.uint8), "jpg")
    objective = pn.Objective(ToySpace(), data, estimator="params")
    study = optuna.create_study(directions=["maximize", "minimize"])
    study.optimize(objective, n_trials=1)
    searched_hashes = objective.resolved.get_used_image_hashes().searched
    expected_test_set = make_splits(data, searched_hashes).test
    read = ImageFile.read

    def read_brighter(file, min_side):
        return read(file, min_side).point(lambda value: value + 1)

    monkeypatch.setattr(ImageFile, "read", read_brighter)
    assert make_splits(data, searched_hashes).test == expected_test_set
    study.optimize(pn.Objective(ToySpace(), data, estimator="params"), n_trials=1)
