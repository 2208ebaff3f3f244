"""The command-line options of the benchmarks that score the networks of a table."""

import argparse
from pathlib import Path


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Create a parser with the options for the public tables."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--tables", type=Path, required=True, help="directory of the public benchmarks' CSV files"
    )
    parser.add_argument("--data", type=Path, required=True, help="CIFAR-10 directory")
    parser.add_argument(
        "--cache", type=Path, default=Path("runs/ranking"), help="cache directory for raw signals"
    )
    return parser


def add_imagenette_option(parser: argparse.ArgumentParser) -> None:
    """Add the option for the dataset of the ground-truth table."""
    parser.add_argument(
        "--imagenette",
        type=Path,
        required=True,
        help="Imagenette directory, for the built-in spaces",
    )
