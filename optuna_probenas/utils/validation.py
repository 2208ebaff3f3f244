"""Validation of user-supplied arguments."""

import difflib
from collections.abc import Iterable

from optuna_probenas.exceptions import ProbeNASError


def validate_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Check that `value` is one of `choices`.

    Args:
        name: What the value is, for the error message, such as "sampler".
        value: The value to check.
        choices: The valid values.

    Raises:
        ProbeNASError: If it is not. The message suggests the closest valid value.
    """
    valid_values = list(choices)
    if value in valid_values:
        return
    close_matches = difflib.get_close_matches(str(value), valid_values, n=1)
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    raise ProbeNASError(f"Unknown {name} {value!r}.{hint} Choose from: {', '.join(valid_values)}.")


def validate_integer(name: str, value: object, *, minimum: int = 1) -> None:
    """Check that `value` is an `int` of at least `minimum`.

    Args:
        name: The name of the parameter, for the error message.
        value: The value to check. Booleans are rejected.
        minimum: The smallest valid value.

    Raises:
        ProbeNASError: If it is not.
    """
    if type(value) is not int or value < minimum:
        raise ProbeNASError(f"{name} must be an integer of at least {minimum}, but got {value!r}.")


def validate_seed(seed: object) -> None:
    """Check that `seed` is an unsigned 32-bit integer.

    Raises:
        ProbeNASError: If it is not.
    """
    if type(seed) is not int or not 0 <= seed < 2**32:
        raise ProbeNASError(f"seed must be an integer from 0 to 2**32 - 1, but got {seed!r}.")
