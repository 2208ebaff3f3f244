"""Compare the CNN that a search selects with random CNNs and with the CNN with the most MACs.

All networks have batch norm, so they start from transferred weights. Random networks with group
norm would be far less accurate. The random networks also serve as a held-out table, on which the
default score is compared with the baseline estimators.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import optuna

import optuna_probenas as pn
from benchmarks.output import print_environment, print_table
from benchmarks.ranking.metrics import GroundTruth
from benchmarks.short_training import train_and_evaluate
from optuna_probenas.pipeline.selection import load_architecture
from optuna_probenas.report.formatting import format_shape
from optuna_probenas.storage.results import read_study_results
from optuna_probenas.storage.trials import TrialResult

LISTED_RANDOM_COUNT = 5
# Most random trials violate the limit, so this many are run for each missing feasible one.
TRIALS_PER_FEASIBLE_TRIAL = 5
BASELINES = ("zico", "nwot", "synflow")


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """The searches on one dataset under one latency limit. A rerun resumes them."""

    data: Path
    max_latency_ms: float
    output_directory: Path

    def run_guided_search(self, estimator: str, n_trials: int) -> optuna.Study:
        """Search for the highest score of `estimator`."""
        sampler = pn.FilteredSampler(seed=0, leaning=0)
        return self._run_search(estimator, n_trials=n_trials, estimator=estimator, sampler=sampler)

    def draw_feasible_trials(self, count: int) -> list[TrialResult]:
        """Return the first `count` unique feasible trials of a random search."""
        trials: list[TrialResult] = []
        n_trials = 0
        while len(trials) < count:
            n_trials += TRIALS_PER_FEASIBLE_TRIAL * (count - len(trials))
            study = self._run_search(
                "random", n_trials=n_trials, estimator="default", sampler="random"
            )
            trials = sorted(read_study_results(study).feasible, key=lambda trial: trial.number)
        return trials[:count]

    def train_trials(
        self, study: optuna.Study, trials: Sequence[TrialResult], sample_count: int
    ) -> np.ndarray:
        """Return each trial's balanced accuracy in percent, from a cache file if there is one."""
        cache_path = self.output_directory / f"trained-{sample_count}-{len(trials)}.txt"
        if not cache_path.exists():
            accuracies = train_and_evaluate(
                study,
                self.data,
                [load_architecture(trial) for trial in trials],
                models_directory=self.output_directory / "models",
                sample_count=sample_count,
            )
            np.savetxt(cache_path, accuracies)
        return 100 * np.loadtxt(cache_path)

    def _run_search(
        self, name: str, *, n_trials: int, estimator: str, sampler: str | pn.FilteredSampler
    ) -> optuna.Study:
        return pn.search(
            pn.CNNSpace(norm="batch").widened(),
            self.output_directory / name,
            self.data,
            trials=n_trials,
            limits={"latency_ms": self.max_latency_ms},
            estimator=estimator,
            sampler=sampler,
        )


def run_experiment(
    experiment: Experiment, *, n_trials: int, random_count: int, sample_count: int
) -> None:
    """Search, train and print the results.

    Args:
        experiment: The dataset and the limit.
        n_trials: Number of trials of each guided search.
        random_count: Number of random networks to train.
        sample_count: Number of training samples per network.
    """
    score_study = experiment.run_guided_search("default", n_trials)
    macs_study = experiment.run_guided_search("macs", n_trials)
    random_trials = experiment.draw_feasible_trials(random_count)
    trials = [
        read_study_results(score_study).get_best_trial(),
        read_study_results(macs_study).get_best_trial(),
        *random_trials,
    ]
    accuracies = experiment.train_trials(score_study, trials, sample_count)
    score_accuracy, macs_accuracy, *random_accuracies = accuracies
    _print_networks(experiment.data.name, trials, accuracies)
    _print_error_reductions(score_accuracy, macs_accuracy, random_accuracies)
    _print_rank_correlations(experiment.data, random_trials, random_accuracies)


def _print_networks(title: str, trials: Sequence[TrialResult], accuracies: np.ndarray) -> None:
    """Print the results of both guided searches, and the first random networks."""
    labels = ["Top score", "Most MACs", *["Random"] * LISTED_RANDOM_COUNT]
    rows = [
        [
            label,
            format_shape(trial.architecture.input_shape),
            f"{trial.require_metric('macs') / 1e6:.1f}",
            f"{trial.require_metric('latency_ms'):.2f}",
            f"{accuracy:.1f}",
        ]
        for label, trial, accuracy in zip(labels, trials, accuracies, strict=False)
    ]
    header = ("Selection", "Input", "MACs (M)", "Latency (ms)", "Balanced accuracy (%)")
    print_table(title, header, rows)


def _print_error_reductions(
    score_accuracy: float, macs_accuracy: float, random_accuracies: Sequence[float]
) -> None:
    """Print the relative error reduction of the network with the top score."""
    listed_accuracies = random_accuracies[:LISTED_RANDOM_COUNT]
    baseline_accuracies = {
        f"Median of the first {len(listed_accuracies)} random networks": median(listed_accuracies),
        "Median of all random networks": median(random_accuracies),
        "Best random network": max(random_accuracies),
        "Most MACs": macs_accuracy,
    }
    rows = [
        [label, f"{accuracy:.1f}", f"{1 - (100 - score_accuracy) / (100 - accuracy):.0%}"]
        for label, accuracy in baseline_accuracies.items()
    ]
    header = ("Baseline", "Balanced accuracy (%)", "Error reduction")
    print_table("The top score against the baselines", header, rows)


def _print_rank_correlations(
    data: Path, trials: Sequence[TrialResult], accuracies: Sequence[float]
) -> None:
    """Print tau of each estimator. `BASELINES` score each network at its own resolution."""
    scores = {
        name: [trial.require_metric(name) for trial in trials]
        for name in ("score", "macs", "params")
    }
    architectures = [load_architecture(trial) for trial in trials]
    for name in BASELINES:
        scores[name] = [
            pn.score([architecture.backbone()], data, architecture.input_size, estimator=name)[0]
            for architecture in architectures
        ]
    ground_truth = GroundTruth(accuracy=np.array(accuracies), macs=np.array(scores["macs"]))
    rows = [[name, ground_truth.format_tau(values)] for name, values in scores.items()]
    print_table(f"{len(trials)} random networks", ("Ranked by", "τ (95% CI)"), rows)


def main() -> None:
    """Run the experiment on each dataset."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="classification datasets")
    parser.add_argument("--max-latency-ms", type=float, default=0.4, help="latency limit")
    parser.add_argument("--trials", type=int, default=80, help="trials per guided search")
    parser.add_argument("--networks", type=int, default=24, help="random networks to train")
    parser.add_argument("--samples", type=int, default=20_000, help="training samples per network")
    parser.add_argument(
        "--out", type=Path, default=Path("runs/search_gain"), help="output directory"
    )
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print_environment()
    for directory in args.data:
        experiment = Experiment(
            data=directory,
            max_latency_ms=args.max_latency_ms,
            output_directory=args.out / f"{directory.name}-{args.max_latency_ms}",
        )
        run_experiment(
            experiment, n_trials=args.trials, random_count=args.networks, sample_count=args.samples
        )


if __name__ == "__main__":
    main()
