"""Multi-head self-attention, either global or within non-overlapping windows."""

import math
from dataclasses import dataclass
from typing import Self, override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optuna_probenas.models.layers.tokens import get_spatial_shape
from optuna_probenas.runtime.constants import Shape

MAX_WINDOW_SIZE = 7


@dataclass(frozen=True, kw_only=True)
class WindowPartition:
    """A partition of a token grid into equal windows, padded at the bottom and on the right.

    Attributes:
        grid_shape: Rows and columns of tokens.
        rows: Number of rows of windows.
        columns: Number of columns of windows.
        window_height: Rows of tokens in a window.
        window_width: Columns of tokens in a window.
    """

    grid_shape: Shape
    rows: int
    columns: int
    window_height: int
    window_width: int

    @classmethod
    def from_grid(cls, grid_shape: Shape, *, windowed: bool) -> Self:
        """Use the fewest windows of at most `MAX_WINDOW_SIZE`, or one window if not `windowed`."""
        height, width = grid_shape
        rows = math.ceil(height / MAX_WINDOW_SIZE) if windowed else 1
        columns = math.ceil(width / MAX_WINDOW_SIZE) if windowed else 1
        return cls(
            grid_shape=grid_shape,
            rows=rows,
            columns=columns,
            window_height=math.ceil(height / rows),
            window_width=math.ceil(width / columns),
        )

    @property
    def window_count(self) -> int:
        """The number of windows."""
        return self.rows * self.columns

    @property
    def window_area(self) -> int:
        """The number of tokens in a window, including padding."""
        return self.window_height * self.window_width

    @property
    def padded_shape(self) -> Shape:
        """The rows and columns of tokens, including padding."""
        return self.rows * self.window_height, self.columns * self.window_width

    @property
    def is_padded(self) -> bool:
        """Whether the windows extend beyond the grid."""
        return self.padded_shape != self.grid_shape

    def split(self, tokens: Tensor, channels: int) -> Tensor:
        """Pad (B, h, w, channels) tokens, and order them by window for the caller to reshape."""
        if self.is_padded:
            height, width = self.grid_shape
            padded_height, padded_width = self.padded_shape
            tokens = F.pad(tokens, (0, 0, 0, padded_width - width, 0, padded_height - height))
        if self.window_count == 1:
            return tokens
        shape = (-1, self.rows, self.window_height, self.columns, self.window_width, channels)
        return tokens.reshape(shape).transpose(2, 3)

    def merge(self, windows: Tensor, channels: int) -> Tensor:
        """Invert `split`, and return (B, h, w, channels) tokens."""
        if self.window_count > 1:
            shape = (-1, self.rows, self.columns, self.window_height, self.window_width, channels)
            windows = windows.reshape(shape).transpose(2, 3)
        tokens = windows.reshape(-1, *self.padded_shape, channels)
        if not self.is_padded:
            return tokens
        height, width = self.grid_shape
        return tokens[:, :height, :width]


class Attention(nn.Module):
    """Multi-head self-attention on (B, h, w, C) tokens.

    Args:
        width: Number of channels of a token.
        n_heads: Number of heads.
        head_dim: Number of channels of one head, which is independent of `width`.
        windowed: Whether each token attends only to its window. Windows are not shifted.
    """

    def __init__(self, width: int, *, n_heads: int, head_dim: int, windowed: bool) -> None:
        super().__init__()
        self.n_heads = n_heads
        self.head_dim = head_dim
        self.windowed = windowed
        self.qkv = nn.Linear(width, 3 * n_heads * head_dim)
        self.out = nn.Linear(n_heads * head_dim, width)

    @override
    def forward(self, tokens: Tensor) -> Tensor:
        partition = WindowPartition.from_grid(get_spatial_shape(tokens, 1), windowed=self.windowed)
        inner_width = self.n_heads * self.head_dim
        qkv = partition.split(self.qkv(tokens), 3 * inner_width)
        qkv = qkv.reshape(-1, partition.window_area, 3 * self.n_heads, self.head_dim)
        key_mask = None
        if partition.is_padded:
            padded_ones = partition.split(torch.ones_like(tokens[..., :1]), 1)
            key_mask = padded_ones.reshape(-1, 1, 1, partition.window_area) > 0
        query, key, value = qkv.transpose(1, 2).split(self.n_heads, 1)
        windows = F.scaled_dot_product_attention(query, key, value, key_mask).transpose(1, 2)
        return self.out(partition.merge(windows, inner_width))
