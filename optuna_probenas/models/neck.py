"""The neck of a detector or segmenter: a top-down feature pyramid."""

import math
from collections.abc import Sequence
from typing import NamedTuple, override

import torch.nn.functional as F
from torch import Tensor, nn

from optuna_probenas.models.cost import Cost
from optuna_probenas.models.layers.folded import FoldedBlock, FoldedConv
from optuna_probenas.models.layers.specs import DENSE, DEPTHWISE, BlockSpec, LayerSpec
from optuna_probenas.runtime.constants import Shape

# With input sides that are multiples of this, each feature map is exactly twice the next one.
NECK_SIDE_MULTIPLE = 32
# `Neck.score_prior` is zero up to this value of width * (1 + depth).
_MIN_USEFUL_CAPACITY = 32

# The (channels, height, width) of a feature map.
type MapShape = tuple[int, int, int]


class Neck(NamedTuple):
    """The hyperparameters of a feature pyramid. They are stored as a list, in this order.

    Attributes:
        width: Number of channels at every level.
        depth: Number of residual blocks at each resolution.
        stride: Stride of the finest feature map that it may read, in input pixels.
    """

    width: int
    depth: int
    stride: int

    @property
    def score_prior(self) -> float:
        """A prior in [0, 1) that grows with the capacity, which no training-free score measures."""
        capacity = self.width * (1 + self.depth)
        return max(0.0, 1 - math.sqrt(_MIN_USEFUL_CAPACITY / capacity))

    def select_inputs(self, map_shapes: Sequence[MapShape], input_shape: Shape) -> list[MapShape]:
        """Select the backbone's feature maps of at least `stride`, or else its coarsest ones."""
        max_height = math.ceil(input_shape[0] / self.stride)
        selected_shapes = [shape for shape in map_shapes if shape[1] <= max_height]
        return selected_shapes or [shape for shape in map_shapes if shape[1:] == map_shapes[-1][1:]]

    def get_levels(self, input_shapes: Sequence[MapShape]) -> list[list[BlockSpec]]:
        """Return the blocks at each input. Of inputs of equal size, only the first has blocks."""
        levels: list[list[BlockSpec]] = []
        for index, shape in enumerate(input_shapes):
            if index > 0 and shape[1:] == input_shapes[index - 1][1:]:
                levels.append([])
            else:
                kernel_size = 3 if index == 0 and self.stride < 8 else 5
                levels.append([self._create_block(kernel_size)] * self.depth)
        return levels

    def estimate_cost(self, input_shapes: Sequence[MapShape]) -> Cost:
        """Return the cost of `FeaturePyramid(self, input_shapes)`."""
        cost = Cost()
        levels = self.get_levels(input_shapes)
        for (channels, height, width), blocks in zip(input_shapes, levels, strict=True):
            cost.add_linear(channels, self.width, locations=height * width)
            for block in blocks:
                for layer in block.layers:
                    fan_in = layer.compute_fan_in(self.width)
                    cost.add_linear(fan_in, self.width, locations=height * width)
        return cost

    def _create_block(self, kernel_size: int) -> BlockSpec:
        layers = (
            LayerSpec(DENSE, self.width, activation="relu"),
            LayerSpec(DEPTHWISE, self.width, kernel_size, activation="relu"),
            LayerSpec(DENSE, self.width),
        )
        return BlockSpec(source_index=0, skip=True, layers=layers)


class FeaturePyramid(nn.Module):
    """Merges feature maps from coarse to fine, and returns the finest level.

    Args:
        neck: The hyperparameters.
        input_shapes: The shapes that `neck.select_inputs` returns. `forward` reads as many feature
            maps, from the end of its list.

    Attributes:
        out_channels: Number of channels of the output.
        is_trained: False at construction. Whoever loads trained weights sets it, so that training
            does not initialize them again.
    """

    def __init__(self, neck: Neck, input_shapes: Sequence[MapShape]) -> None:
        super().__init__()
        self.out_channels = neck.width
        self.is_trained = False
        self.laterals = nn.ModuleList(
            FoldedConv(LayerSpec(DENSE, neck.width), channels) for channels, _, _ in input_shapes
        )
        self.levels = nn.ModuleList()
        for blocks in neck.get_levels(input_shapes):
            level = nn.Sequential()
            for block in blocks:
                layers = [FoldedConv(layer, neck.width) for layer in block.layers]
                level.append(FoldedBlock(block, layers))
            self.levels.append(level)

    def before_training(self) -> None:
        """Initialize each residual block close to the identity, which trains faster."""
        for block in self.levels.modules():
            if isinstance(block, FoldedBlock):
                nn.init.zeros_(block[-1].get_parameter("weight"))

    @override
    def forward(self, feature_maps: list[Tensor]) -> Tensor:
        stages = zip(feature_maps[::-1], self.laterals[::-1], self.levels[::-1], strict=False)
        merged: Tensor | None = None
        for feature_map, lateral, level in stages:
            x = lateral(feature_map)
            if merged is not None:
                x = x + _upsample(merged, int(x.shape[2]), int(x.shape[3]))
            merged = level(x)
        assert merged is not None
        return merged


def _upsample(x: Tensor, height: int, width: int) -> Tensor:
    """Resize `x` by nearest-neighbor interpolation."""
    input_height = int(x.shape[2])
    input_width = int(x.shape[3])
    if input_height == height and input_width == width:
        return x
    if 2 * input_height == height and 2 * input_width == width:
        # ONNX Runtime keeps its blocked memory layout only through an integer scale factor.
        return F.interpolate(x, scale_factor=2.0)
    return F.interpolate(x, (height, width))
