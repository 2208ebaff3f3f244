"""The convolutional stem, which replaces the linear projection of image patches."""

from collections.abc import Sequence
from typing import override

from torch import Tensor, nn

from optuna_probenas.models.layers.folded import FoldedBackbone, FoldedConv
from optuna_probenas.models.layers.specs import DENSE, BlockSpec, LayerSpec


class ConvStem(nn.Module):
    """The first `blocks` of a base model, and a 1×1 convolution to `width` channels."""

    def __init__(self, blocks: Sequence[BlockSpec], width: int) -> None:
        super().__init__()
        self.backbone = FoldedBackbone(blocks)
        self.output = FoldedConv(LayerSpec(DENSE, width), blocks[-1].layers[-1].width)

    @override
    def forward(self, images: Tensor) -> Tensor:
        return self.output(self.backbone(images)[-1])
