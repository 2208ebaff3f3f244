"""The training loss of a detector."""

from collections.abc import Sequence
from typing import override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.data.targets import Boxes, TargetBatch
from optuna_probenas.models.dense_model import DenseModel
from optuna_probenas.tasks.dense.loss import DenseLoss
from optuna_probenas.tasks.detection.decoder import BOX_CHANNEL_COUNT, decode_regression
from optuna_probenas.tasks.detection.heatmaps import HeatmapTargets, build_heatmap_targets
from optuna_probenas.tasks.loss import AugmentedBatch

BOX_LOSS_WEIGHT = 5.0
CLASS_LOSS_WEIGHT = 0.5
MIN_QUALITY = 0.1  # The lower bound of the GIoU that scales a heatmap target.
CLASS_BALANCE_EXPONENT = 0.5
CLASS_PSEUDO_COUNT = 5


class HeatmapLoss(DenseLoss):
    """Gaussian targets as in TTFNet (Liu et al. 2020), under quality focal loss (Li et al. 2020).

    The locations under an object's Gaussian also have a GIoU loss and a classification loss.

    Args:
        model: The detector.
        targets: The boxes of each training image, which determine the class weights.
    """

    def __init__(self, model: DenseModel, targets: Sequence[Boxes]) -> None:
        super().__init__(model)
        class_ids = [class_id for target in targets for class_id in target.get_class_ids()]
        class_count = model.head.out_channels - BOX_CHANNEL_COUNT
        counts = np.bincount(class_ids, minlength=class_count) + CLASS_PSEUDO_COUNT
        # A rare class has a higher weight, and the weights of an average image's objects sum to 1.
        total_weight = (counts ** (1 - CLASS_BALANCE_EXPONENT)).sum()
        class_weights = counts**-CLASS_BALANCE_EXPONENT * len(targets) / total_weight
        self._class_weights = torch.from_numpy(class_weights).float()

    @override
    def forward(
        self, feature_maps: list[Tensor], batch: AugmentedBatch, targets: TargetBatch
    ) -> Tensor:
        outputs = self.apply_heads(feature_maps, batch)
        logits = outputs[:, :-BOX_CHANNEL_COUNT]
        expected = self._build_targets(logits, batch, targets)
        heatmap = expected.heatmap

        positives = expected.box_weights.nonzero(as_tuple=True)
        images, rows, columns = positives
        regression = outputs[images, -BOX_CHANNEL_COUNT:, rows, columns]
        giou = compute_giou(decode_regression(columns, rows, regression), expected.boxes[positives])
        # On a small dataset, the heatmap loss alone is too weak to learn the classes.
        class_ids = heatmap[images, :, rows, columns].argmax(1)
        class_losses = F.cross_entropy(
            logits[images, :, rows, columns], class_ids, reduction="none"
        )
        object_losses = expected.box_weights[positives] * (
            BOX_LOSS_WEIGHT * (1 - giou) + CLASS_LOSS_WEIGHT * class_losses
        )

        # Any location that predicts a good box may have a high score. A network could only learn
        # one exact center by memorizing it.
        heatmap[images, class_ids, rows, columns] *= giou.detach().clamp(min=MIN_QUALITY)
        cross_entropy = F.binary_cross_entropy_with_logits(
            logits, heatmap, expected.heatmap_weights, reduction="none"
        )
        focal_losses = (cross_entropy * (heatmap - logits.sigmoid()).square()).sum((0, 2, 3))

        class_weights = self._class_weights.to(logits.device)
        total_loss = focal_losses @ class_weights + object_losses @ class_weights[class_ids]
        return total_loss / len(targets)

    def _build_targets(
        self, logits: Tensor, batch: AugmentedBatch, targets: TargetBatch
    ) -> HeatmapTargets:
        """Build the targets of `batch` with the shape and on the device of `logits`."""
        _, class_count, height, width = logits.shape
        image_targets = [
            build_heatmap_targets(target, y=y, x=x, shape=(height, width), class_count=class_count)
            for target, y, x in zip(targets, batch.y, batch.x, strict=True)
        ]
        return HeatmapTargets.stack(image_targets, logits.device)


def compute_giou(predicted: Tensor, expected: Tensor) -> Tensor:
    """Compute the generalized IoU of corresponding rows of x0, y0, x1 and y1."""
    starts = (predicted[:, :2], expected[:, :2])
    ends = (predicted[:, 2:], expected[:, 2:])
    intersection = (torch.minimum(*ends) - torch.maximum(*starts)).relu().prod(1)
    enclosing_area = (torch.maximum(*ends) - torch.minimum(*starts)).prod(1) + 1e-6
    predicted_area = (ends[0] - starts[0]).prod(1)
    expected_area = (ends[1] - starts[1]).prod(1)
    union = predicted_area + expected_area - intersection + 1e-6
    return intersection / union + union / enclosing_area - 1
