"""The content of `models/front.json`."""

from typing import Annotated, ClassVar

from pydantic import Field

from optuna_probenas.schemas.base import FileRecord
from optuna_probenas.schemas.costs import CostRecord


class TrainedFrontEntry(CostRecord):
    """One model of the trained front. The task's test metrics and their intervals are extra keys.

    Attributes:
        bundle: Its directory, relative to `front.json`.
        is_recommended: Whether it is the recommended model.
        precision: Data type of the deployed file.
        input_shape: Height and width of the input.
        validation_metric: The task's selection metric on the validation set, from 0 to 1.
        validation_loss: Loss on the validation set. Null for a bundle of an early release.
    """

    trial_number: Annotated[int, Field(alias="trial")]
    bundle: str
    is_recommended: Annotated[bool, Field(alias="recommended")]
    precision: str
    input_shape: tuple[int, int]
    validation_metric: Annotated[float, Field(alias="choice_accuracy")]
    validation_loss: Annotated[float | None, Field(alias="choice_loss")]


class TrainedFrontRecord(FileRecord):
    """The Pareto front of the trained models.

    Attributes:
        task: Name of the task.
        metric: The key of the task's primary metric in each entry.
        cost_metric: The key of the cost that dominance and the order of `models` are based on.
        limits: The constraints, which all entries satisfy.
        requested_size: The number of models that the last training aimed for.
        is_time_limited: Whether its time limit left the front incomplete.
        models: The non-dominated deployable models, sorted by increasing cost.
    """

    FORMAT: ClassVar[int] = 1

    task: str
    metric: str
    cost_metric: str
    limits: dict[str, float]
    requested_size: Annotated[int, Field(alias="front_size")]
    is_time_limited: Annotated[bool, Field(alias="time_limited")]
    models: list[TrainedFrontEntry]
