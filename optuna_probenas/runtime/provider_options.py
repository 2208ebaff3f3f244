"""The KEY=VALUE syntax of `--provider-option`, in `probenas` and in predict.py."""

from __future__ import annotations

from typing import Iterable


def parse_option_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Convert strings of the form KEY=VALUE to a dictionary. The last value of a key counts.

    Raises:
        ValueError: If a string has no key or no equals sign.
    """
    options = {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not (key and separator):
            raise ValueError(f"expected KEY=VALUE, but got {assignment!r}")
        options[key] = value
    return options
