"""The small, seeded subset of a dataset on which a search scores architectures."""

import functools
import hashlib
import itertools
import logging
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from optuna_probenas.data.dataset import ImageDataset, compute_test_count
from optuna_probenas.data.image_refs import ImageRef
from optuna_probenas.data.input_shape import compute_typical_aspect_ratio
from optuna_probenas.data.resized_images import ResizedImage, load_resized_image, stack_pixels
from optuna_probenas.data.source import BUILTIN_DATASET_NAME, DataSource, open_dataset
from optuna_probenas.data.subset_clusters import cluster_subset_images
from optuna_probenas.data.targets import UNLABELED, Annotation
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.schemas.study import SearchSubsetRecord
from optuna_probenas.utils.hashing import HASH_LENGTH, hash_bytes
from optuna_probenas.utils.validation import validate_seed

SUBSET_CLASS_COUNT = 10
DEFAULT_IMAGES_PER_CLASS = 20
# A dataset up to this size is decoded completely and ordered by content instead of by file name.
MAX_CONTENT_ORDERED_IMAGE_COUNT = 400

logger = logging.getLogger(__name__)

type _Loader = Callable[[ImageRef], ResizedImage | None]


class SubsetSize(NamedTuple):
    """The requested size of a subset. With fewer classes, each contributes more images.

    Attributes:
        side: Side of the square images, in pixels.
        class_count: Maximum number of classes.
        images_per_class: Number of images per class, if there are `class_count` classes.
    """

    side: int
    class_count: int = SUBSET_CLASS_COUNT
    images_per_class: int = DEFAULT_IMAGES_PER_CLASS

    @property
    def image_count(self) -> int:
        """The maximum number of images."""
        return self.class_count * self.images_per_class


@dataclass(frozen=True, kw_only=True)
class SearchSubset:
    """Decoded square images with their targets. The sequences have one entry per image.

    Attributes:
        pixels: A uint8 tensor of shape (N, 3, side, side).
        class_rows: The rows of `pixels` in each of the `SUBSET_CLASS_COUNT` classes of the probing
            tasks. Unless the subset has exactly that many classes, each is a single image.
        aspect_ratio: The typical width divided by height, before resizing.
        digest: A hash of the subset as it was first drawn.
        members: The image hash and the file size, by which `restore_search_subset` finds an image.
        resized_pixel_hashes: Hashes that also match an image that was saved in another lossless
            format, or loaded as an array.
        class_ids: The index of the class within the subset, or `UNLABELED`.
        cluster_ids: The ID that near-duplicates share.
        annotations: The boxes or the mask. It is empty for a classification dataset.
    """

    pixels: torch.Tensor
    class_rows: tuple[tuple[int, ...], ...]
    aspect_ratio: float = 1.0
    digest: str = ""
    members: Sequence[tuple[str, int]] = ()
    resized_pixel_hashes: Sequence[str] = field(default=(), repr=False)
    class_ids: Sequence[int] = field(default=(), repr=False)
    cluster_ids: Sequence[int] = field(default=(), repr=False)
    annotations: Sequence[Annotation] = field(default=(), repr=False)

    def to_record(self) -> SearchSubsetRecord:
        """Return what a study stores in order to restore the subset."""
        return SearchSubsetRecord(
            members=list(self.members),
            class_rows=[list(rows) for rows in self.class_rows],
            aspect_ratio=self.aspect_ratio,
            class_ids=list(self.class_ids),
            cluster_ids=list(self.cluster_ids),
        )


def open_dataset_for_search(
    data: DataSource, *, seed: int, image_count: int = 0, task: str | None = None
) -> ImageDataset:
    """Open as much of `data` as a subset of `image_count` images needs. See `open_dataset`.

    Raises:
        ProbeNASError: If `seed` is not an unsigned 32-bit integer, or `data` cannot be read.
    """
    validate_seed(seed)
    max_item_count = max(MAX_CONTENT_ORDERED_IMAGE_COUNT, 2 * image_count)
    return open_dataset(data, max_item_count=max_item_count, seed=seed, task=task)


def draw_search_subset(dataset: ImageDataset, size: SubsetSize, *, seed: int) -> SearchSubset:
    """Draw a class-balanced random subset, and leave enough images unused for a test set.

    Raises:
        ProbeNASError: If fewer than `SUBSET_CLASS_COUNT` images are readable.
    """
    images_by_class, rng = _draw_readable_images(dataset, size, seed)
    images = list(itertools.chain.from_iterable(images_by_class))
    if len(images) < SUBSET_CLASS_COUNT:
        raise ProbeNASError(
            dataset.layout_error
            or f"A search needs at least {SUBSET_CLASS_COUNT} readable images;"
            f" {dataset.name!r} has {len(images)}."
        )
    unlabeled_images = set(dataset.unlabeled_images)
    class_ids = [
        UNLABELED if resized.image in unlabeled_images else class_id
        for class_id, members in enumerate(images_by_class)
        for resized in members
    ]
    clusters = cluster_subset_images(images, np.array(class_ids))
    indices = [index for index in range(len(images)) if index not in clusters.gap_indices]
    if len(indices) < SUBSET_CLASS_COUNT:
        indices = list(range(len(images)))
    images = [images[index] for index in indices]
    class_ids = [class_ids[index] for index in indices]
    class_rows = _assign_class_rows(list(Counter(class_ids).values()), rng)
    pixels = torch.from_numpy(stack_pixels(images, size.side))
    annotations = _load_annotations(dataset, images)
    hasher = hashlib.sha256(pixels.numpy().data)
    hasher.update(repr(class_rows).encode())
    if annotations:
        labels = dataset.load_annotations().labels
        content_keys = [annotation.get_content_key(labels) for annotation in annotations]
        hasher.update(repr(content_keys).encode())
    return SearchSubset(
        pixels=pixels,
        class_rows=class_rows,
        aspect_ratio=compute_typical_aspect_ratio([resized.aspect_ratio for resized in images]),
        digest=hasher.hexdigest()[:HASH_LENGTH],
        members=[(resized.image_hash, resized.image.get_file_size()) for resized in images],
        resized_pixel_hashes=[resized.compute_pixel_hash() for resized in images],
        class_ids=class_ids,
        cluster_ids=[clusters.cluster_ids[index] for index in indices],
        annotations=annotations,
    )


def restore_search_subset(
    dataset: ImageDataset, record: SearchSubsetRecord, *, side: int, digest: str
) -> SearchSubset | None:
    """Find the images of a study's subset in a dataset that may have grown or been rearranged.

    Args:
        dataset: The dataset in its current state. All its splits are searched.
        record: The stored result of `SearchSubset.to_record`.
        side: Side of the square images, in pixels.
        digest: The stored digest of the subset.

    Returns:
        The subset, or None if one of its images is missing.
    """
    file_sizes = {file_size for _, file_size in record.members}
    missing_hashes = {image_hash for image_hash, _ in record.members}
    image_by_hash = {}
    splits = (dataset, *dataset.eval_splits.values())
    for image in itertools.chain.from_iterable(split.list_images() for split in splits):
        if not missing_hashes:
            break
        if image.get_file_size() not in file_sizes:
            continue
        resized = load_resized_image(dataset, image, side)
        if resized and resized.image_hash in missing_hashes:
            image_by_hash[resized.image_hash] = resized
            missing_hashes.remove(resized.image_hash)
    if missing_hashes:
        return None
    images = [image_by_hash[image_hash] for image_hash, _ in record.members]
    return SearchSubset(
        pixels=torch.from_numpy(stack_pixels(images, side)),
        class_rows=tuple(tuple(rows) for rows in record.class_rows),
        aspect_ratio=record.aspect_ratio,
        digest=digest,
        members=record.members,
        resized_pixel_hashes=[resized.compute_pixel_hash() for resized in images],
        class_ids=record.class_ids,
        cluster_ids=record.cluster_ids,
        annotations=_load_annotations(dataset, images),
    )


def _draw_readable_images(
    dataset: ImageDataset, size: SubsetSize, seed: int
) -> tuple[list[list[ResizedImage]], random.Random]:
    """Draw images by class, with unlabeled images as one more class. Also return the generator."""
    for label, images in dataset.images_by_label.items():
        if not images:
            logger.warning("The directory of class %r contains no images.", label)
    groups = [*dataset.images_by_label.values(), dataset.unlabeled_images]
    load = functools.cache(functools.partial(load_resized_image, dataset, side=size.side))
    is_user_data = dataset.name != BUILTIN_DATASET_NAME
    if is_user_data and sum(map(len, groups)) <= MAX_CONTENT_ORDERED_IMAGE_COUNT:
        groups = _order_by_content(groups, load)
    # This also applies to unlabeled images, because the user may sort them into classes later.
    has_eval_split = any(split.images_by_label for split in dataset.eval_splits.values())
    reserve_test_images = is_user_data and not has_eval_split
    unreadable_images = dataset.unreadable_images
    # Redraw after finding unreadable images, so that the result is that of a dataset without them.
    while True:
        unreadable_count = len(unreadable_images)
        groups = [[image for image in group if image not in unreadable_images] for group in groups]
        groups = [group for group in groups if group]
        rng = random.Random(seed)
        shuffled = [rng.sample(group, len(group)) for group in rng.sample(groups, len(groups))]
        images_by_class = _load_quotas(
            shuffled, size, load, reserve_test_images=reserve_test_images
        )
        if len(unreadable_images) == unreadable_count:
            return images_by_class, rng


def _order_by_content(groups: list[list[ImageRef]], load: _Loader) -> list[list[ImageRef]]:
    """Sort the readable images of each group, and then the groups, by content hashes."""
    sort_keys = {}
    for image in itertools.chain.from_iterable(groups):
        if resized := load(image):
            sort_keys[image] = (hash_bytes(resized.pixels), resized.image_hash)
    sorted_groups = [
        sorted((image for image in group if image in sort_keys), key=sort_keys.__getitem__)
        for group in groups
    ]
    return sorted(sorted_groups, key=lambda group: [sort_keys[image] for image in group])


def _load_quotas(
    groups: list[list[ImageRef]], size: SubsetSize, load: _Loader, *, reserve_test_images: bool
) -> list[list[ResizedImage]]:
    """Load the first readable images of the first groups, and decode no others."""
    quota = max(size.images_per_class, size.image_count // max(1, len(groups)))
    available_counts = [len(group) - compute_test_count(len(group)) for group in groups]
    if not reserve_test_images or sum(available_counts) < SUBSET_CLASS_COUNT:
        available_counts = [len(group) for group in groups]
    images_by_class: list[list[ResizedImage]] = []
    for group, available_count in zip(groups, available_counts, strict=True):
        if len(images_by_class) == size.class_count:
            break
        readable_images = filter(None, map(load, group))
        if images := list(itertools.islice(readable_images, min(quota, available_count))):
            images_by_class.append(images)
    return images_by_class


def _assign_class_rows(class_sizes: list[int], rng: random.Random) -> tuple[tuple[int, ...], ...]:
    """Compute `SearchSubset.class_rows`."""
    offsets = [0, *itertools.accumulate(class_sizes)]
    if len(class_sizes) == SUBSET_CLASS_COUNT:
        return tuple(tuple(range(start, end)) for start, end in itertools.pairwise(offsets))
    return tuple((row,) for row in rng.sample(range(offsets[-1]), SUBSET_CLASS_COUNT))


def _load_annotations(dataset: ImageDataset, images: list[ResizedImage]) -> list[Annotation]:
    """Return the boxes or the mask of each image, or nothing for a classification dataset."""
    annotations = dataset.load_annotations().annotations
    names = [resized.image.name for resized in images]
    return [annotations[name] for name in names if name in annotations]
