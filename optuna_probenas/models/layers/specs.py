"""Descriptions of the layers and blocks of a mobile network whose batch norms are folded.

They describe a network completely, so it can be built without timm and without a download.
Architectures store them as JSON lists, so the order of their fields is part of the file format.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from optuna_probenas.models.cost import Cost
from optuna_probenas.runtime.constants import Shape

# The values of `LayerSpec.kind`.
DENSE = "conv"  # A convolution with one group.
DEPTHWISE = "depthwise"
SQUEEZE_EXCITE = "gate"
POOL = "pool"  # Global average pooling.

# A backbone returns its feature maps from this stride on.
MIN_FEATURE_STRIDE = 4


class LayerSpec(NamedTuple):
    """One layer, including its activation.

    Attributes:
        kind: `DENSE`, `DEPTHWISE`, `SQUEEZE_EXCITE` or `POOL`.
        width: Number of output channels. For squeeze-and-excitation, that of the bottleneck.
        kernel_size: Side of the square kernel.
        stride: Stride of the convolution.
        activation: "none", "relu", "relu6", "hardswish" or "swish". Squeeze-and-excitation gates
            with a hard sigmoid if it is "relu", and with a sigmoid if it is "swish".
    """

    kind: str
    width: int
    kernel_size: int = 1
    stride: int = 1
    activation: str = "none"

    def compute_fan_in(self, in_channels: int) -> int:
        """Return the number of inputs to each output value of this convolution."""
        group_channels = in_channels if self.kind == DENSE else 1
        return group_channels * self.kernel_size**2


class BlockSpec(NamedTuple):
    """A sequence of layers with an optional residual connection.

    Attributes:
        source_index: Index of the corresponding block in the base model.
        skip: Whether the block's input is added to its output.
        layers: The layers, in order.
    """

    source_index: int
    skip: bool
    layers: tuple[LayerSpec, ...]

    @classmethod
    def from_sequence(cls, values: Sequence[Any]) -> Self:
        """Restore a block from the nested sequences that JSON stores it as."""
        source_index, skip, layers = values
        return cls(source_index, skip, tuple(LayerSpec(*layer) for layer in layers))

    @property
    def stride(self) -> int:
        """The product of the layers' strides."""
        return math.prod(layer.stride for layer in self.layers)

    @property
    def hidden_width(self) -> int:
        """The number of output channels of the first `DENSE` layer."""
        return self.layers[self.get_dense_indices()[0]].width

    def get_dense_indices(self) -> list[int]:
        """Return the indices of the `DENSE` layers."""
        return [index for index, layer in enumerate(self.layers) if layer.kind == DENSE]


def iterate_layers(blocks: Iterable[BlockSpec]) -> Iterator[tuple[BlockSpec, LayerSpec, int]]:
    """Yield `(block, layer, in_channels)` for each layer of a backbone that takes RGB images."""
    channels = 3
    for block in blocks:
        for layer in block.layers:
            yield block, layer, channels
            if layer.kind != SQUEEZE_EXCITE:
                channels = layer.width


def estimate_blocks_cost(blocks: Iterable[BlockSpec], input_shape: Shape) -> Cost:
    """Return the cost of a backbone of `blocks` on an image of `input_shape`."""
    cost = Cost()
    height, width = input_shape
    for _, layer, in_channels in iterate_layers(blocks):
        if layer.kind == POOL:
            height = 1
            width = 1
        elif layer.kind == SQUEEZE_EXCITE:
            cost.add_linear(in_channels, layer.width, locations=1)
            cost.add_linear(layer.width, in_channels, locations=1)
        else:
            height = math.ceil(height / layer.stride)
            width = math.ceil(width / layer.stride)
            fan_in = layer.compute_fan_in(in_channels)
            cost.add_linear(fan_in, layer.width, locations=height * width)
    return cost
