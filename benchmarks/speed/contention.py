"""Latency measurement and training while other processes compete for the CPU."""

import contextlib
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import optuna_probenas as pn
from benchmarks.output import print_table
from benchmarks.speed.config import SpeedConfig
from benchmarks.speed.measurement import measure_train_command_seconds
from benchmarks.speed.synthetic import create_synthetic_run, write_noise_images
from optuna_probenas.export.onnx.conversion import convert_to_onnx
from optuna_probenas.runtime.timing import BenchmarkConfig

CPU_COUNT = os.cpu_count() or 1
MEASUREMENT_COUNT = 500
RELATIVE_TOLERANCE = 0.05
SPACES = {
    "Small CNN": pn.CNNSpace(resolution=64),
    "CNN": pn.CNNSpace(resolution=160),
    "Transformer": pn.TransformerSpace(resolution=96, patch_size=16, embed_dim=48, layers=6),
    "Mamba": pn.MambaSpace(resolution=96, patch_size=16, block_type="mamba"),
}
COMPUTE_BOUND_ARRAY_SIZE = 4096
MEMORY_BOUND_ARRAY_SIZE = 20_000_000
TRAINING_IMAGE_COUNT = 400
TRAINING_EPOCHS = 12
WARMUP_SEED = 9


def benchmark_latency_repeatability(config: SpeedConfig) -> None:
    """Measure the same models repeatedly, on an idle machine and under intermittent load.

    As in a search, each measurement loads a new session and is corrected by the reference model.
    """
    architectures = [space.sample(1, config.seed)[0] for space in SPACES.values()]
    models = [
        convert_to_onnx(architecture.build(), architecture.input_shape)
        for architecture in architectures
    ]
    round_count = max(1, config.scale_count(MEASUREMENT_COUNT) // len(models))
    backend = pn.Target().connect()
    benchmark_config = BenchmarkConfig(reference_ms=backend.measure_baseline_ms())

    def measure_round_ms() -> list[float]:
        return [backend.benchmark(model, benchmark_config).median_ms for model in models]

    idle_ms = np.array([measure_round_ms() for _ in range(round_count)])
    with run_background_load(2 * CPU_COUNT, is_intermittent=True):
        loaded_ms = np.array([measure_round_ms() for _ in range(round_count)])
    _print_repeatability(idle_ms, loaded_ms)


def benchmark_training_under_load(config: SpeedConfig) -> None:
    """Compare `probenas train` with its default threads and with one thread, under load."""
    with tempfile.TemporaryDirectory() as directory:
        run_directory = create_synthetic_run(Path(directory, "run"), n_trials=8, seed=config.seed)
        data = Path(directory, "images")
        write_noise_images(data, image_count=TRAINING_IMAGE_COUNT, image_size=(160, 160))
        cli_options = [f"--data={data}", "--teacher=none", "--top=1", f"--epochs={TRAINING_EPOCHS}"]

        def measure_training_seconds(seed: int, environment: dict[str, str]) -> float:
            # Each call needs a new seed, because a finished bundle is not trained again.
            return measure_train_command_seconds(
                run_directory.path, [*cli_options, f"--seed={seed}"], environment=environment
            )

        measure_training_seconds(WARMUP_SEED, {})  # The first call also remeasures the front.
        rows = []
        for process_count in range(CPU_COUNT + 1):
            seed = 2 * process_count
            with run_background_load(process_count, is_intermittent=False):
                default_seconds = measure_training_seconds(seed, {})
                one_thread_seconds = measure_training_seconds(seed + 1, {"OMP_NUM_THREADS": "1"})
            rows.append([process_count, f"{default_seconds:.1f}", f"{one_thread_seconds:.1f}"])
    header = ["Competing processes", "Default threads", "One thread"]
    print_table("Seconds of `probenas train`", header, rows)


@contextlib.contextmanager
def run_background_load(process_count: int, *, is_intermittent: bool) -> Iterator[None]:
    """Run processes that load the CPU and the memory bus, and kill them on exit.

    Args:
        process_count: Number of processes.
        is_intermittent: Whether each process sleeps between its bursts of work.
    """
    with contextlib.ExitStack() as stack:
        for seed in range(process_count):
            process = multiprocessing.Process(target=_generate_load, args=(seed, is_intermittent))
            process.start()
            stack.callback(process.kill)
        yield


def _generate_load(seed: int, is_intermittent: bool) -> None:
    """Run compute-bound and memory-bound bursts until the process is killed."""
    rng = random.Random(seed)
    arrays = [np.ones(COMPUTE_BOUND_ARRAY_SIZE), np.ones(MEMORY_BOUND_ARRAY_SIZE)]
    while True:
        array = rng.choice(arrays)
        end_time = time.monotonic() + _sample_duration_seconds(rng)
        while time.monotonic() < end_time:
            array *= 1.0
        sleep_seconds = _sample_duration_seconds(rng)
        if is_intermittent:
            time.sleep(sleep_seconds)


def _sample_duration_seconds(rng: random.Random) -> float:
    """Sample log-uniformly between a millisecond and half a second."""
    return 10 ** rng.uniform(-3, -0.3)


def _print_repeatability(idle_ms: np.ndarray, loaded_ms: np.ndarray) -> None:
    """Compare latencies of shape (rounds, models) with the median of each model when idle."""
    median_ms = np.median(idle_ms, axis=0)
    accurate_fractions = (abs(idle_ms / median_ms - 1) < RELATIVE_TOLERANCE).mean(axis=0)
    errors = loaded_ms / median_ms - 1
    rows = [
        ["Idle: median latency (ms)", *(f"{latency_ms:.2f}" for latency_ms in median_ms)],
        [
            f"Idle: within {RELATIVE_TOLERANCE:.0%}",
            *(f"{fraction:.0%}" for fraction in accurate_fractions),
        ],
        ["Under load: minimum", *(f"{error:+.0%}" for error in errors.min(axis=0))],
        ["Under load: median", *(f"{error:+.0%}" for error in np.median(errors, axis=0))],
    ]
    print_table(f"{idle_ms.size} measurements each, idle and under load", ["", *SPACES], rows)
