"""Reads classes and splits from the names of directories."""

import itertools
import re
from dataclasses import replace

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.image_refs import ImageFile, ImageRef
from optuna_probenas.data.readers.layout import (
    TRAIN,
    UNLABELED_DIRECTORY_NAMES,
    find_annotated_layout,
    infer_split,
    is_batch_name,
    is_split_name,
)
from optuna_probenas.data.readers.listing import Directory

# Only this many class directories are compared with each other for repeated subdirectories.
MAX_COMPARED_CLASS_COUNT = 5

_TRAIN_DIRECTORY_ADVICE = "put all classes inside one directory named train."


def read_directory_layout(root: Directory) -> ImageDataset:
    """Read the layouts CLASS/, SPLIT/CLASS/ and CLASS/SPLIT/.

    An ambiguous layout is reported in the `layout_error` of the result.
    """
    if dataset := _read_splits_inside_classes(root):
        return dataset
    directories_by_split: dict[str, list[Directory]] = {}
    others = []
    for directory in root.subdirectories:
        if split := _infer_directory_split(directory, root.subdirectories):
            directories_by_split.setdefault(split, []).append(directory)
        else:
            others.append(directory)
    train_directories = directories_by_split.pop(TRAIN, [])
    has_eval_split = bool(directories_by_split)
    # A directory of images named "train", among other classes, is a class of locomotives.
    if train_directories and (has_eval_split or not others or train_directories[0].subdirectories):
        dataset = _read_train_directory(train_directories[0], others, has_eval_split=has_eval_split)
        layout_error = dataset.layout_error
    else:
        candidates = others + train_directories
        classes = [directory for directory in root.subdirectories if directory in candidates]
        dataset = _build_dataset(root.path, root.images, classes)
        layout_error = _check_flat_splits(directories_by_split) or _check_class_level(classes)
    for directories in (train_directories, *directories_by_split.values()):
        if len(directories) > 1 and directories[0].subdirectories:
            names = [directory.name for directory in directories]
            layout_error = f"{root.path!r} has several directories for one split: {names}."
    eval_splits = {
        split: _read_split(directories[0]) for split, directories in directories_by_split.items()
    }
    return replace(dataset, eval_splits=eval_splits, layout_error=layout_error)


def has_class_directories(dataset: ImageDataset) -> bool:
    """Return whether the directories are classes, rather than parts, splits or kinds of file."""
    names = [name for name, images in dataset.images_by_label.items() if images]
    if find_annotated_layout(names):
        return False
    unnumbered_names = {re.sub(r"(?<=\D)\d+$", "", name) for name in names}
    return len(unnumbered_names) > 1 and not all(map(infer_split, names))


def _infer_directory_split(directory: Directory, siblings: list[Directory]) -> str | None:
    """Infer a split: `seg_train` beside `seg_test` is one, `freight train` beside `bus` is not."""
    split = infer_split(directory.name)
    if not split or is_split_name(directory.name):
        return split
    nested_splits = {
        infer_split(sibling.name)
        for sibling in siblings
        if sibling.subdirectories and not sibling.images
    }
    if TRAIN in nested_splits and (len(nested_splits - {None}) > 1 or len(siblings) == 1):
        return split
    return None


def _read_splits_inside_classes(root: Directory) -> ImageDataset | None:
    """Read a layout such as cat/train, cat/test, dog/train and dog/test, if `root` has it."""
    if not root.subdirectories:
        return None
    for directory in root.subdirectories:
        splits = {infer_split(subdirectory.name) for subdirectory in directory.subdirectories}
        if directory.images or infer_split(directory.name) or None in splits or TRAIN not in splits:
            return None
    datasets: dict[str, ImageDataset] = {}
    for directory in root.subdirectories:
        for subdirectory in directory.subdirectories:
            split = str(infer_split(subdirectory.name))
            dataset = datasets.setdefault(split, ImageDataset(name=f"{root.path} ({split})"))
            images = dataset.images_by_label.setdefault(directory.name, [])
            images.extend(map(ImageFile, subdirectory.list_all_images()))
    return replace(datasets.pop(TRAIN), eval_splits=datasets)


def _read_train_directory(
    train: Directory, siblings: list[Directory], *, has_eval_split: bool
) -> ImageDataset:
    """Read the training split, with the unlabeled images in its siblings that are not splits."""
    dataset = _read_split(train)
    others = []
    for sibling in siblings:
        if sibling.name.lower() in UNLABELED_DIRECTORY_NAMES:
            dataset.unlabeled_images.extend(map(ImageFile, sibling.list_all_images()))
        else:
            others.append(sibling)
    layout_error = _check_train_siblings(train, others, has_eval_split=has_eval_split)
    return replace(dataset, layout_error=layout_error)


def _check_train_siblings(
    train: Directory, siblings: list[Directory], *, has_eval_split: bool
) -> str | None:
    """Return a layout error if a sibling could be a split, or if `train` could be a class."""
    for sibling in siblings:
        if _have_same_subdirectories(train, sibling):
            return (
                f"{sibling.path!r} has the same subdirectories as {train.path!r}. If it is a split,"
                f" name it val or test; if the two are classes, {_TRAIN_DIRECTORY_ADVICE}"
            )
    nonempty_count = sum(1 for sibling in siblings if sibling.list_all_images())
    if not has_eval_split and nonempty_count > 1:
        return (
            f"{train.path!r} could be a split, or a class like {siblings[0].name!r}. Pass it alone"
            f" as the data, or {_TRAIN_DIRECTORY_ADVICE}"
        )
    return None


def _check_class_level(classes: list[Directory]) -> str | None:
    """Return a layout error if the subdirectories of `classes` could be the real classes."""
    for first, second in itertools.combinations(classes[:MAX_COMPARED_CLASS_COUNT], 2):
        if _have_same_subdirectories(first, second):
            return (
                f"{first.path!r} and {second.path!r} have the same subdirectories, so either level"
                " could be the classes. If the two are splits, name them train and test; if they"
                f" are classes, {_TRAIN_DIRECTORY_ADVICE}"
            )
    return None


def _check_flat_splits(directories_by_split: dict[str, list[Directory]]) -> str | None:
    """Return a layout error if a directory that is named like a split holds images directly."""
    for directory in itertools.chain.from_iterable(directories_by_split.values()):
        if directory.images:
            return (
                f"{directory.path!r} could be a class, or an evaluation split without labels. If it"
                f" is a class, {_TRAIN_DIRECTORY_ADVICE}"
            )
    return None


def _have_same_subdirectories(first: Directory, second: Directory) -> bool:
    """Return whether at least two, and at least half, of the possible class names are shared."""
    first_names = _list_possible_labels(first)
    second_names = _list_possible_labels(second)
    return len(first_names & second_names) >= max(2, len(first_names) / 2, len(second_names) / 2)


def _list_possible_labels(directory: Directory) -> set[str]:
    names = (subdirectory.name for subdirectory in _skip_wrappers(directory).subdirectories)
    return {name for name in names if not is_batch_name(name)}


def _read_split(directory: Directory) -> ImageDataset:
    content = _skip_wrappers(directory)
    return _build_dataset(directory.path, content.images, content.subdirectories)


def _build_dataset(name: str, unlabeled_paths: list[str], classes: list[Directory]) -> ImageDataset:
    """Build a dataset with one class per directory, except for directories of unlabeled images."""
    images_by_label: dict[str, list[ImageRef]] = {}
    unlabeled_images: list[ImageRef] = list(map(ImageFile, unlabeled_paths))
    for directory in classes:
        images = map(ImageFile, directory.list_all_images())
        if directory.name.lower() in UNLABELED_DIRECTORY_NAMES:
            unlabeled_images.extend(images)
        else:
            images_by_label.setdefault(directory.name, []).extend(images)
    return ImageDataset(
        name=name, images_by_label=images_by_label, unlabeled_images=unlabeled_images
    )


def _skip_wrappers(directory: Directory) -> Directory:
    """Descend through single subdirectories. A leaf directory is a class, not a wrapper."""
    while not directory.images and len(directory.subdirectories) == 1:
        if not directory.subdirectories[0].subdirectories:
            break
        directory = directory.subdirectories[0]
    return directory
