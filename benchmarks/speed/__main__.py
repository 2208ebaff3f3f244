"""Measure the speed of the package, and of baselines with the same thread count.

Run it on an idle Linux machine.
"""

import argparse
import logging
import secrets
from collections.abc import Callable
from pathlib import Path

import optuna
import torch

from benchmarks.output import print_environment
from benchmarks.speed import (
    annotation_formats,
    contention,
    exports,
    improvement,
    large_dataset,
    operations,
    scan,
    search_subset,
    searches,
    ssh,
    trials,
)
from benchmarks.speed.config import SpeedConfig

PARTS: dict[str, Callable[[SpeedConfig], None]] = {
    "trials": trials.benchmark_trials,
    "throughput": searches.benchmark_throughput,
    "scan": scan.benchmark_scan,
    "unrolled": exports.benchmark_unrolled_scan,
    "largest": exports.benchmark_largest_architectures,
    "overhead": trials.benchmark_trial_overhead,
    "scaling": searches.benchmark_worker_scaling,
    "repeatability": contention.benchmark_latency_repeatability,
    "contention": contention.benchmark_training_under_load,
    "operations": operations.benchmark_operations,
    "improvement": improvement.benchmark_improvement_workflow,
    "subset": search_subset.benchmark_search_subset,
    "annotations": annotation_formats.benchmark_annotation_readers,
    "splitting": large_dataset.benchmark_large_dataset,
    "ssh": ssh.benchmark_ssh_overhead,
    "startup": searches.benchmark_startup,
}


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=PARTS, default=list(PARTS), help="default: all benchmarks"
    )
    parser.add_argument("--data", type=Path, help="image directory (default: the built-in images)")
    parser.add_argument(
        "--seed", type=int, default=secrets.randbelow(10**6), help="default: a random seed"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplier of the trial counts")
    parser.add_argument("--target", help="URL for `--parts ssh`, such as ssh://localhost")
    return parser.parse_args()


def main() -> None:
    """Run the selected benchmarks and print their tables."""
    arguments = parse_arguments()
    config = SpeedConfig(
        data=arguments.data,
        seed=arguments.seed,
        scale=arguments.scale,
        target_url=arguments.target,
    )
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    print_environment()
    print(f"Seed {config.seed}")
    for part in arguments.parts:
        PARTS[part](config)


if __name__ == "__main__":
    main()
