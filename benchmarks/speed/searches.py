"""Throughput and memory of whole searches, run through the command line."""

import contextlib
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import median

import psutil
from optuna.trial import FrozenTrial

from benchmarks.output import print_table
from benchmarks.speed.config import SpeedConfig
from benchmarks.speed.measurement import CLI_COMMAND, measure_min_seconds
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.trials import read_measurements

THROUGHPUT_TRIAL_COUNTS = {"CNN": 300, "Transformer": 40, "Mamba": 40}
SCALING_TRIAL_COUNT = 80
MEMORY_SAMPLE_INTERVAL_SECONDS = 0.2
# The memory at a trial count is the median over this many preceding trials.
MEMORY_WINDOW_TRIAL_COUNT = 10
SECONDS_PER_HOUR = 3600
# Column labels by the stored name of the stage.
STAGE_LABELS = {"export": "Export and load (s)", "timing": "Benchmark (s)", "probes": "Scoring (s)"}


@dataclass(frozen=True, kw_only=True)
class MemorySample:
    """The summed resident memory of a search's processes at one time."""

    timestamp: datetime
    memory_gb: float


@dataclass(frozen=True, kw_only=True)
class SearchProfile:
    """The trials of a finished `probenas search`, and its resource usage from start to exit."""

    start_time: datetime
    seconds: float
    trials: list[FrozenTrial]
    memory_samples: list[MemorySample]

    def get_completion_times(self) -> list[datetime]:
        """Return the times at which the trials finished, in ascending order."""
        return sorted(trial.datetime_complete for trial in self.trials if trial.datetime_complete)

    def compute_memory_gb(self, trial_count: int) -> float:
        """Compute the median memory over the last trials before `trial_count` had finished."""
        completion_times = self.get_completion_times()
        window_start = completion_times[max(0, trial_count - 1 - MEMORY_WINDOW_TRIAL_COUNT)]
        window_end = completion_times[trial_count - 1]
        return median(
            sample.memory_gb
            for sample in self.memory_samples
            if window_start <= sample.timestamp <= window_end
        )


def benchmark_throughput(config: SpeedConfig) -> None:
    """Search each space with default settings, and check whether the CNN search's memory grows."""
    profiles: dict[str, SearchProfile] = {}

    def generate_rows() -> Iterator[list[str]]:
        for name, default_count in THROUGHPUT_TRIAL_COUNTS.items():
            options = [f"--space={name.lower()}", f"--trials={config.scale_count(default_count)}"]
            profiles[name] = profile_search(config, options)
            yield _format_throughput_row(name, profiles[name])

    header = [
        "Space, unique architectures",
        "Per hour",
        *STAGE_LABELS.values(),
        "First trial (s)",
        "Peak memory (GB)",
    ]
    print_table("Whole searches with default settings", header, generate_rows())
    _print_memory_growth(profiles["CNN"])


def benchmark_worker_scaling(config: SpeedConfig) -> None:
    """Compare the throughput of one and two workers."""
    one_worker_rate = _measure_trials_per_hour(config, n_workers=1)
    two_worker_rate = _measure_trials_per_hour(config, n_workers=2)
    speedup = two_worker_rate / one_worker_rate
    row = [f"{one_worker_rate:,.0f}", f"{two_worker_rate:,.0f}", f"**{speedup:.2f}x**"]
    print_table("CNN trials per hour", ["One worker", "Two workers", "Speedup"], [row])


def benchmark_startup(config: SpeedConfig) -> None:
    """Measure the duration of `probenas --help`."""
    seconds = measure_min_seconds(
        lambda: subprocess.run([*CLI_COMMAND, "--help"], capture_output=True, check=True)
    )
    print_table("Startup", ["`probenas --help` (s)"], [[f"{seconds:.2f}"]])


def profile_search(config: SpeedConfig, cli_options: list[str]) -> SearchProfile:
    """Run `probenas search` with the random sampler, and sample its memory until it exits.

    Raises:
        subprocess.CalledProcessError: If the search fails.
    """
    with tempfile.TemporaryDirectory() as directory:
        command = [*CLI_COMMAND, "search", "--sampler=random", f"--seed={config.seed}"]
        command += [f"--out={directory}", *cli_options]
        if config.data is not None:
            command.append(f"--data={config.data}")
        start_time = datetime.now()
        with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            memory_samples = _sample_memory_until_exit(process)
        seconds = (datetime.now() - start_time).total_seconds()
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return SearchProfile(
            start_time=start_time,
            seconds=seconds,
            trials=RunDirectory(Path(directory)).load_study().trials,
            memory_samples=memory_samples,
        )


def _sample_memory_until_exit(process: psutil.Popen) -> list[MemorySample]:
    samples = []
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes = [process, *process.children()]
            resident_bytes = sum(member.memory_info().rss for member in processes)
            samples.append(MemorySample(timestamp=datetime.now(), memory_gb=resident_bytes / 1e9))
        time.sleep(MEMORY_SAMPLE_INTERVAL_SECONDS)
    return samples


def _format_throughput_row(space_name: str, profile: SearchProfile) -> list[str]:
    # A repeated architecture has a score but no stage times.
    stage_seconds = [
        measurements.stage_seconds
        for measurements in map(read_measurements, profile.trials)
        if measurements.score is not None and measurements.stage_seconds
    ]
    stage_medians = [median(seconds[stage] for seconds in stage_seconds) for stage in STAGE_LABELS]
    first_trial_delay = profile.get_completion_times()[0] - profile.start_time
    return [
        f"{space_name}, {len(stage_seconds)}",
        f"**{SECONDS_PER_HOUR * len(stage_seconds) / profile.seconds:,.0f}**",
        *(f"{seconds:.2f}" for seconds in stage_medians),
        f"{first_trial_delay.total_seconds():.1f}",
        f"{max(sample.memory_gb for sample in profile.memory_samples):.2f}",
    ]


def _print_memory_growth(profile: SearchProfile) -> None:
    """Compare the memory after a tenth of the trials with that after all of them."""
    final_count = len(profile.trials)
    early_count = max(2, final_count // 10)
    early_gb = profile.compute_memory_gb(early_count)
    final_gb = profile.compute_memory_gb(final_count)
    header = [f"After {early_count} trials", f"After {final_count} trials", "Change"]
    row = [f"{early_gb:.2f}", f"{final_gb:.2f}", f"{final_gb / early_gb - 1:+.0%}"]
    print_table("Memory of the CNN search (GB)", header, [row])


def _measure_trials_per_hour(config: SpeedConfig, *, n_workers: int) -> float:
    """Measure from the first finished trial to the last, because startup is not parallel."""
    options = [f"--trials={config.scale_count(SCALING_TRIAL_COUNT)}", f"--workers={n_workers}"]
    completion_times = profile_search(config, options).get_completion_times()
    seconds = (completion_times[-1] - completion_times[0]).total_seconds()
    return SECONDS_PER_HOUR * (len(completion_times) - n_workers) / seconds
