"""A timm feature extractor as a backbone."""

from typing import override

import torch
from torch import Tensor, nn


class TimmBackbone(nn.Module):
    """Adapts a timm model that was created with `features_only=True` to the backbone interface.

    Attributes:
        stages: The timm model.
        scale: Per-channel factor from this package's input normalization to that of the model.
        shift: Per-channel offset that is added after `scale`.
        inherits_weights: Marks a backbone that is initialized from pretrained weights, which are
            sensitive to quantization.
    """

    inherits_weights = True

    def __init__(self, stages: nn.Module) -> None:
        super().__init__()
        self.stages = stages
        self.scale = nn.Buffer(torch.ones(3))
        self.shift = nn.Buffer(torch.zeros(3))

    @override
    def forward(self, images: Tensor) -> list[Tensor]:
        feature_maps = self.stages(images * self.scale[:, None, None] + self.shift[:, None, None])
        if getattr(self.stages, "output_fmt", None) == "NHWC":
            return [feature_map.permute(0, 3, 1, 2) for feature_map in feature_maps]
        return list(feature_maps)
