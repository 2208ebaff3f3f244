"""The result of evaluating a bundle. This module loads no PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optuna_probenas.schemas.images import ImagePrediction
from optuna_probenas.tasks.descriptor import TaskFields
from optuna_probenas.tasks.registry import get_metric_names


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The metrics and predictions of a bundle on a labeled dataset.

    Each metric is also an attribute with its name in `model.json`, such as `accuracy`,
    `accuracy_interval`, `map50` or `miou`. The metrics of other tasks are None.

    Attributes:
        bundle: The bundle's directory.
        task: Name of its task.
        labels: Its class names, in output order.
        metrics: The task's metrics, by their names in `model.json`.
        answers: The prediction for each image.
        other: The evaluation of a second bundle on the same images, if one was given.
        comparison: The result of a paired test between the two bundles, as text.
    """

    bundle: Path
    task: str
    labels: list[str]
    metrics: TaskFields
    answers: Sequence[ImagePrediction]
    other: Evaluation | None = None
    comparison: str | None = None

    @property
    def beats_guessing(self) -> bool:
        """Whether the model is significantly better than a constant prediction."""
        return self.metrics["beats_guessing"]

    def __getattr__(self, name: str) -> Any:
        if name in get_metric_names():
            return self.metrics.get(name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __repr__(self) -> str:
        # Predictions and per-class results can have thousands of entries, so they are omitted.
        scalars = {name: value for name, value in self.metrics.items() if isinstance(value, float)}
        fields = {"bundle": self.bundle, "task": self.task, **scalars}
        arguments = ", ".join(f"{name}={value!r}" for name, value in fields.items())
        return f"{type(self).__name__}({arguments})"
