"""Matches masks to images, and decides which masks annotate an image that has several."""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np

from optuna_probenas.data.readers.annotations.matching import AnnotationMatcher
from optuna_probenas.data.readers.layout import split_words
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.images import DECODE_ERRORS, open_image

# Words for the other maps that datasets have beside their class masks.
AUXILIARY_WORDS = {
    *("inst", "instance", "instances", "panoptic"),
    *("color", "colors", "colored", "colour", "colours", "coloured", "rgb"),
    *("boundary", "boundaries", "contour", "contours", "edge", "edges"),
    *("depth", "disparity", "fov", "roi"),
    *("pred", "preds", "prediction", "predictions"),
}

# The trailing words of a stem, as in 21_manual1 or 000019_gtFine_labelIds.
_VARIANT = re.compile(r"(?:[_. -][A-Za-z][A-Za-z0-9]*)+$")
# The number of one of several masks of an image, as in 1_mask_2, 1_mask2 or 1_2.
_PART_NUMBER = re.compile(r"(?:[_-]|(?<=mask))\d+$", re.IGNORECASE)

# The directory and the variant, which the masks of one kind share.
type _GroupKey = tuple[str, str]


@dataclass(frozen=True, kw_only=True)
class MaskMatch:
    """A mask and the images that its name refers to.

    Attributes:
        path: Path of the mask.
        images: The images that match it best. More than one is an error.
        part: The number at the end of its stem, if it is one of several masks of its image.
        variant: The words at the end of its stem, if its image's stem lacks them.
    """

    path: str
    images: list[str]
    part: str = ""
    variant: str = ""

    @property
    def group_key(self) -> _GroupKey:
        """What it shares with the masks of the same kind for other images."""
        return os.path.dirname(self.path), self.variant


class MaskMatcher:
    """Extends `AnnotationMatcher` to the names that only masks have.

    Args:
        root: Root of the dataset.
        images: Paths of the images.
    """

    def __init__(self, root: str, images: Sequence[str]) -> None:
        self._root = root
        self._images = images
        self._matcher = AnnotationMatcher(root, images)

    def match_masks(self, paths: Sequence[str]) -> list[MaskMatch]:
        """Return a match for each of `paths` that has an image."""
        match_by_path = {path: self._match_stem(path) for path in paths}
        # Where other masks have their image's stem, a mask with another stem has lost its image.
        matched_directories = {
            os.path.dirname(path) for path, match in match_by_path.items() if match.images
        }
        matches = [
            match if os.path.dirname(path) in matched_directories else self._match_variant(path)
            for path, match in match_by_path.items()
        ]
        return [match for match in matches if match.images]

    def _match_stem(self, path: str) -> MaskMatch:
        """Match `1.png`, `1_mask.png` or `1_mask_2.png` to `1.jpg`."""
        if images := self._matcher.find_candidates(path):
            return MaskMatch(path=path, images=images)
        query, part = _remove_stem_ending(path, _PART_NUMBER)
        if not part or (self._has_numbered_images and not _has_mask_word(path)):
            return MaskMatch(path=path, images=[])
        return MaskMatch(path=path, images=self._matcher.find_candidates(query), part=part)

    def _match_variant(self, path: str) -> MaskMatch:
        """Match `21_manual1.gif` to `21.tif` or `21_training.tif`."""
        query, variant = _remove_stem_ending(path, _VARIANT)
        images = [self._image_by_alias[name] for name in self._alias_matcher.find_candidates(query)]
        return MaskMatch(path=path, images=images, variant=variant)

    @functools.cached_property
    def _has_numbered_images(self) -> bool:
        """Whether there are images such as both `a.jpg` and `a_1.jpg`."""
        images = set(self._images)
        splits = (_remove_stem_ending(image, _PART_NUMBER) for image in images)
        return any(part and unnumbered in images for unnumbered, part in splits)

    @functools.cached_property
    def _image_by_alias(self) -> dict[str, str]:
        """Each image by its path without the words that end all stems of its directory."""
        splits = {image: _remove_stem_ending(image, _VARIANT) for image in self._images}
        variants_by_directory = defaultdict(set)
        for image, (_, variant) in splits.items():
            variants_by_directory[os.path.dirname(image)].add(variant)
        return {
            alias if len(variants_by_directory[os.path.dirname(image)]) == 1 else image: image
            for image, (alias, _) in splits.items()
        }

    @functools.cached_property
    def _alias_matcher(self) -> AnnotationMatcher:
        return AnnotationMatcher(self._root, self._image_by_alias)


def find_auxiliary_masks(
    matches: Sequence[MaskMatch], *, root: str, unnamed_masks: Set[str]
) -> set[str]:
    """Find the instance maps, renderings and other maps that accompany the class masks.

    Args:
        matches: All masks that have an image.
        root: Root of the dataset. Its own path is ignored.
        unnamed_masks: The masks whose directory is not named for masks. They can be auxiliary even
            if their images have no other masks.
    """
    groups = _group_matches(matches)
    auxiliary_keys = {
        (directory, variant)
        for directory, variant in groups
        if AUXILIARY_WORDS.intersection(split_words(directory.removeprefix(root) + variant))
    }
    annotated_images = {
        match.images[0] for match in matches if match.group_key not in auxiliary_keys
    }
    return {
        match.path
        for key in auxiliary_keys
        if any(
            item.images[0] in annotated_images or item.path in unnamed_masks for item in groups[key]
        )
        for match in groups[key]
    }


def drop_orphaned_masks(matches: Sequence[MaskMatch]) -> list[MaskMatch]:
    """Drop `masks/b/0.png` as a mask of `images/a/0.jpg`, if `masks/a` and `images/b` exist."""
    image_directory_by_key = {
        key: Counter(os.path.dirname(match.images[0]) for match in group).most_common(1)[0][0]
        for key, group in _group_matches(matches).items()
    }
    covered_directories = set(image_directory_by_key.values())

    def is_orphaned(match: MaskMatch) -> bool:
        directory = os.path.dirname(match.images[0])
        is_expected = directory == image_directory_by_key[match.group_key]
        return not is_expected and directory in covered_directories

    return [match for match in matches if not is_orphaned(match)]


def assign_masks(matches: Sequence[MaskMatch]) -> dict[str, list[str]]:
    """Return the masks of each image. Their union is its annotation.

    Raises:
        ProbeNASError: If a mask matches several images, or an image has different masks that are
            not numbered parts of one annotation.
    """
    path_by_part_by_image: dict[str, dict[str, str]] = defaultdict(dict)
    for match in sorted(matches, key=lambda match: match.group_key):
        image, *other_images = match.images
        if other_images:
            raise ProbeNASError(
                f"{match.path!r} could refer to {image!r} or {other_images[0]!r}. Rename one."
            )
        first_path = path_by_part_by_image[image].setdefault(match.part, match.path)
        if first_path != match.path and not _have_equal_pixels(first_path, match.path):
            raise ProbeNASError(
                f"Both {first_path!r} and {match.path!r} are masks of {image!r}, and they differ."
                " Keep the set of masks that holds the labels, and move the other out of the"
                " dataset."
            )
    _validate_parts(list(path_by_part_by_image.values()))
    return {image: list(paths.values()) for image, paths in path_by_part_by_image.items()}


def _validate_parts(parts_of_images: Sequence[dict[str, str]]) -> None:
    """Reject masks such as `a_1.png` and `a_2.png` if every image has the same numbers."""
    first = parts_of_images[0]
    paths = list(first.values())
    if len(paths) < 2 or "" in first or _has_mask_word(paths[0]):
        return
    if all(parts.keys() == first.keys() for parts in parts_of_images):
        raise ProbeNASError(
            f"Every image has masks such as {paths[0]!r} and {paths[1]!r}, whose numbers could"
            " denote objects, classes or annotators. Combine them into one mask per image."
        )


def _group_matches(matches: Sequence[MaskMatch]) -> dict[_GroupKey, list[MaskMatch]]:
    groups = defaultdict(list)
    for match in matches:
        groups[match.group_key].append(match)
    return groups


def _remove_stem_ending(path: str, pattern: re.Pattern[str]) -> tuple[str, str]:
    """Return `path` without the match of `pattern` in its stem, and that match."""
    directory, name = os.path.split(path)
    stem, suffix = os.path.splitext(name)
    match = pattern.search(stem, 1)
    if match is None:
        return path, ""
    return os.path.join(directory, stem[: match.start()] + suffix), match[0]


def _has_mask_word(path: str) -> bool:
    return "mask" in split_words(os.path.basename(path))


def _have_equal_pixels(first_path: str, second_path: str) -> bool:
    try:
        with open_image(first_path) as first, open_image(second_path) as second:
            return np.array_equal(np.asarray(first), np.asarray(second))
    except DECODE_ERRORS:
        return False
