"""Rank the networks of five public benchmarks and of the ground-truth table by each estimator."""

import torch

import optuna_probenas as pn
from benchmarks.output import print_environment
from benchmarks.public.tables import create_public_tables
from benchmarks.ranking import builtin, one_shot, probing_budget, public
from benchmarks.ranking.collector import ScoreCollector
from benchmarks.ranking.options import add_imagenette_option, create_parser

PARTS = ("public", "builtin", "budget", "one-shot")


def main() -> None:
    """Run the requested parts."""
    parser = create_parser(__doc__)
    add_imagenette_option(parser)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument(
        "--estimators",
        nargs="+",
        choices=pn.ESTIMATORS,
        default=list(pn.ESTIMATORS),
        help="estimators to compare on the public benchmarks",
    )
    args = parser.parse_args()
    torch.set_num_threads(1)  # The reported times are for one thread.

    tables = create_public_tables(args.tables)
    cifar_collector = ScoreCollector(args.data, args.cache)
    imagenette_collector = ScoreCollector(args.imagenette, args.cache)
    print_environment()
    if "public" in args.parts:
        public.print_results(cifar_collector, tables, args.estimators)
    if "builtin" in args.parts:
        builtin.print_results(imagenette_collector)
    if "budget" in args.parts:
        probing_budget.print_results(cifar_collector, list(tables.values()))
    if "one-shot" in args.parts:
        one_shot.print_results(imagenette_collector)


if __name__ == "__main__":
    main()
