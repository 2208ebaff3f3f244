"""The registry of cost metrics.

A metric in `COST_METRICS` can be an objective or a limit, has a `--max-*` option, is measured for
every trial and trained model, and appears in `front.json`, `front.csv` and the report.

`probenas --help` imports this module, so a `measure` function imports PyTorch or ONNX when it is
called.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from optuna_probenas.utils.units import parse_count, parse_milliseconds

if TYPE_CHECKING:
    from torch import nn

    from optuna_probenas.runtime.constants import Shape
    from optuna_probenas.runtime.timing import Latency

# The only metric that is not a cost. It comes from the estimator, and it is maximized.
SCORE = "score"


class CostStage(enum.IntEnum):
    """What a metric is measured on, in order of increasing time to obtain it."""

    MODEL = enum.auto()
    FILE = enum.auto()
    BENCHMARK = enum.auto()


def format_count(count: float) -> str:
    """Format a count, in millions if it is at least one million."""
    return f"{count / 1e6:,.2f} M" if count >= 1e6 else f"{count:,.0f}"


def format_bytes(byte_count: float) -> str:
    """Format a size in kB, or in MB if it would round to 1,000 kB or more."""
    return f"{byte_count / 1e6:,.2f} MB" if byte_count >= 999_500 else f"{byte_count / 1e3:.3g} kB"


def format_decimal(value: float) -> str:
    """Format a number with three decimal places."""
    return f"{value:,.3f}"


@dataclass(frozen=True, kw_only=True)
class CostMetric:
    """A quantity that is minimized as an objective, or bounded from above as a limit.

    Each stage has a subclass, which adds the `measure` function.

    Attributes:
        name: Key in `objectives`, `limits`, trial attributes and JSON files.
        label: Column header in tables.
        unit: What a value counts, such as "milliseconds".
        help: Help text of the `--max-*` option.
        parse: Converts the text of that option to a value.
        format_value: Converts a value to text.
        lower_bound: Name of a metric that is never larger. It is compared with the limit when
            this metric has no value.
        in_front_table: Whether tables of the Pareto front show it even if it is neither an
            objective nor a limit.
        in_model_table: Whether tables of trained models show it.
    """

    stage: ClassVar[CostStage]

    name: str
    label: str
    unit: str
    help: str
    parse: Callable[[object], float] = parse_count
    format_value: Callable[[float], str] = format_count
    lower_bound: str | None = None
    in_front_table: bool = False
    in_model_table: bool = False

    @property
    def option(self) -> str:
        """The command-line option that sets its limit."""
        return f"--max-{self.name.replace('_', '-')}"

    @property
    def is_device_dependent(self) -> bool:
        """Whether a value is valid only for the device that it was measured on."""
        return self.stage is CostStage.BENCHMARK


@dataclass(frozen=True, kw_only=True)
class ModelMetric(CostMetric):
    """A metric of a PyTorch module.

    Attributes:
        measure: Computes it from the module, and the height and width of its input.
        runs_model: Whether `measure` needs a forward pass. If not, a search checks its limit first.
    """

    stage: ClassVar[CostStage] = CostStage.MODEL

    measure: Callable[[nn.Module, Shape], float]
    runs_model: bool = True


@dataclass(frozen=True, kw_only=True)
class FileMetric(CostMetric):
    """A metric that `measure` computes from the bytes of an exported model."""

    stage: ClassVar[CostStage] = CostStage.FILE

    measure: Callable[[bytes], float]


@dataclass(frozen=True, kw_only=True)
class LatencyMetric(CostMetric):
    """A metric that `measure` reads from a benchmark's result, or None if that lacks it."""

    stage: ClassVar[CostStage] = CostStage.BENCHMARK

    measure: Callable[[Latency], float | None]


def _count_macs(model: nn.Module, input_shape: Shape) -> int:
    from optuna_probenas.hardware.counting import count_macs

    return count_macs(model, input_shape)


def _count_parameters(model: nn.Module, input_shape: Shape) -> int:
    from optuna_probenas.hardware.counting import count_parameters

    return count_parameters(model)


# The order is that of the columns in tables.
COST_METRICS: Mapping[str, CostMetric] = {
    metric.name: metric
    for metric in (
        LatencyMetric(
            name="latency_ms",
            label="Latency (ms)",
            unit="milliseconds",
            help="Limit on the median latency.",
            parse=parse_milliseconds,
            format_value=format_decimal,
            in_front_table=True,
            in_model_table=True,
            measure=lambda latency: latency.median_ms,
        ),
        LatencyMetric(
            name="latency_p95_ms",
            label="p95 latency (ms)",
            unit="milliseconds",
            help="Limit on the 95th percentile of the latency.",
            parse=parse_milliseconds,
            format_value=format_decimal,
            lower_bound="latency_ms",
            in_front_table=True,
            in_model_table=True,
            measure=lambda latency: latency.p95_ms,
        ),
        ModelMetric(
            name="macs",
            label="MACs",
            unit="count",
            help="Limit on multiply-accumulate operations, such as 300M.",
            in_front_table=True,
            measure=_count_macs,
        ),
        ModelMetric(
            name="params",
            label="Parameters",
            unit="count",
            help="Limit on the number of parameters, such as 2M.",
            in_front_table=True,
            measure=_count_parameters,
            runs_model=False,
        ),
        FileMetric(
            name="size_bytes",
            label="File size",
            unit="bytes",
            help="Limit on the size of the ONNX file, such as 500k.",
            format_value=format_bytes,
            in_model_table=True,
            measure=len,
        ),
    )
}


def get_metric_names() -> tuple[str, ...]:
    """Return the name of every metric that can be an objective or a limit, the score first."""
    return (SCORE, *COST_METRICS)


def get_metric_label(name: str) -> str:
    """Return the column header of the score or a cost metric, or else `name` itself."""
    if name in COST_METRICS:
        return COST_METRICS[name].label
    return "Zero-cost score" if name == SCORE else name


def format_metric(name: str, value: float | None) -> str:
    """Format a value of the score or of a cost metric. None becomes a dash."""
    if value is None:
        return "–"
    if name in COST_METRICS:
        return COST_METRICS[name].format_value(value)
    return format_decimal(value)


def is_device_dependent(name: str) -> bool:
    """Return whether `name` is a cost metric that is measured on the target device."""
    return name in COST_METRICS and COST_METRICS[name].is_device_dependent


def select_metrics[MetricT: CostMetric](metric_type: type[MetricT]) -> list[MetricT]:
    """Return the registered metrics of one subclass of `CostMetric`."""
    return [metric for metric in COST_METRICS.values() if isinstance(metric, metric_type)]


def measure_model_costs(model: nn.Module, input_shape: Shape) -> dict[str, float | None]:
    """Compute every `ModelMetric`, by name."""
    return {
        metric.name: metric.measure(model, input_shape) for metric in select_metrics(ModelMetric)
    }


def measure_file_costs(model_bytes: bytes) -> dict[str, float | None]:
    """Compute every `FileMetric`, by name."""
    return {metric.name: metric.measure(model_bytes) for metric in select_metrics(FileMetric)}


def measure_latency_costs(latency: Latency | None) -> dict[str, float | None]:
    """Compute every `LatencyMetric`, by name. Without a `latency`, each is None."""
    return {
        metric.name: None if latency is None else metric.measure(latency)
        for metric in select_metrics(LatencyMetric)
    }
