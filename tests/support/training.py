"""A small classifier, a synthetic dataset and a configuration for tests of the training loop."""

import numpy as np
import torch
from torch import nn

from optuna_probenas.data.image_cache import build_evaluation_cache, build_training_cache
from optuna_probenas.models.classifier import Classifier
from optuna_probenas.models.initialization import seeded_construction
from optuna_probenas.tasks.classification.task import Classification
from optuna_probenas.tasks.recipe import Recipe
from optuna_probenas.training.config import TrainingConfig
from tests.support.images import make_splits


def prepare_training(data, *, epochs, input_shape=(32, 32)):
    """Return a training configuration and the test images."""
    splits = make_splits(data)
    preprocessor = splits.create_preprocessor(input_shape)
    config = TrainingConfig(
        task=Classification(len(splits.labels)),
        recipe=Recipe(epochs=epochs),
        training_images=build_training_cache(splits.training, preprocessor),
        validation_images=build_evaluation_cache(splits.validation, preprocessor),
        device=torch.device("cpu"),
    )
    return config, build_evaluation_cache(splits.test, preprocessor)


def build_tiny_classifier():
    with seeded_construction(0):
        backbone = nn.Sequential(
            nn.Conv2d(3, 16, 5, 2),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Conv2d(16, 16, 3),
            nn.ReLU(),
        )
        return Classifier(backbone, 16, 2)


def generate_stripes(class_sizes):
    """Return images of diagonal stripes and their labels. One class is the other's mirror image."""
    rng = np.random.default_rng(0)
    rows, columns = np.mgrid[:32, :32]
    labels = np.repeat([0, 1], class_sizes)
    slopes = 1 - 2 * labels
    waves = [np.sin((rows + slope * columns) / 2 + rng.uniform(0, 6)) for slope in slopes]
    noise = rng.uniform(-0.1, 0.1, (len(labels), 32, 32))
    return 0.5 + 0.3 * np.stack(waves) + noise, labels
