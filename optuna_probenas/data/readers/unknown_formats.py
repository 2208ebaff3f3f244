"""Finds annotation files that no reader recognizes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from optuna_probenas.data.readers.class_directories import list_class_like_names
from optuna_probenas.data.readers.dataset_files import DatasetFiles, sample_paths
from optuna_probenas.data.readers.directory_layout import has_class_directories
from optuna_probenas.data.readers.listing import TABLE_SUFFIXES
from optuna_probenas.data.readers.text import read_text_prefix

TEXT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".geojson", ".manifest", ".odgt", ".xml")
# These also hold captions and lists of files, so they count only with coordinates or labels.
PLAIN_SUFFIXES = (".txt", ".csv", ".tsv", ".pts")
BINARY_SUFFIXES = (".mat", ".npy", ".npz", ".pkl")
CONTAINER_SUFFIXES = (".tfrecord", ".record", ".parquet", ".xlsx", ".xls", ".ods", ".mat")
# Files beside fewer images than this fraction do not describe the dataset.
MIN_DESCRIBED_FRACTION = 0.2
SNIFFED_FILE_COUNT = 5
SNIFFED_TOKEN_COUNT = 2000

_GEOMETRY_KEY = re.compile(
    r"[\"<](?:b?box(?:es|2d)?|bndbox|bounding_?box(?:es)?|x_?min|x1|all_points_x|shape_attributes"
    r"|points|polygons?|rectanglelabels|segmentation|vertices|detections|coordinates)[\"> ]",
    re.IGNORECASE,
)
_LABEL_KEY = re.compile(r"[\"<](?:labels?|class(?:es|_?name)?|category|choices?)[\"> ]")
_COORDINATE_ROW = re.compile(r"(?:^|[\s,;])(?:-?\d+(?:\.\d+)?[ \t,;]+){3}-?\d+", re.MULTILINE)
_LABELED_FILE_ROW = re.compile(r"^\S+\.[A-Za-z]{3,4}[ \t,;]+\S", re.MULTILINE)
_TOKEN = re.compile(r"[^\"'<>,;\t\r\n]+")


@dataclass(frozen=True, kw_only=True)
class UnknownAnnotations:
    """A file that appears to label the images, in an unsupported format.

    Attributes:
        path: The file, or one of many.
        has_geometry: Whether it appears to have boxes or polygons.
    """

    path: str
    has_geometry: bool


def find_unknown_annotations(
    files: DatasetFiles, used_paths: Set[str], *, has_label_files: bool
) -> UnknownAnnotations | None:
    """Find a file that describes the images, unless it is mere metadata of a labeled dataset.

    Args:
        files: The dataset.
        used_paths: The files that a reader has recognized.
        has_label_files: Whether some of those hold class labels.
    """
    class_names = list(files.directory_dataset.images_by_label)
    is_labeled = has_label_files or _has_classes(files)
    weak_evidence = None
    for path in _find_describing_files(files, used_paths):
        name = path.lower()
        text = read_text_prefix(path) if name.endswith(TEXT_SUFFIXES + PLAIN_SUFFIXES) else ""
        if name.endswith(PLAIN_SUFFIXES):
            # A table of a labeled dataset may have any numeric columns.
            is_relevant = not is_labeled or bool(files.matcher.find_candidates(path))
            has_geometry = is_relevant and bool(_COORDINATE_ROW.search(text))
            may_have_labels = not is_labeled and bool(_LABELED_FILE_ROW.search(text))
        else:
            has_geometry = bool(_GEOMETRY_KEY.search(text))
            has_other_labels = (
                not has_label_files
                and _LABEL_KEY.search(text)
                and not any(f'"{class_name}"' in text for class_name in class_names)
                and not files.matcher.find_candidates(path)
            )
            may_have_labels = not is_labeled or bool(has_other_labels)
        if may_have_labels and weak_evidence is None:
            weak_evidence = UnknownAnnotations(path=path, has_geometry=False)
        if has_geometry:
            return UnknownAnnotations(path=path, has_geometry=True)
    return weak_evidence


def find_empty_annotation_file(files: DatasetFiles) -> str | None:
    """Find an empty annotation file, as a failed export leaves it, in a dataset without classes."""
    if _has_classes(files):
        return None
    paths = files.select_files(*TEXT_SUFFIXES, *TABLE_SUFFIXES)
    return next((path for path in paths if not read_text_prefix(path).strip()), None)


def _has_classes(files: DatasetFiles) -> bool:
    """Return whether the directories are classes, which may have names such as `with_mask`."""
    dataset = files.directory_dataset
    has_several_classes = dataset.class_count > 1 and has_class_directories(dataset)
    return has_several_classes or bool(list_class_like_names(files))


def _find_describing_files(files: DatasetFiles, used_paths: Set[str]) -> Iterator[str]:
    """Yield some of the files that are named after images, and the files that list images."""
    paths_by_suffix = defaultdict(list)
    other_paths = []
    suffixes = TEXT_SUFFIXES + PLAIN_SUFFIXES + BINARY_SUFFIXES + CONTAINER_SUFFIXES
    for path in files.select_files(*suffixes):
        if path in used_paths:
            continue
        if files.matcher.find_candidates(path):
            paths_by_suffix[os.path.splitext(path)[1].lower()].append(path)
        else:
            other_paths.append(path)
    for paths in paths_by_suffix.values():
        if len(paths) >= MIN_DESCRIBED_FRACTION * len(files.images):
            yield from sample_paths(paths, SNIFFED_FILE_COUNT)
    yield from _select_listing_files(other_paths, files)


def _select_listing_files(paths: Sequence[str], files: DatasetFiles) -> Iterator[str]:
    for path in paths:
        if path.lower().endswith(CONTAINER_SUFFIXES):
            yield path
        elif path.lower().endswith(TEXT_SUFFIXES + PLAIN_SUFFIXES):
            tokens = _TOKEN.findall(read_text_prefix(path))[:SNIFFED_TOKEN_COUNT]
            names = {name for token in tokens for name in (token.strip(), *token.split()[:1])}
            if any(files.matcher.find_candidates(name, path) for name in filter(_is_name, names)):
                yield path


def _is_name(token: str) -> bool:
    """Return False for a bare word or number, which could match the stem of an image by chance."""
    return not token.isalpha() and not token.strip(" :[]{}-").replace(".", "", 1).isdecimal()
