"""The description of a CNN, and its cost formula."""

import math
from dataclasses import dataclass
from typing import override

from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.cnn.network import CNN, STEM_KERNEL_SIZE, InvertedResidualSpec
from optuna_probenas.models.cost import Cost
from optuna_probenas.models.neck import MapShape

# Channel counts are multiples of this, which suits SIMD units.
CHANNEL_MULTIPLE = 8
# The last 1×1 convolution multiplies the channel count by this.
FINAL_EXPANSION = 6


def round_channels(channels: float) -> int:
    """Round `channels` to the nearest positive multiple of `CHANNEL_MULTIPLE`."""
    return max(1, int(channels / CHANNEL_MULTIPLE + 0.5)) * CHANNEL_MULTIPLE


@dataclass(frozen=True)
class CNNArchitecture(Architecture):
    """A stride-2 stem, four stride-2 stages of inverted residual blocks, and a 1×1 convolution.

    Tuples have one value per stage. Channel counts include the width multiplier.

    Attributes:
        stem_channels: Output channels of the stem.
        channels: Output channels of the blocks.
        blocks: Number of blocks.
        expansion: Ratio of a block's hidden channels to its input channels.
        kernel_size: Side of the depthwise kernels.
        norm: "batch" or "group".
        activation: "relu" or "swish".
        skip: Whether the stride-1 blocks have residual connections.
    """

    family = "cnn"
    stem_channels: int
    channels: tuple[int, ...]
    blocks: tuple[int, ...]
    expansion: tuple[float, ...]
    kernel_size: tuple[int, ...]
    norm: str
    activation: str
    skip: bool

    def get_stages(self) -> list[list[InvertedResidualSpec]]:
        """Return the blocks of each stage."""
        stages = []
        in_channels = self.stem_channels
        for out_channels, block_count, expansion, kernel_size in zip(
            self.channels, self.blocks, self.expansion, self.kernel_size, strict=True
        ):
            stage = []
            for stride in [2] + [1] * (block_count - 1):
                block = InvertedResidualSpec(
                    in_channels=in_channels,
                    hidden_channels=round_channels(in_channels * expansion),
                    out_channels=out_channels,
                    kernel_size=kernel_size,
                    stride=stride,
                    skip=self.skip and stride == 1,
                )
                stage.append(block)
                in_channels = out_channels
            stages.append(stage)
        return stages

    @override
    def backbone(self) -> CNN:
        return CNN(self)

    @override
    def get_feature_width(self) -> int:
        return FINAL_EXPANSION * self.channels[-1]

    @override
    def get_map_shapes(self) -> list[MapShape]:
        height, width = self.input_shape
        stride = 2
        shapes = []
        for channels in (*self.channels[:-1], self.get_feature_width()):
            stride *= 2
            shapes.append((channels, math.ceil(height / stride), math.ceil(width / stride)))
        return shapes

    @override
    def estimate_backbone_cost(self) -> Cost:
        cost = Cost()
        height, width = self.input_shape

        def add_conv_norm(fan_in: int, out_channels: int, output_stride: int) -> None:
            locations = math.ceil(height / output_stride) * math.ceil(width / output_stride)
            cost.add_linear(fan_in, out_channels, locations=locations, bias=False)
            cost.add_norm(out_channels)

        stride = 2
        add_conv_norm(3 * STEM_KERNEL_SIZE**2, self.stem_channels, stride)
        for stage in self.get_stages():
            for block in stage:
                add_conv_norm(block.in_channels, block.hidden_channels, stride)
                stride *= block.stride
                add_conv_norm(block.kernel_size**2, block.hidden_channels, stride)
                add_conv_norm(block.hidden_channels, block.out_channels, stride)
        add_conv_norm(self.channels[-1], self.get_feature_width(), stride)
        return cost
