"""Click parameter types."""

from collections.abc import Callable
from pathlib import Path
from typing import override

import click

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.utils.units import parse_seconds


class ParsedType[T](click.ParamType[T]):
    """A type whose values are converted by one of the library's parsers.

    Args:
        name: The name of the value in `--help`.
        parse: Converts the text, or raises `ProbeNASError`.
    """

    def __init__(self, name: str, parse: Callable[[str], T]) -> None:
        self.name = name
        self._parse = parse

    @override
    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> T:
        try:
            return self._parse(value)
        except ProbeNASError as error:
            self.fail(str(error), param, ctx)


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _split_integers(text: str) -> list[int]:
    return [click.INT(item) for item in _split_names(text)]


DIRECTORY = click.Path(file_okay=False, path_type=Path)
DURATION = ParsedType("duration", parse_seconds)
INTEGER_LIST = ParsedType("integers", _split_integers)
NAME_LIST = ParsedType("names", _split_names)
POSITIVE_INTEGER = click.IntRange(min=1)
SEED = click.IntRange(0, 2**32 - 1)
