"""The modules of a CNN: four stages of inverted residual blocks, as in MobileNetV3."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, override

from torch import Tensor, nn

from optuna_probenas.models.initialization import initialize_weights

if TYPE_CHECKING:
    from optuna_probenas.models.cnn.architecture import CNNArchitecture

NORMS = ("batch", "group")
ACTIVATIONS = {"relu": nn.ReLU, "swish": nn.SiLU}
NORM_GROUP_COUNT = 4
STEM_KERNEL_SIZE = 3


@dataclass(frozen=True, kw_only=True)
class InvertedResidualSpec:
    """The dimensions of a block: a 1×1 expansion, a depthwise convolution and a 1×1 projection."""

    in_channels: int
    hidden_channels: int
    out_channels: int
    kernel_size: int
    stride: int
    skip: bool


class InvertedResidual(nn.Module):
    """An inverted residual block.

    Args:
        body: The layers, of which the last is a normalization layer.
        skip: Whether the input is added to the output.
    """

    def __init__(self, body: list[nn.Module], skip: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)
        self.skip = skip

    def before_training(self) -> None:
        """Initialize a residual block as the identity, which trains faster."""
        if self.skip:
            nn.init.zeros_(self.body[-1].get_parameter("weight"))

    @override
    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        return x + y if self.skip else y


class CNN(nn.Module):
    """The backbone of a `CNNArchitecture`. It returns feature maps at strides 4, 8, 16 and 32.

    Attributes:
        architecture: The architecture that it was built from.
    """

    def __init__(self, architecture: CNNArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.stem = nn.Sequential(
            *self._build_conv_norm(
                3, architecture.stem_channels, kernel_size=STEM_KERNEL_SIZE, stride=2
            ),
            self._build_activation(),
        )
        stages = [
            nn.Sequential(*map(self._build_block, stage)) for stage in architecture.get_stages()
        ]
        final_layers = self._build_conv_norm(
            architecture.channels[-1], architecture.get_feature_width()
        )
        for layer in (*final_layers, self._build_activation()):
            stages[-1].append(layer)
        self.stages = nn.ModuleList(stages)
        # With a smaller gain, an untrained network's outputs vanish, and even an incorrect export
        # would match them.
        initialize_weights(self, gain=math.sqrt(2))

    @override
    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images)
        feature_maps = []
        for stage in self.stages:
            x = stage(x)
            feature_maps.append(x)
        return feature_maps

    def _build_block(self, spec: InvertedResidualSpec) -> InvertedResidual:
        body = [
            *self._build_conv_norm(spec.in_channels, spec.hidden_channels),
            self._build_activation(),
            *self._build_conv_norm(
                spec.hidden_channels,
                spec.hidden_channels,
                kernel_size=spec.kernel_size,
                stride=spec.stride,
                groups=spec.hidden_channels,
            ),
            self._build_activation(),
            *self._build_conv_norm(spec.hidden_channels, spec.out_channels),
        ]
        return InvertedResidual(body, spec.skip)

    def _build_conv_norm(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: int = 1,
        stride: int = 1,
        groups: int = 1,
    ) -> list[nn.Module]:
        conv = nn.Conv2d(
            in_channels,
            out_channels,
            kernel_size,
            stride=stride,
            padding=kernel_size // 2,
            groups=groups,
            bias=False,
        )
        if self.architecture.norm == "batch":
            return [conv, nn.BatchNorm2d(out_channels)]
        return [conv, nn.GroupNorm(NORM_GROUP_COUNT, out_channels)]

    def _build_activation(self) -> nn.Module:
        return ACTIVATIONS[self.architecture.activation]()
