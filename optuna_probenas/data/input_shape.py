"""The input shape that a search gives its models."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.constants import RESIZE_STRETCH, Shape

MIN_SIDE = 16
MAX_SIDE = 4096
SIDE_STEP = 4

_SHAPE_PATTERN = re.compile(r"(\d{1,9}) *[xX×] *(\d{1,9})")


@dataclass(frozen=True, kw_only=True)
class InputShapePolicy:
    """Maps the resolution of an architecture to an input height and width.

    Attributes:
        aspect_ratio: Width divided by height.
        shape: A fixed shape, which overrides both `aspect_ratio` and the resolution.
        resize_mode: How images are brought to the shape.
    """

    aspect_ratio: float = 1.0
    shape: Shape | None = None
    resize_mode: str = RESIZE_STRETCH

    def compute_shape(self, resolution: int, side_multiple: int = 1) -> Shape:
        """Return a shape with about as many pixels as a square of side `resolution`.

        Args:
            resolution: Side of the equivalent square, in pixels.
            side_multiple: Number that must divide both sides of a computed non-square shape.
        """
        if self.shape:
            return self.shape
        if self.aspect_ratio == 1:
            return resolution, resolution
        return self.compute_divisible_shape(resolution, side_multiple)

    def compute_divisible_shape(self, resolution: int, side_multiple: int) -> Shape:
        """Return the shape for `resolution`, square or not, in multiples of `side_multiple`."""
        stretch = math.sqrt(self.aspect_ratio)
        step = side_multiple * math.ceil(SIDE_STEP / side_multiple)
        height = step * round(max(MIN_SIDE, step, resolution / stretch) / step)
        width = step * round(max(MIN_SIDE, step, resolution * stretch) / step)
        return height, width

    def to_dict(self) -> dict[str, object]:
        """Return the form that is stored in studies and hashed into cache keys."""
        return {"aspect": self.aspect_ratio, "shape": self.shape, "fit": self.resize_mode}


def compute_typical_aspect_ratio(aspect_ratios: Sequence[float]) -> float:
    """Return the interquartile geometric mean, rounded to two decimals.

    It ignores a few outliers, and lies between the two modes of an even mix of formats.
    """
    log_ratios = np.sort(np.log(aspect_ratios))
    trim_count = len(log_ratios) // 4
    return round(math.exp(log_ratios[trim_count : len(log_ratios) - trim_count].mean()), 2)


def compute_resolution(shape: Shape) -> int:
    """Return the side of a square with as many pixels as `shape`."""
    return round(math.sqrt(math.prod(shape)))


def parse_input_shape(value: object) -> Shape:
    """Convert a pair of height and width, or a string "HxW", to a shape.

    Raises:
        ProbeNASError: If `value` has neither form, or a side is out of range.
    """
    sides = value
    if isinstance(value, str) and (match := _SHAPE_PATTERN.fullmatch(value)):
        sides = (int(match[1]), int(match[2]))
    match sides:
        case [int(height), int(width)] if min(sides) >= MIN_SIDE and max(sides) <= MAX_SIDE:
            return height, width
    raise ProbeNASError(
        f"An input shape must be a height and a width from {MIN_SIDE} to {MAX_SIDE}, such as"
        f" 96x160; got {value!r}."
    )
