"""Pass a group of Click options to a command as one typed record."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

type CommandFunction = Callable[..., int | None]
type Decorator = Callable[[CommandFunction], CommandFunction]


def combine_options(*options: Decorator) -> Decorator:
    """Return a decorator that adds all of `options`, in this order."""

    def add_options(command: CommandFunction) -> CommandFunction:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


def group_options(
    argument_name: str, record_type: type[DataclassInstance], *options: Decorator
) -> Decorator:
    """Return a decorator that adds `options` and passes their values as one argument.

    Args:
        argument_name: The parameter of the command that receives the record.
        record_type: A dataclass with one field per option, under the option's name.
        *options: Click's decorators of the options.
    """
    field_names = [field.name for field in dataclasses.fields(record_type)]

    def pass_record(command: CommandFunction) -> CommandFunction:
        @functools.wraps(command)
        def call_with_record(**arguments: object) -> int | None:
            field_values = {name: arguments.pop(name) for name in field_names}
            arguments[argument_name] = record_type(**field_values)
            return command(**arguments)

        return call_with_record

    return combine_options(*options, pass_record)
