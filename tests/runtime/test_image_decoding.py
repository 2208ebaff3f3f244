"""Decoding of image files."""

import numpy as np
import pytest
from PIL import Image

from optuna_probenas.runtime import images
from optuna_probenas.runtime.preprocessing import Preprocessor
from tests.support.images import IMAGE_WRITERS


def read_square(path):
    return Preprocessor(32, 32).resize(images.read_image(str(path), 32))


@pytest.mark.parametrize("name", IMAGE_WRITERS)
def test_read_image_gives_same_pixels_for_all_formats(name, image_directory, tmp_path):
    image = Image.open(image_directory / "class 0" / "0.png").convert("L")
    image.save(tmp_path / "expected.png")
    expected = read_square(tmp_path / "expected.png").astype(int)
    IMAGE_WRITERS[name](image, tmp_path / name)
    assert np.abs(read_square(tmp_path / name) - expected).mean() < 2


def test_read_image_rejects_oversized_image(image_directory, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXEL_COUNT", 100)
    with pytest.raises(OSError, match="more than 100 pixels"):
        read_square(image_directory / "class 0" / "0.png")
