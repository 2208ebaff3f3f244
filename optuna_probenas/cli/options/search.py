"""Options that define a search."""

from dataclasses import dataclass
from pathlib import Path

import click

from optuna_probenas.cli.grouping import Decorator, group_options
from optuna_probenas.cli.options import common
from optuna_probenas.cli.parameter_types import DIRECTORY, DURATION, INTEGER_LIST, NAME_LIST
from optuna_probenas.hardware.constraints import MAX_OBJECTIVE_COUNT
from optuna_probenas.hardware.metrics import get_metric_names
from optuna_probenas.samplers.names import SAMPLER_NAMES


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """The options that `search` and `run` share. `pn.search` documents their meaning."""

    space: str
    limits: dict[str, float]
    task: str | None
    from_run: Path | None
    base_models: list[str] | None
    teacher: str
    resolutions: list[int] | None
    input_shape: str | None
    input_kind: str | None
    objectives: list[str]
    sampler: str
    estimator: str
    trial_timeout: float

    @property
    def has_custom_space(self) -> bool:
        """Whether `space` has the form module:Class."""
        return ":" in self.space


def create_search_options(*, default_space: str) -> Decorator:
    """Create the options that a command receives as `search`."""
    return group_options(
        "search",
        SearchOptions,
        common.create_space_option(default_space),
        common.create_limit_options(),
        common.TASK,
        click.option(
            "--from",
            "from_run",
            type=DIRECTORY,
            metavar="RUN",
            help="Warm-start from a previous run: evaluate its architectures first, and reuse the"
            " measurements that are still valid.",
        ),
        click.option(
            "--donors",
            "base_models",
            type=NAME_LIST,
            metavar="MODEL,...",
            help="Base models that --space pretrained prunes: timm model names or model"
            " directories.  [default: five mobile networks]",
        ),
        common.TEACHER,
        click.option(
            "--resolution",
            "resolutions",
            type=INTEGER_LIST,
            metavar="N,...",
            help="Input resolutions to search, such as 96,128. Each is the side of a square with"
            " as many pixels as the input.  [default: the search space's]",
        ),
        click.option(
            "--input-shape",
            metavar="HxW",
            help="Fixed input shape, instead of --resolution."
            "  [default: the typical aspect ratio of the images]",
        ),
        common.INPUT_KIND,
        click.option(
            "--objectives",
            type=NAME_LIST,
            metavar="NAME,...",
            default="score,latency_ms",
            help=f"1 to {MAX_OBJECTIVE_COUNT} of {', '.join(get_metric_names())}. score is the"
            " zero-cost score, which predicts the ranking by trained accuracy.",
        ),
        click.option(
            "--sampler",
            type=click.Choice(SAMPLER_NAMES),
            default="filtered",
            help="Optuna sampler.",
        ),
        click.option(
            "--estimator",
            metavar="NAME",
            default="default",
            help="Estimator that computes the zero-cost score.",
        ),
        click.option(
            "--trial-timeout",
            type=DURATION,
            default="5m",
            help="Time after which a trial is stopped and recorded as failed.",
        ),
    )
