"""Statistics of a network's layers, from one forward and backward pass of noise."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor, nn

from optuna_probenas.estimators.probe_data import ProbeData
from optuna_probenas.estimators.tracing import (
    ForwardTrace,
    LayerCall,
    compute_gradients,
    trace_forward,
)
from optuna_probenas.utils.machine_lock import compute_lock

NOISE_BATCH_SIZE = 8
MAX_RANK_SAMPLES = 384  # Locations from which a layer's effective rank is estimated.
# Weight of all feature maps but the last in the backward pass. It only has to reveal which layers
# they depend on.
INTERMEDIATE_MAP_WEIGHT = 1e-3


@dataclass(frozen=True, kw_only=True)
class LayerStatistics:
    """Statistics of one convolution or linear layer.

    Attributes:
        resolution_level: Number of halvings of the side between its output and the last map.
        out_channels: Number of output channels.
        effective_rank: Number of independent features in its input.
        kernel_size: Side of its kernel, limited to the side of its input. 1 for a linear layer.
    """

    resolution_level: int
    out_channels: int
    effective_rank: float
    kernel_size: float


@dataclass(frozen=True, kw_only=True)
class NetworkStatistics:
    """Statistics of a whole network.

    Attributes:
        layers: The layers on whose weights at least one feature map depends.
        gradient_growth: Logarithm of the factor by which the variance of a gradient grows between
            the outputs and the input.
        log_location_count: Logarithm of the number of locations in the finest feature map.
        has_batch_norm: Whether there is a batch norm for at least half of the layers.
    """

    layers: list[LayerStatistics]
    gradient_growth: float
    log_location_count: float
    has_batch_norm: bool


def analyze_network(network: nn.Module, data: ProbeData) -> NetworkStatistics:
    """Pass a batch of noise forward and backward through `network`, and collect its statistics."""
    generator = data.create_generator("layers")
    noise = data.generate_noise(NOISE_BATCH_SIZE).requires_grad_()
    with compute_lock():
        trace = trace_forward(network, noise.clone())  # A module may modify its input in place.
    with compute_lock():
        input_gradient, connected_layers = _backpropagate(trace, noise, generator)
        ranks = [_compute_effective_rank(layer, generator) for layer in connected_layers]
    levels = _compute_resolution_levels(connected_layers, trace.feature_maps)
    layers = [
        LayerStatistics(
            resolution_level=level,
            out_channels=len(layer.weight),
            effective_rank=rank.item(),
            kernel_size=_compute_effective_kernel_size(layer),
        )
        for layer, level, rank in zip(connected_layers, levels, ranks, strict=True)
    ]
    return NetworkStatistics(
        layers=layers,
        gradient_growth=input_gradient.double().square().sum().log1p().item(),
        log_location_count=math.log(_count_locations(trace.feature_maps[0])),
        has_batch_norm=2 * trace.batch_norm_count >= max(1, len(trace.layers)),
    )


def compute_capacity(
    layers: Iterable[LayerStatistics], exponents: Sequence[float] = (0.5, 0.5, 0.5)
) -> float:
    """Sum the layers' sizes per resolution level, and average the logarithms of the sums.

    The square roots make two layers worth more than one with twice the weights. The average makes
    every stage a bottleneck: ten layers at one resolution do not compensate for none at another.

    Args:
        layers: Statistics of the layers. Without any, the capacity is 0.
        exponents: A layer's size is the product of its output channels, effective rank and kernel
            size, each raised to its exponent.
    """
    level_sizes: dict[int, float] = defaultdict(float)
    for layer in layers:
        factors = (layer.out_channels, layer.effective_rank, layer.kernel_size)
        level_sizes[layer.resolution_level] += math.prod(map(math.pow, factors, exponents))
    if not level_sizes:
        return 0.0
    return fmean(math.log(size) for size in level_sizes.values())


def _backpropagate(
    trace: ForwardTrace, noise: Tensor, generator: torch.Generator
) -> tuple[Tensor, list[LayerCall]]:
    """Return the gradient at the input, and the layers whose weights get a nonzero gradient."""
    projections = [_project_randomly(feature_map, generator) for feature_map in trace.feature_maps]
    output = projections[-1] + INTERMEDIATE_MAP_WEIGHT * sum(projections[:-1])
    weights = [layer.weight for layer in trace.layers]
    input_gradient, *weight_gradients = compute_gradients(output, [noise, *weights])
    connected_layers = [
        layer
        for layer, gradient in zip(trace.layers, weight_gradients, strict=True)
        if gradient.any()
    ]
    return input_gradient, connected_layers


def _project_randomly(feature_map: Tensor, generator: torch.Generator) -> Tensor:
    """Project a feature map onto a random direction, scaled to a variance of about one."""
    values = feature_map.detach()
    scale = (values - values.mean((0, 2, 3), keepdim=True)).norm() + 1e-4 * values.norm() + 1e-12
    direction = torch.randn(values.shape, generator=generator).to(values)
    return (feature_map * direction).sum() / scale


def _count_locations(tensor: Tensor, channel_axis: int = 1) -> float:
    """Count the spatial locations or tokens per image."""
    return tensor.numel() / tensor.shape[channel_axis] / NOISE_BATCH_SIZE


def _compute_effective_kernel_size(layer: LayerCall) -> float:
    """Compute the square root of the kernel's area, after limiting each side to the input's."""
    sides = map(min, layer.weight.shape[2:], layer.input.shape[2:])
    return math.sqrt(math.prod(sides))


def _compute_resolution_levels(layers: list[LayerCall], feature_maps: list[Tensor]) -> list[int]:
    """Count the halvings of the side between each layer's output and the last feature map."""

    def compute_level(tensor: Tensor, channel_axis: int = 1) -> int:
        area_ratio = _count_locations(tensor, channel_axis) / _count_locations(feature_maps[-1])
        return round(math.log(area_ratio, 4))

    # A layer on pooled features or across tokens has no resolution, so it gets the nearest level.
    convolution_outputs = [layer.output for layer in layers if layer.channel_axis == 1]
    max_level = max(compute_level(tensor) for tensor in [feature_maps[0], *convolution_outputs])
    levels = [compute_level(layer.output, layer.channel_axis) for layer in layers]
    return [max(0, min(max_level, level)) for level in levels]


def _compute_effective_rank(layer: LayerCall, generator: torch.Generator) -> Tensor:
    """Compute the participation ratio of the input's channel covariance, or 1 if it is zero."""
    samples = layer.input.detach().movedim(layer.channel_axis, -1).flatten(0, -2)
    if len(samples) > MAX_RANK_SAMPLES:
        samples = samples[torch.randperm(len(samples), generator=generator)[:MAX_RANK_SAMPLES]]
    centered = samples - samples.mean(0)
    norm = centered.norm()
    normalized = centered / norm
    # Both Gram matrices have the same nonzero eigenvalues, so the smaller one suffices.
    if normalized.shape[1] < len(normalized):
        gram = normalized.T @ normalized
    else:
        gram = normalized @ normalized.T
    is_constant = norm <= 1e-5 * samples.norm()
    return torch.where(is_constant, 1.0, 1 / gram.square().sum())
