"""Lists a directory tree once, in an order that is the same on every file system."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field

from optuna_probenas.data.readers.layout import get_label
from optuna_probenas.runtime.images import IGNORED_NAMES, IMAGE_SUFFIXES

TABLE_SUFFIXES = (".csv", ".tsv")

_MASK_SUFFIX = re.compile(r"[_-]mask(?:_?\d+)?$", re.IGNORECASE)
_MAX_MASK_SUFFIX_LENGTH = 12


@dataclass(eq=False)
class Directory:
    """The paths of the entries of one directory.

    Attributes:
        path: Path of the directory itself.
        images: Its image files.
        tables: Its CSV and TSV files.
        other_files: Its other files, including masks such as `1_mask.png` beside `1.png`.
        subdirectories: The listings of its subdirectories.
    """

    path: str
    images: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    subdirectories: list[Directory] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The normalized name of the directory."""
        return get_label(self.path)

    def walk(self) -> Iterator[Directory]:
        """Yield this directory and all below it, in preorder."""
        yield self
        for subdirectory in self.subdirectories:
            yield from subdirectory.walk()

    def list_all_images(self) -> list[str]:
        """Return the images in this directory and all below it."""
        return [image for directory in self.walk() for image in directory.images]


def list_directory(path: str, ancestors: frozenset[str] = frozenset()) -> Directory:
    """List a directory recursively, without hidden entries.

    Args:
        path: The directory to list.
        ancestors: Real paths of the directories above it. A link to one of them is not followed.
    """
    ancestors |= {os.path.realpath(path)}
    with os.scandir(path) as iterator:
        entries = [
            entry for entry in iterator if entry.name[0] != "." and entry.name not in IGNORED_NAMES
        ]
    entries.sort(key=lambda entry: unicodedata.normalize("NFC", entry.name))
    directory = Directory(path)
    for entry in entries:
        name = entry.name.lower()
        if entry.is_dir():
            if os.path.realpath(entry.path) not in ancestors:
                directory.subdirectories.append(list_directory(entry.path, ancestors))
        elif name.endswith(IMAGE_SUFFIXES):
            directory.images.append(entry.path)
        elif name.endswith(TABLE_SUFFIXES):
            directory.tables.append(entry.path)
        else:
            directory.other_files.append(entry.path)
    masks = _find_sibling_masks(directory.images)
    directory.images = [image for image in directory.images if image not in masks]
    directory.other_files += sorted(masks)
    return directory


def _find_sibling_masks(images: list[str]) -> set[str]:
    """Find the files whose name is that of another image plus a mask suffix."""
    stem_by_image = {image: image.rpartition(".")[0] for image in images}
    stems = set(stem_by_image.values())
    masks = set()
    for image, stem in stem_by_image.items():
        match = _MASK_SUFFIX.search(stem, max(0, len(stem) - _MAX_MASK_SUFFIX_LENGTH))
        if match and image[: match.start()] in stems:
            masks.add(image)
    return masks
