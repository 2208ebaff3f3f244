"""The features from which the prior predicts the trained accuracy of a pruned subnetwork."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optuna_probenas.models.layers.specs import POOL, SQUEEZE_EXCITE, BlockSpec
from optuna_probenas.models.pretrained.pruning import assign_stages

# The values at which the logarithmic features are zero.
REFERENCE_RESOLUTION = 96
REFERENCE_FEATURE_WIDTH = 512
FIRST_LATE_STAGE = 2


class BlockFeatures(NamedTuple):
    """What pruning removed from one block. A network's features are the sums over its blocks.

    The *damage* of a block is the square of the removed fraction of its hidden channels, and 1 if
    the block is removed. It is squared because the least important channels are removed first.

    Attributes:
        probe_drop: The damage times the block's sensitivity.
        early_damage: The damage of a block without a residual connection, up to a stride of 8.
        late_damage: The same from a stride of 16 on.
        early_residual_damage: The damage of a residual block, up to a stride of 8.
        late_residual_damage: The same from a stride of 16 on.
        removed_gate: 1 if squeeze-and-excitation was removed.
        replaced_activation: 1 if ReLU replaced another activation.
        reduced_kernel: 1 if a depthwise kernel was reduced.
        lost_receptive_field: The fraction of the receptive field at its output that it lost.
        log_feature_width: For the last block, the logarithm of its relative width.
        log_feature_width_squared: Its square.
    """

    probe_drop: float = 0
    early_damage: float = 0
    late_damage: float = 0
    early_residual_damage: float = 0
    late_residual_damage: float = 0
    removed_gate: float = 0
    replaced_activation: float = 0
    reduced_kernel: float = 0
    lost_receptive_field: float = 0
    log_feature_width: float = 0
    log_feature_width_squared: float = 0


class NetworkFeatures(NamedTuple):
    """The features that do not depend on the widths of the blocks.

    Attributes:
        log_resolution: The logarithm of the relative resolution.
        log_resolution_squared: Its square.
        log_depth: The logarithm of the fraction of the blocks up to the last one that is kept.
        log_depth_squared: Its square.
        depth_by_resolution: The product of the two logarithms.
        has_last_stage: 1 if the features have a stride of 32.
        last_stage_by_resolution: That times `log_resolution`.
        has_pooled_head: 1 if a convolution follows the global pooling.
    """

    log_resolution: float
    log_resolution_squared: float
    log_depth: float
    log_depth_squared: float
    depth_by_resolution: float
    has_last_stage: float
    last_stage_by_resolution: float
    has_pooled_head: float


def compute_block_features(
    blocks: Sequence[BlockSpec], base_blocks: Sequence[BlockSpec], sensitivities: Sequence[float]
) -> np.ndarray:
    """Return the `BlockFeatures` of each of `base_blocks`, up to the last of `blocks`."""
    *inner_blocks, last_block = blocks
    kept_blocks = {block.source_index: block for block in inner_blocks}
    stages = assign_stages(base_blocks)
    rows = []
    receptive_field = 1
    input_stride = 1
    for index, base_block in enumerate(base_blocks[: last_block.source_index]):
        block = kept_blocks.get(index)
        row = _describe_inner_block(
            block, base_block, stage=stages[index], sensitivity=sensitivities[index]
        )
        growth = _compute_receptive_field_growth(base_block, input_stride)
        kept_growth = _compute_receptive_field_growth(block, input_stride) if block else 0
        receptive_field += growth
        input_stride *= base_block.stride
        rows.append(row._replace(lost_receptive_field=(growth - kept_growth) / receptive_field))
    log_width = math.log(last_block.hidden_width / REFERENCE_FEATURE_WIDTH)
    rows.append(BlockFeatures(log_feature_width=log_width, log_feature_width_squared=log_width**2))
    return np.array(rows)


def compute_network_features(
    blocks: Sequence[BlockSpec], base_blocks: Sequence[BlockSpec], resolution: int
) -> NetworkFeatures:
    """Return the features of the subnetwork `blocks` of `base_blocks`."""
    log_resolution = math.log(resolution / REFERENCE_RESOLUTION)
    log_depth = math.log((blocks[-1].source_index + 1) / len(base_blocks))
    has_last_stage = float(math.prod(block.stride for block in blocks) >= 32)
    return NetworkFeatures(
        log_resolution=log_resolution,
        log_resolution_squared=log_resolution**2,
        log_depth=log_depth,
        log_depth_squared=log_depth**2,
        depth_by_resolution=log_depth * log_resolution,
        has_last_stage=has_last_stage,
        last_stage_by_resolution=has_last_stage * log_resolution,
        has_pooled_head=float(any(layer.kind == POOL for layer in blocks[-1].layers)),
    )


def compute_damage(block: BlockSpec | None, base_block: BlockSpec) -> float:
    """Return the damage, as `BlockFeatures` defines it. None stands for a removed block."""
    if block is None:
        return 1.0
    return (1 - block.hidden_width / base_block.hidden_width) ** 2


def _compute_receptive_field_growth(block: BlockSpec, input_stride: int) -> int:
    """Return the number of pixels that `block` adds to the side of the receptive field."""
    growth = 0
    stride = input_stride
    for layer in block.layers:
        growth += (layer.kernel_size - 1) * stride
        stride *= layer.stride
    return growth


def _describe_inner_block(
    block: BlockSpec | None, base_block: BlockSpec, *, stage: int, sensitivity: float
) -> BlockFeatures:
    damage = compute_damage(block, base_block)
    is_late = stage >= FIRST_LATE_STAGE
    features = BlockFeatures(probe_drop=sensitivity * damage)
    if base_block.skip and is_late:
        features = features._replace(late_residual_damage=damage)
    elif base_block.skip:
        features = features._replace(early_residual_damage=damage)
    elif is_late:
        features = features._replace(late_damage=damage)
    else:
        features = features._replace(early_damage=damage)
    if block is None:
        return features
    layers, base_layers = (
        [layer for layer in spec.layers if layer.kind != SQUEEZE_EXCITE]
        for spec in (block, base_block)
    )
    pairs = list(zip(layers, base_layers, strict=True))
    return features._replace(
        removed_gate=float(len(block.layers) < len(base_block.layers)),
        replaced_activation=float(any(new.activation != old.activation for new, old in pairs)),
        reduced_kernel=float(any(new.kernel_size != old.kernel_size for new, old in pairs)),
    )
