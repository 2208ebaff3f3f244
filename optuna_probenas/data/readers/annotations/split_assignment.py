"""Finds the split of each image in a dataset with boxes or masks."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from optuna_probenas.data.readers.annotations.dataset_config import is_yaml, read_dataset_config
from optuna_probenas.data.readers.base import AnnotationCandidate
from optuna_probenas.data.readers.dataset_files import DatasetFiles
from optuna_probenas.data.readers.layout import SPLIT_BY_WORD, TRAIN, infer_split
from optuna_probenas.data.readers.text import read_text, validate_encoding
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.images import IMAGE_SUFFIXES

# Besides val.txt, these are names such as autosplit_val.txt, val2017.txt and val_list.txt.
_SPLIT_LIST_NAME = re.compile(
    rf"(?:autosplit_)?(?P<word>{'|'.join(SPLIT_BY_WORD)})(?:20\d\d|[_-]?(?:list|files))?(?:\.txt)+"
)


class _SplitPath(NamedTuple):
    split: str
    path: str


def assign_splits(files: DatasetFiles, candidate: AnnotationCandidate) -> dict[str, str]:
    """Return the split of each image. If none is a training image, all of them are.

    List files such as `val.txt` take precedence, then the annotation files, then directories. The
    training split wins any tie.

    Args:
        files: The dataset, without its masks.
        candidate: The selected annotations. Their `errors` receive the warnings.

    Raises:
        ProbeNASError: If a list file has no image, and some images have no split.
    """
    configured_paths = _sort_training_first(_find_configured_paths(files.other_files))
    listed_splits, unmatched_lists = _read_split_lists(files, configured_paths)
    stated_splits = candidate.raw_set.split_by_image if candidate.raw_set else {}
    directory_splits = {
        directory: _infer_directory_split(directory, files.root.path, configured_paths)
        for directory in set(map(os.path.dirname, files.images))
    }
    known_splits = {
        image: listed_splits.get(image)
        or stated_splits.get(image)
        or directory_splits[os.path.dirname(image)]
        for image in files.images
    }
    unassigned_images = [image for image in candidate.images if not known_splits.get(image)]
    for path in unmatched_lists:
        if unassigned_images:
            raise ProbeNASError(
                f"The split list {path!r} names no existing image, and {len(unassigned_images):,}"
                f" images such as {unassigned_images[0]!r} are in no split. List the images of that"
                " split, or delete the file."
            )
        candidate.errors.add_warning("Skipped {} split lists that name no image", repr(path))
    if TRAIN in listed_splits.values():
        for image in unassigned_images:
            template = "Added {} images that are in no split list to the training split"
            candidate.errors.add_warning(template, repr(image))
    split_by_image = {image: split or TRAIN for image, split in known_splits.items()}
    if TRAIN in split_by_image.values():
        return split_by_image
    return dict.fromkeys(files.images, TRAIN)


def _read_split_lists(
    files: DatasetFiles, configured_paths: Sequence[_SplitPath]
) -> tuple[dict[str, str], list[str]]:
    """Return the split of each image in a list file, and the lists that name no existing image."""
    split_by_image: dict[str, str] = {}
    unmatched_lists = []
    for split, path in _sort_training_first(_find_split_lists(files, configured_paths)):
        lines = filter(None, map(str.strip, read_text(path).splitlines()))
        images = list(filter(None, (_find_listed_image(line, path, files) for line in lines)))
        if not images:
            unmatched_lists.append(path)
        for image in images:
            split_by_image.setdefault(image, split)
    return split_by_image, unmatched_lists


def _find_listed_image(line: str, path: str, files: DatasetFiles) -> str | None:
    """Find the image of a line: a name with or without its suffix, which a mask may follow."""
    for text in (line, line.split()[0]):
        name = text if text.lower().endswith(IMAGE_SUFFIXES) else f"{text}.jpg"
        candidates = files.matcher.find_candidates(name, path)
        if len(candidates) == 1:
            return candidates[0]
    validate_encoding(line, repr(path))
    return None


def _infer_directory_split(
    directory: str, root: str, configured_paths: list[_SplitPath]
) -> str | None:
    """Infer a split from the innermost directory that names one, or else from the YAML files."""
    for name in reversed(directory[len(root) :].split(os.sep)):
        if split := infer_split(name):
            return split
    for configured in configured_paths:
        if f"{os.sep}{configured.path}{os.sep}" in directory + os.sep:
            return configured.split
    return None


def _find_split_lists(
    files: DatasetFiles, configured_paths: Sequence[_SplitPath]
) -> Iterator[_SplitPath]:
    """Yield the text files that are named for a split, or that a YAML file assigns to one."""
    split_by_name = {os.path.basename(path): split for split, path in reversed(configured_paths)}
    for path in files.select_files(".txt"):
        name = os.path.basename(path)
        match = _SPLIT_LIST_NAME.fullmatch(name.lower())
        split = SPLIT_BY_WORD[match["word"]] if match else split_by_name.get(name)
        # Beside test.jpg, test.txt is its annotation.
        if split and not files.matcher.find_candidates(path):
            yield _SplitPath(split, path)


def _find_configured_paths(files: Sequence[str]) -> Iterator[_SplitPath]:
    """Yield the last two components of each split path in YAML files. The rest is often wrong."""
    for path in filter(is_yaml, files):
        for key, value in read_dataset_config(path).items():
            if key not in SPLIT_BY_WORD:
                continue
            directories = value if isinstance(value, list) else [value]
            for directory in directories:
                components = str(directory).replace("\\", "/").split("/")
                names = [component for component in components if component.strip(".")]
                yield _SplitPath(SPLIT_BY_WORD[key], os.sep.join(names[-2:]))


def _sort_training_first(split_paths: Iterable[_SplitPath]) -> list[_SplitPath]:
    return sorted(split_paths, key=lambda split_path: split_path.split != TRAIN)
