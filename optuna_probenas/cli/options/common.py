"""Shared options that a command receives as plain values."""

import click

from optuna_probenas.cli.grouping import Decorator, combine_options
from optuna_probenas.cli.parameter_types import DIRECTORY, ParsedType
from optuna_probenas.hardware.metrics import COST_METRICS
from optuna_probenas.hardware.providers import INPUT_KINDS
from optuna_probenas.tasks.registry import TASK_DESCRIPTIONS, TASK_NAMES

RUN_ARGUMENT = click.argument("run_path", metavar="RUN", type=DIRECTORY)
OUTPUT_DIRECTORY = click.option(
    "--out",
    "run_path",
    type=DIRECTORY,
    required=True,
    help="Run directory, which receives the study, the models and the report.",
)
LABELED_DATA = click.option(
    "--data",
    metavar="DIRECTORY",
    required=True,
    help="Labeled images: one subdirectory per class, a CSV file of labels, boxes in COCO, VOC or"
    " YOLO format, or masks.",
)
TASK = click.option(
    "--task",
    type=click.Choice(TASK_NAMES),
    help="What the model predicts. "
    + " ".join(f"{name}: {text}." for name, text in TASK_DESCRIPTIONS.items())
    + "  [default: inferred from the annotations]",
)
THUMBNAILS = click.option(
    "--photos/--no-photos",
    "include_thumbnails",
    default=True,
    help="Whether the report embeds thumbnails of your images.",
)
TEACHER = click.option(
    "--teacher",
    metavar="MODEL",
    default="default",
    show_default=False,
    help="Teacher for knowledge distillation: a timm model name, a model directory, or none."
    "  [default: the search's, or DINOv2]",
)
INPUT_KIND = click.option(
    "--input",
    "input_kind",
    type=click.Choice(INPUT_KINDS),
    help="Input tensor of the exported model. float32 is normalized (1, 3, H, W), uint8 is raw"
    " (1, H, W, 3), and grey- means one channel.  [default: the search's, or float32]",
)
CUSTOM_SPACE = click.option(
    "--space",
    "custom_space",
    metavar="MODULE:CLASS",
    help="Search space of the run. Required only if it is a custom one.",
)


def create_space_option(default: str) -> Decorator:
    """Create the `--space` option of a command that searches."""
    return click.option(
        "--space",
        metavar="NAME",
        default=default,
        help="Search space: pretrained (pruned subnetworks of pretrained models), cnn,"
        " transformer, mamba, all, or a custom module:Class.",
    )


def create_limit_options() -> Decorator:
    """Create one `--max-*` option per cost metric.

    The command receives them as `limits`, a dictionary of the given values by metric name.
    """
    options = [
        click.option(
            metric.option,
            metric.name,
            type=ParsedType(metric.unit, metric.parse),
            help=metric.help,
            expose_value=False,
            callback=_store_limit,
        )
        for metric in COST_METRICS.values()
    ]
    return combine_options(*options)


def _store_limit(context: click.Context, parameter: click.Parameter, value: float | None) -> None:
    limits = context.params.setdefault("limits", {})
    if value is not None:
        limits[parameter.name] = value
