"""Options that say which architectures are trained, and for how long."""

from dataclasses import dataclass

import click

from optuna_probenas.cli.grouping import group_options
from optuna_probenas.cli.parameter_types import POSITIVE_INTEGER
from optuna_probenas.pipeline.options import (
    DEFAULT_FINALIST_COUNT,
    DEFAULT_FRONT_SIZE,
    SELECTION_RULES,
)


@dataclass(frozen=True, kw_only=True)
class FinalistOptions:
    """The values of `--front-size`, `--top`, `--select` and `--epochs`, or None for defaults."""

    front_size: int | None
    n_finalists: int | None
    selection_rule: str | None
    epochs: int | None


FINALIST_OPTIONS = group_options(
    "finalists",
    FinalistOptions,
    click.option(
        "--front-size",
        type=POSITIVE_INTEGER,
        metavar="N",
        help="Number of non-dominated models to train, from the best to a much faster one."
        f"  [default: {DEFAULT_FRONT_SIZE}, or 1 with --top or --trial]",
    ),
    click.option(
        "--top",
        "n_finalists",
        type=POSITIVE_INTEGER,
        metavar="N",
        help="Number of finalists, the architectures that are trained in full to find the best"
        f" model.  [default: the first, or {DEFAULT_FINALIST_COUNT} with --front-size 1]",
    ),
    click.option(
        "--select",
        "selection_rule",
        type=click.Choice(SELECTION_RULES),
        help="How finalists are selected. race: successive halving. spread: evenly along the"
        " Pareto front. top: the highest zero-cost scores. small: the fewest parameters among high"
        " scores.  [default: race for the pretrained space, else spread]",
    ),
    click.option(
        "--epochs",
        type=POSITIVE_INTEGER,
        metavar="N",
        help="Training epochs.  [default: depends on the size of the training set]",
    ),
)
