"""Baseline implementations of the selective scan, with the arguments of `sequential_scan`."""

import functools
from collections.abc import Callable, Sequence

import torch
from mambapy.pscan import pscan
from torch import Tensor

from benchmarks.speed.measurement import measure_min_seconds
from optuna_probenas.ops.scan.sequential import sequential_scan

type ScanFunction = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]


def run_mambapy_scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """Run mambapy's parallel scan."""
    decays = (delta.unsqueeze(4) * A.mT).exp()
    state_inputs = (delta * u).unsqueeze(4) * B.unsqueeze(3)
    states = pscan(decays.flatten(2, 3), state_inputs.flatten(2, 3)).unflatten(2, u.shape[2:])
    return (states @ C.unsqueeze(4)).squeeze(4)


def run_precomputed_scan(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """Run the reference algorithm: discretize all tokens first, then loop over the tokens."""
    # The shape of `decays` and `state_inputs` is (batch, groups, channels, length, state).
    u = u.permute(0, 2, 3, 1).unsqueeze(4)
    delta = delta.permute(0, 2, 3, 1).unsqueeze(4)
    decays = (delta * A.transpose(1, 2).unsqueeze(2)).exp()
    state_inputs = delta * u * B.transpose(1, 2).unsqueeze(2)
    state = torch.zeros_like(decays[:, :, :, 0])
    outputs = []
    for token_index in range(int(u.shape[3])):
        state = decays[:, :, :, token_index] * state + state_inputs[:, :, :, token_index]
        outputs.append(state @ C[:, token_index].unsqueeze(3))
    return torch.stack(outputs, 1).squeeze(4)


BASELINE_SCANS: dict[str, ScanFunction] = {
    "Python loop": sequential_scan,
    "mambapy": run_mambapy_scan,
}


def create_scan_inputs(
    *, batch_size: int, length: int, groups: int, channels: int, state_dim: int
) -> list[Tensor]:
    """Create random `u`, `delta`, `A`, `B` and `C` that require gradients."""
    u = torch.randn(batch_size, length, groups, channels)
    delta = 0.1 * torch.rand(batch_size, length, groups, channels)
    B, C = torch.randn(2, batch_size, length, groups, state_dim)
    A = -torch.rand(groups, state_dim, channels)
    return [tensor.clone().requires_grad_() for tensor in (u, delta, A, B, C)]


def select_fastest_scan(inputs: Sequence[Tensor]) -> ScanFunction:
    """Return the baseline scan with the fastest forward and backward pass on `inputs`."""

    def run_step(scan: ScanFunction) -> None:
        scan(*inputs).sum().backward()

    def measure_step_seconds(scan: ScanFunction) -> float:
        return measure_min_seconds(functools.partial(run_step, scan), repeat_count=1)

    return min(BASELINE_SCANS.values(), key=measure_step_seconds)
