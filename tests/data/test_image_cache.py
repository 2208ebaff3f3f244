"""Decoded images in memory and in a file."""

from dataclasses import replace

import numpy as np
import pytest

from optuna_probenas.data.image_cache import build_evaluation_cache, build_training_cache
from optuna_probenas.data.image_refs import ImageFile
from optuna_probenas.exceptions import InfrastructureError
from optuna_probenas.runtime.preprocessing import Preprocessor
from tests.support.images import generate_noise, make_splits

PREPROCESSOR = Preprocessor(32, 32)


@pytest.fixture(scope="module")
def samples():
    return make_splits((generate_noise(24, 200, 200), np.arange(24) % 2)).training[:10]


def test_training_cache_downscales_every_second_image_without_antialiasing(samples):
    stds = build_training_cache(samples, PREPROCESSOR).pixels.std((1, 2, 3))
    assert stds[::2].max() < 20
    assert stds[1::2].min() > 70


def test_file_cache_equals_memory_cache_and_is_deleted_on_exit(samples, tmp_path):
    path = tmp_path / "pixels"
    expected = build_evaluation_cache(samples, PREPROCESSOR).pixels
    with build_evaluation_cache(samples, PREPROCESSOR, path=path) as cache:
        assert np.array_equal(np.concatenate(list(cache.iter_batches(4))), expected)
        assert np.array_equal(cache.take_first(3).pixels, expected[:3])
    assert not path.exists()


def test_incomplete_cache_file_is_deleted(samples, tmp_path):
    missing_sample = replace(samples[0], image=ImageFile(str(tmp_path / "missing.png")))
    with pytest.raises(InfrastructureError, match="missing.png' was deleted"):
        build_evaluation_cache([*samples, missing_sample], PREPROCESSOR, path=tmp_path / "pixels")
    assert not any(tmp_path.iterdir())
