"""`pn.inspect`: how `run` would read and split a dataset."""

import os
from pathlib import Path

from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.data.source import DataSource, open_dataset
from optuna_probenas.pipeline.dataset_inspection import (
    DatasetInspection,
    count_classes_by_split,
    get_relative_path,
    list_image_entries,
)
from optuna_probenas.pipeline.dataset_summary import describe_dataset
from optuna_probenas.report.previews import validate_preview_directory, write_previews
from optuna_probenas.report.progress_bars import open_progress_bars
from optuna_probenas.tasks.registry import get_task_descriptor
from optuna_probenas.utils.validation import validate_seed
from optuna_probenas.utils.warning_log import collect_warnings


def inspect(
    data: DataSource,
    *,
    task: str | None = None,
    draw: str | os.PathLike[str] | None = None,
    seed: int = 0,
    show_progress_bar: bool = True,
) -> DatasetInspection:
    """Read and split a dataset exactly as a new `run` would, without a search or training.

    Example:
        >>> dataset = pn.inspect("images/", draw="previews/")
        >>> dataset.task, dataset.class_names, dataset.warnings
        >>> [image.path for image in dataset.images if image.split == "test"]

    Args:
        data: Labeled images: a directory, a pair of images and labels, or a PyTorch `Dataset`.
        task: "classify", "detect" or "segment". By default it is inferred from the annotations.
        draw: A directory outside the dataset that receives previews of up to 100 images with their
            annotations. Only previous previews are replaced.
        seed: The random seed of the data split.
        show_progress_bar: Whether to show progress bars on stderr.

    Returns:
        A record with `task`, `class_names`, `warnings` and `images`, each with `path`, `split` and
        `target`. `to_dict()` returns these as JSON values. It also has `format_name`,
        `source_paths`, `class_counts` by split, and `preview_paths`.

    Raises:
        ProbeNASError: If `run` would reject the dataset, or if `draw` is inside it.
    """
    validate_seed(seed)
    root = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
    preview_directory = None if draw is None else Path(draw).expanduser()
    with collect_warnings() as warnings, open_progress_bars(enabled=show_progress_bar) as progress:
        dataset = open_dataset(data, task=task)
        if preview_directory is not None:
            validate_preview_directory(preview_directory, root)
        descriptor = get_task_descriptor(dataset.task)
        dataset.load_annotations(progress)
        splits = descriptor.split_dataset(
            dataset, seed=seed, used_hashes=UsedImageHashes(), progress=progress
        )
        presenter = descriptor.target_presenter
        preview_paths = []
        if preview_directory is not None:
            preview_paths = write_previews(
                splits, presenter, preview_directory, dataset_root=root, progress=progress
            )
    return DatasetInspection(
        task=descriptor.name,
        class_names=splits.labels,
        warnings=warnings,
        images=list_image_entries(splits, presenter, root=root),
        format_name=dataset.format_name,
        source_paths=[get_relative_path(path, root) for path in dataset.source_paths],
        class_counts=count_classes_by_split(splits),
        summary=describe_dataset(splits, descriptor),
        preview_paths=preview_paths,
    )
