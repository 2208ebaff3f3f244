"""Measure the cost metrics of one model: count its operations, export it and benchmark it."""

import contextlib
import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from torch import nn

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.export.base import ExportedModel
from optuna_probenas.export.onnx.exporter import OnnxExporter
from optuna_probenas.export.onnx.session import OnnxSession
from optuna_probenas.hardware.local import LocalBackend
from optuna_probenas.hardware.metrics import (
    FileMetric,
    LatencyMetric,
    ModelMetric,
    measure_file_costs,
    measure_latency_costs,
    measure_model_costs,
    select_metrics,
)
from optuna_probenas.hardware.target import Target, resolve_target
from optuna_probenas.runtime.constants import CPU_PROVIDER, Shape
from optuna_probenas.runtime.timing import BenchmarkConfig, Latency
from optuna_probenas.schemas.costs import CostRecord
from optuna_probenas.schemas.precision import WEIGHTS_ONLY_KEY
from optuna_probenas.utils.deadline import Stopwatch
from optuna_probenas.utils.machine_lock import compute_lock
from optuna_probenas.utils.validation import validate_integer


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The cost of a model for one image.

    Attributes:
        params: Number of parameters.
        macs: Multiply-accumulate operations.
        size_bytes: Size of the ONNX file.
        latency_ms: Median latency.
        latency_p95_ms: 95th percentile of the latency.
        latency_runs: Number of inference runs behind the latencies.
        target: The device, provider, threads, data type and runtime version of the benchmark.
        metrics: The value of every registered cost metric, by name.
    """

    params: int
    macs: int
    size_bytes: int
    latency_ms: float
    latency_p95_ms: float | None
    latency_runs: int
    target: dict[str, str | int | dict[str, str]]
    metrics: dict[str, float | None] = field(repr=False)


def measure(model: nn.Module, input_size: int | Shape, target: Target | None = None) -> Measurement:
    """Count the parameters and MACs of a model, export it to ONNX and benchmark it.

    Args:
        model: A module that takes a (1, 3, height, width) tensor. It is not modified.
        input_size: The side of a square input, or its (height, width).
        target: Where and how to benchmark. The default is one CPU thread of this machine.

    Raises:
        ProbeNASError: If an argument is invalid, or the target is unreachable.
        UnsupportedNetworkError: If the model cannot be counted, exported or run on the target.
    """
    if not isinstance(model, nn.Module):
        raise ProbeNASError(f"model must be a torch.nn.Module, but got a {type(model).__name__}.")
    input_shape = _parse_input_size(input_size)
    target = resolve_target(target)
    model = copy.deepcopy(model).cpu().float()

    metrics = measure_model_costs(model, input_shape)
    exported = export_for_target(model, input_shape, target)
    metrics |= measure_file_costs(exported.model_bytes)
    latency = _benchmark_exported_model(exported, target, BenchmarkConfig())
    metrics |= measure_latency_costs(latency)

    costs = CostRecord.from_dict(metrics)
    return Measurement(
        params=int(costs.require_metric("params")),
        macs=int(costs.require_metric("macs")),
        size_bytes=len(exported.model_bytes),
        latency_ms=latency.median_ms,
        latency_p95_ms=latency.p95_ms,
        latency_runs=latency.run_count,
        target=target.describe().to_dict(),
        metrics=metrics,
    )


def export_for_target(
    model: nn.Module, input_shape: Shape, target: Target, metadata: Mapping[str, str] | None = None
) -> ExportedModel[OnnxSession]:
    """Export a model with the data type and input of a target, for benchmarks.

    An INT8 model is calibrated on noise. It is as fast as a calibrated one, but not accurate.

    Args:
        model: The module to export.
        input_shape: Height and width of its input.
        target: The target that will run it.
        metadata: Entries for the file's metadata.
    """
    return OnnxExporter().export_for_benchmark(
        model,
        input_shape,
        precision=target.precision,
        input_kind=target.input,
        threads=target.threads if target.url is None else 1,
        metadata=metadata,
    )


def measure_costs_in_stages(
    model: nn.Module,
    input_shape: Shape,
    *,
    target: Target,
    config: BenchmarkConfig,
    stage_seconds: dict[str, float],
    known: Collection[str] = (),
    benchmark: Callable[[bytes, BenchmarkConfig], Latency] | None = None,
) -> Iterator[dict[str, float | None]]:
    """Measure the cost metrics lazily, the fastest stage first, so that a caller can stop early.

    Args:
        model: The module to measure.
        input_shape: Height and width of its input.
        target: Determines the exported file, and runs the benchmark.
        config: When the benchmark may stop.
        stage_seconds: Receives the duration of each stage that runs.
        known: Names of the metrics that need no measurement.
        benchmark: Replaces the target's backend, such as with a request to the parent process.

    Yields:
        The values of one stage by name. The latencies come with `latency_runs` and
        `latency_drift`, and an INT8 export has a stage with `weights_only`.
    """
    model_metrics = [metric for metric in select_metrics(ModelMetric) if metric.name not in known]
    file_metrics = [metric for metric in select_metrics(FileMetric) if metric.name not in known]
    needs_benchmark = any(metric.name not in known for metric in select_metrics(LatencyMetric))

    for metric in model_metrics:
        if not metric.runs_model:
            yield {metric.name: metric.measure(model, input_shape)}
    if slow_metrics := [metric for metric in model_metrics if metric.runs_model]:
        with compute_lock(), record_stage_time("counting", stage_seconds):
            costs: dict[str, float | None] = {
                metric.name: metric.measure(model, input_shape) for metric in slow_metrics
            }
        yield costs
    if not (file_metrics or needs_benchmark):
        return
    with compute_lock(), record_stage_time("export", stage_seconds):
        exported = export_for_target(model, input_shape, target)
    if target.precision == "int8":
        yield {WEIGHTS_ONLY_KEY: OnnxExporter().is_weights_only(exported.model_bytes)}
    yield {metric.name: metric.measure(exported.model_bytes) for metric in file_metrics}
    if not needs_benchmark:
        return
    with record_stage_time("timing", stage_seconds):
        if benchmark is None:
            latency = _benchmark_exported_model(exported, target, config)
        else:
            latency = benchmark(exported.model_bytes, config)
    yield {**measure_latency_costs(latency), **latency.to_dict()}


@contextlib.contextmanager
def record_stage_time(stage: str, stage_seconds: dict[str, float]) -> Iterator[None]:
    """Store the duration of the `with` block in `stage_seconds[stage]`, unless it raises."""
    stopwatch = Stopwatch.start()
    yield
    stage_seconds[stage] = round(stopwatch.get_elapsed_seconds(), 4)


def _benchmark_exported_model(
    exported: ExportedModel[OnnxSession], target: Target, config: BenchmarkConfig
) -> Latency:
    """Benchmark a model, reusing the session of the export's parity check if it is equivalent."""
    backend = target.connect()
    session = exported.session
    if (
        session is not None
        and isinstance(backend, LocalBackend)
        and target.provider == CPU_PROVIDER
    ):
        return backend.benchmark_session(session, config)
    return backend.benchmark(exported.model_bytes, config)


def _parse_input_size(input_size: int | Shape) -> Shape:
    """Convert the side of a square, or a pair of sides, to a validated height and width."""
    match input_size:
        case [height, width]:
            input_shape = (height, width)
        case _:
            input_shape = (input_size, input_size)
    for side in input_shape:
        validate_integer("input_size", side)
    return input_shape
