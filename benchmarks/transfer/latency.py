"""Interleaved latency measurement of all compared models, so that drift affects them equally."""

from collections.abc import Mapping
from pathlib import Path

import optuna_probenas as pn
from benchmarks.transfer.baseline_model import export_timm_model
from benchmarks.transfer.results import BASELINE_METHODS, ResultTable
from optuna_probenas.optimization.front_benchmark import benchmark_interleaved
from optuna_probenas.runtime.timing import BenchmarkConfig
from optuna_probenas.storage.bundles import MODEL_FILE
from optuna_probenas.storage.finalists import find_recommended_bundle

ROUND_COUNT = 5


def measure_latencies_ms[K](models: Mapping[K, bytes]) -> dict[K, float]:
    """Return the median latency of each ONNX model, on one thread of this machine."""
    latencies = benchmark_interleaved(
        models, pn.Target(), config=BenchmarkConfig(), n_rounds=ROUND_COUNT
    )
    return {key: latency.median_ms for key, latency in latencies.items()}


def remeasure_latencies(table: ResultTable, output_directory: Path) -> None:
    """Update `table` from all baselines and the bundles that are still in `output_directory`."""
    models = {}
    for key, result in table.results.items():
        if key.method in BASELINE_METHODS:
            height, width = map(int, result.input_shape.split("×"))
            models[key] = export_timm_model(result.model, (height, width), result.class_count)
            continue
        bundle = find_recommended_bundle(key.get_run_path(output_directory) / "models")
        if bundle is not None:
            models[key] = (bundle / MODEL_FILE).read_bytes()
    table.update_latencies(measure_latencies_ms(models))
