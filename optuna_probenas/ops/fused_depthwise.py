"""The fused middle of an inverted residual block, as a differentiable function.

The expanded feature maps are a network's largest, so moving them through memory costs more than
the arithmetic does. Fusing the operators around the depthwise convolution moves them once.
"""

import math
from typing import override

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from optuna_probenas.ops.activations import ACTIVATION_CODES, HARDSWISH, SWISH
from optuna_probenas.ops.autograd import AutogradContext
from optuna_probenas.ops.fused_depthwise_kernels import compute_backward, compute_forward
from optuna_probenas.ops.threading import run_kernel


class FusedDepthwiseConv(torch.autograd.Function):
    """Computes `activation(depthwise(input_activation(x + input_bias), weight) + bias)`.

    The kernel is square with an odd size, the padding is `kernel_size // 2`, and there are at
    least 16 channels. Activations are given as keys of `ACTIVATION_CODES`.
    """

    @staticmethod
    @override
    def forward(
        ctx: AutogradContext,
        x: Tensor,
        input_bias: Tensor,
        weight: Tensor,
        bias: Tensor,
        stride: int,
        input_activation: str,
        activation: str,
    ) -> Tensor:
        x = x.permute(0, 2, 3, 1).contiguous()
        weight = weight[:, 0].permute(1, 2, 0).contiguous()
        batch_size, height, width, channels = x.shape
        activation_code = ACTIVATION_CODES[activation]
        ctx.settings = (stride, ACTIVATION_CODES[input_activation], activation_code)
        y = x.new_empty(batch_size, math.ceil(height / stride), math.ceil(width / stride), channels)
        # The other activations' derivatives follow from their output, which saves this tensor.
        if activation_code in (HARDSWISH, SWISH) and any(ctx.needs_input_grad):
            pre_activation = torch.empty_like(y)
        else:
            pre_activation = y
        run_kernel(
            compute_forward,
            x,
            input_bias,
            weight,
            bias,
            *ctx.settings,
            pre_activation,
            y,
            item_count=batch_size,
            mac_count=y.numel() * len(weight) ** 2,
        )
        ctx.save_for_backward(x, input_bias, weight, pre_activation)
        return y.permute(0, 3, 1, 2)

    @staticmethod
    @once_differentiable
    @override
    def backward(ctx: AutogradContext, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x, input_bias, weight, pre_activation = ctx.saved_tensors
        kernel_size, _, channels = weight.shape
        grad_y = grad_y.permute(0, 2, 3, 1).contiguous()
        grad_x = torch.empty_like(x)
        per_image_grads = x.new_empty(len(x), kernel_size**2 + 2, channels)
        run_kernel(
            compute_backward,
            x,
            input_bias,
            weight,
            *ctx.settings,
            pre_activation,
            grad_y,
            grad_x,
            per_image_grads,
            item_count=len(x),
            mac_count=2 * grad_y.numel() * kernel_size**2,
        )
        grads = per_image_grads.sum(0)
        grad_weight = grads[:-2].T.reshape(channels, 1, kernel_size, kernel_size)
        grad_input_bias = grads[-2]
        grad_bias = grads[-1]
        return grad_x.permute(0, 3, 1, 2), grad_input_bias, grad_weight, grad_bias, None, None, None
