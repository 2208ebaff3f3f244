"""Optimizers with a per-tensor learning rate.

Each parameter group has an `lr_scale`. For a weight it is proportional to the weight's initial
size, so one learning rate suits every model family.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from optuna_probenas.tasks.loss import AffineLayer
from optuna_probenas.training.muon import Muon

ADAM_BETAS = (0.9, 0.99)
MAX_FILTER_CHANNELS = 3  # A weight with so few input channels is a stem or a depthwise filter.
FILTER_LR_SCALE = 3.0
VECTOR_LR_SCALE = 0.5  # For biases, norms and all other parameters outside weight layers.
GROUP_NORM_LR_SCALE = 1 / 3  # At the full rate, deep networks with group norm stay at chance level.
MAX_FULL_RATE_HEAD_WIDTH = 64  # A wider head has a lower rate, because its weights' updates add up.
PRETRAINED_LR_SCALE = 0.3
PRETRAINED_VECTOR_SIZE = 0.05  # Takes the place of the size of a pretrained bias or norm.


def create_optimizers(
    body: nn.Module, heads: Sequence[AffineLayer], *, weight_decay: float
) -> list[torch.optim.Optimizer]:
    """Create the optimizers for training from random weights.

    Muon updates the matrices that mix channels, and AdamW all other parameters.

    Args:
        body: The backbone, together with the neck if there is one.
        heads: The layers that read the last feature map.
        weight_decay: The decay of the weights. Norms and biases have none.
    """
    has_group_norm = any(isinstance(module, nn.GroupNorm) for module in body.modules())
    model_lr_scale = GROUP_NORM_LR_SCALE if has_group_norm else 1

    def create_group(
        parameters: list[Tensor], lr_scale: float, decay: float = weight_decay
    ) -> dict[str, Any]:
        # Both optimizers multiply the decay by the group's learning rate, which this undoes.
        return {
            "params": parameters,
            "lr_scale": model_lr_scale * lr_scale,
            "weight_decay": decay / lr_scale,
        }

    layers = [module for module in body.modules() if isinstance(module, nn.Conv2d | nn.Linear)]
    weights = dict.fromkeys(layer.weight for layer in layers)  # An ordered set: layers may share.
    muon_groups = []
    adam_groups = []
    for weight in weights:
        if weight.shape[1] > MAX_FILTER_CHANNELS:
            muon_groups.append(create_group([weight], _measure_weight(weight)))
        else:
            adam_groups.append(create_group([weight], FILTER_LR_SCALE * _measure_weight(weight)))

    head_lr_scale = min(1.0, MAX_FULL_RATE_HEAD_WIDTH / heads[0].weight.shape[1])
    adam_groups.append(create_group([head.weight for head in heads], head_lr_scale))
    vectors: list[Tensor] = [head.get_parameter("bias") for head in heads]
    vectors += [parameter for parameter in body.parameters() if parameter not in weights]
    adam_groups.append(create_group(vectors, VECTOR_LR_SCALE, decay=0))

    adam = torch.optim.AdamW(adam_groups, betas=ADAM_BETAS, fused=True)
    return [adam, Muon(muon_groups)] if muon_groups else [adam]


def create_pretrained_optimizer(parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
    """Create the optimizer for fine-tuning the `parameters` of layers that have normalization."""
    groups = []
    for parameter in parameters:
        size = _measure_weight(parameter) if parameter.dim() > 1 else PRETRAINED_VECTOR_SIZE
        groups.append({"params": [parameter], "lr_scale": PRETRAINED_LR_SCALE * size})
    return torch.optim.Adam(groups, betas=ADAM_BETAS, fused=True)


def step_optimizers(optimizers: Sequence[torch.optim.Optimizer], learning_rate: float) -> None:
    """Apply the gradients at `learning_rate` times each group's `lr_scale`, then clear them."""
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = learning_rate * group["lr_scale"]
        optimizer.step()
        optimizer.zero_grad()


def _measure_weight(weight: Tensor) -> float:
    """Return the root mean square of `weight`, with a floor for zero-initialized weights."""
    fan_in = weight[0].numel()
    return max(weight.square().mean().sqrt().item(), 0.5 / math.sqrt(fan_in))
