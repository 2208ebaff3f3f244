"""The model for dense prediction: detection and segmentation."""

from collections.abc import Callable
from typing import override

import torch
from torch import Tensor, nn

from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.features import as_feature_maps
from optuna_probenas.models.initialization import seeded_construction
from optuna_probenas.models.neck import FeaturePyramid
from optuna_probenas.runtime.constants import Shape

# Scales the head's default initial weights, so that its first outputs are close to its bias.
HEAD_INIT_GAIN = 0.1


class DenseModel(nn.Module):
    """A backbone, a feature pyramid, and a 1×1 convolution as the head.

    Args:
        backbone: Maps (B, 3, H, W) images to feature maps, finest first.
        neck: Merges the feature maps into one.
        head_bias: Initial bias of the head, with one value per output channel.
        decoder: Takes the input shape, and returns the module that the exported graph appends to
            the head, such as box decoding. `forward` does not apply it.
    """

    def __init__(
        self,
        backbone: nn.Module,
        neck: FeaturePyramid,
        *,
        head_bias: Tensor,
        decoder: Callable[[Shape], nn.Module],
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.neck = neck
        self.decoder = decoder
        self.head = nn.Conv2d(neck.out_channels, len(head_bias), 1)
        with torch.no_grad():
            self.head.weight.mul_(HEAD_INIT_GAIN)
            self.head.get_parameter("bias").copy_(head_bias)

    def forward_features(self, images: Tensor) -> Tensor:
        """Return the neck's (B, C, h, w) output, which is the input of the head."""
        return self.neck(as_feature_maps(self.backbone(images)))

    @override
    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.forward_features(images))


def build_dense_model(
    architecture: Architecture,
    *,
    head_bias: Tensor,
    decoder: Callable[[Shape], nn.Module],
    seed: int | None = None,
) -> DenseModel:
    """Build an untrained `DenseModel`.

    Args:
        architecture: An architecture that has a neck.
        head_bias: See `DenseModel`.
        decoder: See `DenseModel`.
        seed: Fixes the initial weights without changing PyTorch's global random state.
    """
    with seeded_construction(seed):
        backbone = architecture.backbone()
        neck = FeaturePyramid(architecture.get_neck(), architecture.get_neck_input_shapes())
        return DenseModel(backbone, neck, head_bias=head_bias, decoder=decoder)
