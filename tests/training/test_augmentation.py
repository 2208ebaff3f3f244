import numpy as np
import pytest

from optuna_probenas.data.targets import Mask
from optuna_probenas.tasks.detection.heatmaps import warp_edges
from optuna_probenas.tasks.recipe import Augmentation
from optuna_probenas.training.augmentation import augment_images


def test_batch_coordinates_transform_masks_and_boxes_like_images():
    pixels = np.zeros((16, 60, 80, 3), np.uint8)
    pixels[:, 12:30, 8:40] = 255
    mask = Mask.from_codes(pixels[0, ..., 0] // 255, (60, 80))
    augmentation = Augmentation(min_area_fraction=0.3, color_jitter=0, unwarped_fraction=0.125)

    batch = augment_images(pixels, (48, 64), np.random.default_rng(0), augmentation)

    assert 0 < batch.mirrored.sum() < 16
    for is_white, y, x in zip((batch.images[:, 0] > 0).numpy(), batch.y, batch.x, strict=True):
        warped_mask = mask.sample_grid((y.numpy() + 1) / 2, (x.numpy() + 1) / 2)
        assert (warped_mask != is_white).mean() < 0.02
        for reduced_axis, edges, coordinates in ((0, [0.1, 0.5], x), (1, [0.2, 0.5], y)):
            white_indices = np.flatnonzero(is_white.any(reduced_axis))
            warped_edges = warp_edges(np.array([edges]), coordinates)[0] * len(coordinates)
            assert warped_edges == pytest.approx([white_indices[0], white_indices[-1] + 1], abs=1)


def test_unwarped_fraction_applies_to_batches_of_one_image():
    pixels = np.zeros((1, 40, 40, 3), np.uint8)
    rng = np.random.default_rng(0)
    augmentation = Augmentation(min_area_fraction=0.3, color_jitter=0, unwarped_fraction=0.25)

    batches = [augment_images(pixels, (32, 32), rng, augmentation) for _ in range(100)]

    unwarped_count = sum(
        np.ptp(batch.x[0].diff().numpy()) < 1e-5 and not batch.mirrored for batch in batches
    )
    assert 15 < unwarped_count < 45
