"""The result of `inspect`: how a dataset is read and split."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from optuna_probenas.data.samples import Sample, count_classes
from optuna_probenas.data.splits import Splits
from optuna_probenas.tasks.presenter import SerializedTarget, TargetPresenter

UNLABELED_SPLIT = "unlabeled"


@dataclass(frozen=True, kw_only=True)
class ImageEntry:
    """One image of a dataset.

    Attributes:
        path: Its path relative to the dataset's directory, with forward slashes.
        split: "train", "validation", "test" or "unlabeled".
        target: A class name; a list of `[class name, x0, y0, x1, y1]` in pixels of the upright
            image; or the pixel count of each class name. It is None for an unlabeled image.
    """

    path: str
    split: str
    target: SerializedTarget | None


@dataclass(frozen=True, kw_only=True)
class DatasetInspection:
    """The result of `inspect`.

    Attributes:
        task: The name of the task.
        class_names: The class names, in the order of the model's outputs.
        warnings: The warnings that were logged.
        images: The images that are used, sorted by path.
        format_name: The format that was recognized. It is empty unless the dataset is a directory.
        source_paths: The files or directories that the labels were read from.
        class_counts: For each labeled split, the number of images of each class, or of boxes.
        summary: The description of the dataset that `run` prints.
        preview_paths: The previews that were written.
    """

    task: str
    class_names: list[str]
    warnings: list[str]
    images: list[ImageEntry] = field(repr=False)
    format_name: str
    source_paths: list[str] = field(repr=False)
    class_counts: dict[str, list[int]]
    summary: str = field(repr=False)
    preview_paths: list[Path] = field(repr=False)

    def to_dict(self) -> dict[str, object]:
        """Return the document that `probenas inspect --json` prints."""
        return {
            "task": self.task,
            "class_names": self.class_names,
            "warnings": self.warnings,
            "images": [
                {"path": image.path, "split": image.split, "target": image.target}
                for image in self.images
            ],
        }


def get_labeled_splits(splits: Splits) -> dict[str, list[Sample]]:
    """Return the samples of the training, validation and test sets, by the name of the split."""
    return {"train": splits.training, "validation": splits.validation, "test": splits.test}


def count_classes_by_split(splits: Splits) -> dict[str, list[int]]:
    """Compute `DatasetInspection.class_counts`."""
    class_counts = {}
    for split, samples in get_labeled_splits(splits).items():
        counts = count_classes(samples)
        class_counts[split] = [counts[class_id] for class_id in range(len(splits.labels))]
    return class_counts


def list_image_entries(
    splits: Splits, presenter: TargetPresenter, *, root: Path | None
) -> list[ImageEntry]:
    """Compute `DatasetInspection.images`. `root` is the dataset's directory, if it has one."""
    entries = [
        ImageEntry(
            path=get_relative_path(sample.image.name, root),
            split=split,
            target=presenter.serialize_target(sample.target, splits.labels),
        )
        for split, samples in get_labeled_splits(splits).items()
        for sample in samples
    ]
    entries += [
        ImageEntry(
            path=get_relative_path(sample.image.name, root), split=UNLABELED_SPLIT, target=None
        )
        for sample in splits.unlabeled
    ]
    return sorted(entries, key=lambda entry: entry.path)


def get_relative_path(path: str, root: Path | None) -> str:
    """Return `path` relative to `root`, with forward slashes. Without `root`, it is unchanged."""
    if root is None:
        return path
    relative_path = path.removeprefix(f"{root}{os.sep}")
    if relative_path == path:  # `relpath` is too slow to call for every image.
        relative_path = os.path.relpath(path, root)
    return relative_path.replace(os.sep, "/")
