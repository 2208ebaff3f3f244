"""Parsers for positive numbers with a one-letter unit, such as 20m or 500k."""

import math
import re
from collections.abc import Mapping

from optuna_probenas.exceptions import ProbeNASError

_QUANTITY_PATTERN = re.compile(r"(?P<number>\d*\.?\d+(?:e[+-]?\d+)?)(?P<unit>[a-z]?)")


def parse_count(value: object) -> float:
    """Parse a count such as 500000, "500k" or "2.5M"."""
    factors = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}
    return _parse_quantity(value, factors, expected="count, such as 500000, 500k or 2.5M")


def parse_seconds(value: object) -> float:
    """Parse a duration such as 90, "20m" or "1.5h" into seconds."""
    factors = {"": 1, "s": 1, "m": 60, "h": 3600}
    return _parse_quantity(value, factors, expected="duration, such as 90s, 20m or 1.5h")


def parse_milliseconds(value: object) -> float:
    """Parse a number of milliseconds, which has no unit."""
    return _parse_quantity(value, {"": 1}, expected="number, such as 3 or 0.5")


def _parse_quantity(value: object, factors: Mapping[str, float], *, expected: str) -> float:
    """Return the number in `value` times the factor of its unit."""
    match = _QUANTITY_PATTERN.fullmatch(str(value).lower().replace("_", ""))
    if not match or match["unit"] not in factors or not 0 < float(match["number"]) < math.inf:
        raise ProbeNASError(f"{value!r} is not a positive {expected}.")
    return float(match["number"]) * factors[match["unit"]]
