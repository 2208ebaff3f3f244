"""Reproducible weight initialization."""

import contextlib
import math
import threading
from collections.abc import Iterator

import torch
from torch import Tensor, nn

WEIGHT_LAYERS = (nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d, nn.Linear)

# Module constructors on all threads draw from PyTorch's one default generator.
_DEFAULT_GENERATOR_LOCK = threading.RLock()


@contextlib.contextmanager
def seeded_construction(seed: int | None) -> Iterator[None]:
    """Seed the modules that are constructed in this context, then restore the random state.

    Args:
        seed: The seed of their weights. With None, they draw from the caller's random state.
    """
    if seed is None:
        yield
        return
    with _DEFAULT_GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@torch.no_grad()
def initialize_weights(module: nn.Module, gain: float = 1.0) -> None:
    """Reinitialize every layer of `module` in place.

    Convolutions, linear layers and attention projections get uniform weights of variance
    `gain ** 2 / fan_in` and zero biases. Other leaf modules get their default initialization.
    """
    for layer in module.modules():
        if isinstance(layer, WEIGHT_LAYERS):
            _initialize_uniform(layer.weight, layer.bias, gain)
        elif isinstance(layer, nn.MultiheadAttention) and layer.in_proj_weight is not None:
            _initialize_uniform(layer.in_proj_weight, layer.in_proj_bias, gain)
        elif hasattr(layer, "reset_parameters") and next(layer.children(), None) is None:
            layer.reset_parameters()  # type: ignore[operator]


def _initialize_uniform(weight: Tensor, bias: Tensor | None, gain: float) -> None:
    fan_in = weight[0].numel()
    bound = gain * math.sqrt(3 / fan_in)
    # Sampling into a new tensor makes the values independent of the weight's device and layout.
    weight.copy_(torch.empty(weight.shape).uniform_(-bound, bound))
    if bias is not None:
        bias.zero_()
