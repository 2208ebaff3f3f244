"""The content of the files that `probenas measure` writes."""

from typing import Annotated, ClassVar

from pydantic import Field

from optuna_probenas.schemas.base import FileRecord
from optuna_probenas.schemas.costs import CostRecord
from optuna_probenas.schemas.precision import WeightsOnlyFlag, format_precision
from optuna_probenas.schemas.target import TargetRecord


class BenchmarkEntry(CostRecord):
    """The latencies of one model.

    Attributes:
        trained: True for a bundle's model, and False for a member of the Pareto front.
        precision: Data type of the model.
        is_weights_only: Whether the model stores INT8 weights but computes in FP32.
        failure: Why the device could not run the model. The latencies are then null.
    """

    trial_number: Annotated[int, Field(alias="trial")]
    trained: bool
    precision: str
    is_weights_only: WeightsOnlyFlag = False
    failure: str | None = None

    @property
    def precision_label(self) -> str:
        """The data type for display."""
        return format_precision(self.precision, is_weights_only=self.is_weights_only)


class BenchmarkRecord(FileRecord):
    """The latencies of a run's models on one target."""

    FORMAT: ClassVar[int] = 1

    target: TargetRecord
    models: list[BenchmarkEntry]
