"""Compare samplers in Optuna studies on tabular and surrogate benchmarks."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import optuna
import torch
from threadpoolctl import threadpool_limits
from tqdm import tqdm

import optuna_probenas as pn
from benchmarks.output import print_environment, print_table
from benchmarks.ranking.collector import ScoreCollector
from benchmarks.ranking.options import create_parser
from benchmarks.search import overhead, proxy_search
from benchmarks.search.comparison import ProblemResults, print_comparison
from benchmarks.search.problems import (
    TEST_SPECS,
    TUNING_SPECS,
    Problem,
    create_problem_pair,
    load_problems,
)
from benchmarks.search.runs import SearchRun, load_or_run_search
from benchmarks.search.samplers import SAMPLERS
from benchmarks.search.surrogate import fit_surrogate
from optuna_probenas.storage.run_directory import RunDirectory

PARTS = ("public", "surrogate", "score", "overhead")


def compare_samplers(problems: Sequence[Problem], args: argparse.Namespace) -> None:
    """Run the requested samplers on `problems`, and print the comparison."""
    sampler_names = list(dict.fromkeys(["filtered", "random", *args.samplers]))
    results = []
    for problem in problems:
        runs = {name: _collect_runs(problem, name, args) for name in sampler_names}
        results.append(ProblemResults.from_runs(problem, runs))
    print_comparison(results, sampler_names)


def compare_on_surrogate(args: argparse.Namespace) -> None:
    """Fit a surrogate to the studies in `args.studies`, and compare the samplers on it."""
    surrogate = fit_surrogate([RunDirectory(path).load_study() for path in args.studies])
    row = [f"{surrogate.score_tau:.2f}", f"{surrogate.cost_tau:.2f}"]
    print_table("Cross-validated τ of the surrogate", ("Score", "Cost"), [row])
    problems = create_problem_pair(f"Surrogate of {args.studies[0].name}", surrogate.space)
    compare_samplers(problems, args)


def _collect_runs(problem: Problem, sampler_name: str, args: argparse.Namespace) -> list[SearchRun]:
    n_seeds = args.gp_seeds if sampler_name == "gp" else args.seeds
    seeds = tqdm(range(n_seeds), desc=f"{problem.name}: {sampler_name}", leave=False, disable=None)
    return [
        load_or_run_search(problem, sampler_name, seed, cache_directory=args.runs) for seed in seeds
    ]


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = create_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument(
        "--samplers",
        nargs="+",
        choices=SAMPLERS,
        default=list(SAMPLERS),
        help="samplers to run in addition to filtered and random",
    )
    parser.add_argument("--seeds", type=int, default=20, help="searches per sampler and problem")
    parser.add_argument(
        "--gp-seeds", type=int, default=20, help="the same for gp, which takes a minute per search"
    )
    parser.add_argument(
        "--tuning", action="store_true", help="use the tuning problems instead of the test problems"
    )
    parser.add_argument(
        "--studies",
        nargs="+",
        type=Path,
        help="run directories to fit the surrogate to; without them, that part is skipped",
    )
    parser.add_argument(
        "--estimator", choices=pn.ESTIMATORS, default="default", help="estimator of the part score"
    )
    parser.add_argument(
        "--runs", type=Path, default=Path("runs/search"), help="cache directory for searches"
    )
    return parser.parse_args()


def main() -> None:
    """Run the requested parts on one thread."""
    args = parse_arguments()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    torch.set_num_threads(1)
    print_environment()
    with threadpool_limits(1):
        if "public" in args.parts:
            specs = TUNING_SPECS if args.tuning else TEST_SPECS
            compare_samplers(load_problems(args.tables, specs), args)
        if "surrogate" in args.parts and args.studies:
            compare_on_surrogate(args)
        if "score" in args.parts:
            collector = ScoreCollector(args.data, args.cache)
            proxy_search.print_results(
                collector, args.tables, estimator=args.estimator, n_seeds=args.seeds
            )
        if "overhead" in args.parts:
            overhead.print_results()


if __name__ == "__main__":
    main()
