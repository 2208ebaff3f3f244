"""The interface between a task's loss and the training loop."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor, nn

from optuna_probenas.data.targets import TargetBatch
from optuna_probenas.models.features import as_feature_maps
from optuna_probenas.models.neck import FeaturePyramid

type AffineLayer = nn.Linear | nn.Conv2d


@dataclass(frozen=True, kw_only=True)
class AugmentedBatch:
    """Augmented images, and the geometry that a loss needs to transform their targets.

    Attributes:
        images: Normalized images, of shape (batch, 3, height, width).
        mirrored: Whether each image was flipped horizontally, of shape (batch,).
        y: The source coordinate of each row, from -1 to 1, of shape (batch, height).
        x: The source coordinate of each column, from -1 to 1, of shape (batch, width).
    """

    images: Tensor
    mirrored: Tensor
    y: Tensor
    x: Tensor

    def select(self, indices: np.ndarray) -> Self:
        """Return the samples at `indices`."""
        return type(self)(
            images=self.images[indices],
            mirrored=self.mirrored[indices],
            y=self.y[indices],
            x=self.x[indices],
        )


class TaskLoss(nn.Module, ABC):
    """A model together with its loss and the layers that only its training needs.

    Attributes:
        model: The model under training. It has a `backbone`.
    """

    model: nn.Module
    __call__: Callable[..., Tensor]

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Compute the feature maps of `images`. The heads read the last one."""
        return as_feature_maps(self.model.get_submodule("backbone")(images))

    def get_neck(self) -> FeaturePyramid | None:
        """Return the module between the backbone and the heads, if there is one."""
        return None

    @abstractmethod
    def get_heads(self) -> list[AffineLayer]:
        """Return the linear layers or 1×1 convolutions that read the last feature map."""

    @abstractmethod
    def forward(
        self, feature_maps: list[Tensor], batch: AugmentedBatch, targets: TargetBatch
    ) -> Tensor:
        """Compute the scalar loss.

        Args:
            feature_maps: The result of `extract_features` for `batch.images`.
            batch: The augmented images and their geometry.
            targets: The targets of the images before augmentation. Some may be unlabeled.
        """

    def initialize_head(self, features: Tensor, targets: TargetBatch) -> None:
        """Fit the head in closed form to the pooled `features` of a pretrained backbone."""

    def calibrate_head(self, outputs: Iterable[Tensor], targets: TargetBatch) -> None:
        """Adjust the trained head, given its output for each validation image."""


def create_mirror_correction[LayerT: nn.Module](head: LayerT) -> LayerT:
    """Create a zero-initialized copy of `head`, whose output is added for flipped images.

    Flipping may change the class, as it does for an arrow. This layer learns that change, so flips
    are a safe augmentation for any dataset. It is discarded after training.
    """
    correction = copy.deepcopy(head)
    for parameter in correction.parameters():
        nn.init.zeros_(parameter)
    return correction
