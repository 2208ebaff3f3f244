"""Objectives and limits: their validation, optimization directions and constraint violations."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Literal

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.hardware.metrics import COST_METRICS, SCORE, get_metric_names
from optuna_probenas.utils.validation import validate_choice

MAX_OBJECTIVE_COUNT = 4

type Direction = Literal["minimize", "maximize"]


def get_direction(name: str) -> Direction:
    """Return the direction in which Optuna optimizes a metric."""
    return "maximize" if name == SCORE else "minimize"


def get_worst_value(name: str) -> float:
    """Return the objective value of a trial that was stopped before it had a score."""
    return -math.inf if name == SCORE else math.inf


def compute_violations(
    values: Mapping[str, float | None], limits: Mapping[str, float]
) -> dict[str, float]:
    """Compare metrics with their limits.

    Args:
        values: The value of each metric that was measured, by name.
        limits: The largest feasible value of each cost metric, and the smallest of the score.

    Returns:
        The violation of each limit whose metric has a value. It is positive if the limit is
        violated, and relative to the limit, because Optuna adds the violations of a trial.
    """
    violations = {}
    for name, limit in limits.items():
        value = _get_value_or_lower_bound(values, name)
        if value is None:
            continue
        if name == SCORE:
            violations[name] = (limit - value) / max(abs(limit), 1)
        else:
            violations[name] = value / limit - 1
    return violations


def list_violated(violations: Mapping[str, float]) -> list[str]:
    """Return the names of the constraints whose violation is positive."""
    return [name for name, violation in violations.items() if violation > 0]


def requires_p95(objectives: Sequence[str], limits: Mapping[str, float]) -> bool:
    """Return whether benchmarks must have enough runs for a 95th percentile."""
    return "latency_p95_ms" in objectives or "latency_p95_ms" in limits


def get_latency_limit_ms(limits: Mapping[str, float]) -> float:
    """Return the largest median latency that can be feasible, which is infinite by default."""
    return min(limits.get("latency_ms", math.inf), limits.get("latency_p95_ms", math.inf))


def validate_objectives(objectives: str | Sequence[str]) -> tuple[str, ...]:
    """Check the `objectives` argument, and return it as a tuple.

    Raises:
        ProbeNASError: If a name is unknown or repeated, or there are too few or too many.
    """
    names = (objectives,) if isinstance(objectives, str) else tuple(objectives)
    for name in names:
        validate_choice("objective", name, get_metric_names())
    if len(set(names)) != len(names) or not 1 <= len(names) <= MAX_OBJECTIVE_COUNT:
        raise ProbeNASError(
            f"objectives must name 1 to {MAX_OBJECTIVE_COUNT} different metrics, but got"
            f" {list(names)}."
        )
    return names


def validate_limits(limits: Mapping[str, float] | None) -> dict[str, float]:
    """Check the `limits` argument, and return it with float values, sorted by name.

    Raises:
        ProbeNASError: If a name is unknown, a limit is not a finite number, or the limit of a
            cost metric is not positive.
    """
    if limits is None:
        return {}
    if not isinstance(limits, Mapping):
        raise ProbeNASError(
            f"limits must be a mapping such as {{'latency_ms': 3.0}}, but got {limits!r}."
        )
    for name, limit in limits.items():
        validate_choice("limit", name, get_metric_names())
        lower_bound = -math.inf if name == SCORE else 0
        if not (isinstance(limit, Real) and lower_bound < float(limit) < math.inf):
            requirement = "finite" if name == SCORE else "positive"
            raise ProbeNASError(
                f"The limit on {name} must be a {requirement} number, but got {limit!r}."
            )
    return {name: float(limit) for name, limit in sorted(limits.items())}


def _get_value_or_lower_bound(values: Mapping[str, float | None], name: str) -> float | None:
    """Return a metric's value, or else that of its lower bound.

    A benchmark that stops early has no p95, but a median over the limit already violates it.
    """
    value = values.get(name)
    metric = COST_METRICS.get(name)
    if value is None and metric is not None and metric.lower_bound is not None:
        return values.get(metric.lower_bound)
    return value
