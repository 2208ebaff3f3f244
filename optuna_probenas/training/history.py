"""The per-epoch results of a training run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from optuna_probenas.schemas.base import Record


class EpochResult(Record):
    """The result of one epoch, as a checkpoint stores it.

    Attributes:
        progress: The completed fraction of the schedule at the end of the epoch.
        step_fraction: The fraction of the epoch's steps that ran. The last epoch of a compressed
            schedule may end early.
        loss: The mean training loss.
        validation_metric: The task's selection metric, or None if the epoch was not validated.
        validation_loss: The validation loss, or None if the epoch was not validated.
    """

    progress: float
    step_fraction: Annotated[float, Field(alias="share")]
    loss: float
    validation_metric: Annotated[float | None, Field(alias="choice_merit")] = None
    validation_loss: Annotated[float | None, Field(alias="choice_loss")] = None


@dataclass(frozen=True, kw_only=True)
class TrainingProgress:
    """The state of a training run between two steps.

    Attributes:
        history: The results of the finished epochs.
        step_fraction: The completed fraction of the current epoch. It is 0 between epochs.
        progress: The completed fraction of the schedule.
    """

    history: Sequence[EpochResult]
    step_fraction: float
    progress: float


def find_best_epoch(history: Sequence[EpochResult]) -> int:
    """Return the index of the epoch with the lowest validation loss.

    On a small validation set, accuracy is too noisy to select by.
    """
    losses = {
        index: epoch.validation_loss
        for index, epoch in enumerate(history)
        if epoch.validation_loss is not None
    }
    return min(losses, key=lambda index: losses[index])


def count_epochs(history: Sequence[EpochResult]) -> float:
    """Return the number of epochs that ran, including partial ones."""
    return round(sum(epoch.step_fraction for epoch in history), 4)
