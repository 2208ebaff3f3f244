"""Recognizes the image files that are masks, by their directories and their pixels."""

import os
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image

from optuna_probenas.data.readers.annotations.mask_matching import MaskMatcher
from optuna_probenas.data.readers.dataset_files import sample_paths
from optuna_probenas.data.readers.layout import is_annotation_word, is_file_kind_word, split_words
from optuna_probenas.runtime.images import DECODE_ERRORS, JPEG_FORMATS, open_image

SNIFFED_FILE_COUNT = 3
SNIFFED_SIDE = 64
# In a mask, this many colors cover at least this fraction of the pixels.
DOMINANT_COLOR_COUNT = 48
MIN_DOMINANT_FRACTION = 0.9
# In a color JPEG, the artifacts along the edges have many more colors than in a gray one.
MIN_COLOR_JPEG_DOMINANT_FRACTION = 0.6
# Outside a directory that is named for masks, a mask has at most `DOMINANT_COLOR_COUNT` colors, and
# this fraction of its pixels is equal to the pixel on the left.
MIN_CONSTANT_FRACTION = 0.8


def list_directory_masks(images: Sequence[str], root: str) -> tuple[list[str], list[str]]:
    """Find the files of `images` that are in mask directories.

    Returns:
        Those in directories that are named for masks, and those in other directories, such as
        `1st_manual`, that hold label maps of the files in a directory that is named for images.
    """
    paths_by_directory = defaultdict(list)
    for image in images:
        paths_by_directory[os.path.dirname(image)].append(image)
    if not paths_by_directory:
        return [], []
    # The names of the common ancestors distinguish nothing.
    ancestor = os.path.commonpath(list(map(os.path.abspath, paths_by_directory)))
    named_masks = []
    named_images = []
    other_directories = []
    for directory, paths in paths_by_directory.items():
        words = _find_file_kind_words(os.path.relpath(directory, ancestor))
        if any(map(is_annotation_word, words)):
            named_masks += paths
        elif words:
            named_images += paths
        else:
            other_directories.append(paths)
    if not named_images or not other_directories:
        return named_masks, []
    matcher = MaskMatcher(root, named_images)
    unnamed_masks = [
        path for paths in other_directories if _are_label_maps(paths, matcher) for path in paths
    ]
    return named_masks, unnamed_masks


def are_masks(paths: Sequence[str]) -> bool:
    """Check a few files for flat colors. A directory named `mask` may also show face masks."""
    sniffed_paths = sample_paths(paths, SNIFFED_FILE_COUNT)
    return 2 * sum(map(_has_few_colors, sniffed_paths)) > len(sniffed_paths)


def _find_file_kind_words(relative_path: str) -> list[str]:
    """Return the words for images or masks in the innermost component of a path that has any."""
    for words in map(split_words, reversed(relative_path.split(os.sep))):
        if kind_words := list(filter(is_file_kind_word, words)):
            return kind_words
    return []


def _has_few_colors(path: str) -> bool:
    try:
        with open_image(path) as image:
            size = (SNIFFED_SIDE, SNIFFED_SIDE)
            thumbnail = image.resize(size, Image.Resampling.NEAREST).convert("RGB")
            is_jpeg = image.format in JPEG_FORMATS
    except DECODE_ERRORS:
        return False
    counts = sorted(count for count, _ in thumbnail.getcolors(SNIFFED_SIDE**2) or ())
    is_color_jpeg = is_jpeg and np.ptp(np.asarray(thumbnail), axis=2).any()
    min_fraction = MIN_COLOR_JPEG_DOMINANT_FRACTION if is_color_jpeg else MIN_DOMINANT_FRACTION
    return sum(counts[-DOMINANT_COLOR_COUNT:]) >= min_fraction * sum(counts)


def _are_label_maps(paths: Sequence[str], matcher: MaskMatcher) -> bool:
    """Return whether most of a few files are label maps of images, and not all are blank."""
    sniffed_paths = sample_paths(paths, SNIFFED_FILE_COUNT)
    value_counts = [
        _count_label_values(match.path, match.images[0])
        for match in matcher.match_masks(sniffed_paths)
    ]
    label_map_count = sum(count > 0 for count in value_counts)
    return 2 * label_map_count > len(sniffed_paths) and max(value_counts) > 1


def _count_label_values(path: str, image_path: str) -> int:
    """Count the values of a file that is piecewise constant and has its image's size, or give 0."""
    try:
        with open_image(path) as mask, open_image(image_path) as image:
            if sorted(mask.size) != sorted(image.size):
                return 0
            pixels = np.atleast_3d(np.asarray(mask))
    except DECODE_ERRORS:
        return 0
    is_constant = (pixels[:, 1:] == pixels[:, :-1]).all(2)
    if is_constant.sum() < MIN_CONSTANT_FRACTION * is_constant.size:
        return 0
    # Each run of equal pixels starts in the first column or after a change.
    run_values = np.concatenate([pixels[:, 0], pixels[:, 1:][~is_constant]])
    value_count = len(np.unique(run_values, axis=0))
    return value_count if value_count <= DOMINANT_COLOR_COUNT else 0
