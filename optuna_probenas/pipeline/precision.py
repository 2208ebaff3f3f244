"""The rule that chooses between the FP32 and the INT8 file of a trained model."""

from collections.abc import Mapping
from dataclasses import dataclass

from optuna_probenas.hardware.constraints import compute_violations
from optuna_probenas.hardware.metrics import (
    format_metric,
    is_device_dependent,
    measure_file_costs,
    measure_latency_costs,
)
from optuna_probenas.runtime.timing import Latency
from optuna_probenas.schemas.precision import format_precision
from optuna_probenas.tasks.metrics import Metrics

# The largest acceptable drop of the selection metric: one point, plus a margin for rounding.
MAX_METRIC_DROP = 0.01 + 1e-9
# A change of the selection metric below this would be displayed as 0.0 points.
NEGLIGIBLE_METRIC_CHANGE = 5e-4
# A model counts as faster if its latency is below this fraction of the other's.
FASTER_LATENCY_RATIO = 0.95


@dataclass(frozen=True, kw_only=True)
class PrecisionCandidate:
    """A trained model in one data type.

    Attributes:
        precision: The data type.
        model_bytes: The exported model.
        is_weights_only: Whether it stores INT8 weights but computes in FP32.
        latency: Its latency, or None if that is unknown.
        validation_metrics: Its metrics on the validation set.
    """

    precision: str
    model_bytes: bytes
    is_weights_only: bool = False
    latency: Latency | None
    validation_metrics: Metrics

    @property
    def label(self) -> str:
        """The data type for display."""
        return format_precision(self.precision, is_weights_only=self.is_weights_only)

    def measure_costs(self) -> dict[str, float | None]:
        """Return the cost metrics that depend on the data type, by name."""
        return measure_file_costs(self.model_bytes) | measure_latency_costs(self.latency)


@dataclass(frozen=True, kw_only=True)
class DeploymentRequirements:
    """What the user and the search require of the deployed file.

    Attributes:
        limits: The constraints, by metric name.
        minimizes_size: Whether the file size is an objective.
        search_precision: The data type that the search benchmarked.
        is_on_device: Whether the trained models are benchmarked on the search's target device. If
            not, their latencies do not show whether they satisfy the constraints.
        requested_precision: The data type that the user requires, if any.
    """

    limits: Mapping[str, float]
    minimizes_size: bool
    search_precision: str
    is_on_device: bool
    requested_precision: str | None = None

    @property
    def checkable_limits(self) -> dict[str, float]:
        """The constraints that the available measurements can decide."""
        return {
            name: limit
            for name, limit in self.limits.items()
            if self.is_on_device or not is_device_dependent(name)
        }

    def find_violations(self, candidate: PrecisionCandidate) -> dict[str, float]:
        """Return the relative violation of each constraint that `candidate` violates."""
        violations = compute_violations(candidate.measure_costs(), self.checkable_limits)
        return {name: violation for name, violation in violations.items() if violation > 0}


@dataclass(frozen=True)
class PrecisionChoice:
    """The candidate to deploy, and the reason as text."""

    candidate: PrecisionCandidate
    reason: str


def choose_precision(
    fp32: PrecisionCandidate, int8: PrecisionCandidate, requirements: DeploymentRequirements
) -> PrecisionChoice:
    """Choose a data type by constraints first, then accuracy, then file size, then latency."""
    metric_drop = (
        fp32.validation_metrics.selection_metric - int8.validation_metrics.selection_metric
    )
    int8_name = format_precision("INT8", is_weights_only=int8.is_weights_only)
    accuracy = (
        f"{int8_name} {_describe_metric_drop(metric_drop)} on the"
        f" {int8.validation_metrics.image_count} validation images."
    )
    searched = int8 if requirements.search_precision == "int8" else fp32
    if requirements.checkable_limits != requirements.limits:
        reason = f"Only {searched.label} was benchmarked on the search's target device."
        return PrecisionChoice(searched, f"{reason} {accuracy}")

    feasible = [
        candidate for candidate in (fp32, int8) if not requirements.find_violations(candidate)
    ]
    if len(feasible) == 1:
        reason = f"Only {feasible[0].label} satisfies the constraints."
        return PrecisionChoice(feasible[0], f"{reason} {accuracy}")
    if metric_drop > MAX_METRIC_DROP:
        return PrecisionChoice(fp32, accuracy)
    if not feasible:
        closest = min(
            fp32, int8, key=lambda candidate: sum(requirements.find_violations(candidate).values())
        )
        reason = f"Neither data type satisfies the constraints, and {closest.label} is closer."
        return PrecisionChoice(closest, f"{reason} {accuracy}")
    if requirements.minimizes_size:
        return PrecisionChoice(int8, f"File size is an objective. {accuracy}")
    if not requirements.is_on_device or fp32.latency is None or int8.latency is None:
        reason = f"The search was for {searched.label}, on another device."
        return PrecisionChoice(searched, f"{reason} {accuracy}")

    fp32_ms = fp32.latency.median_ms
    int8_ms = int8.latency.median_ms
    latencies = (
        f"{format_metric('latency_ms', int8_ms)} ms against"
        f" {format_metric('latency_ms', fp32_ms)} ms"
    )
    if int8_ms < FASTER_LATENCY_RATIO * fp32_ms:
        return PrecisionChoice(int8, f"{int8_name} is faster, at {latencies}. {accuracy}")
    comparison = "slower" if FASTER_LATENCY_RATIO * int8_ms > fp32_ms else "not clearly faster"
    return PrecisionChoice(fp32, f"{int8_name} is {comparison} on this device, at {latencies}.")


def _describe_metric_drop(metric_drop: float) -> str:
    if abs(metric_drop) < NEGLIGIBLE_METRIC_CHANGE:
        return "loses no accuracy"
    if metric_drop > 0:
        return f"loses {100 * metric_drop:.1f} points"
    return f"gains {-100 * metric_drop:.1f} points"
