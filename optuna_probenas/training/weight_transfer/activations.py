"""Sample the locations of a feature map, and compute statistics of its channels."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

MAX_LOCATION_COUNT = 2048


class ChannelStatistics(NamedTuple):
    """The mean and the standard deviation of each channel of a feature map."""

    mean: Tensor
    std: Tensor

    def select_channels(self, channels: Tensor | slice) -> ChannelStatistics:
        """Return the statistics of a subset of the channels."""
        return ChannelStatistics(mean=self.mean[channels], std=self.std[channels])


def sample_locations(feature_map: Tensor, max_count: int = MAX_LOCATION_COUNT) -> Tensor:
    """Sample the feature vectors at up to `max_count` locations of an (N, C, H, W) feature map.

    The locations depend only on N, H and W, so the samples of two networks are aligned.

    Returns:
        A tensor of shape (locations, C).
    """
    features = feature_map.permute(0, 2, 3, 1).flatten(0, 2)
    if len(features) <= max_count:
        return features
    generator = torch.Generator().manual_seed(0)
    return features[torch.randint(len(features), (max_count,), generator=generator)]


def compute_channel_statistics(feature_map: Tensor) -> ChannelStatistics:
    """Estimate each channel's mean and standard deviation, which is strictly positive."""
    features = sample_locations(feature_map)
    mean = features.mean(0)
    std = (features - mean).square().mean(0).sqrt() + 1e-6
    return ChannelStatistics(mean=mean, std=std)
