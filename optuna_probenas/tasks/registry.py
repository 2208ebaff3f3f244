"""The registry of tasks. It imports a task's modules only when that task is requested."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from optuna_probenas.utils.progress import ProgressCallback, ignore_progress
from optuna_probenas.utils.validation import validate_choice

if TYPE_CHECKING:
    from optuna_probenas.data.dataset import ImageDataset
    from optuna_probenas.tasks.base import Task
    from optuna_probenas.tasks.descriptor import TaskDescriptor, TaskFields

# Task name -> (subpackage, help text). The subpackage's `descriptor` module defines `DESCRIPTOR`.
_TASKS = {
    "classify": ("classification", "a class label per image"),
    "detect": ("detection", "a bounding box per object"),
    "segment": ("segmentation", "a class label per pixel"),
}

TASK_NAMES = tuple(_TASKS)
TASK_DESCRIPTIONS = {name: description for name, (_, description) in _TASKS.items()}


def get_task_descriptor(name: str) -> TaskDescriptor:
    """Return the part of a task that loads without PyTorch.

    Raises:
        ProbeNASError: If `name` is not in `TASK_NAMES`.
    """
    validate_choice("task", name, TASK_NAMES)
    subpackage, _ = _TASKS[name]
    return importlib.import_module(f"optuna_probenas.tasks.{subpackage}.descriptor").DESCRIPTOR


def get_metric_names() -> frozenset[str]:
    """Return the names of the metric fields that any task stores in model.json."""
    record_classes = [get_task_descriptor(name).metrics_record_class for name in TASK_NAMES]
    return frozenset(name for record_class in record_classes for name in record_class.model_fields)


def infer_task(dataset: ImageDataset, *, progress: ProgressCallback = ignore_progress) -> Task:
    """Create the task that `dataset` is labeled for, with a head that fits its classes.

    Args:
        dataset: The dataset. Its annotations are parsed, if it has any.
        progress: Receives the progress of parsing.
    """
    return get_task_descriptor(dataset.task).load_task_class().from_dataset(dataset, progress)


def restore_task(record: Mapping[str, Any]) -> Task:
    """Create a task from the result of `Task.to_dict`, which a study stores."""
    return restore_bundle_task(record["name"], num_classes=record["classes"], fields=record)


def restore_bundle_task(name: str, *, num_classes: int, fields: TaskFields) -> Task:
    """Create the task of a trained model from its metadata.

    Args:
        name: The task name in model.json.
        num_classes: The number of labels in model.json.
        fields: The task-specific fields of model.json.
    """
    return get_task_descriptor(name).load_task_class().from_fields(num_classes, fields)
