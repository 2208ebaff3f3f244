"""Adam for networks without normalization layers, whose channel scales differ a thousandfold.

It updates each layer as if its inputs were standardized and its outputs scaled. This is the
conditioning that batch norm provides, but it adds no pass over the feature maps.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast, override

import torch
from torch import Tensor

from optuna_probenas.training.activation_statistics import (
    ActivationStatistics,
    broadcast_over_inputs,
    broadcast_over_outputs,
)
from optuna_probenas.training.optimizers import ADAM_BETAS

BIAS_STEP_SIZE = 0.3  # Relative to the standard deviation of the output channel.


@dataclass(frozen=True, kw_only=True)
class _LayerViews:
    """The parameters of one layer, and its views into the optimizer's flat tensors."""

    statistics: ActivationStatistics
    weight: Tensor
    bias: Tensor
    input_mean: Tensor
    weight_gradient: Tensor
    bias_gradient: Tensor
    weight_update: Tensor
    bias_update: Tensor


class PreconditionedAdam(torch.optim.Adam):
    """Adam in standardized coordinates.

    Its only parameter is the next update of all layers, as one flat tensor.

    Args:
        layers: The layers to train, with their activation statistics.
        clip_gradients: Whether to clip the preconditioned gradient to a norm of one.
    """

    def __init__(
        self, layers: Sequence[ActivationStatistics], *, clip_gradients: bool = False
    ) -> None:
        step_sizes = [sizes for layer in layers for sizes in _compute_step_sizes(layer)]
        self._clip_gradients = clip_gradients
        self._step_sizes = torch.cat([sizes.flatten() for sizes in step_sizes])
        self._update = torch.zeros_like(self._step_sizes)
        self._gradient = torch.zeros_like(self._step_sizes)
        self._update.grad = self._gradient

        # Weights and biases alternate in these lists.
        updates = _split_like(self._update, step_sizes)
        gradients = _split_like(self._gradient, step_sizes)
        self._layers = [
            _LayerViews(
                statistics=statistics,
                weight=statistics.layer.weight,
                bias=statistics.layer.get_parameter("bias"),
                input_mean=broadcast_over_inputs(statistics.layer, statistics.input_mean),
                weight_gradient=gradients[2 * index],
                bias_gradient=gradients[2 * index + 1],
                weight_update=updates[2 * index],
                bias_update=updates[2 * index + 1],
            )
            for index, statistics in enumerate(layers)
        ]
        group = {"params": [self._update], "lr_scale": 1.0}
        super().__init__([group], betas=ADAM_BETAS, eps=1e-12, fused=True)

    @override
    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        self._gather_gradients()
        if self._clip_gradients:
            # `_update` is free at this point, and serves as a buffer.
            scaled_gradient = torch.mul(self._gradient, self._step_sizes, out=self._update)
            self._gradient /= scaled_gradient.norm().clamp(min=1)
        self._update.zero_()
        super().step()
        self._update.mul_(self._step_sizes)
        self._apply_updates()

    @override
    def zero_grad(self, set_to_none: bool = True) -> None:
        for layer in self._layers:
            layer.weight.grad = None
            layer.bias.grad = None

    def _gather_gradients(self) -> None:
        """Fill the flat gradient with the gradients that centered inputs would have produced."""
        for layer in self._layers:
            layer.bias_gradient.copy_(cast(Tensor, layer.bias.grad))
            torch.addcmul(
                cast(Tensor, layer.weight.grad),
                broadcast_over_outputs(layer.statistics.layer, layer.bias_gradient),
                layer.input_mean,
                value=-1,
                out=layer.weight_gradient,
            )

    def _apply_updates(self) -> None:
        """Update the layers. The bias cancels the shift that the input mean would cause."""
        for layer in self._layers:
            layer.weight.add_(layer.weight_update)
            output_shift = layer.weight_update.mul_(layer.input_mean).flatten(1).sum(1)
            layer.bias.add_(layer.bias_update).sub_(output_shift)


def _compute_step_sizes(statistics: ActivationStatistics) -> tuple[Tensor, Tensor]:
    """Return the step size of each element of a layer's weight, and of its bias."""
    layer = statistics.layer
    output_std = broadcast_over_outputs(layer, statistics.output_std)
    input_std = broadcast_over_inputs(layer, statistics.input_std)
    fan_in = layer.weight[0].numel()
    weight_step_sizes = (output_std / input_std).expand_as(layer.weight) / math.sqrt(fan_in)
    return weight_step_sizes, BIAS_STEP_SIZE * statistics.output_std


def _split_like(flat: Tensor, templates: Sequence[Tensor]) -> list[Tensor]:
    """Split `flat` into views with the shapes of `templates`."""
    chunks = flat.split([template.numel() for template in templates])
    return [chunk.view(template.shape) for chunk, template in zip(chunks, templates, strict=True)]
