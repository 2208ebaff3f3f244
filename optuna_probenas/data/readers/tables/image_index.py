"""Finds the image that a table cell refers to."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from optuna_probenas.data.readers.annotations.matching import UPLOAD_PREFIX
from optuna_probenas.data.readers.annotations.raw import normalize_label
from optuna_probenas.data.readers.layout import TRAIN, infer_image_split, is_split_name
from optuna_probenas.data.readers.listing import Directory


class ImageIndex:
    """Looks up images by name, with any number of parent directories and an optional suffix."""

    def __init__(self, root: Directory, images: Iterable[str]) -> None:
        self._root = root.path
        self._split_directories = {
            directory.path
            for directory in root.subdirectories
            if is_split_name(directory.name) and directory.list_all_images()
        }
        self._paths_by_key: dict[str, list[str]] = defaultdict(list)
        for path in images:
            name = _normalize_name(path.rpartition(os.sep)[2])
            stem = name.rpartition(".")[0]
            for key in {name, stem, _get_number_key(stem)}:
                self._paths_by_key[key].append(path)

    def find_images(self, cell: str, *, directory: str, split: str | None) -> list[str]:
        """Return the best matches for a cell of a table that is in `directory` and for `split`."""
        paths = next(filter(None, map(self._paths_by_key.get, _generate_keys(cell))), [])
        if directory in self._split_directories and _is_bare_name(cell):
            # Another split may have an unrelated image with the name of a missing one.
            paths = [path for path in paths if path.startswith(directory + os.sep)]
        if len(paths) < 2:
            return paths
        exact_path = os.path.normpath(os.path.join(directory, cell))

        def score_path(path: str) -> tuple[int, bool, bool, bool]:
            is_below_table = path.startswith(directory + os.sep)
            is_same_split = infer_image_split(path, self._root) == (split or TRAIN)
            is_exact = os.path.normpath(path) == exact_path
            return _count_shared_parents(cell, path), is_below_table, is_same_split, is_exact

        scores = list(map(score_path, paths))
        best_score = max(scores)
        return [path for path, score in zip(paths, scores, strict=True) if score == best_score]


def select_matching_cells(cells: Iterable[str], image: str) -> list[str]:
    """Select the cells that agree with most directories of the image that all of them name.

    If only `a/1.jpg` exists, then `b/1.jpg` in the same table is another, missing image.
    """
    counts = {cell: _count_shared_parents(cell, image) for cell in cells}
    max_count = max(counts.values())
    return [cell for cell, count in counts.items() if count == max_count or _is_bare_name(cell)]


def _generate_keys(cell: str) -> Iterator[str]:
    """Yield the file names that a path or a URL may denote, the most literal first."""
    name = _split_components(cell)[-1]
    yield name
    yield _get_number_key(name)
    # Label Studio serves a local file as /data/local-files/?d=PATH.
    name = _split_components(unquote(cell).replace("?d=", "/").partition("?")[0])[-1]
    yield name
    yield UPLOAD_PREFIX.sub("", name)


def _is_bare_name(cell: str) -> bool:
    return len(_split_components(cell)) == 1


def _count_shared_parents(cell: str, path: str) -> int:
    parents = [_split_components(text)[-2::-1] for text in (cell, path)]
    return len(os.path.commonprefix(parents))


def _split_components(path: str) -> list[str]:
    return _normalize_name(path).replace("\\", "/").split("/")


def _normalize_name(text: str) -> str:
    return normalize_label(text).casefold()


def _get_number_key(stem: str) -> str:
    """Return a key without the leading zeros that spreadsheets drop, or else the stem itself."""
    return f"#{stem.lstrip('0')}" if stem.isdecimal() else stem
