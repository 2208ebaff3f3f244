"""Speed and memory of the selective scan in training."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

import optuna_probenas as pn
from benchmarks.output import print_table
from benchmarks.speed.baseline_scans import BASELINE_SCANS, ScanFunction, create_scan_inputs
from benchmarks.speed.config import SpeedConfig
from benchmarks.speed.measurement import measure_min_seconds

CHANNELS = 160
STATE_DIM = 16
BATCH_SIZES = (16, 64)
LENGTHS = (36, 144, 196, 784)


@dataclass(frozen=True, kw_only=True)
class StepCost:
    """The duration of a forward and backward pass, and the memory saved for the backward pass."""

    duration_ms: float
    saved_memory_mb: float


def benchmark_scan(config: SpeedConfig) -> None:
    """Compare `pn.selective_scan` with the baseline scans."""
    rows = itertools.starmap(_measure_row, itertools.product(BATCH_SIZES, LENGTHS))
    print_table(
        f"Scan forward and backward: {CHANNELS} channels, state size {STATE_DIM}",
        ["Batch size × length", *BASELINE_SCANS, "probenas", "Speedup"],
        rows,
    )


def _measure_row(batch_size: int, length: int) -> list[str]:
    inputs = create_scan_inputs(
        batch_size=batch_size, length=length, groups=1, channels=CHANNELS, state_dim=STATE_DIM
    )
    cost = _measure_step(pn.selective_scan, _convert_to_public_layout(inputs))
    baseline_costs = [_measure_step(scan, inputs) for scan in BASELINE_SCANS.values()]
    speedup = min(baseline.duration_ms for baseline in baseline_costs) / cost.duration_ms
    cells = [_format_cost(step_cost) for step_cost in (*baseline_costs, cost)]
    return [f"{batch_size} × {length}", *cells, f"**{speedup:.1f}x**"]


def _convert_to_public_layout(inputs: Sequence[Tensor]) -> list[Tensor]:
    """Convert single-group inputs of `sequential_scan` to leaf inputs of `pn.selective_scan`."""
    u, delta, A, B, C = inputs
    tensors = [u.squeeze(2).mT, delta.squeeze(2).mT, A[0].T, B.squeeze(2).mT, C.squeeze(2).mT]
    return [tensor.detach().contiguous().requires_grad_() for tensor in tensors]


def _measure_step(scan: ScanFunction, inputs: Sequence[Tensor]) -> StepCost:
    saved_bytes_by_address: dict[int, int] = {}

    def record_saved_tensor(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        saved_bytes_by_address[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_saved_tensor, lambda tensor: tensor):
        grad_output = torch.randn_like(scan(*inputs))
    seconds = measure_min_seconds(
        lambda: torch.autograd.grad(scan(*inputs), inputs, grad_output), repeat_count=2
    )
    return StepCost(
        duration_ms=1000 * seconds, saved_memory_mb=sum(saved_bytes_by_address.values()) / 1e6
    )


def _format_cost(cost: StepCost) -> str:
    return f"{cost.duration_ms:.1f} ms, {cost.saved_memory_mb:.0f} MB"
