"""Building blocks that the networks of several public benchmarks share."""

from typing import override

import torch.nn.functional as F
from torch import Tensor, nn


class Backbone(nn.Module):
    """A network without its final linear layer.

    Attributes:
        feature_width: Number of input features of that layer.
    """

    feature_width: int


def create_conv_bn(
    in_channels: int, out_channels: int, kernel_size: int, *, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    """Create a padded convolution followed by batch normalization."""
    convolution = nn.Conv2d(
        in_channels,
        out_channels,
        kernel_size,
        stride=stride,
        padding=kernel_size // 2,
        groups=groups,
        bias=False,
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


class InvertedResidual(nn.Module):
    """The block of MobileNetV2. It has a skip connection if `stride` is 1."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        kernel_size: int = 3,
        stride: int = 1,
    ) -> None:
        super().__init__()
        self.has_skip = stride == 1
        self.body = nn.Sequential(
            create_conv_bn(in_channels, hidden_channels, 1),
            nn.ReLU(inplace=True),
            create_conv_bn(
                hidden_channels, hidden_channels, kernel_size, stride=stride, groups=hidden_channels
            ),
            nn.ReLU(inplace=True),
            create_conv_bn(hidden_channels, out_channels, 1),
        )

    @override
    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.has_skip else self.body(x)


class TransformerBlock(nn.Module):
    """A pre-norm Transformer encoder block for (batch, tokens, width) inputs.

    Args:
        width: The embedding dimension.
        n_heads: Number of attention heads.
        mlp_ratio: Hidden width of the MLP, relative to `width`.
        attention_width: Total dimension of all heads.
    """

    def __init__(self, width: int, *, n_heads: int, mlp_ratio: float, attention_width: int) -> None:
        super().__init__()
        hidden_width = int(mlp_ratio * width)
        self.n_heads = n_heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * attention_width)
        self.projection = nn.Linear(attention_width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, hidden_width),
            nn.GELU(),
            nn.Linear(hidden_width, width),
        )

    @override
    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(2, (3, self.n_heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)
