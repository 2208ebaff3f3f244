"""The selective scan, dispatched to the fastest implementation for the given tensors."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.ops.scan.cuda import cuda_scan, load_mamba_kernel
from optuna_probenas.ops.scan.onnx import SelectiveScan, dynamo_scan
from optuna_probenas.ops.scan.sequential import sequential_scan

# Multiplications per state element and token: delta * A, decay * h, B * input and C * h.
SCAN_MACS_PER_STATE = 4


def selective_scan(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None = None
) -> Tensor:
    """Run Mamba's recurrence, with the shapes and semantics of mamba-ssm's `selective_scan_fn`.

    Starting from a zero state, each step computes `h = exp(delta * A) * h + delta * B * u` and
    `y = sum(C * h) + D * u`. On the CPU it has a second derivative only in float64.

    Args:
        u: Input, of shape (batch, channels, length).
        delta: Step sizes, of the same shape as `u`. No softplus is applied.
        A: Real and already negative state matrix, of shape (channels, state).
        B: Input matrix, of shape (batch, state, length), (batch, groups, state, length) or
            (channels, state).
        C: Output matrix, of any shape that `B` may have.
        D: Weights of the skip connection, of shape (channels,), or None to omit it.

    Returns:
        The output `y`, of the same shape as `u`.

    Raises:
        ProbeNASError: If the shapes are inconsistent, or `A` is complex.
    """
    _validate_shapes(u, delta, A, B, C, D)
    B = _to_grouped_layout(B, u)
    C = _to_grouped_layout(C, u)
    groups = math.lcm(int(B.shape[2]), int(C.shape[2]))
    B = _repeat_groups(B, groups)
    C = _repeat_groups(C, groups)
    y = _run_scan(
        u.transpose(1, 2).unflatten(2, (groups, -1)),
        delta.transpose(1, 2).unflatten(2, (groups, -1)),
        A.unflatten(0, (groups, -1)).transpose(1, 2),
        B,
        C,
    )
    y = y.flatten(2).transpose(1, 2)
    if D is None:
        return y
    return y + (D[:, None] * u).to(y.dtype)


def directional_scan(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, orders: NDArray[np.int64]
) -> Tensor:
    """Scan the same tokens once per direction, and sum the outputs.

    Args:
        u: Input, of shape (batch, length, channels).
        delta: Step sizes, of shape (batch, length, directions, channels).
        A: State matrix, of shape (directions, state, channels).
        B: Input matrix, of shape (batch, length, directions, state).
        C: Output matrix, of the same shape as `B`.
        orders: Permutation of the tokens for each direction, of shape (directions, length).

    Returns:
        The sum of the outputs, with the shape and token order of `u`.
    """
    is_exporting = torch.jit.is_tracing() or torch.compiler.is_exporting()
    if _supports_cpu_kernel(u) and not is_exporting:
        from optuna_probenas.ops.scan.cpu import cpu_scan  # Numba is slow to import.

        return cpu_scan(u.unsqueeze(2), delta, A, B, C, torch.from_numpy(orders)).squeeze(2)
    u, delta, B, C = (_permute_tokens(tensor, orders) for tensor in (u.unsqueeze(2), delta, B, C))
    return _permute_tokens(_run_scan(u, delta, A, B, C), orders.argsort()).sum(2)


def _permute_tokens(x: Tensor, orders: NDArray[np.int64]) -> Tensor:
    """Return `y` with `y[:, i, g] = x[:, orders[g, i], g]`. A single group in `x` is broadcast."""
    groups, length = orders.shape
    input_groups = int(x.shape[2])
    channels = int(x.shape[3])
    flat_indices = orders.T * input_groups + np.arange(groups) % input_groups
    index = torch.as_tensor(flat_indices.ravel())
    rows = x.reshape(-1, length * input_groups, channels).index_select(1, index.to(x.device))
    return rows.reshape(-1, length, groups, channels)


def _run_scan(*inputs: Tensor) -> Tensor:
    """Run the scan on the arguments of `sequential_scan`, as one operator during an export."""
    if torch.compiler.is_exporting():
        return dynamo_scan(*inputs)
    if torch.jit.is_tracing():
        return SelectiveScan.apply(_compute_scan, *inputs)
    return _compute_scan(*inputs)


def _compute_scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """Run the scan on the fastest implementation for the device and data type of `u`."""
    if _supports_cpu_kernel(u):
        from optuna_probenas.ops.scan.cpu import cpu_scan  # Numba is slow to import.

        orders = torch.arange(int(u.shape[1])).expand(len(A), -1)
        return cpu_scan(u, delta, A, B, C, orders)
    if u.is_cuda and u.dtype != torch.float64:
        kernel = load_mamba_kernel()
        if kernel is not None:
            return cuda_scan(kernel, u, delta, A, B, C)
    return sequential_scan(u, delta, A, B, C).to(u.dtype)


def _supports_cpu_kernel(u: Tensor) -> bool:
    return u.is_cpu and u.dtype != torch.float64


def _to_grouped_layout(matrix: Tensor, u: Tensor) -> Tensor:
    """Convert any accepted shape of `B` or `C` to (batch, length, groups, state)."""
    if matrix.dim() == 2:
        return matrix.expand(u.shape[0], u.shape[2], -1, -1)
    if matrix.dim() == 3:
        matrix = matrix.unsqueeze(1)
    return matrix.permute(0, 3, 1, 2)


def _repeat_groups(matrix: Tensor, groups: int) -> Tensor:
    if matrix.shape[2] == groups:
        return matrix
    return matrix.repeat_interleave(groups // int(matrix.shape[2]), 2)


def _validate_shapes(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None
) -> None:
    """Reject inconsistent shapes, because the compiled kernels do not check bounds."""
    if u.dim() != 3 or A.dim() != 2 or A.is_complex():
        raise ProbeNASError(
            "selective_scan requires u of shape (batch, channels, length) and a real A of shape"
            f" (channels, state), but got shapes {tuple(u.shape)} and {tuple(A.shape)}."
        )
    batch_size, channels, length = u.shape
    state_dim = A.shape[1]
    _validate_shape("delta", delta, tuple(u.shape))
    _validate_shape("A", A, (channels, state_dim))
    if D is not None:
        _validate_shape("D", D, (channels,))
    for name, matrix in (("B", B), ("C", C)):
        if matrix.dim() == 2:
            _validate_shape(name, matrix, (channels, state_dim))
        elif matrix.dim() == 4:
            groups = matrix.shape[1]
            if channels % groups:
                raise ProbeNASError(
                    f"{name} has {groups} groups, which does not divide {channels} channels."
                )
            _validate_shape(name, matrix, (batch_size, groups, state_dim, length))
        else:
            _validate_shape(name, matrix, (batch_size, state_dim, length))


def _validate_shape(name: str, tensor: Tensor, expected_shape: tuple[int, ...]) -> None:
    if tuple(tensor.shape) != expected_shape:
        raise ProbeNASError(
            f"{name} must have shape {expected_shape}, but got {tuple(tensor.shape)}."
        )
