"""Compare `probenas run` with fine-tuning an unpruned timm model.

Each result is added to the CSV file of this CPU as soon as it is finished, and runs that are in the
file are skipped. Without a dataset, only the summary is printed.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.transfer import baseline, probenas_run
from benchmarks.transfer.latency import remeasure_latencies
from benchmarks.transfer.plotting import plot_results
from benchmarks.transfer.results import (
    BASELINE_METHODS,
    ResultTable,
    RunKey,
    get_default_results_path,
)
from benchmarks.transfer.summary import print_summary
from optuna_probenas.utils.process import tune_process_for_training

METHODS = (*probenas_run.CLI_OPTIONS_BY_METHOD, *BASELINE_METHODS)


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "data", type=Path, nargs="*", help="dataset with `train`, and `val` or `test`"
    )
    parser.add_argument(
        "--methods",
        type=_split_at_commas,
        default="probenas,baseline",
        help=f"comma-separated, from {', '.join(METHODS)}",
    )
    parser.add_argument(
        "--limits", type=_split_at_commas, default="0.25,0.6", help="latency limits in milliseconds"
    )
    parser.add_argument(
        "--baselines",
        type=_split_at_commas,
        default=",".join(baseline.DEFAULT_SETTINGS),
        help="baseline models, each as MODEL:RESOLUTION",
    )
    parser.add_argument("--seconds", type=int, default=600, help="budget per run, on two cores")
    parser.add_argument(
        "--device", type=torch.device, default="cpu", help="PyTorch device that trains baselines"
    )
    parser.add_argument("--seeds", type=int, default=3, help="number of seeds")
    parser.add_argument("--results", type=Path, default=get_default_results_path(), help="CSV file")
    parser.add_argument("--out", type=Path, default=Path("runs/transfer"), help="output directory")
    parser.add_argument("--plot", type=Path, help="image file for a plot of the results")
    arguments = parser.parse_args()
    for method in arguments.methods:
        if method not in METHODS:
            parser.error(f"--methods must be from {', '.join(METHODS)}, but got {method!r}.")
    return arguments


def generate_runs(arguments: argparse.Namespace) -> Iterator[tuple[Path, RunKey]]:
    """Yield the dataset and the key of each requested run, one seed after another."""
    combinations = itertools.product(range(arguments.seeds), arguments.data, arguments.methods)
    for seed, data, method in combinations:
        settings = arguments.baselines if method in BASELINE_METHODS else arguments.limits
        for setting in settings:
            key = RunKey(
                dataset=data.name,
                method=method,
                setting=setting,
                budget_seconds=arguments.seconds,
                seed=seed,
            )
            yield data, key


def main() -> None:
    """Execute the missing runs, measure the latencies and print the summary."""
    arguments = parse_arguments()
    table = ResultTable.read(arguments.results)
    tune_process_for_training()
    torch.set_num_threads(1)
    for data, key in generate_runs(arguments):
        if key in table.results:
            continue
        if key.method in BASELINE_METHODS:
            table.add_result(key, baseline.evaluate_baseline(data, key, arguments.device))
        else:
            table.add_result(key, probenas_run.evaluate_method(data, key, arguments.out))
    if arguments.data:
        remeasure_latencies(table, arguments.out)
    print_summary(table)
    if arguments.plot:
        plot_results(table, arguments.plot)


def _split_at_commas(text: str) -> list[str]:
    return text.split(",")


if __name__ == "__main__":
    main()
