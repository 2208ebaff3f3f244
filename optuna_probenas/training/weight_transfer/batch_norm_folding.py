"""Convert weights between a CNN and its folded form, in which it is fine-tuned."""

import contextlib
import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from optuna_probenas.models.cnn.network import CNN
from optuna_probenas.models.layers.folded import FoldedBackbone, FoldedConv, fold_batch_norm
from optuna_probenas.training.weight_transfer.activations import compute_channel_statistics


@torch.no_grad()
def fold_cnn(network: CNN, folded: FoldedBackbone) -> None:
    """Set the weights of `folded` so that it computes the same function as `network`."""
    for folded_conv, conv, norm in _match_layers(folded, network):
        folded_conv.weight.copy_(conv.weight)
        folded_conv.bias.zero_()
        fold_batch_norm(norm, folded_conv.weight, folded_conv.bias)


@torch.no_grad()
def unfold_cnn(folded: FoldedBackbone, network: CNN, images: Tensor) -> None:
    """Set the weights of `network` so that it computes the same function as `folded`.

    Args:
        folded: The source of the weights.
        network: The CNN to overwrite.
        images: A normalized batch. The batch norms get its statistics, so that the network's
            outputs change little in training mode.
    """
    with contextlib.ExitStack() as hooks:
        for folded_conv, conv, norm in _match_layers(folded, network):
            hook = functools.partial(_unfold_conv, conv=conv, norm=norm)
            hooks.enter_context(folded_conv.register_forward_pre_hook(hook))
        folded(images)


def _unfold_conv(
    folded_conv: FoldedConv, args: tuple[Tensor], *, conv: nn.Conv2d, norm: nn.BatchNorm2d
) -> None:
    """Split `folded_conv` into `conv` and `norm`, with the statistics of the input in `args`."""
    mean, std = compute_channel_statistics(folded_conv.convolve(args[0]))
    conv.weight.copy_(folded_conv.weight)
    norm.running_mean = mean - folded_conv.bias
    norm.running_var = std.square()
    norm.weight.copy_((norm.running_var + norm.eps).sqrt())
    norm.bias.copy_(mean)


def _match_layers(
    folded: FoldedBackbone, network: CNN
) -> Iterator[tuple[FoldedConv, nn.Conv2d, nn.BatchNorm2d]]:
    """Pair each folded convolution with the convolution and the batch norm that it replaces."""
    folded_convs = [module for module in folded.modules() if isinstance(module, FoldedConv)]
    convs = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    return zip(folded_convs, convs, norms, strict=True)
