"""Cost of ONNX export: a Mamba against its unrolled graph, and the largest architectures."""

import functools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from unittest.mock import patch

import torch

import optuna_probenas as pn
from benchmarks.output import print_table
from benchmarks.speed.baseline_scans import run_precomputed_scan
from benchmarks.speed.config import SpeedConfig
from benchmarks.speed.measurement import ProcessCost, read_peak_memory_gb, run_in_new_process
from optuna_probenas.export.onnx.conversion import convert_to_onnx
from optuna_probenas.export.onnx.session import OnnxSession, load_session
from optuna_probenas.models.mamba.architecture import MambaArchitecture
from optuna_probenas.ops.scan import functional
from optuna_probenas.ops.scan.sequential import sequential_scan
from optuna_probenas.runtime.timing import BenchmarkConfig, benchmark_session

UNROLLED_SCANS = {"reference loop": run_precomputed_scan, "`sequential_scan`": sequential_scan}


@dataclass(frozen=True, kw_only=True)
class GraphCost:
    """The latency of a graph, and the time that exporting and loading it took."""

    latency_ms: float
    export_seconds: float


def benchmark_unrolled_scan(config: SpeedConfig) -> None:
    """Compare the `Scan` operator with loops unrolled by the faster of PyTorch's two exporters."""
    header = ["Graph", "Latency (ms)", "Export and load (s)"]
    print_table("Mamba at 196 tokens", header, _generate_unrolled_rows(config.seed))


def benchmark_largest_architectures(config: SpeedConfig) -> None:
    """Export the largest architecture of each space.

    Each runs in a new process, so that the time includes first-use costs and the peak memory is
    that of one export.
    """
    header = ["Architecture", "Export and load (s)", "Peak memory (GB)"]
    print_table("Largest architectures", header, _generate_largest_rows())


def _generate_unrolled_rows(seed: int) -> Iterator[list[str]]:
    space = pn.MambaSpace(patch_size=16, block_type="mamba")
    warmup_architecture, architecture = space.sample(2, seed)
    assert isinstance(architecture, MambaArchitecture)
    _export_and_load(warmup_architecture)
    cost = _measure_graph(architecture)
    description = (
        f"`Scan`: {architecture.layers} layers of width {architecture.hidden_dim},"
        f" {architecture.scan_directions} directions"
    )
    yield [description, f"{cost.latency_ms:.1f}", f"{cost.export_seconds:.1f}"]
    for name, scan in UNROLLED_SCANS.items():
        with patch.object(functional, "_run_scan", scan):
            unrolled_cost = _measure_graph(architecture)
        yield [
            f"Unrolled {name}",
            _format_with_ratio(unrolled_cost.latency_ms, cost.latency_ms),
            _format_with_ratio(unrolled_cost.export_seconds, cost.export_seconds),
        ]


def _generate_largest_rows() -> Iterator[list[str]]:
    architectures = {
        "CNN": _create_largest_architecture(pn.CNNSpace, {"channels": (48, 64, 96, 128)}),
        "Transformer, 3,136 tokens": _create_largest_architecture(
            pn.TransformerSpace, {"patch_size": 4, "attention": "global"}
        ),
        "Mamba, 3,136 tokens": _create_largest_architecture(
            pn.MambaSpace, {"patch_size": 4, "block_type": "mamba"}
        ),
        "MLP-Mixer, 3,136 tokens": _create_largest_architecture(
            pn.MambaSpace, {"patch_size": 4, "block_type": "mlp_mixer"}
        ),
    }
    for name, architecture in architectures.items():
        cost = run_in_new_process(functools.partial(_measure_export, architecture))
        yield [name, f"{cost.seconds:.1f}", f"{cost.peak_memory_gb:.2f}"]


def _create_largest_architecture(
    space_class: Callable[..., pn.Space], fixed_values: Mapping[str, object]
) -> pn.Architecture:
    """Use the maximum of each hyperparameter that is not in `fixed_values`."""
    values = {name: max(choices) for name, choices in space_class().values.items()}
    values.update(fixed_values)
    return space_class(**values).sample(1, 0)[0]


def _export_and_load(architecture: pn.Architecture) -> tuple[OnnxSession, float]:
    """Return the session, and the seconds that exporting and loading took."""
    model = architecture.build()
    start_time = time.perf_counter()
    session = load_session(convert_to_onnx(model, architecture.input_shape))
    return session, time.perf_counter() - start_time


def _measure_graph(architecture: pn.Architecture) -> GraphCost:
    session, export_seconds = _export_and_load(architecture)
    latency = benchmark_session(session, BenchmarkConfig())
    return GraphCost(latency_ms=latency.median_ms, export_seconds=export_seconds)


def _measure_export(architecture: pn.Architecture) -> ProcessCost:
    torch.set_num_threads(1)
    _, seconds = _export_and_load(architecture)
    return ProcessCost(seconds=seconds, peak_memory_gb=read_peak_memory_gb())


def _format_with_ratio(value: float, reference: float) -> str:
    return f"{value:.1f} (**{value / reference:.1f}x**)"
