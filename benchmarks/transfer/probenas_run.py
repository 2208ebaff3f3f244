"""Execution of `probenas run` in a subprocess, with its defaults or with one component ablated."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.transfer.results import PROBENAS_METHOD, RunKey, RunResult
from optuna_probenas.report.formatting import describe_origin, format_shape
from optuna_probenas.storage.finalists import read_finalist_metadata

CLI_OPTIONS_BY_METHOD = {
    PROBENAS_METHOD: [],
    "cnn": ["--space=cnn"],
    "transformer": ["--space=transformer"],
    "mamba": ["--space=mamba"],
    "unpruned": ["--space=benchmarks.transfer.spaces:create_unpruned_space"],
    "no-distillation": ["--teacher=none"],
    "no-halving": ["--select=spread"],
    "random-search": ["--space=benchmarks.transfer.spaces:AnchorFreeSpace", "--sampler=random"],
}
MEMORY_SAMPLE_INTERVAL_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class ResourceUsage:
    """The duration of a command, and the peak memory over all its processes."""

    elapsed_seconds: int
    peak_memory_gb: float


def evaluate_method(data: Path, key: RunKey, output_directory: Path) -> RunResult:
    """Execute the run `key` on `data`, and describe its recommended model without a latency."""
    run_path = key.get_run_path(output_directory)
    usage = profile_run(
        data,
        run_path,
        limit_ms=float(key.setting),
        budget_seconds=key.budget_seconds,
        seed=key.seed,
        cli_options=CLI_OPTIONS_BY_METHOD[key.method],
    )
    finalists = read_finalist_metadata(run_path / "models")
    if not finalists:
        return RunResult(model="no feasible model")
    recommended = finalists[0]
    return RunResult(
        model=describe_origin(recommended.architecture),
        input_shape=format_shape(recommended.input_shape),
        class_count=len(recommended.labels),
        precision=recommended.precision,
        accuracy=round(recommended.require_metric("accuracy"), 4),
        elapsed_seconds=usage.elapsed_seconds,
        peak_memory_gb=usage.peak_memory_gb,
    )


def profile_run(
    data: Path,
    run_path: Path,
    *,
    limit_ms: float,
    budget_seconds: int,
    seed: int,
    cli_options: Sequence[str],
) -> ResourceUsage:
    """Execute `probenas run`, and sample its memory until it exits.

    Args:
        data: The dataset.
        run_path: The run directory.
        limit_ms: The latency limit.
        budget_seconds: The time budget.
        seed: The seed of the run.
        cli_options: Further options of the command.
    """
    command = [
        *(sys.executable, "-m", "optuna_probenas", "run"),
        f"--data={data}",
        f"--out={run_path}",
        f"--max-latency-ms={limit_ms}",
        f"--time={budget_seconds}",
        f"--seed={seed}",
        *cli_options,
    ]
    start_time = time.monotonic()
    peak_bytes = 0
    process = psutil.Popen(command)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak_bytes = max(peak_bytes, _measure_memory_bytes(process))
        with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
            process.wait(MEMORY_SAMPLE_INTERVAL_SECONDS)
    return ResourceUsage(
        elapsed_seconds=round(time.monotonic() - start_time),
        peak_memory_gb=round(peak_bytes / 1e9, 1),
    )


def _measure_memory_bytes(process: psutil.Process) -> int:
    """Sum the memory of a process and its descendants, counting shared pages once."""
    processes = [process, *process.children(recursive=True)]
    memory_infos = [member.memory_full_info() for member in processes]
    private_bytes = sum(info.uss for info in memory_infos)
    shared_bytes = max(info.rss - info.uss for info in memory_infos)
    return private_bytes + shared_bytes
