"""The total training loss: the task loss plus the distillation loss."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optuna_probenas.data.targets import TargetBatch
from optuna_probenas.models.features import pool_features
from optuna_probenas.ops.dispatch import KernelDispatchMode
from optuna_probenas.tasks.loss import AffineLayer, AugmentedBatch, TaskLoss
from optuna_probenas.training.augmentation import Crops
from optuna_probenas.training.distillation import DistillationLoss

# The weight of the mean over a batch, in which each whole image counts as zero.
CROP_DISTILLATION_WEIGHT = 16.0


class Criterion(nn.Module):
    """Holds all trained parameters, and computes both losses from one pass of the backbone.

    Args:
        task_loss: The model with its task's loss.
        teacher_embeddings: The targets of `DistillationLoss`, or None for no distillation.
        distillation_weight: The weight of the distillation loss.
        crop_embeddings: The embeddings of a `CropBank`, or None to train without crops.

    Attributes:
        task: The task loss. Checkpoints store it under this name.
        distillation: The distillation loss, if any.
        crop_distillation: The distillation loss of the crops, if any.
        dropout: The current channel dropout probability of the last feature map.
    """

    def __init__(
        self,
        task_loss: TaskLoss,
        *,
        teacher_embeddings: Tensor | None,
        distillation_weight: float,
        crop_embeddings: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.task = task_loss
        width = task_loss.get_heads()[0].weight.shape[1]
        self.distillation, self.crop_distillation = (
            None if embeddings is None else DistillationLoss(width, embeddings)
            for embeddings in (teacher_embeddings, crop_embeddings)
        )
        self.distillation_weight = distillation_weight
        self.dropout = 0.0

    @property
    def backbone(self) -> nn.Module:
        """The backbone of the model."""
        return self.task.model.get_submodule("backbone")

    def get_distillation_losses(self) -> list[DistillationLoss]:
        """Return the distillation losses that it has."""
        return [loss for loss in (self.distillation, self.crop_distillation) if loss is not None]

    def get_heads(self) -> list[AffineLayer]:
        """Return the layers that read the last feature map, the model's own head first."""
        return [*self.task.get_heads(), *(loss.mimic for loss in self.get_distillation_losses())]

    def forward(
        self,
        batch: AugmentedBatch,
        targets: TargetBatch,
        image_indices: Tensor,
        crops: Crops | None = None,
    ) -> Tensor:
        """Compute the loss of `batch`, whose images are at `image_indices` of the training set."""
        with KernelDispatchMode():
            feature_maps = self.task.extract_features(batch.images)
        if self.dropout:
            feature_maps[-1] = _drop_channels(feature_maps[-1], self.dropout)
        if crops is None:
            loss = self.task(feature_maps, batch, targets)
        else:
            loss = self._compute_loss_with_crops(feature_maps[-1], batch, targets, crops)
        if self.distillation is None:
            return loss
        distillation_loss = self.distillation(pool_features(feature_maps), image_indices)
        return loss + self.distillation_weight * distillation_loss

    def _compute_loss_with_crops(
        self, feature_map: Tensor, batch: AugmentedBatch, targets: TargetBatch, crops: Crops
    ) -> Tensor:
        """Add the task loss of the whole images and the second teacher's loss of the crops."""
        assert self.crop_distillation is not None
        whole = np.flatnonzero(~crops.mask)
        task_loss = self.task([feature_map[whole]], batch.select(whole), targets[whole])
        rows = torch.from_numpy(crops.rows).to(feature_map.device)
        crop_loss = self.crop_distillation(pool_features([feature_map]), rows)
        return task_loss + CROP_DISTILLATION_WEIGHT * crop_loss


def _drop_channels(feature_map: Tensor, probability: float) -> Tensor:
    """Apply channel dropout around each channel's mean, because zero may be far from its values."""
    scales = F.dropout(feature_map.new_ones(*feature_map.shape[:2], 1, 1), probability)
    channel_means = pool_features([feature_map]).detach().mean(0)[:, None, None]
    return feature_map * scales + (1 - scales) * channel_means
