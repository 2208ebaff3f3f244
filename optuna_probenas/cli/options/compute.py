"""Options for the processes, the training device and the random seed."""

from dataclasses import dataclass

import click

from optuna_probenas.cli.grouping import group_options
from optuna_probenas.cli.parameter_types import POSITIVE_INTEGER, SEED


@dataclass(frozen=True, kw_only=True)
class ComputeOptions:
    """The values of `--workers`, `--device` and `--seed`. None selects the default."""

    n_workers: int | None
    device: str | None
    seed: int


COMPUTE_OPTIONS = group_options(
    "compute",
    ComputeOptions,
    click.option(
        "--workers",
        "n_workers",
        type=POSITIVE_INTEGER,
        metavar="N",
        help="Number of worker processes.  [default: one per core, at most 4]",
    ),
    click.option(
        "--device",
        type=click.Choice(["cpu", "cuda"]),
        help="PyTorch device for scoring and training.  [default: cuda if available]",
    ),
    click.option(
        "--seed",
        type=SEED,
        metavar="N",
        default=0,
        help="Random seed of the data split, the sampler and the initial weights.",
    ),
)
