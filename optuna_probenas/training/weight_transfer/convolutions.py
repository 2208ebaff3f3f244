"""Set the weights of a convolution in closed form. Call these functions without gradients."""

import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.models.layers.folded import FoldedConv
from optuna_probenas.training.weight_transfer.activations import (
    ChannelStatistics,
    compute_channel_statistics,
)
from optuna_probenas.utils.ridge import solve_ridge

# A channel's penalty is proportional to its variance, and grows with the channels per sample.
RIDGE_PENALTY = 0.3
MIN_RIDGE_PENALTY = 1e-3
MEAN_VARIANCE_WEIGHT = 0.1  # Regularizes channels that hardly vary on the calibration images.
MAX_RESCALING_FACTOR = 2.0


def fit_pointwise_conv(conv: FoldedConv, inputs: Tensor, targets: Tensor) -> None:
    """Fit a 1x1 convolution by ridge regression that shrinks towards its current weights.

    Args:
        conv: The convolution, whose weight and bias are overwritten.
        inputs: Shape (samples, input channels).
        targets: The outputs to reproduce before the activation, of shape (samples, channels).
    """
    sample_count, channel_count = inputs.shape
    weight = conv.weight.flatten(1)
    input_mean = inputs.mean(0)
    target_mean = targets.mean(0)
    centered = inputs - input_mean
    gram = centered.T @ centered
    variances = gram.diagonal()
    penalty_scale = RIDGE_PENALTY * channel_count / sample_count + MIN_RIDGE_PENALTY
    penalties = penalty_scale * (variances + MEAN_VARIANCE_WEIGHT * variances.mean())
    moments = centered.T @ (targets - target_mean - centered @ weight.T)
    weight = weight + solve_ridge(gram, moments, penalty=penalties, jitter=1e-6).T
    conv.weight.copy_(weight[:, :, None, None])
    conv.bias.copy_(target_mean - weight @ input_mean)


def match_output_statistics(conv: FoldedConv, inputs: Tensor, target: ChannelStatistics) -> None:
    """Rescale and shift `conv` so that its output on `inputs` has the statistics of `target`.

    The statistics are those before the activation. No channel is scaled up or down by more than
    `MAX_RESCALING_FACTOR`.
    """
    current = compute_channel_statistics(conv.convolve(inputs))
    gain = (target.std / current.std).clamp(1 / MAX_RESCALING_FACTOR, MAX_RESCALING_FACTOR)
    conv.weight.mul_(gain[:, None, None, None])
    conv.bias.sub_(current.mean).mul_(gain).add_(target.mean)


def resize_kernels(kernels: Tensor, kernel_size: int) -> Tensor:
    """Resize square kernels about their center, preserving each kernel's sum.

    A larger kernel is padded with zeros. In a smaller one, each removed tap is added to the nearest
    remaining tap.
    """
    original_size = kernels.shape[-1]
    if kernel_size == original_size:
        return kernels
    offset = (original_size - kernel_size) // 2
    tap_indices = (torch.arange(original_size) - offset).clamp(0, kernel_size - 1)
    tap_mapping = F.one_hot(tap_indices, kernel_size).float()
    return tap_mapping.T @ kernels @ tap_mapping
