"""The reuse of decoded training images."""

import numpy as np

from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.source import open_dataset
from optuna_probenas.pipeline.data_cache import TrainingDataCache
from optuna_probenas.pipeline.options import TrainingOptions
from optuna_probenas.pipeline.sources import PretrainedSources
from optuna_probenas.pipeline.spec import create_training_spec


def test_load_training_images_requires_both_sides_to_suffice(tmp_path):
    images = np.random.default_rng(0).integers(0, 255, (30, 64, 64, 3), np.uint8)
    spec = create_training_spec(
        open_dataset((images, np.repeat([0, 1], 15))),
        UsedImageHashes(),
        options=TrainingOptions(device="cpu"),
        sources=PretrainedSources(base_models={}, teacher=None),
    )
    with TrainingDataCache(spec, tmp_path) as cache:
        assert cache.load_training_images([(64, 32)]).shape == (80, 40)
        assert cache.load_training_images([(32, 32)]).shape == (80, 40)
        assert cache.load_training_images([(32, 64)]).shape == (40, 80)
        assert cache.load_training_images([(96, 16), (32, 64)]).shape == (120, 80)
