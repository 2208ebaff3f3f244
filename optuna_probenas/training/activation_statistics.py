"""Per-channel activation statistics, and the data-dependent initialization that uses them."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from optuna_probenas.models.layers.folded import FoldedConv
from optuna_probenas.tasks.features import STD_FLOOR, standardize_features
from optuna_probenas.tasks.loss import AffineLayer

MAX_LOCATION_COUNT = 2048  # The approximate number of feature-map locations that are measured.


@dataclass(frozen=True, kw_only=True)
class ActivationStatistics:
    """The per-channel statistics of the input and the output of a layer that has a bias.

    Attributes:
        layer: The convolution or linear layer.
        input_mean: The mean of each input channel.
        input_std: The standard deviation of each input channel.
        output_std: The measured or the intended standard deviation of each output channel.
    """

    layer: AffineLayer
    input_mean: Tensor
    input_std: Tensor
    output_std: Tensor

    @classmethod
    def from_inputs(cls, layer: AffineLayer, inputs: Tensor, *, output_std: Tensor) -> Self:
        """Measure the input statistics of `layer` on `inputs`, of shape (samples, channels)."""
        _, mean, std = standardize_features(inputs)
        return cls(layer=layer, input_mean=mean, input_std=std, output_std=output_std)


def broadcast_over_inputs(layer: AffineLayer, values: Tensor) -> Tensor:
    """Reshape one value per input channel so that it broadcasts against the weight of `layer`."""
    is_depthwise = isinstance(layer, torch.nn.Conv2d) and layer.groups > 1
    if is_depthwise:
        return broadcast_over_outputs(layer, values)
    return values.view((1, -1, 1, 1)[: layer.weight.dim()])


def broadcast_over_outputs(layer: AffineLayer, values: Tensor) -> Tensor:
    """Reshape one value per output channel so that it broadcasts against the weight of `layer`."""
    return values.view((-1, 1, 1, 1)[: layer.weight.dim()])


@torch.no_grad()
def measure_convolutions(
    layers: Iterable[FoldedConv], run_forward: Callable[[], object]
) -> list[ActivationStatistics]:
    """Measure `layers` while `run_forward` runs. The results are in execution order."""
    statistics = []

    def measure_layer(layer: FoldedConv, inputs: Tensor) -> None:
        output_std = standardize_features(_subsample_locations(layer.convolve(inputs))).std
        input_rows = _subsample_locations(inputs)
        statistics.append(
            ActivationStatistics.from_inputs(layer, input_rows, output_std=output_std)
        )

    with _observe_inputs(layers, measure_layer):
        run_forward()
    return statistics


@torch.no_grad()
def standardize_convolutions(
    output_stds: Mapping[FoldedConv, float], run_forward: Callable[[], object]
) -> None:
    """Rescale new layers to weight all input channels equally, and to have centered outputs.

    Args:
        output_stds: The layers, each with the standard deviation that its outputs get.
        run_forward: Runs a batch through the layers.
    """

    def rescale_layer(layer: FoldedConv, inputs: Tensor) -> None:
        input_std = standardize_features(_subsample_locations(inputs)).std
        layer.weight.div_(broadcast_over_inputs(layer, input_std))
        _, mean, std = standardize_features(_subsample_locations(layer.convolve(inputs)))
        gain = output_stds[layer] * (1 + STD_FLOOR) / std
        layer.weight.mul_(broadcast_over_outputs(layer, gain))
        layer.get_parameter("bias").sub_(mean).mul_(gain)

    with _observe_inputs(output_stds, rescale_layer):
        run_forward()


@contextlib.contextmanager
def _observe_inputs(
    layers: Iterable[FoldedConv], callback: Callable[[FoldedConv, Tensor], None]
) -> Iterator[None]:
    """Call `callback` with each layer and its input, before that layer runs."""
    with contextlib.ExitStack() as hooks:
        for layer in layers:
            hook = layer.register_forward_pre_hook(lambda module, args: callback(module, *args))
            hooks.callback(hook.remove)
        yield


def _subsample_locations(feature_map: Tensor) -> Tensor:
    """Return evenly spaced locations of `feature_map`, with shape (locations, channels)."""
    rows = feature_map.permute(0, 2, 3, 1).flatten(0, 2)
    odd_step = len(rows) // MAX_LOCATION_COUNT | 1  # An even step could hit only some columns.
    return rows[::odd_step]
