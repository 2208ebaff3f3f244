"""Options that say where and how latency is measured."""

from dataclasses import dataclass

import click

from optuna_probenas.cli.grouping import Decorator, group_options
from optuna_probenas.cli.parameter_types import POSITIVE_INTEGER
from optuna_probenas.hardware.providers import PRECISIONS, format_provider_arguments
from optuna_probenas.runtime.constants import CPU_PROVIDER
from optuna_probenas.runtime.provider_options import parse_option_assignments


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    """Fields of a `Target`. None means that the option was not given."""

    url: str | None
    python: str | None
    provider: str | None
    provider_options: dict[str, str] | None
    threads: int | None
    precision: str | None

    def get_overrides(self) -> dict[str, str | int | dict[str, str]]:
        """Return the options that were given, by the name of their field in `Target`."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def to_connection_arguments(self) -> list[str]:
        """Return the arguments that reach the same device. A run does not supply them."""
        arguments = []
        if self.url:
            arguments += ["--target", self.url]
        if self.python:
            arguments += ["--target-python", self.python]
        return arguments + format_provider_arguments(self.provider_options or {})


def create_target_options(*, follows_search: bool, precision_help: str) -> Decorator:
    """Create the options that a command receives as `target`.

    Args:
        follows_search: Whether the provider and the threads default to those of an earlier search.
        precision_help: The help text of `--precision`, whose meaning depends on the command.
    """
    default_provider = "the search's" if follows_search else CPU_PROVIDER
    default_threads = "the search's" if follows_search else "1"
    return group_options(
        "target",
        TargetOptions,
        click.option(
            "--target",
            "url",
            metavar="URL",
            help="Device on which latency is measured: ssh://[user@]host[:port]."
            "  [default: this machine]",
        ),
        click.option(
            "--target-python",
            "python",
            metavar="PATH",
            help="Python interpreter on the target device.  [default: python3]",
        ),
        click.option(
            "--provider",
            metavar="NAME",
            help=f"ONNX Runtime execution provider.  [default: {default_provider}]",
        ),
        click.option(
            "--provider-option",
            "provider_options",
            metavar="KEY=VALUE",
            multiple=True,
            callback=_parse_provider_options,
            help="Option of the execution provider. Repeat it for each option.",
        ),
        click.option(
            "--threads",
            type=POSITIVE_INTEGER,
            metavar="N",
            help=f"ONNX Runtime intra-op threads.  [default: {default_threads}]",
        ),
        click.option("--precision", type=click.Choice(PRECISIONS), help=precision_help),
    )


def _parse_provider_options(
    context: click.Context, parameter: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, str] | None:
    try:
        return parse_option_assignments(assignments) or None
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None
