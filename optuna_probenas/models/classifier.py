"""The model for image classification."""

from typing import override

from torch import Tensor, nn

from optuna_probenas.models.features import as_feature_maps


class Classifier(nn.Module):
    """A backbone, global average pooling of its last feature map, and a linear head.

    Args:
        backbone: Maps (B, 3, H, W) images to feature maps.
        width: Number of channels of the last feature map.
        num_classes: Number of logits.
    """

    def __init__(self, backbone: nn.Module, width: int, num_classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(width, num_classes)
        nn.init.zeros_(self.head.bias)

    @override
    def forward(self, images: Tensor) -> Tensor:
        feature_maps = as_feature_maps(self.backbone(images))
        return self.head(feature_maps[-1].mean((2, 3)))
