"""Opens whatever a user passes as `data`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.image_refs import ImageFile
from optuna_probenas.data.readers.arrays import read_arrays
from optuna_probenas.data.readers.directory import read_directory
from optuna_probenas.data.readers.registry import list_supported_tasks
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.utils.validation import validate_choice

if TYPE_CHECKING:
    import torch

BUILTIN_IMAGES_DIRECTORY = Path(__file__).with_name("builtin_images")
BUILTIN_DATASET_NAME = "the built-in samples"

type DataSource = (
    str
    | ImageDataset
    | os.PathLike[str]
    | np.ndarray
    | torch.Tensor
    | torch.utils.data.Dataset[Any]
    | Sequence[Any]
    | None
)


def open_dataset(
    data: DataSource, *, max_item_count: int | None = None, seed: int = 0, task: str | None = None
) -> ImageDataset:
    """List the images of a data source, without decoding them.

    Args:
        data: A directory, an array or sequence of images, a pair of images and labels, a PyTorch
            dataset, an open `ImageDataset`, or None for the built-in images.
        max_item_count: If set, a source that is not a directory is reduced to a random subset of
            this size.
        seed: Seed of that subset.
        task: Name of the task to read the labels for. By default it is inferred from the labels.

    Raises:
        ProbeNASError: If `data` cannot be read, or is not labeled for `task`.
    """
    if task is not None:
        validate_choice("task", task, list_supported_tasks())
    if data is None:
        dataset = _open_builtin_dataset()
    elif isinstance(data, ImageDataset):
        dataset = data
    elif not isinstance(data, str | os.PathLike):
        dataset = read_arrays(data, max_item_count=max_item_count, seed=seed)
    elif data:
        dataset = read_directory(Path(data).expanduser(), task)
    else:
        # This is usually an unset shell variable, and would select the working directory.
        raise ProbeNASError("The path of the image directory is empty.")
    if task not in (None, dataset.task):
        raise ProbeNASError(
            f"The task {task!r} requires a directory of images that are labeled for it."
        )
    return dataset


def _open_builtin_dataset() -> ImageDataset:
    paths = sorted(BUILTIN_IMAGES_DIRECTORY.glob("*.png"))
    return ImageDataset(
        name=BUILTIN_DATASET_NAME, unlabeled_images=[ImageFile(str(path)) for path in paths]
    )
