"""Reads images that are given as arrays, Pillow images or a PyTorch dataset."""

import math
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.image_refs import ImageRef, hash_pixels
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.runtime.images import DecodedImage, convert_to_upright

CHANNEL_COUNTS = (1, 3, 4)
# Floating-point pixels may leave [0, 1] by this much.
VALUE_TOLERANCE = 1e-3

type _Label = int | str | None


@dataclass(frozen=True, eq=False)
class _IndexedImage:
    """An `ImageRef` to one item of an indexable container."""

    items: Any
    index: int

    @property
    def name(self) -> str:
        return f"data[{self.index}]"

    def read(self, min_side: int) -> DecodedImage:
        image, _ = _unpack_item(self.items[self.index])
        if isinstance(image, Image.Image):
            return convert_to_upright(image)
        return _convert_array(image, self.name)

    def compute_hash(self, decoded: DecodedImage) -> str:
        return hash_pixels(decoded)

    def get_file_size(self) -> int:
        return 0


def read_arrays(data: Any, *, max_item_count: int | None, seed: int) -> ImageDataset:
    """List in-memory images by label.

    Args:
        data: A pair of images and labels, or a container whose items are images or pairs of an
            image and a label. Its `classes` attribute, if any, names integer labels.
        max_item_count: If set, only a random subset of this size is listed, because a dataset
            decodes an image in order to return its label.
        seed: Seed of that subset.

    Raises:
        ProbeNASError: If `data` or a label has an unsupported type or shape.
    """
    is_pair = isinstance(data, tuple) and len(data) == 2
    items = data[0] if is_pair else data
    labels = data[1] if is_pair else None
    _validate_items(items, labels)

    def read_label(index: int) -> _Label:
        return _convert_label(_unpack_item(items[index])[1] if labels is None else labels[index])

    indices = list(range(len(items)))
    if max_item_count and len(indices) > max_item_count:
        indices = sorted(random.Random(seed).sample(indices, max_item_count))
    images_by_raw_label: dict[_Label, list[ImageRef]] = {}
    for index in indices:
        images_by_raw_label.setdefault(read_label(index), []).append(_IndexedImage(items, index))
    unlabeled_images = images_by_raw_label.pop(None, [])

    class_names = getattr(items, "classes", None)
    images_by_label = {}
    for label in sorted(images_by_raw_label, key=lambda label: (type(label) is str, label)):
        name = class_names[label] if class_names is not None and type(label) is int else label
        images_by_label[str(name)] = images_by_raw_label[label]
    if not images_by_label or len(indices) == len(items):
        class_count = len(images_by_label)
    elif class_names is not None:
        class_count = len(class_names)
    else:
        class_count = len(set(map(read_label, range(len(items)))) - {None})
    return ImageDataset(
        name="data",
        images_by_label=images_by_label,
        unlabeled_images=unlabeled_images,
        full_class_count=class_count,
    )


def _validate_items(items: Any, labels: Any) -> None:
    if not (hasattr(items, "__getitem__") and hasattr(items, "__len__")) or isinstance(items, dict):
        raise ProbeNASError(
            "data must be a directory, an array of images, (images, labels) or a Dataset with a"
            f" length, not a {type(items).__name__}."
        )
    if labels is not None and len(labels) != len(items):
        raise ProbeNASError(f"data has {len(items)} images but {len(labels)} labels.")
    if getattr(items, "ndim", 0) == 3 and items.shape[2] == 3:
        raise ProbeNASError(
            f"data has shape {tuple(items.shape)}, which is one image, not a batch of images."
        )


def _unpack_item(item: Any) -> tuple[Any, Any]:
    """Return the image of an item, and its label or None."""
    if not isinstance(item, tuple | list):
        return item, None
    return item[0], item[1] if len(item) > 1 else None


def _convert_label(label: Any) -> _Label:
    """Convert a scalar array, tensor or integral float to a plain integer."""
    if hasattr(label, "item") and math.prod(label.shape) == 1:
        label = label.item()
    if isinstance(label, int | float) and float(label).is_integer():
        return int(label)
    if not isinstance(label, str | None):
        raise ProbeNASError(f"A label must be an integer or a string, not {label!r}.")
    return label


def _convert_array(image: Any, name: str) -> DecodedImage:
    """Convert an array or a tensor, with its channels first or last, to a decoded image."""
    import torch  # Reading a directory does not pay for the import.

    pixels = np.asarray(image.numpy(force=True) if isinstance(image, torch.Tensor) else image)
    if pixels.ndim == 3 and pixels.shape[2] not in CHANNEL_COUNTS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 2 and (pixels.ndim != 3 or pixels.shape[2] not in CHANNEL_COUNTS):
        raise ProbeNASError(
            f"{name} is not an image: its shape must be (H, W), (H, W, C) or (C, H, W) with 1, 3 or"
            f" 4 channels, but is {np.shape(image)}."
        )
    if pixels.shape[2:] == (1,):
        pixels = pixels[..., 0]
    if pixels.dtype in (np.uint16, np.int16):
        return pixels[..., :3] if pixels.ndim == 3 else pixels
    low = pixels.min()
    high = pixels.max()
    if not -VALUE_TOLERANCE <= low <= high <= 255:
        raise ProbeNASError(
            f"{name} has values from {low:.3g} to {high:.3g}. Pass pixels from 0 to 1 or from 0 to"
            " 255, without normalization, or as uint16."
        )
    if pixels.dtype.kind in "fb":
        scale = 255 if high <= 1 + VALUE_TOLERANCE else 1
        pixels = np.rint(pixels * scale)
    return convert_to_upright(Image.fromarray(pixels.astype(np.uint8)))
