"""The selective scan's Numba kernels as a differentiable function."""

from typing import override

import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.exceptions import UnsupportedNetworkError
from optuna_probenas.ops.autograd import AutogradContext
from optuna_probenas.ops.scan.cpu_kernels import compute_backward, compute_forward
from optuna_probenas.ops.simd import LANES
from optuna_probenas.ops.threading import run_kernel


def cpu_scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, orders: Tensor) -> Tensor:
    """Run the scan in float32 on the CPU, and return the result in the data type of `u`.

    The shapes are those of `cpu_kernels`, except that any number of channels is allowed.
    """
    channels = int(u.shape[-1])
    padding = -channels % LANES
    if padding:
        u, delta, A = (F.pad(tensor, (0, padding)) for tensor in (u, delta, A))
    inputs = [tensor.float().contiguous() for tensor in (u, delta, A, B, C)]
    y = _CPUScan.apply(*inputs, orders.contiguous())
    if padding:
        y = y[..., :channels]
    return y.to(u.dtype)


class _CPUScan(torch.autograd.Function):
    """Takes contiguous `u, delta, A, B, C, orders`."""

    @staticmethod
    @override
    def forward(ctx: AutogradContext, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        u, delta, A, *_ = inputs
        y = torch.empty_like(u)
        mac_count = delta.numel() * A.shape[1]
        run_kernel(compute_forward, *inputs, y, item_count=len(u), mac_count=mac_count)
        return y

    @staticmethod
    @override
    def backward(ctx: AutogradContext, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise UnsupportedNetworkError("The selective scan has no second derivative.")
        inputs = ctx.saved_tensors
        u, delta, A, B, C, _ = inputs
        grad_u = torch.empty_like(u)
        grad_delta = torch.empty_like(delta)
        grad_A = A.new_empty(len(u), *A.shape)
        grad_B = torch.empty_like(B)
        grad_C = torch.empty_like(C)
        run_kernel(
            compute_backward,
            *inputs,
            grad_outputs[0].contiguous(),
            grad_u,
            grad_delta,
            grad_A,
            grad_B,
            grad_C,
            item_count=len(u),
            mac_count=delta.numel() * A.shape[1],
        )
        return grad_u, grad_delta, grad_A.sum(0), grad_B, grad_C, None
