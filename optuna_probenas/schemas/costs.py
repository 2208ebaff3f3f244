"""The base class of records that hold cost metrics."""

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.schemas.base import Record


class CostRecord(Record):
    """A record with one key for each cost metric that was measured.

    The fields are named after the metrics. A metric without a field is stored as an extra key, so
    registering a metric does not change the schemas.

    Attributes:
        params: Number of parameters.
        macs: Multiply-accumulate operations for one image.
        size_bytes: Size of the exported model.
        latency_ms: Median latency for one image.
        latency_p95_ms: 95th percentile of the latency. Null if the benchmark had too few runs.
    """

    params: int | None = None
    macs: int | None = None
    size_bytes: int | None = None
    latency_ms: float | None = None
    latency_p95_ms: float | None = None

    def has_metric(self, name: str) -> bool:
        """Return whether the key of a metric is stored, even with a null value."""
        return name in self.model_fields_set or name in self.extras

    def get_metric(self, name: str) -> float | None:
        """Return the value of a metric, or None if it is absent or null."""
        value = getattr(self, name, None)
        return value if isinstance(value, int | float) else None

    def require_metric(self, name: str) -> float:
        """Return the value of a metric.

        Raises:
            ProbeNASError: If the metric is absent or null.
        """
        value = self.get_metric(name)
        if value is None:
            raise ProbeNASError(f"The stored {type(self).__name__} has no value for {name!r}.")
        return value

    def to_metrics(self) -> dict[str, float]:
        """Return all numeric values by name, including those of extra keys."""
        return {
            name: value
            for name, value in self
            if isinstance(value, int | float) and not isinstance(value, bool)
        }
