"""The content of `front.json`."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self, override

from pydantic import Field

from optuna_probenas.schemas.architecture import ArchitectureRecord
from optuna_probenas.schemas.base import FileRecord, JsonObject
from optuna_probenas.schemas.costs import CostRecord
from optuna_probenas.schemas.migrations import migrate_front
from optuna_probenas.schemas.precision import WeightsOnlyFlag
from optuna_probenas.schemas.study import SearchSettingsRecord


class FrontEntry(CostRecord):
    """One member of the Pareto front.

    Attributes:
        file: Name of its ONNX file.
        input_size: Side of a square with the area of the input, in pixels.
        input_shape: Height and width of the input.
        score: The estimator's score.
        latency_runs: Number of inference runs behind the latencies.
        trained: Whether the file has trained weights.
        is_weights_only: Whether it stores INT8 weights but computes in FP32.
        predicted_metric: The task's primary metric after training, from 0 to 1. Absent until a
            model is trained. If the trial itself is trained, it is the measured value.
        predicted_interval: Its 95% interval.
    """

    trial_number: Annotated[int, Field(alias="trial")]
    file: str
    input_size: int
    input_shape: tuple[int, int]
    score: float | None = None
    latency_runs: int | None = None
    trained: bool
    is_weights_only: WeightsOnlyFlag = False
    architecture: ArchitectureRecord
    predicted_metric: Annotated[float | None, Field(alias="predicted_accuracy")] = None
    predicted_interval: Annotated[
        tuple[float, float] | None, Field(alias="predicted_accuracy_interval")
    ] = None


class FrontRecord(SearchSettingsRecord, FileRecord):
    """The settings of a search and its feasible Pareto front, sorted by increasing cost."""

    FORMAT: ClassVar[int] = 2

    models: list[FrontEntry]

    @classmethod
    def from_settings(cls, settings: SearchSettingsRecord, models: Sequence[FrontEntry]) -> Self:
        """Combine the settings of a search with the members of its front."""
        return cls.from_dict({**settings.to_dict(), "models": list(models)})

    @classmethod
    @override
    def migrate(cls, stored: JsonObject, format_version: int) -> JsonObject:
        return migrate_front(stored, format_version)
