"""Measurement of the duration and peak memory of functions and commands."""

import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CLI_COMMAND = (sys.executable, "-m", "optuna_probenas")


@dataclass(frozen=True, kw_only=True)
class ProcessCost:
    """The duration of an operation, and the peak resident memory of the process that ran it."""

    seconds: float
    peak_memory_gb: float


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall-clock duration of one call."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_min_seconds(function: Callable[[], object], *, repeat_count: int = 3) -> float:
    """Return the shortest duration of `repeat_count` calls, after one warm-up call."""
    function()
    return min(measure_seconds(function) for _ in range(repeat_count))


def measure_command_seconds(*arguments: str | Path) -> float:
    """Return the duration of a command, and discard its output.

    Raises:
        subprocess.CalledProcessError: If the command fails.
    """
    return measure_seconds(lambda: subprocess.run(arguments, check=True, capture_output=True))


def measure_train_command_seconds(
    run_path: Path, cli_options: Sequence[str], *, environment: Mapping[str, str] | None = None
) -> float:
    """Return the duration of `probenas train` on noise images.

    The command exits with 1 if its model is no better than chance, which is expected on noise.

    Args:
        run_path: The run directory.
        cli_options: The options of the command.
        environment: Environment variables to set in addition to the inherited ones.

    Raises:
        subprocess.CalledProcessError: If the command fails for another reason.
    """
    start_time = time.perf_counter()
    result = subprocess.run(
        [*CLI_COMMAND, "train", run_path, *cli_options],
        capture_output=True,
        text=True,
        env={**os.environ, **(environment or {})},
    )
    seconds = time.perf_counter() - start_time
    if "No model is deployable" not in result.stdout + result.stderr:
        result.check_returncode()
    return seconds


def run_in_new_process[T](function: Callable[[], T]) -> T:
    """Call a picklable `function` in a new interpreter, and return its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function).result()


def read_peak_memory_gb() -> float:
    """Read the peak resident memory of this process from `/proc`.

    `getrusage` is unsuitable, because a child process inherits its parent's peak.
    """
    status = Path("/proc/self/status").read_text()
    (peak_kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", status)
    return int(peak_kibibytes) * 1024 / 1e9
