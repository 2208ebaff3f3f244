"""The training loss of a segmenter."""

import math
from typing import override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optuna_probenas.data.targets import IGNORE_INDEX, TargetBatch
from optuna_probenas.models.dense_model import DenseModel
from optuna_probenas.tasks.dense.loss import DenseLoss
from optuna_probenas.tasks.loss import AugmentedBatch

# Per image. All pixels would take as long as the network itself, and not improve the accuracy.
MAX_POINT_COUNT = 6000
CLASS_BALANCE_EXPONENT = 0.6
CLASS_FRACTION_OFFSET = 0.002  # Bounds the weight of a very small class.
# One batch is too small to estimate the Dice score, so average images are added as a prior.
PRIOR_IMAGE_COUNT = 2
PRIOR_DICE = 0.6


class MaskLoss(DenseLoss):
    """Class-weighted cross-entropy plus a soft Dice loss, on a grid of points in each image.

    Args:
        model: The segmenter.
        class_fractions: The mean fraction of a training image that each class covers.
    """

    def __init__(self, model: DenseModel, class_fractions: np.ndarray) -> None:
        super().__init__(model)
        weights = (class_fractions + CLASS_FRACTION_OFFSET) ** -CLASS_BALANCE_EXPONENT
        weights = weights / (weights @ class_fractions)
        self.class_fractions = nn.Buffer(torch.tensor(class_fractions).float(), persistent=False)
        self.class_weights = nn.Buffer(torch.tensor(weights).float(), persistent=False)

    @override
    def forward(
        self, feature_maps: list[Tensor], batch: AugmentedBatch, targets: TargetBatch
    ) -> Tensor:
        logits = self.apply_heads(feature_maps, batch)
        height, width = batch.images.shape[2:]
        rows, columns = _select_grid(batch)
        row_weights = _build_upsampling_matrix(logits.shape[2], height)[:, rows].T
        column_weights = _build_upsampling_matrix(logits.shape[3], width)[:, columns]
        point_logits = row_weights.to(logits.device) @ logits @ column_weights.to(logits.device)

        source_rows = (batch.y[:, rows] + 1) / 2
        source_columns = (batch.x[:, columns] + 1) / 2
        point_labels = [
            mask.sample_grid(y.numpy(), x.numpy())
            for mask, y, x in zip(targets, source_rows, source_columns, strict=True)
        ]
        labels = torch.from_numpy(np.stack(point_labels)).to(logits.device)
        return self._compute_point_loss(point_logits.log_softmax(1), labels[:, None])

    def _compute_point_loss(self, log_probabilities: Tensor, labels: Tensor) -> Tensor:
        """Compute the loss of (batch, classes, rows, columns) predictions and one label channel."""
        summed_axes = (0, 2, 3)
        class_ids = torch.arange(len(self.class_weights)).to(labels)
        one_hot = (labels == class_ids[:, None, None]).float()
        probabilities = log_probabilities.exp() * (labels != IGNORE_INDEX)
        class_losses = -(log_probabilities * one_hot).sum(summed_axes)
        cross_entropy = class_losses @ self.class_weights / labels.numel()

        intersections = (probabilities * one_hot).sum(summed_axes)
        prior_areas = PRIOR_IMAGE_COUNT * labels[0].numel() * self.class_fractions + 1
        numerators = intersections + PRIOR_DICE * prior_areas
        mean_areas = (probabilities.sum(summed_axes) + one_hot.sum(summed_axes)) / 2
        dice = numerators / (mean_areas + prior_areas)
        # The factor restores the gradient scale that the prior has diluted.
        dice_loss = (PRIOR_DICE - dice).mean() * (1 + PRIOR_IMAGE_COUNT / len(labels))
        return cross_entropy + dice_loss + 1


def _select_grid(batch: AugmentedBatch) -> tuple[slice, slice]:
    """Select the rows and the columns of about `MAX_POINT_COUNT` evenly spaced pixels."""
    height, width = batch.images.shape[2:]
    step = math.ceil(math.sqrt(height * width / MAX_POINT_COUNT))
    # A hash of the random warp shifts the grid, so that training reaches every pixel offset.
    offset = int(batch.y[-1].sum().abs() * 9973)
    return slice(offset % step, None, step), slice(offset // step % step, None, step)


def _build_upsampling_matrix(input_length: int, output_length: int) -> Tensor:
    """Build the matrix that interpolates one axis linearly, as `MaskDecoder` does."""
    return F.interpolate(torch.eye(input_length)[None], output_length, mode="linear")[0]
