"""The files of a dataset directory, in the form that every reader receives."""

import functools
import os
import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Self

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.readers import layout
from optuna_probenas.data.readers.annotations.class_names import is_class_name_file
from optuna_probenas.data.readers.annotations.matching import AnnotationMatcher
from optuna_probenas.data.readers.directory_layout import read_directory_layout
from optuna_probenas.data.readers.listing import Directory, list_directory
from optuna_probenas.data.readers.tables.image_index import ImageIndex
from optuna_probenas.data.readers.text import read_text_prefix

_TAB_DELIMITED_ROW = re.compile(r"(?=.*[A-Za-z])\S.*\t\S")


@dataclass(frozen=True, kw_only=True)
class DatasetFiles:
    """A directory tree, listed once for all readers.

    Attributes:
        root: The directory that the user passed.
        content_root: The same, or the innermost of the single directories in which an unpacked
            archive often wraps its files.
        directory_dataset: The dataset according to its directory names alone.
        images: The images that can have annotations: neither previews nor known masks.
        other_files: The other files. A single split also has the class lists of its parent.
    """

    root: Directory
    content_root: Directory
    directory_dataset: ImageDataset
    images: list[str]
    other_files: list[str]

    @classmethod
    def from_path(cls, path: str) -> Self:
        """List the directory at `path`."""
        root = list_directory(path)
        content_root = _skip_archive_directories(root)
        return cls(
            root=root,
            content_root=content_root,
            directory_dataset=read_directory_layout(content_root),
            images=_list_images_without_previews(root),
            other_files=_list_other_files(root),
        )

    @functools.cached_property
    def matcher(self) -> AnnotationMatcher:
        """The index that matches annotation files and their entries to `images`."""
        return AnnotationMatcher(self.root.path, self.images)

    @functools.cached_property
    def table_index(self) -> ImageIndex:
        """The index that matches table cells to `images`."""
        return ImageIndex(self.content_root, self.images)

    @functools.cached_property
    def text_tables(self) -> list[str]:
        """The top-level tables that Excel or Notepad has saved with the suffix .txt."""
        return [
            path
            for path in self.select_files(".txt")
            if os.path.dirname(path) in (self.root.path, self.content_root.path)
            if not self.matcher.find_candidates(path)
            if path.lower().endswith(".csv.txt") or _TAB_DELIMITED_ROW.match(read_text_prefix(path))
        ]

    def select_files(self, *suffixes: str) -> list[str]:
        """Return those of `other_files` that have one of the lowercase `suffixes`."""
        return [path for path in self.other_files if path.lower().endswith(suffixes)]

    def without_images(self, paths: Set[str]) -> Self:
        """Return a copy whose `images` exclude `paths`."""
        return replace(self, images=[image for image in self.images if image not in paths])


def sample_paths(paths: Sequence[str], count: int) -> Sequence[str]:
    """Return at most `count` evenly spaced paths, from which to recognize a format."""
    return paths[:: len(paths) // count + 1]


def _skip_archive_directories(directory: Directory) -> Directory:
    while not directory.images and not directory.tables and len(directory.subdirectories) == 1:
        if layout.infer_split(directory.subdirectories[0].name):
            break
        directory = directory.subdirectories[0]
    return directory


def _list_images_without_previews(root: Directory) -> list[str]:
    """List the images, except those in a preview directory that are named after another image."""
    images = root.list_all_images()
    previews = {
        image
        for directory in root.walk()
        if directory is not root and layout.is_preview_name(directory.name)
        for image in directory.list_all_images()
    }
    if not previews:
        return images
    stems = {_get_stem(image) for image in images if image not in previews}
    return [image for image in images if image not in previews or _get_stem(image) not in stems]


def _get_stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _list_other_files(root: Directory) -> list[str]:
    files = [
        path for directory in root.walk() for path in (*directory.tables, *directory.other_files)
    ]
    if layout.is_split_name(root.name):
        with os.scandir(os.path.dirname(os.path.abspath(root.path))) as entries:
            files += sorted(
                entry.path
                for entry in entries
                if entry.is_file() and is_class_name_file(entry.name)
            )
    return files
