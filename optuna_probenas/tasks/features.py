"""Feature standardization, and the closed-form fit of a linear head."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from optuna_probenas.utils.ridge import solve_kernel_ridge_cv

STD_FLOOR = 0.3  # Relative to the mean standard deviation of all channels.
RIDGE_PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0)  # Per channel.


class StandardizedFeatures(NamedTuple):
    """Features of shape (samples, channels), and the per-channel statistics that scaled them."""

    values: Tensor
    mean: Tensor
    std: Tensor


def standardize_features(features: Tensor) -> StandardizedFeatures:
    """Center and scale each column of `features`, which has the shape (samples, channels).

    The standard deviation has a floor, because a channel that is nearly constant on these samples
    may vary on others.
    """
    mean = features.mean(0)
    centered = features - mean
    std = centered.square().mean(0).sqrt()
    std = std + STD_FLOOR * std.mean() + 1e-4
    return StandardizedFeatures(centered / std, mean, std)


@torch.no_grad()
def fit_linear_layer(layer: nn.Linear, features: Tensor, targets: Tensor) -> None:
    """Set the weight and bias of `layer` by ridge regression.

    Leave-one-out cross-validation selects the penalty. A head that overfits at initialization, as
    it does with many small classes, does not recover during training.

    Args:
        layer: The layer to overwrite.
        features: Its inputs, of shape (samples, in_features).
        targets: Its expected outputs, of shape (samples, out_features).
    """
    inputs, mean, std = standardize_features(features)
    channel_count = len(mean)
    kernel = inputs @ inputs.T + channel_count  # The constant term is an intercept.
    dual_coefficients = solve_kernel_ridge_cv(
        kernel,
        targets - targets.mean(0),
        penalties=[penalty * channel_count for penalty in RIDGE_PENALTIES],
    )
    weight = dual_coefficients.T @ inputs / std
    layer.weight.copy_(weight)
    layer.bias.copy_(targets.mean(0) - weight @ mean)
