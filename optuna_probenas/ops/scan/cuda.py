"""The selective scan on mamba-ssm's CUDA kernel, which is optional and is built from source."""

import functools
import importlib.util
import logging
from collections.abc import Callable

import torch
from torch import Tensor

logger = logging.getLogger(__name__)


@functools.cache
def load_mamba_kernel() -> Callable[..., Tensor] | None:
    """Return mamba-ssm's `selective_scan_fn`, or None if it is not installed or does not run."""
    if not importlib.util.find_spec("mamba_ssm"):
        return None
    try:
        interface = importlib.import_module("mamba_ssm.ops.selective_scan_interface")
        kernel = interface.selective_scan_fn
        # Some builds import without their CUDA extension, which only a call reveals.
        ones = torch.ones(1, 1, 2, device="cuda")
        kernel(ones, ones, -torch.ones(1, 1, device="cuda"), ones, ones)
    except Exception as error:
        logger.warning(
            "mamba-ssm is installed but fails to run, so the selective scan uses the slower"
            " PyTorch implementation: %s",
            error,
        )
        return None
    return kernel


def cuda_scan(
    kernel: Callable[..., Tensor], u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor
) -> Tensor:
    """Call mamba-ssm's `kernel` on tensors that have the shapes of `sequential_scan`."""
    y = kernel(
        u.flatten(2).mT,
        delta.flatten(2).mT.to(u.dtype),
        A.mT.flatten(0, 1).float(),
        B.permute(0, 2, 3, 1).to(u.dtype),
        C.permute(0, 2, 3, 1).to(u.dtype),
    )
    return y.mT.unflatten(2, u.shape[2:])
