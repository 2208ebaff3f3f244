"""Matches annotation files, and the entries in them, to images."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from optuna_probenas.data.readers.layout import (
    ANNOTATION_WORDS,
    IMAGE_WORDS,
    SPLIT_BY_WORD,
    split_words,
)
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.images import IMAGE_SUFFIXES

# Words that only say what kind of file a directory contains.
FILE_KIND_WORDS = IMAGE_WORDS | ANNOTATION_WORDS
# Label Studio prepends eight hexadecimal digits to the name of an uploaded file.
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(?:-|__)")

_KIND = "|".join(sorted(FILE_KIND_WORDS | {"l", "lab"}))
_STEM_AFFIX = re.compile(
    rf"^(?:{_KIND})(?:[_ -]|(?=\d))|[_. -](?:{_KIND})$|{UPLOAD_PREFIX.pattern}"
)


class _ParsedPath(NamedTuple):
    """A path with its lowercase stem and suffix, and the distinctive words of its directories."""

    path: str
    stem: str
    suffix: str
    words: frozenset[str]


class AnnotationMatcher:
    """Matches files to images by stem. Among images with the same stem, the directories decide.

    Args:
        root: Root of the dataset. Its own path is ignored.
        images: Paths of the images.
    """

    def __init__(self, root: str, images: Iterable[str]) -> None:
        self._root = root
        self._extract_words = functools.cache(_extract_distinctive_words)
        self._parsed_paths: dict[str, _ParsedPath] = {}
        self._by_stem_and_words: dict[tuple[str, frozenset[str]], list[_ParsedPath]]
        self._by_stem_and_words = defaultdict(list)
        self._by_stem: dict[str, list[_ParsedPath]] = defaultdict(list)
        self._by_bare_stem: dict[str, list[_ParsedPath]] = defaultdict(list)
        for image in map(self._parse_path, images):
            self._by_stem_and_words[image.stem, image.words].append(image)
            self._by_stem[image.stem].append(image)
            self._by_bare_stem[_STEM_AFFIX.sub("", image.stem)].append(image)

    def find_candidates(self, path: str, listed_in: str = "") -> list[str]:
        """Return the images that match `path` best.

        Args:
            path: An annotation file, or an image path that may come from another machine.
            listed_in: The file in which `path` is an entry, if it is one.
        """
        query = self._parse_path(path)
        words = query.words
        if listed_in:
            # Treat the listing file as a directory, so that the words of its name count too.
            words |= self._parse_path(f"{listed_in}/x.x").words
        images = (
            self._by_stem_and_words.get((query.stem, words))
            or self._by_stem.get(query.stem)
            or self._by_stem.get(unquote(query.stem))
            or self._by_bare_stem.get(_STEM_AFFIX.sub("", query.stem), [])
        )
        if not (listed_in and len(images) == 1):
            images = [image for image in images if _are_splits_compatible(image.words, words)]
        if len(images) == 1:
            return [images[0].path]
        scores = {
            image.path: (
                len(image.words & words),
                -len(image.words - words),
                bool(listed_in) and image.suffix == query.suffix,
            )
            for image in images
        }
        best_score = max(scores.values(), default=None)
        return [image for image, score in scores.items() if score == best_score]

    def find_image(self, path: str, listed_in: str = "") -> str | None:
        """Return the only result of `find_candidates`, or None if there is none.

        Raises:
            ProbeNASError: If several images match equally well.
        """
        candidates = self.find_candidates(path, listed_in)
        if len(candidates) > 1:
            raise ProbeNASError(
                f"{path!r} could refer to {candidates[0]!r} or {candidates[1]!r}. Rename one."
            )
        return candidates[0] if candidates else None

    def match_listed_names(self, names: Sequence[str], listed_in: str) -> dict[str, str]:
        """Return the image of each name in the file `listed_in`, except for missing images.

        If the file lists both `a/0.jpg` and `b/1.jpg`, the second does not refer to `a/1.jpg`.

        Raises:
            ProbeNASError: If a name matches several images, or an image several names.
        """
        parts_by_name = {name: _split_path(name) for name in names}
        listed_parents = {parts[-2] for parts in parts_by_name.values() if len(parts) > 1}
        names_by_image = defaultdict(list)
        for name, parts in parts_by_name.items():
            if image := self.find_image(name, listed_in):
                if len(parts) > 1:
                    parent = _split_path(os.path.abspath(image))[-2]
                    if parent != parts[-2] and parent in listed_parents:
                        continue
                names_by_image[image].append(name)
        return {
            name: image
            for image, candidates in names_by_image.items()
            for name in _select_listed_names(image, candidates, listed_in)
        }

    def match_files(self, files: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        """Return the annotation file of each image that has one, and the unmatched files.

        Raises:
            ProbeNASError: If a file matches several images, or an image several files.
        """
        candidates_by_image = defaultdict(list)
        directory_words = {self._parse_path(file).words for file in files}
        for file in files:
            if image := self.find_image(file):
                file_words = self._parse_path(file).words
                image_words = self._parse_path(image).words
                # If labels/a exists, labels/b/0.txt does not refer to images/a/0.jpg.
                are_nested = file_words <= image_words or image_words <= file_words
                if are_nested or image_words not in directory_words:
                    candidates_by_image[image].append(file)
        file_by_image = {}
        for image, candidates in candidates_by_image.items():
            nearest = (
                candidates if len(candidates) == 1 else self._select_nearest(image, candidates)
            )
            if len(nearest) > 1:
                raise ProbeNASError(
                    f"Both {nearest[0]!r} and {nearest[1]!r} annotate {image!r}. Keep one of them."
                )
            file_by_image[image] = nearest[0]
        matched_files = set(file_by_image.values())
        return file_by_image, [file for file in files if file not in matched_files]

    def _select_nearest(self, image: str, files: list[str]) -> list[str]:
        """Select the files whose directories differ from the image's in the fewest words."""
        words = self._parse_path(image).words
        distances = {file: len(words ^ self._parse_path(file).words) for file in files}
        min_distance = min(distances.values())
        return [file for file in files if distances[file] == min_distance]

    def _parse_path(self, path: str) -> _ParsedPath:
        if parsed := self._parsed_paths.get(path):
            return parsed
        text = unicodedata.normalize("NFC", path.removeprefix(self._root))
        directories, _, name = text.replace("\\", "/").replace("?d=", "/").rpartition("/")
        stem, suffix = os.path.splitext(name.lower())
        # A name such as 1.jpg.xml has two suffixes.
        if suffix in (".txt", ".xml", ".json", ".png") and stem.endswith(IMAGE_SUFFIXES):
            stem = os.path.splitext(stem)[0]
        parsed = _ParsedPath(path, stem, suffix, self._extract_words(directories))
        self._parsed_paths[path] = parsed
        return parsed


def _split_path(path: str) -> list[str]:
    """Split a path from any operating system into its lowercase components."""
    text = unicodedata.normalize("NFC", path).lower().replace("\\", "/")
    return [part for part in text.split("/") if part not in ("", ".")]


def _select_listed_names(image: str, names: list[str], listed_in: str) -> list[str]:
    """Select the names that share the most trailing components with the path of `image`."""
    if len(names) == 1:
        return names
    image_parts = _split_path(image)[::-1]
    scores = [len(os.path.commonprefix([_split_path(name)[::-1], image_parts])) for name in names]
    best_names = [name for name, score in zip(names, scores, strict=True) if score == max(scores)]
    for name in best_names:
        if _split_path(name) != _split_path(best_names[0]):
            raise ProbeNASError(
                f"{listed_in!r} lists {best_names[0]!r} and {name!r}, which could both refer to"
                f" {image!r}. Restore the directories of the images."
            )
    return best_names


def _extract_distinctive_words(directories: str) -> frozenset[str]:
    """Return the words, numbers and non-ASCII tokens of a path, except `FILE_KIND_WORDS`."""
    tokens = (*split_words(directories), *re.findall(r"[^\W_a-zA-Z]+", directories))
    return frozenset(tokens) - FILE_KIND_WORDS


def _are_splits_compatible(first_words: frozenset[str], second_words: frozenset[str]) -> bool:
    """Return False if both paths name splits, and none in common."""
    first_splits = {SPLIT_BY_WORD[word] for word in first_words if word in SPLIT_BY_WORD}
    second_splits = {SPLIT_BY_WORD[word] for word in second_words if word in SPLIT_BY_WORD}
    return not first_splits or not second_splits or bool(first_splits & second_splits)
