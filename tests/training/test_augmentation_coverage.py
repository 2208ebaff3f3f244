"""Augmentation keeps the whole image in view."""

import numpy as np
import pytest

from optuna_probenas.tasks.recipe import Augmentation
from optuna_probenas.training.augmentation import augment_images
from tests.support.images import generate_noise


@pytest.mark.parametrize(("top", "left"), [(0, 0), (0, -6), (-6, 0), (-6, -6), (30, 50)])
@pytest.mark.parametrize("shape", [(64, 96), (32, 48)])
def test_augment_images_never_crops_out_small_object(top, left, shape):
    pixels = np.zeros((200, 80, 120, 3), np.uint8)
    pixels[:, top:, left:][:, :6, :6] = 255
    images = augment_images(pixels, shape, np.random.default_rng(0)).images.flatten(1)
    assert (images.amax(1) - images.median(1).values).min() > 0.3


def test_augment_images_resizes_some_images_without_antialiasing():
    augmentation = Augmentation(min_area_fraction=1, color_jitter=0)
    rng = np.random.default_rng(0)
    images = augment_images(generate_noise(10, 200, 200), (32, 32), rng, augmentation).images
    assert (images.std((1, 2, 3)) > 1).tolist() == [False] * 7 + [True] * 3
