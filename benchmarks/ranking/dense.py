"""Train random detectors or segmenters, and measure how well the default score ranks them.

A dataset's own test split is not used. CNNs, Transformers and Mambas train from random weights.
"""

import argparse
import dataclasses
import math
from pathlib import Path
from statistics import fmean

import numpy as np
import optuna

import optuna_probenas as pn
from benchmarks.output import print_environment, print_table
from benchmarks.ranking.metrics import GroundTruth
from benchmarks.short_training import train_and_evaluate
from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.source import open_dataset
from optuna_probenas.estimators.probing.tasks import PROBING_TASKS
from optuna_probenas.models.space_loading import resolve_space
from optuna_probenas.pipeline.selection import load_architecture
from optuna_probenas.storage.results import read_study_results
from optuna_probenas.storage.trials import TrialResult

DEFAULT_SPACES = ("cnn", "transformer", "mamba", "pretrained")
RESOLUTIONS = (96, 128, 160)
HEADER = ("Space", "Selection metric (%)", "Score (95% CI)", "Probing fit", "MACs", "Parameters")


def run_random_search(
    dataset: ImageDataset, space_name: str, *, max_macs: float, feasible_count: int
) -> optuna.Study:
    """Evaluate random architectures until `feasible_count` unique ones satisfy `max_macs`."""
    space = resolve_space(space_name).with_resolution(RESOLUTIONS).widened()
    objective = pn.Objective(space, dataset, limits={"macs": max_macs}, teacher="none")
    sampler = optuna.samplers.RandomSampler(seed=0)
    study = optuna.create_study(directions=objective.directions, sampler=sampler)
    while True:
        study.optimize(objective, n_trials=1)
        if len(read_study_results(study).feasible) >= feasible_count:
            return study


def evaluate_space(
    dataset: ImageDataset, space_name: str, *, models_directory: Path, args: argparse.Namespace
) -> list[str]:
    """Train random architectures of one space, and return its row of the output table."""
    study = run_random_search(
        dataset, space_name, max_macs=args.max_macs, feasible_count=args.networks
    )
    trials = read_study_results(study).feasible
    (metrics,) = train_and_evaluate(
        study,
        dataset,
        [load_architecture(trial) for trial in trials],
        models_directory=models_directory,
        sample_count=args.samples,
    )
    macs = np.array([trial.require_metric("macs") for trial in trials])
    parameter_counts = [trial.require_metric("params") for trial in trials]
    ground_truth = GroundTruth(accuracy=metrics, macs=macs)
    probing_tau = ground_truth.compute_tau([_compute_mean_probing_gain(trial) for trial in trials])
    return [
        space_name,
        f"{100 * metrics.min():.0f} to {100 * metrics.max():.0f}",
        ground_truth.format_tau([trial.score for trial in trials]),
        "–" if math.isnan(probing_tau) else f"{probing_tau:.2f}",
        f"{ground_truth.compute_tau(macs):.2f}",
        f"{ground_truth.compute_tau(parameter_counts):.2f}",
    ]


def _compute_mean_probing_gain(trial: TrialResult) -> float:
    """Average the gains of the probing tasks. It is NaN for a trial scored by a linear probe."""
    signals = trial.measurements.signals
    return fmean(signals.get(task.name, math.nan) for task in PROBING_TASKS)


def _open_without_test_split(directory: Path) -> ImageDataset:
    dataset = open_dataset(directory)
    eval_splits = {name: split for name, split in dataset.eval_splits.items() if name != "test"}
    return dataclasses.replace(dataset, eval_splits=eval_splits)


def main() -> None:
    """Print one table per dataset."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="datasets with boxes or masks")
    parser.add_argument("--spaces", nargs="+", default=DEFAULT_SPACES, help="search spaces")
    parser.add_argument("--networks", type=int, default=12, help="networks to train per space")
    parser.add_argument("--max-macs", type=float, default=40e6, help="MAC limit of a network")
    parser.add_argument("--samples", type=int, default=1700, help="training samples per network")
    parser.add_argument(
        "--out", type=Path, default=Path("runs/dense_ranking"), help="output directory"
    )
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print_environment()
    for directory in args.data:
        dataset = _open_without_test_split(directory)
        rows = (
            evaluate_space(dataset, name, models_directory=args.out / directory.name, args=args)
            for name in args.spaces
        )
        print_table(
            f"Kendall τ with the trained selection metric on {directory.name}", HEADER, rows
        )


if __name__ == "__main__":
    main()
