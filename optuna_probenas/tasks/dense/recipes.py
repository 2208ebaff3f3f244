"""Training recipes of the dense tasks.

Each feature-map location of an image provides a training signal, so the batches are small.
"""

from dataclasses import dataclass

from optuna_probenas.tasks.recipe import Augmentation, FineTuningRecipe, Recipe

DENSE_AUGMENTATION = Augmentation(min_area_fraction=0.35, color_jitter=0.4, unwarped_fraction=0.25)


@dataclass(frozen=True, kw_only=True)
class DenseRecipe(Recipe):
    """The recipe for training a detector or a segmenter from random weights."""

    default_sample_count = 60_000
    min_default_epochs = 10
    max_default_epochs = 300
    min_sample_count = 6_000
    sufficient_sample_count = 4_000
    sufficient_samples_per_class = 80
    stage_scales = (1.0, 1.0, 1.0)
    augmentation = DENSE_AUGMENTATION
    selects_best_epoch = False

    batch_size: int = 8
    learning_rate: float = 1e-2
    version: int = 3


@dataclass(frozen=True, kw_only=True)
class DenseFineTuningRecipe(FineTuningRecipe):
    """The recipe for fine-tuning a detector or a segmenter from pretrained weights."""

    is_tunable = False
    default_sample_count = 40_000
    min_default_epochs = 8
    max_default_epochs = 150
    sufficient_sample_count = 1_000
    sufficient_samples_per_class = 20
    augmentation = DENSE_AUGMENTATION

    batch_size: int = 4
    learning_rate: float = 8e-3
    dropout: float = 0.0
    version: int = 3
