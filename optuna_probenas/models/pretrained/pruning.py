"""Structured pruning: selection of the blocks, layers and widths that a subnetwork keeps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from optuna_probenas.models.layers.specs import (
    DENSE,
    DEPTHWISE,
    SQUEEZE_EXCITE,
    BlockSpec,
    LayerSpec,
)

# The stages are the blocks with an output stride of up to 4, of 8, of 16, and of 32 or more.
STAGE_COUNT = 4
# ONNX Runtime pads channel counts to the SIMD width, so finer pruning would save no time.
CHANNEL_MULTIPLE = 16
# The first stage that keeps squeeze-and-excitation, for each value of the hyperparameter `gates`.
FIRST_SQUEEZE_EXCITE_STAGE = {"all": 0, "late": 2, "none": STAGE_COUNT}
SMALL_KERNEL_SIZE = 3


@dataclass(frozen=True, kw_only=True)
class PruningConfig:
    """How much of a base model to keep.

    Attributes:
        width_fractions: Fraction of the hidden channels to keep, per block. With 0, a residual
            block is removed, and any other keeps `CHANNEL_MULTIPLE` channels.
        depth_fraction: Fraction of the blocks to keep, counted from the input.
        residual_fractions: Fraction of the residual blocks to keep, per stage.
        squeeze_excite: Which squeeze-and-excitation layers to keep: "all", "late" or "none".
        use_relu: Whether ReLU replaces swish and hard swish.
        use_small_kernels: Whether larger depthwise kernels shrink to 3×3.
    """

    width_fractions: Sequence[float]
    depth_fraction: float = 1.0
    residual_fractions: tuple[float, ...] = (1.0,) * STAGE_COUNT
    squeeze_excite: str = "all"
    use_relu: bool = False
    use_small_kernels: bool = False


def prune_blocks(blocks: Sequence[BlockSpec], config: PruningConfig) -> tuple[BlockSpec, ...]:
    """Return the blocks of the subnetwork that `config` selects from a base model's `blocks`."""
    stages = assign_stages(blocks)
    last_index = get_last_index(len(blocks), config.depth_fraction)
    removed_indices = find_removed_indices(blocks, config)
    pruned_blocks = []
    for index, block in enumerate(blocks[: last_index + 1]):
        if index in removed_indices:
            continue
        block = prune_channels(block, config.width_fractions[index], is_last=index == last_index)
        if stages[index] < FIRST_SQUEEZE_EXCITE_STAGE[config.squeeze_excite]:
            block = remove_squeeze_excite(block)
        layers = tuple(_simplify_layer(layer, config) for layer in block.layers)
        pruned_blocks.append(block._replace(layers=layers))
    if config.depth_fraction < 1:
        pruned_blocks[-1] = truncate_block(pruned_blocks[-1])
    return tuple(pruned_blocks)


def get_last_index(block_count: int, depth_fraction: float) -> int:
    """Return the index of the last block that `depth_fraction` keeps, at least in part."""
    # The last step of `depth_fraction` removes only the pooled head, if the base model has one.
    kept_count = math.ceil(depth_fraction * block_count - 1e-9)
    return min(block_count - 1, max(1, kept_count - 1))


def assign_stages(blocks: Sequence[BlockSpec]) -> list[int]:
    """Return the stage index of each block, from its output stride."""
    stages = []
    stride = 1
    for block in blocks:
        stride *= block.stride
        log2_stride = stride.bit_length() - 1
        stages.append(min(STAGE_COUNT - 1, max(0, log2_stride - 2)))
    return stages


def expand_stage_values(blocks: Sequence[BlockSpec], values: Sequence[float]) -> list[float]:
    """Return one value for each block, from one for each stage."""
    return [values[stage] for stage in assign_stages(blocks)]


def prune_channels(block: BlockSpec, fraction: float, *, is_last: bool = False) -> BlockSpec:
    """Keep about `fraction` of the hidden channels of `block`.

    A block with one dense convolution has none, unless it `is_last`, so that no later block
    depends on its output channels.
    """
    expansion_index, *later_dense_indices = block.get_dense_indices()
    if later_dense_indices:
        hidden_indices = range(expansion_index, later_dense_indices[0])
    elif is_last:
        hidden_indices = range(expansion_index, len(block.layers))
    else:
        return block
    layers = list(block.layers)
    for index in hidden_indices:
        if layers[index].kind != SQUEEZE_EXCITE:
            width = _prune_width(layers[index].width, fraction)
            layers[index] = layers[index]._replace(width=width)
    return block._replace(layers=tuple(layers))


def remove_squeeze_excite(block: BlockSpec) -> BlockSpec:
    """Return `block` without its squeeze-and-excitation layer, if it has one."""
    layers = tuple(layer for layer in block.layers if layer.kind != SQUEEZE_EXCITE)
    return block._replace(layers=layers)


def truncate_block(block: BlockSpec) -> BlockSpec:
    """End `block` on its expanded features, which are wider than those of its projection."""
    expansion_index = block.get_dense_indices()[0]
    return block._replace(skip=False, layers=block.layers[: expansion_index + 1])


def find_removed_indices(blocks: Sequence[BlockSpec], config: PruningConfig) -> set[int]:
    """Return the indices of the residual blocks that `config` removes."""
    stages = assign_stages(blocks)
    last_index = get_last_index(len(blocks), config.depth_fraction)
    residual_indices = [index for index in range(last_index) if blocks[index].skip]
    removed_indices = {index for index in residual_indices if config.width_fractions[index] == 0}
    for stage, fraction in enumerate(config.residual_fractions):
        stage_indices = [index for index in residual_indices if stages[index] == stage]
        removed_indices.update(stage_indices[round(fraction * len(stage_indices)) :])
    return removed_indices


def _simplify_layer(layer: LayerSpec, config: PruningConfig) -> LayerSpec:
    """Apply `use_small_kernels` and `use_relu` to `layer`."""
    if config.use_small_kernels and layer.kind == DEPTHWISE:
        layer = layer._replace(kernel_size=min(layer.kernel_size, SMALL_KERNEL_SIZE))
    is_convolution = layer.kind in (DENSE, DEPTHWISE)
    if config.use_relu and is_convolution and layer.activation in ("swish", "hardswish"):
        layer = layer._replace(activation="relu")
    return layer


def _prune_width(width: int, fraction: float) -> int:
    """Return about `fraction` of `width`, as a positive multiple of `CHANNEL_MULTIPLE`."""
    if fraction == 1:
        return width
    multiple_count = max(1, round(fraction * width / CHANNEL_MULTIPLE))
    return min(width, multiple_count * CHANNEL_MULTIPLE)
