"""The token mixers of a Mamba network. Both map (B, h, w, C) tokens to the same shape."""

import math
from typing import override

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from optuna_probenas.models.layers.tokens import (
    get_spatial_shape,
    resize_first_axes,
    resize_last_axes,
    to_feature_map,
    to_tokens,
)
from optuna_probenas.ops.scan.functional import directional_scan
from optuna_probenas.runtime.constants import Shape

# The initial step sizes are spaced logarithmically over this range, across the channels.
MIN_INITIAL_STEP = 1e-3
MAX_INITIAL_STEP = 1e-1
LOCAL_KERNEL_SIZE = 3


def compute_step_rank(width: int) -> int:
    """Return the rank of the step size's projection, Mamba's `dt_rank`, for `width` channels."""
    return math.ceil(width / 16)


class ScanMixer(nn.Module):
    """VMamba's gated block: a depthwise convolution and a multi-directional selective scan.

    Args:
        width: Number of channels of a token.
        expansion: Ratio of the inner channels to `width`.
        state_dim: State size of the scan.
        n_directions: 2 to scan the rows both ways, or 4 to scan the columns too.
    """

    def __init__(self, width: int, *, expansion: float, state_dim: int, n_directions: int) -> None:
        super().__init__()
        inner_width = int(width * expansion)
        step_rank = compute_step_rank(width)
        self.inner_width = inner_width
        self.step_rank = step_rank
        self.n_directions = n_directions
        # Per direction, `select` predicts the low-rank step size, B and C.
        self.selection_sizes = [step_rank, state_dim, state_dim]

        self.expand = nn.Linear(width, inner_width, bias=False)
        self.gate = nn.Linear(width, inner_width, bias=False)
        self.local = nn.Conv2d(
            inner_width,
            inner_width,
            LOCAL_KERNEL_SIZE,
            padding=LOCAL_KERNEL_SIZE // 2,
            groups=inner_width,
        )
        self.select = nn.Linear(inner_width, n_directions * sum(self.selection_sizes), bias=False)
        self.step_weight = nn.Parameter(torch.empty(n_directions, step_rank, inner_width))
        nn.init.uniform_(self.step_weight, -(step_rank**-0.5), step_rank**-0.5)
        steps = torch.logspace(
            math.log10(MIN_INITIAL_STEP), math.log10(MAX_INITIAL_STEP), inner_width
        )
        inverse_softplus = steps.expm1().log()
        self.step_bias = nn.Parameter(inverse_softplus.repeat(n_directions, 1))
        rates = torch.arange(1.0, state_dim + 1)[:, None]
        self.log_rates = nn.Parameter(rates.log().repeat(n_directions, 1, inner_width))
        self.skip = nn.Parameter(torch.ones(inner_width))
        self.norm = nn.LayerNorm(inner_width)
        self.out = nn.Linear(inner_width, width, bias=False)

    @override
    def forward(self, tokens: Tensor) -> Tensor:
        height, width = get_spatial_shape(tokens, 1)
        length = height * width
        u = to_tokens(self.local(to_feature_map(self.expand(tokens))))
        u = F.silu(u).reshape(-1, length, self.inner_width)
        selection = self.select(u).reshape(-1, length, self.n_directions, sum(self.selection_sizes))
        low_rank_steps, B, C = selection.split(self.selection_sizes, 3)
        delta = self._compute_steps(low_rank_steps, length)
        A = -self.log_rates.exp()
        y = directional_scan(u, delta, A, B, C, self._get_scan_orders(height, width))
        y = self.norm(y + u * self.skip).reshape(-1, height, width, self.inner_width)
        return self.out(y * F.silu(self.gate(tokens)))

    def _compute_steps(self, low_rank_steps: Tensor, length: int) -> Tensor:
        """Project (B, length, directions, rank) to step sizes, (B, length, directions, inner)."""
        # One block-diagonal product for all directions gives the layout that the scan reads.
        total_rank = self.n_directions * self.step_rank
        identity = torch.eye(
            self.n_directions, dtype=low_rank_steps.dtype, device=low_rank_steps.device
        )
        block_mask = identity[:, None, :, None]
        weight = (self.step_weight.unsqueeze(2) * block_mask).reshape(total_rank, -1)
        steps = F.linear(
            low_rank_steps.reshape(-1, length, total_rank), weight.t(), self.step_bias.flatten()
        )
        return F.softplus(steps).reshape(-1, length, self.n_directions, self.inner_width)

    def _get_scan_orders(self, height: int, width: int) -> NDArray[np.int64]:
        """Return the (directions, length) token indices in the order of each scan."""
        indices = np.arange(height * width).reshape(height, width)
        row_major = indices.ravel()
        column_major = indices.T.ravel()
        orders = [row_major, row_major[::-1], column_major, column_major[::-1]]
        return np.stack(orders[: self.n_directions])


class TokenMLP(nn.Module):
    """MLP-Mixer's token-mixing MLP.

    Args:
        grid_shape: Rows and columns of tokens. The weights are resized for other grids.
        hidden_width: Number of hidden units.

    Attributes:
        collect: The first linear layer. The name is part of the stored `state_dict` keys.
        spread: The second linear layer. So is this name.
    """

    def __init__(self, grid_shape: Shape, hidden_width: int) -> None:
        super().__init__()
        self.grid_shape = grid_shape
        self.collect = nn.Linear(math.prod(grid_shape), hidden_width)
        self.spread = nn.Linear(hidden_width, math.prod(grid_shape), bias=False)

    @override
    def forward(self, tokens: Tensor) -> Tensor:
        height, width = get_spatial_shape(tokens, 1)
        channels = int(tokens.shape[3])
        input_weight, output_weight = self._resize_weights((height, width))
        x = tokens.reshape(-1, height * width, channels).transpose(1, 2)
        x = F.gelu(F.linear(x, input_weight, self.collect.bias))
        x = F.linear(x, output_weight)
        return x.transpose(1, 2).reshape(-1, height, width, channels)

    def _resize_weights(self, grid_shape: Shape) -> tuple[Tensor, Tensor]:
        """Return the weights of the two layers for a grid of `grid_shape`."""
        if grid_shape == self.grid_shape:
            return self.collect.weight, self.spread.weight
        input_weight = self.collect.weight.unflatten(1, self.grid_shape)
        input_weight = resize_last_axes(input_weight, grid_shape).flatten(1)
        # The first layer sums over the tokens, so its scale must compensate for their number.
        input_weight = input_weight * (math.prod(self.grid_shape) / math.prod(grid_shape))
        output_weight = self.spread.weight.unflatten(0, self.grid_shape)
        output_weight = resize_first_axes(output_weight, grid_shape).flatten(0, 1)
        return input_weight, output_weight
