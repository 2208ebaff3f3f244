"""The inputs of one training run."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from optuna_probenas.data.image_cache import ImageCache
from optuna_probenas.tasks.base import Task
from optuna_probenas.tasks.recipe import Recipe
from optuna_probenas.training.crops import CropBank
from optuna_probenas.utils.deadline import Deadline


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingConfig:
    """What `train_network` trains a model on, and how.

    Attributes:
        task: Provides the loss, the sampling weights and the metrics.
        recipe: The hyperparameters and schedules.
        training_images: The training set. Augmentation resizes it, so it may have any shape.
        validation_images: The validation set, in the shape of the model's input.
        device: The device to train on.
        checkpoint_path: Where checkpoints are written and resumed from, or None for none.
        side_multiple: The number that the model's input sides must be multiples of.
        deadline: If training would end later, the schedule is compressed to end on time.
        teacher_embeddings: One row for each of the first training images, or None for no
            distillation.
        crop_bank: Crops of the training images with their embeddings, or None to train without.
    """

    task: Task
    recipe: Recipe
    training_images: ImageCache
    validation_images: ImageCache
    device: torch.device
    checkpoint_path: Path | None = None
    side_multiple: int = 1
    deadline: Deadline = field(default_factory=Deadline.never)
    teacher_embeddings: Tensor | None = None
    crop_bank: CropBank | None = None
