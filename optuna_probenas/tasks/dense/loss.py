"""The base class of the losses of dense tasks."""

from typing import override

from torch import Tensor

from optuna_probenas.models.dense_model import DenseModel
from optuna_probenas.models.neck import FeaturePyramid
from optuna_probenas.tasks.loss import (
    AffineLayer,
    AugmentedBatch,
    TaskLoss,
    create_mirror_correction,
)


class DenseLoss(TaskLoss):
    """A loss on the head's output at each location of the neck's feature map."""

    model: DenseModel

    def __init__(self, model: DenseModel) -> None:
        super().__init__()
        self.model = model
        self.mirror = create_mirror_correction(model.head)

    @override
    def extract_features(self, images: Tensor) -> list[Tensor]:
        return [self.model.forward_features(images)]

    @override
    def get_neck(self) -> FeaturePyramid:
        return self.model.neck

    @override
    def get_heads(self) -> list[AffineLayer]:
        return [self.model.head, self.mirror]

    def apply_heads(self, feature_maps: list[Tensor], batch: AugmentedBatch) -> Tensor:
        """Compute the head's output map, with the mirror correction for flipped images."""
        features = feature_maps[-1]
        mirror_mask = batch.mirrored.to(features.device)[:, None, None, None]
        return self.model.head(features) + mirror_mask * self.mirror(features)
