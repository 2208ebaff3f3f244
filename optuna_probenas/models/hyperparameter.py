"""Hyperparameters: the value sets of a search space, their validation and their distributions."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from optuna_probenas.exceptions import ProbeNASError

MIN_RATIO = 0.1
MAX_RATIO = 64

# The values of one hyperparameter. Each is a number, a string, a boolean or None.
type Choices = tuple[Any, ...]
# What a user passes for a hyperparameter: one value, or an iterable of values.
type ValueSet = object


@dataclass(frozen=True)
class Hyperparameter:
    """One dimension of a search space.

    Attributes:
        values: The default value set.
        stages: If positive, a value is suggested for each of this many stages, as the Optuna
            parameters `stage1_<name>`, `stage2_<name>` and so on.
        rule: What `is_valid` accepts, for error messages, such as "an odd positive integer".
        is_valid: Returns whether a value may be in the value set.
        smaller: Values for smaller networks, which `Space.widened` adds. `run` uses them if the
            default values cannot satisfy the constraints.
        stage_prefix: Replaces "stage" in the names of those parameters.
    """

    values: Choices
    stages: int = 0
    rule: str = ""
    is_valid: Callable[[Any], bool] = lambda value: True
    smaller: Choices = ()
    stage_prefix: str = "stage"

    def with_smaller(self, *smaller: object) -> Self:
        """Return a copy that has these `smaller` values."""
        return replace(self, smaller=smaller)

    def get_param_names(self, name: str) -> list[str]:
        """Return the names of the Optuna parameters for a hyperparameter called `name`."""
        if not self.stages:
            return [name]
        return [f"{self.stage_prefix}{number}_{name}" for number in range(1, self.stages + 1)]

    def validate_values(self, name: str, value_set: ValueSet) -> Choices:
        """Validate a value set, and return its unique values, sorted if they are numbers.

        Args:
            name: The name of the hyperparameter, for the error message.
            value_set: One value or an iterable of values. NumPy scalars are converted.

        Raises:
            ProbeNASError: If `value_set` is empty, or has a value that `is_valid` rejects.
        """
        if isinstance(value_set, Iterable) and not isinstance(value_set, str):
            items = list(value_set)
        else:
            items = [value_set]
        values = [item.item() if hasattr(item, "item") else item for item in items]
        if not values or not all(map(self.is_valid, values)):
            requirement = f", each {self.rule}" if self.rule else ""
            raise ProbeNASError(
                f"{name} requires one or more values{requirement}, but got {value_set!r}."
            )
        unique_values = tuple(dict.fromkeys(values))
        if all(map(_is_number, unique_values)):
            return tuple(sorted(unique_values))
        return unique_values


def define_integer(*values: int, stages: int = 0, minimum: int = 1) -> Hyperparameter:
    """Define a hyperparameter that accepts any integer of at least `minimum`."""
    return Hyperparameter(
        values,
        stages=stages,
        rule=f"an integer of at least {minimum}",
        is_valid=lambda value: type(value) is int and value >= minimum,
    )


def define_ratio(
    *values: float, stages: int = 0, minimum: float = MIN_RATIO, maximum: float = MAX_RATIO
) -> Hyperparameter:
    """Define a hyperparameter that accepts any number from `minimum` to `maximum`."""
    return Hyperparameter(
        values,
        stages=stages,
        rule=f"a number from {minimum:g} to {maximum:g}",
        is_valid=lambda value: _is_number(value) and minimum <= value <= maximum,
    )


def define_categorical(*values: object, stages: int = 0) -> Hyperparameter:
    """Define a hyperparameter that accepts only its default `values`."""
    return Hyperparameter(
        values, stages=stages, rule=f"one of {list(values)}", is_valid=lambda value: value in values
    )


def create_distribution(choices: Choices) -> BaseDistribution:
    """Create the Optuna distribution for the result of `Hyperparameter.validate_values`.

    Evenly spaced numbers become a stepped range, so that samplers can use their order.
    """
    if len(choices) < 2 or not all(map(_is_number, choices)):
        return CategoricalDistribution(choices)
    step = round(choices[1] - choices[0], 12)
    if not all(math.isclose(high - low, step) for low, high in itertools.pairwise(choices)):
        return CategoricalDistribution(choices)
    if all(type(choice) is int for choice in choices):
        return IntDistribution(choices[0], choices[-1], step=step)
    return FloatDistribution(choices[0], choices[-1], step=step)


def find_nearest_value(target: float, choices: Choices) -> Any:
    """Return the first of the numbers in `choices` that is nearest to `target`."""
    return min(choices, key=lambda choice: abs(choice - target))


def find_nearest_point(
    target: Sequence[float], candidates: Iterable[tuple[int, ...]]
) -> tuple[int, ...]:
    """Return the first of the `candidates` that is nearest to `target` in Euclidean distance."""
    return min(candidates, key=lambda candidate: math.dist(candidate, target))


def _is_number(value: object) -> bool:
    """Return whether `value` is an `int` or a `float`, and not a `bool`."""
    return type(value) in (int, float)
