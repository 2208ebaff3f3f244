"""Dispatch of slow CPU operators to faster equivalents, without modifying the calling module."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, override

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from optuna_probenas.ops.depthwise import DepthwiseConv
from optuna_probenas.ops.linear import OneDNNLinear
from optuna_probenas.ops.simd import LANES

# Below this many multiply-accumulates, the overhead of `OneDNNLinear` exceeds its gain.
MIN_ONEDNN_MACS = 3_000_000
# `nn.Conv2d` passes every argument of `F.conv2d` positionally.
_CONV2D_ARGUMENT_COUNT = 7


class KernelDispatchMode(TorchFunctionMode):
    """Runs linear layers and pointwise and depthwise convolutions on faster CPU kernels.

    It applies to float32 CPU tensors, inside its `with` block and on the thread that entered it.
    The kernels have no second derivative.
    """

    @override
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if not kwargs and func in (F.linear, F.conv2d) and _is_supported(*args[:2]):
            if func is F.linear:
                return _dispatch_linear(*args)
            if len(args) == _CONV2D_ARGUMENT_COUNT:
                return _dispatch_conv2d(*args)
        if func is Tensor.view and not kwargs and not isinstance(args[1], torch.dtype):
            # A module may assume contiguous tensors, but the kernels return channels-last ones.
            func = Tensor.reshape
        return func(*args, **(kwargs or {}))


def _is_supported(x: Tensor, weight: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and min(x.dim(), weight.dim()) >= 2


def _dispatch_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear`, on oneDNN if the product is large and the processor is x86."""
    is_x86 = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    if is_x86 and x.numel() * len(weight) >= MIN_ONEDNN_MACS:
        return OneDNNLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


def _dispatch_conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: tuple[int, int],
    padding: tuple[int, int] | str,
    dilation: tuple[int, int],
    groups: int,
) -> Tensor:
    """Compute `F.conv2d`, on a faster kernel if it is pointwise, or depthwise and above 3×3."""
    out_channels, group_channels, kernel_size, kernel_width = weight.shape
    is_regular = x.dim() == 4 and kernel_size == kernel_width and dilation == (1, 1)
    if is_regular and isinstance(padding, tuple):
        if kernel_size == 1 and groups == 1 and stride == (1, 1) and padding == (0, 0):
            y = _dispatch_linear(x.permute(0, 2, 3, 1), weight.flatten(1), bias)
            return y.permute(0, 3, 1, 2)
        is_isotropic = len(set(stride)) == len(set(padding)) == 1
        is_depthwise = group_channels == 1 and groups == out_channels
        if is_isotropic and is_depthwise and kernel_size > 3 and out_channels >= LANES:
            y = DepthwiseConv.apply(x, weight, stride[0], padding[0])
            return y if bias is None else y + bias[:, None, None]
    return F.conv2d(x, weight, bias, stride, padding, dilation, groups)
