"""A linear layer on oneDNN, which unlike MKL uses the widest vectors of every x86 processor."""

from typing import override

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from optuna_probenas.ops.autograd import AutogradContext

# With fewer input rows, writing the weight gradient takes longer than computing it.
MIN_ONEDNN_ROW_COUNT = 40


class OneDNNLinear(torch.autograd.Function):
    """Computes `F.linear(x, weight, bias)` and its gradients with oneDNN."""

    @staticmethod
    @override
    def forward(ctx: AutogradContext, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x = x.contiguous()
        weight = weight.contiguous()
        ctx.save_for_backward(x, weight)
        # The result is a view, and autograd would forbid modifying that in place.
        return _run_linear(x, weight, bias).detach()

    @staticmethod
    @once_differentiable
    @override
    def backward(ctx: AutogradContext, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_grad_x, _, needs_grad_bias = ctx.needs_input_grad
        grad_y = grad_y.contiguous()
        grad_x = _run_linear(grad_y, weight.t()) if needs_grad_x else None
        grad_rows = grad_y.flatten(0, -2)
        grad_weight = _compute_weight_gradient(x.flatten(0, -2), grad_rows)
        grad_bias = grad_rows.sum(0) if needs_grad_bias else None
        return grad_x, grad_weight, grad_bias


def _run_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _compute_weight_gradient(x: Tensor, grad_y: Tensor) -> Tensor:
    """Compute `grad_y.T @ x` for two matrices."""
    if len(x) < MIN_ONEDNN_ROW_COUNT:
        return grad_y.t() @ x
    # oneDNN copies its first operand when that is transposed, so the narrower one goes first.
    if grad_y.shape[1] <= x.shape[1]:
        return _run_linear(grad_y.t(), x.t())
    return _run_linear(x.t(), grad_y.t()).t()
