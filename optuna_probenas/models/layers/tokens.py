"""Layers of the token-based families. Tokens have the shape (B, h, w, C)."""

import math
from typing import override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optuna_probenas.models.cost import Cost
from optuna_probenas.runtime.constants import Shape


class PreNormResidual(nn.Module):
    """Computes `tokens + mixer(LayerNorm(tokens))` on tokens of `width` channels."""

    def __init__(self, width: int, mixer: nn.Module) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mixer = mixer

    @override
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.mixer(self.norm(tokens))

    def initialize_as_pass_through(self) -> None:
        """Zero the mixer's last linear layer, so that the block is the identity."""
        *_, last_layer = (layer for layer in self.mixer.modules() if isinstance(layer, nn.Linear))
        for parameter in last_layer.parameters():
            nn.init.zeros_(parameter)


def build_channel_mlp(width: int, expansion: float) -> nn.Module:
    """Build a two-layer MLP over the channels, with `expansion` times as many hidden units."""
    hidden_width = int(width * expansion)
    return nn.Sequential(nn.Linear(width, hidden_width), nn.GELU(), nn.Linear(hidden_width, width))


def estimate_mlp_block_cost(width: int, expansion: float, token_count: int) -> Cost:
    """Return the cost of a `PreNormResidual` around `build_channel_mlp(width, expansion)`."""
    hidden_width = int(width * expansion)
    cost = Cost()
    cost.add_norm(width)
    cost.add_linear(width, hidden_width, locations=token_count)
    cost.add_linear(hidden_width, width, locations=token_count)
    return cost


class PatchEmbedding(nn.Module):
    """Projects image patches to tokens, and adds a learned position embedding.

    Args:
        projection: Maps images to a feature map with one location per patch.
        width: Number of channels of a token.
        grid_shape: Rows and columns of the position embedding, which is resized for other inputs.
        side_multiple: The sides of the input are padded to a multiple of this.
    """

    def __init__(
        self, projection: nn.Module, *, width: int, grid_shape: Shape, side_multiple: int
    ) -> None:
        super().__init__()
        self.side_multiple = side_multiple
        self.projection = projection
        self.positions = nn.Parameter(_create_sinusoidal_embedding(width, grid_shape))

    @override
    def forward(self, images: Tensor) -> Tensor:
        height, width = get_spatial_shape(images, 2)
        bottom_padding = -height % self.side_multiple
        right_padding = -width % self.side_multiple
        if bottom_padding or right_padding:
            images = F.pad(images, (0, right_padding, 0, bottom_padding))
        patches = self.projection(images)
        positions = resize_last_axes(self.positions, get_spatial_shape(patches, 2))
        return to_tokens(patches + positions)


def _create_sinusoidal_embedding(width: int, grid_shape: Shape) -> Tensor:
    """Create a low-frequency (width, h, w) embedding that is consistent across grid sizes."""
    centers = [(torch.arange(side) + 0.5) / side for side in grid_shape]
    rows, columns = torch.meshgrid(*centers, indexing="ij")
    channel = torch.arange(width)[:, None, None]
    coordinate = torch.where(channel % 2 == 0, rows, columns)
    frequency = math.pi * (1 + channel // 2 % 4)
    phase = channel // 8
    return 0.2 * torch.cos(frequency * coordinate + phase)


def resize_last_axes(x: Tensor, shape: Shape) -> Tensor:
    """Resize the last two axes of `x` to `shape` by area interpolation."""
    input_shape = get_spatial_shape(x, x.dim() - 2)
    if input_shape == shape:
        return x
    # Two small matrix products are many times faster than adaptive pooling of `x`.
    row_weights = _create_pooling_matrix(x, input_shape[0], shape[0])
    column_weights = _create_pooling_matrix(x, input_shape[1], shape[1])
    return row_weights.t() @ (x @ column_weights)


def resize_first_axes(x: Tensor, shape: Shape) -> Tensor:
    """Resize the first two of the three axes of `x` to `shape` by area interpolation.

    Transposing `x` for `resize_last_axes` would cost more than the resizing.
    """
    height, width = get_spatial_shape(x, 0)
    rows = _create_pooling_matrix(x, height, shape[0]).t() @ x.flatten(1)
    return _create_pooling_matrix(x, width, shape[1]).t() @ rows.unflatten(1, (width, -1))


def _create_pooling_matrix(x: Tensor, input_size: int, output_size: int) -> Tensor:
    """Create the (input_size, output_size) matrix of average pooling, on the device of `x`."""
    identity = torch.eye(input_size, dtype=x.dtype, device=x.device)
    return F.adaptive_avg_pool1d(identity, output_size)


def get_spatial_shape(tensor: Tensor, first_axis: int) -> Shape:
    """Return the sizes of `first_axis` and the next axis.

    They are Python integers, so that an exported graph has constants instead of shape arithmetic.
    """
    return int(tensor.shape[first_axis]), int(tensor.shape[first_axis + 1])


def to_tokens(feature_map: Tensor) -> Tensor:
    """Permute a (B, C, h, w) feature map to (B, h, w, C) tokens."""
    return feature_map.permute(0, 2, 3, 1)


def to_feature_map(tokens: Tensor) -> Tensor:
    """Permute (B, h, w, C) tokens to a (B, C, h, w) feature map."""
    return tokens.permute(0, 3, 1, 2)
