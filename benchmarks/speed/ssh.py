"""The time that an SSH connection adds to loading and benchmarking a candidate."""

import sys
from collections.abc import Iterator
from statistics import median

import optuna_probenas as pn
from benchmarks.output import print_table
from benchmarks.speed.config import SPACE_CLASSES, SpeedConfig
from benchmarks.speed.measurement import measure_seconds
from optuna_probenas.export.onnx.conversion import convert_to_onnx
from optuna_probenas.hardware.backend import BenchmarkBackend
from optuna_probenas.runtime.timing import BenchmarkConfig

ARCHITECTURE_COUNT = 7
# Every model exceeds this limit, so both backends stop after the same few runs.
EARLY_STOP_CONFIG = BenchmarkConfig(limit_ms=1e-6)


def benchmark_ssh_overhead(config: SpeedConfig) -> None:
    """Compare `config.target_url`, which should be on the loopback interface, with local runs."""
    if config.target_url is None:
        print("\nThe SSH benchmark is skipped, because it requires --target.")
        return
    header = ["Space", "Median file size (MB)", "Median (s)", "Maximum (s)"]
    print_table("SSH overhead per candidate", header, _generate_rows(config))


def _generate_rows(config: SpeedConfig) -> Iterator[list[str]]:
    remote_backend = pn.Target(config.target_url, python=sys.executable).connect()
    local_backend = pn.Target().connect()
    for name, space_class in SPACE_CLASSES.items():
        overhead_seconds = []
        sizes_mb = []
        architectures = space_class().sample(config.scale_count(ARCHITECTURE_COUNT), config.seed)
        for architecture in architectures:
            model_bytes = convert_to_onnx(architecture.build(), architecture.input_shape)
            remote_seconds = _measure_benchmark_seconds(remote_backend, model_bytes)
            local_seconds = _measure_benchmark_seconds(local_backend, model_bytes)
            overhead_seconds.append(remote_seconds - local_seconds)
            sizes_mb.append(len(model_bytes) / 1e6)
        yield [
            name,
            f"{median(sizes_mb):.1f}",
            f"{median(overhead_seconds):.3f}",
            f"{max(overhead_seconds):.3f}",
        ]


def _measure_benchmark_seconds(backend: BenchmarkBackend, model_bytes: bytes) -> float:
    return measure_seconds(lambda: backend.benchmark(model_bytes, EARLY_STOP_CONFIG))
