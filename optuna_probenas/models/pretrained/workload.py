"""The workload of folded blocks, in which their latency and other costs are roughly linear."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optuna_probenas.models.layers.specs import DENSE, POOL, SQUEEZE_EXCITE, BlockSpec, LayerSpec
from optuna_probenas.runtime.constants import Shape

CACHED_BLOCK_COUNT = 2**14


class Workload(NamedTuple):
    """Counts of what a network computes and loads.

    Attributes:
        dense_macs: MACs of the dense convolutions.
        depthwise_macs: MACs of the depthwise convolutions, which are limited by memory.
        weights: Number of weights. Loading them dominates the time on small feature maps.
        convolutions: Number of convolutions.
        gates: Number of squeeze-and-excitation layers.
        swish_values: Number of outputs of swish and hard swish.
    """

    dense_macs: float = 0
    depthwise_macs: float = 0
    weights: float = 0
    convolutions: float = 0
    gates: float = 0
    swish_values: float = 0


def count_block_workloads(
    blocks: Sequence[BlockSpec], input_shape: Shape, *, class_count: int
) -> np.ndarray:
    """Count the workload of each block of a classifier. The last block includes the head.

    Returns:
        One column per field of `Workload`. Row `i` is for the block whose `source_index` is `i`,
        and is zero if that block was removed.
    """
    workloads = np.zeros((blocks[-1].source_index + 1, len(Workload._fields)))
    shape = (3, *input_shape)
    for block in blocks:
        workloads[block.source_index], shape = _count_workload(block.layers, shape)
    head_workload, _ = _count_workload((LayerSpec(DENSE, class_count),), (shape[0], 1, 1))
    workloads[-1] += head_workload
    return workloads


@functools.lru_cache(CACHED_BLOCK_COUNT)
def _count_workload(
    layers: tuple[LayerSpec, ...], input_shape: tuple[int, int, int]
) -> tuple[np.ndarray, tuple[int, int, int]]:
    """Return the workload of `layers` and their output shape, as (channels, height, width)."""
    channels, height, width = input_shape
    workloads = [Workload()]
    for layer in layers:
        if layer.kind == POOL:
            height = 1
            width = 1
        elif layer.kind == SQUEEZE_EXCITE:
            workloads.append(Workload(gates=1, weights=2 * channels * layer.width))
        else:
            height = math.ceil(height / layer.stride)
            width = math.ceil(width / layer.stride)
            weight_count = layer.compute_fan_in(channels) * layer.width
            macs = weight_count * height * width
            channels = layer.width
            workload = Workload(
                dense_macs=macs if layer.kind == DENSE else 0,
                depthwise_macs=0 if layer.kind == DENSE else macs,
                weights=weight_count,
                convolutions=1,
                swish_values=channels * height * width if "swish" in layer.activation else 0,
            )
            workloads.append(workload)
    return np.sum(workloads, axis=0), (channels, height, width)
