"""A depthwise convolution with a compiled weight gradient, as PyTorch's is slow above 3×3."""

import math
from typing import override

import torch
from numba import njit
from torch import Tensor
from torch.autograd.function import once_differentiable

from optuna_probenas.ops.autograd import AutogradContext
from optuna_probenas.ops.jit import Array, compile_kernel
from optuna_probenas.ops.simd import LANES, accumulate, allocate_vectors, load, splat, store
from optuna_probenas.ops.threading import run_kernel


class DepthwiseConv(torch.autograd.Function):
    """A depthwise convolution with a square kernel, no bias and at least `LANES` channels."""

    @staticmethod
    @override
    def forward(
        ctx: AutogradContext, x: Tensor, weight: Tensor, stride: int, padding: int
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.settings = (stride, padding)
        return torch.conv2d(x, weight, None, stride, padding, 1, len(weight))

    @staticmethod
    @once_differentiable
    @override
    def backward(ctx: AutogradContext, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        stride, padding = ctx.settings
        channels, _, kernel_size, _ = weight.shape
        grad_x, _, _ = torch.ops.aten.convolution_backward(
            grad_y,
            x,
            weight,
            bias_sizes=None,
            stride=[stride, stride],
            padding=[padding, padding],
            dilation=[1, 1],
            transposed=False,
            output_padding=[0, 0],
            groups=channels,
            output_mask=[True, False, False],
        )
        grad_weight = x.new_empty(kernel_size, kernel_size, channels)
        run_kernel(
            _compute_weight_gradient,
            x.permute(0, 2, 3, 1).contiguous(),
            grad_y.permute(0, 2, 3, 1).contiguous(),
            stride,
            padding,
            grad_weight,
            item_count=math.ceil(channels / LANES),
            mac_count=grad_y.numel() * kernel_size**2,
        )
        return grad_x, grad_weight.permute(2, 0, 1).unsqueeze(1), None, None


@njit(inline="always")
def _copy_channels(source: Array, source_channel: int, target: Array, target_channel: int) -> None:
    """Copy one vector of channels at every location of a (height, width, channels) array."""
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            store(target, (i, j, target_channel), load(source, (i, j, source_channel)))


@compile_kernel
def _compute_weight_gradient(
    start: int, stop: int, x: Array, grad_y: Array, stride: int, padding: int, grad_weight: Array
) -> None:
    """Fill the channel vectors `range(start, stop)` of `grad_weight`. Arrays are channels-last."""
    batch_size, height, width, channels = x.shape
    _, out_height, out_width, _ = grad_y.shape
    kernel_size = len(grad_weight)
    # One vector of channels is copied into these buffers, so that it stays in the L1 cache.
    x_buffer = allocate_vectors(height, width)
    grad_buffer = allocate_vectors(out_height, out_width)
    for vector_index in range(start, stop):
        c = min(vector_index * LANES, channels - LANES)  # The last two vectors may overlap.
        sums = allocate_vectors(kernel_size, kernel_size)
        for b in range(batch_size):
            _copy_channels(x[b], c, x_buffer, 0)
            _copy_channels(grad_y[b], c, grad_buffer, 0)
            for j in range(kernel_size):
                column_start = max(0, (padding - j + stride - 1) // stride)
                column_stop = min(out_width, (width - 1 + padding - j) // stride + 1)
                for row in range(out_height):
                    top = row * stride - padding
                    for i in range(max(0, -top), min(kernel_size, height - top)):
                        row_sum = splat(0)
                        for column in range(column_start, column_stop):
                            pixel = load(x_buffer, (top + i, column * stride - padding + j, 0))
                            row_sum = row_sum + pixel * load(grad_buffer, (row, column, 0))
                        accumulate(sums, (i, j, 0), row_sum)
        _copy_channels(sums, 0, grad_weight, c)
