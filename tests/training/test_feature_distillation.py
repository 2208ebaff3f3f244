"""Feature distillation from teacher embeddings."""

import dataclasses

import numpy as np
import torch

from optuna_probenas.data.targets import UNLABELED
from optuna_probenas.training.distillation import DistillationLoss
from optuna_probenas.training.loop import train_network
from optuna_probenas.training.validation import evaluate_model
from tests.support.training import build_tiny_classifier, prepare_training


def test_distillation_propagates_classes_to_unlabeled_images():
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 2
    colors = rng.uniform(0.2, 0.6, (300, 1)) + 0.06 * np.eye(3)[labels]
    pixels = colors[:, None, None] + rng.uniform(0, 0.3, (300, 32, 32, 3))
    config, test_images = prepare_training((pixels, labels), epochs=15)
    targets = config.training_images.targets

    # Only two images keep their labels. They also differ in brightness, a spurious feature.
    brightness = config.training_images.pixels.mean((1, 2, 3))
    darkest_index = np.where(targets == 0, brightness, 255).argmin()
    brightest_index = np.where(targets == 1, brightness, 0).argmax()
    sparse_targets = torch.full_like(targets, UNLABELED)
    sparse_targets[darkest_index] = 0
    sparse_targets[brightest_index] = 1
    training_images = dataclasses.replace(config.training_images, targets=sparse_targets)
    config = dataclasses.replace(config, training_images=training_images)

    def compute_accuracy(teacher_embeddings):
        model = build_tiny_classifier()
        train_network(model, dataclasses.replace(config, teacher_embeddings=teacher_embeddings))
        return evaluate_model(model, config.task, test_images, batch_size=32).accuracy

    accuracy = compute_accuracy(2.0 * targets[:, None].expand(-1, 4) - 1)
    assert accuracy > 0.9
    assert accuracy > compute_accuracy(None) + 0.1


def test_distillation_loss_ignores_images_without_embedding():
    loss = DistillationLoss(3, torch.ones(2, 4))
    assert loss(torch.randn(4, 3), torch.arange(4)) == 0.5
