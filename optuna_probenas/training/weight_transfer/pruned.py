"""Initialize a pruned subnetwork by layer-wise least-squares feature reconstruction.

The blocks are processed from the input on. Each projection is fitted to map the subnetwork's own
features to the base model's output, so it also compensates for all the pruning before it.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from optuna_probenas.models.layers.folded import (
    FoldedBackbone,
    FoldedBlock,
    FoldedConv,
    SqueezeExcite,
)
from optuna_probenas.models.layers.specs import DEPTHWISE
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.training.weight_transfer.activations import (
    ChannelStatistics,
    compute_channel_statistics,
    sample_locations,
)
from optuna_probenas.training.weight_transfer.block_recorder import BlockRecorder
from optuna_probenas.training.weight_transfer.channel_ranking import ChannelRanker
from optuna_probenas.training.weight_transfer.convolutions import (
    fit_pointwise_conv,
    match_output_statistics,
    resize_kernels,
)
from optuna_probenas.utils.machine_lock import compute_lock

CACHED_SHAPE_COUNT = 5
ALL_CHANNELS = slice(None)

type ChannelIndex = Tensor | slice


@dataclass(frozen=True, kw_only=True)
class _GateActivations:
    """What a squeeze-and-excitation layer of the base model computed.

    Attributes:
        reduced: Output of its first convolution before the activation, per image.
        mean_gate: Mean gate value of each channel.
    """

    reduced: Tensor
    mean_gate: Tensor


@dataclass(frozen=True, kw_only=True)
class _BlockActivations:
    """What a block of the base model computed on the calibration images.

    Attributes:
        depthwise_statistics: Statistics of each depthwise convolution before its activation, by
            layer index.
        gate: Activations of its squeeze-and-excitation layer, if it has one.
        output: Its output at the sampled locations, before any final activation.
    """

    depthwise_statistics: dict[int, ChannelStatistics]
    gate: _GateActivations | None
    output: Tensor


class PrunedWeightReconstructor:
    """Initializes pruned subnetworks of one base model so that they reproduce its features.

    Args:
        base_backbone: The base model.
        load_images: Returns the same calibration images, normalized, with any given shape.
        cache_activations: Keep the base model's activations for the last few input shapes.
    """

    def __init__(
        self,
        base_backbone: FoldedBackbone,
        load_images: Callable[[Shape], Tensor],
        *,
        cache_activations: bool = True,
    ) -> None:
        self._base_blocks = base_backbone.blocks
        self._load_images = load_images
        self._ranker = ChannelRanker(base_backbone, load_images)
        cache_size = CACHED_SHAPE_COUNT if cache_activations else 0
        self._get_recorder = functools.lru_cache(cache_size)(self._create_recorder)

    @torch.no_grad()
    def initialize(self, backbone: FoldedBackbone, input_shape: Shape) -> None:
        """Overwrite the weights of `backbone`, fitting them on images of `input_shape`."""
        blocks = backbone.blocks
        target_indices = _find_target_indices(blocks)
        copied_count = self._copy_unchanged_blocks(blocks, target_indices)
        if copied_count == len(blocks):
            return
        recorder = self._get_recorder(input_shape)
        features = self._load_images(input_shape)
        for block in blocks[:copied_count]:
            with compute_lock():
                features = block(features)
        for index in range(copied_count, len(blocks)):
            block = blocks[index]
            targets = recorder.get_record(target_indices[index]).output
            base_activations = recorder.get_record(block.spec.source_index)
            channels = self._select_hidden_channels(block)
            with compute_lock():
                features = self._reconstruct_block(
                    block,
                    features,
                    hidden_channels=channels,
                    base_activations=base_activations,
                    targets=targets,
                )

    def _copy_unchanged_blocks(self, blocks: list[FoldedBlock], target_indices: list[int]) -> int:
        """Copy the weights of the leading blocks that need no fitting, and return their count."""
        for index, block in enumerate(blocks):
            source_index = block.spec.source_index
            base_block = self._base_blocks[source_index]
            if block.spec != base_block.spec or target_indices[index] != source_index:
                return index
            block.load_state_dict(base_block.state_dict())
        return len(blocks)

    def _reconstruct_block(
        self,
        block: FoldedBlock,
        inputs: Tensor,
        *,
        hidden_channels: ChannelIndex,
        base_activations: _BlockActivations,
        targets: Tensor,
    ) -> Tensor:
        """Initialize `block` so that it maps `inputs` to `targets`, and return its output."""
        base_block = self._base_blocks[block.spec.source_index]
        hidden = inputs
        channels: ChannelIndex = ALL_CHANNELS  # The base model's channels that `hidden` has.
        activation_changed = False
        for layer, base_index in _match_layers(block, base_block):
            if isinstance(layer, SqueezeExcite):
                base_gate = cast(SqueezeExcite, base_block[base_index])
                _copy_channels(layer.reduce, base_gate.reduce, in_channels=channels)
                _copy_channels(layer.expand, base_gate.expand, out_channels=channels)
                assert base_activations.gate is not None
                fit_pointwise_conv(layer.reduce, hidden.mean((2, 3)), base_activations.gate.reduced)
            elif isinstance(layer, FoldedConv) and layer.spec.kind == DEPTHWISE:
                base_conv = cast(FoldedConv, base_block[base_index])
                _copy_channels(layer, base_conv, out_channels=channels)
                if activation_changed or layer.kernel_size != base_conv.kernel_size:
                    statistics = base_activations.depthwise_statistics[base_index]
                    match_output_statistics(layer, hidden, statistics.select_channels(channels))
            elif isinstance(layer, FoldedConv):
                base_conv = cast(FoldedConv, base_block[base_index])
                in_channels = channels
                is_pruned = layer.out_channels < base_conv.out_channels
                channels = hidden_channels if is_pruned else ALL_CHANNELS
                _copy_channels(layer, base_conv, out_channels=channels, in_channels=in_channels)
                is_last = base_index == len(base_block) - 1
                if is_last and base_activations.gate is not None and not _has_gate(block):
                    # The mean value of the removed gate is folded into the projection.
                    layer.weight.mul_(base_activations.gate.mean_gate[in_channels, None, None])
                if is_last and channels is ALL_CHANNELS and _is_pointwise(layer):
                    residuals = targets - sample_locations(inputs) if block.spec.skip else targets
                    fit_pointwise_conv(layer, sample_locations(hidden), residuals)
                activation_changed = layer.spec.activation != base_conv.spec.activation
            hidden = layer(hidden)
        return inputs + hidden if block.spec.skip else hidden

    def _select_hidden_channels(self, block: FoldedBlock) -> ChannelIndex:
        """Select the hidden channels of the base model's block that `block` keeps."""
        source_index = block.spec.source_index
        count = block.spec.hidden_width
        if count < self._base_blocks[source_index].spec.hidden_width:
            return self._ranker.select_channels(source_index, count)
        return ALL_CHANNELS

    def _create_recorder(self, input_shape: Shape) -> BlockRecorder[_BlockActivations]:
        return BlockRecorder(self._base_blocks, self._load_images(input_shape), _run_and_record)


def _find_target_indices(blocks: list[FoldedBlock]) -> list[int]:
    """Return, for each block, the index of the base model's block whose output it reproduces.

    A block that ends in a linear projection also replaces the blocks that were removed after it.
    """
    target_indices = []
    for block, next_block in itertools.pairwise(blocks):
        if block.spec.layers[-1].activation == "none":
            target_indices.append(next_block.spec.source_index - 1)
        else:
            target_indices.append(block.spec.source_index)
    return [*target_indices, blocks[-1].spec.source_index]


def _match_layers(block: FoldedBlock, base_block: FoldedBlock) -> Iterator[tuple[nn.Module, int]]:
    """Yield each layer with the index of the next layer of its type in `base_block`."""
    base_index = 0
    for layer in block:
        while type(base_block[base_index]) is not type(layer):
            base_index += 1
        yield layer, base_index
        base_index += 1


def _run_and_record(block: FoldedBlock, inputs: Tensor) -> tuple[Tensor, _BlockActivations]:
    """Run a block of the base model layer by layer, and return its output and activations."""
    depthwise_statistics = {}
    gate = None
    hidden = inputs
    preactivation = inputs
    for index, layer in enumerate(block):
        if isinstance(layer, FoldedConv):
            preactivation = layer.convolve(hidden)
            hidden = layer.activate(preactivation)
            if layer.spec.kind == DEPTHWISE:
                depthwise_statistics[index] = compute_channel_statistics(preactivation)
            continue
        if isinstance(layer, SqueezeExcite):
            gate = _GateActivations(
                reduced=layer.reduce.convolve(hidden.mean((2, 3), keepdim=True)).flatten(1),
                mean_gate=layer.compute_gate(hidden).mean((0, 2, 3)),
            )
        hidden = layer(hidden)
    output = inputs + hidden if block.spec.skip else hidden
    return output, _BlockActivations(
        depthwise_statistics=depthwise_statistics,
        gate=gate,
        output=sample_locations(output if block.spec.skip else preactivation),
    )


def _has_gate(block: FoldedBlock) -> bool:
    return any(isinstance(layer, SqueezeExcite) for layer in block)


def _is_pointwise(conv: FoldedConv) -> bool:
    return conv.spec.kernel_size == 1 and conv.spec.stride == 1


def _copy_channels(
    conv: FoldedConv,
    base_conv: FoldedConv,
    *,
    out_channels: ChannelIndex = ALL_CHANNELS,
    in_channels: ChannelIndex = ALL_CHANNELS,
) -> None:
    """Copy the selected channels of `base_conv` to `conv`, resizing the kernels if necessary."""
    kernels = base_conv.weight[out_channels][:, in_channels]
    conv.weight.copy_(resize_kernels(kernels, conv.kernel_size[0]))
    conv.bias.copy_(base_conv.bias[out_channels])
