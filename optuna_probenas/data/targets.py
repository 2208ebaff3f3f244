"""What a model learns from one image: a class label, boxes or a mask.

Boxes and masks refer to the upright image, after its EXIF orientation is applied.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Protocol, Self, override

import numpy as np
from numpy.typing import NDArray

from optuna_probenas.data.grids import sample_nearest
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.utils.hashing import hash_bytes

if TYPE_CHECKING:
    from torch import Tensor

# The class ID of an image without a label.
UNLABELED = -1
# The class ID of mask pixels that count in neither the loss nor the metrics.
IGNORE_INDEX = 255
# Masks are stored no larger than a model can use.
MAX_MASK_SIDE = 1024
MASK_COMPRESSION_LEVEL = 3

type TargetBatch = Tensor | NDArray[np.object_]


class SampleTarget(Protocol):
    """The operations that splitting, hashing and caching need from any kind of target.

    Attributes:
        is_determined_by_stratum: Whether the stratum says all there is about the target. If not,
            the digest of a split also covers the content keys.
    """

    is_determined_by_stratum: ClassVar[bool] = False

    @property
    def stratum(self) -> int:
        """The group within which samples are split and deduplicated. By default there is one."""
        return 0

    def get_class_ids(self) -> list[int]:
        """Return the classes in the target. A class occurs once for each of its objects."""

    def remap_classes(self, new_class_ids: Sequence[int]) -> Self:
        """Return a copy in which class `i` has the ID `new_class_ids[i]`.

        Boxes and mask pixels whose new ID is negative are left out.
        """

    def get_content_key(self, labels: Sequence[str]) -> str:
        """Return a short string that identifies the target. It is part of stored digests.

        Args:
            labels: Class names, by class ID.
        """

    @staticmethod
    def collate(targets: Sequence[SampleTarget]) -> TargetBatch:
        """Combine targets of this type into an indexable batch: by default, an object array."""
        return np.array(targets, object)


@dataclass(frozen=True)
class ClassLabel(SampleTarget):
    """The class of a whole image, or `UNLABELED`. A batch is an int64 tensor."""

    is_determined_by_stratum: ClassVar[bool] = True

    class_id: int

    @property
    @override
    def stratum(self) -> int:
        return self.class_id

    @override
    def get_class_ids(self) -> list[int]:
        return [self.class_id]

    @override
    def remap_classes(self, new_class_ids: Sequence[int]) -> Self:
        return replace(self, class_id=new_class_ids[self.class_id])

    @override
    def get_content_key(self, labels: Sequence[str]) -> str:
        return labels[self.class_id]

    @staticmethod
    @override
    def collate(targets: Sequence[SampleTarget]) -> TargetBatch:
        # The report uses this module, and must not load PyTorch.
        import torch

        return torch.tensor([target.stratum for target in targets])


@dataclass(frozen=True, kw_only=True, eq=False)
class Boxes(SampleTarget):
    """The bounding boxes of one image.

    Attributes:
        shape: Height and width of the image.
        boxes_xyxy: One row of x0, y0, x1 and y1 per box, as fractions of the image sides.
        class_ids: The class of each box.
        is_crowd: Whether each box counts in neither the loss nor the metrics: a COCO crowd, whose
            objects were not annotated separately, or a Pascal VOC object marked as difficult.
    """

    shape: Shape
    boxes_xyxy: np.ndarray
    class_ids: np.ndarray
    is_crowd: np.ndarray

    @override
    def get_class_ids(self) -> list[int]:
        return self.class_ids[~self.is_crowd].tolist()

    @override
    def remap_classes(self, new_class_ids: Sequence[int]) -> Self:
        class_ids = np.asarray(new_class_ids)[self.class_ids]
        keep = class_ids >= 0
        return replace(
            self,
            boxes_xyxy=self.boxes_xyxy[keep],
            class_ids=class_ids[keep],
            is_crowd=self.is_crowd[keep],
        )

    @override
    def get_content_key(self, labels: Sequence[str]) -> str:
        names = [labels[class_id] for class_id in self.class_ids]
        content = (names, self.boxes_xyxy.round(3).tolist(), self.is_crowd.tolist())
        return hash_bytes(repr(content).encode())


@dataclass(frozen=True, kw_only=True, eq=False)
class Mask(SampleTarget):
    """The semantic mask of one image, compressed in memory.

    Each pixel holds a one-byte code, and a lookup table maps codes to classes, so that classes can
    be remapped without decompression.

    Attributes:
        shape: Height and width of the image.
        stored_shape: Height and width of the stored mask.
        compressed_codes: The codes, compressed with zlib.
        class_id_by_code: The class of each code, or `IGNORE_INDEX`.
        pixel_count_by_code: The number of stored pixels with each code.
    """

    shape: Shape
    stored_shape: Shape
    compressed_codes: bytes
    class_id_by_code: np.ndarray
    pixel_count_by_code: np.ndarray

    @classmethod
    def from_codes(cls, codes: np.ndarray, shape: Shape) -> Self:
        """Create the mask of an image of `shape` from uint8 codes. Each code is its own class."""
        pixel_counts = np.bincount(codes.ravel()).astype(np.int32)
        return cls(
            shape=shape,
            stored_shape=(codes.shape[0], codes.shape[1]),
            compressed_codes=zlib.compress(codes.tobytes(), MASK_COMPRESSION_LEVEL),
            class_id_by_code=np.arange(len(pixel_counts), dtype=np.uint8),
            pixel_count_by_code=pixel_counts,
        )

    def decompress(self) -> np.ndarray:
        """Return the class ID of each pixel, as a uint8 array of `stored_shape`."""
        codes = np.frombuffer(zlib.decompress(self.compressed_codes), np.uint8)
        return self.class_id_by_code.take(codes).reshape(self.stored_shape)

    def sample_grid(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the class IDs on a grid whose coordinates are fractions of the image sides."""
        return sample_nearest(self.decompress(), rows, columns)

    def compute_class_fractions(self, class_count: int) -> np.ndarray:
        """Return the fraction of the image that each of the first `class_count` classes covers."""
        counts = np.bincount(self.class_id_by_code, self.pixel_count_by_code, IGNORE_INDEX + 1)
        return counts[:class_count] / self.pixel_count_by_code.sum()

    @override
    def get_class_ids(self) -> list[int]:
        return np.flatnonzero(self.compute_class_fractions(IGNORE_INDEX)).tolist()

    @override
    def remap_classes(self, new_class_ids: Sequence[int]) -> Self:
        table = np.full(IGNORE_INDEX + 1, IGNORE_INDEX, np.uint8)
        table[: len(new_class_ids)] = [
            IGNORE_INDEX if class_id < 0 else class_id for class_id in new_class_ids
        ]
        return replace(self, class_id_by_code=table[self.class_id_by_code])

    @override
    def get_content_key(self, labels: Sequence[str]) -> str:
        class_id_by_label = {labels[class_id]: class_id for class_id in self.get_class_ids()}
        # A zlib stream ends with the Adler-32 checksum of its uncompressed data.
        checksum = self.compressed_codes[-4:]
        content = (
            class_id_by_label,
            checksum,
            self.class_id_by_code.tolist(),
            self.pixel_count_by_code.tolist(),
        )
        return hash_bytes(repr(content).encode())


Annotation = Boxes | Mask


@dataclass(frozen=True, kw_only=True)
class AnnotationSet:
    """The boxes or masks of a dataset.

    Attributes:
        labels: Class names, by class ID.
        annotations: The annotation of each image, by image name.
        has_class_names: Whether the dataset names its classes. If not, `labels` are generated.
    """

    labels: list[str]
    annotations: Mapping[str, Annotation]
    has_class_names: bool = True


def collate_targets(targets: Sequence[SampleTarget]) -> TargetBatch:
    """Combine one or more targets of the same type into a batch."""
    return targets[0].collate(targets)


def concatenate_targets(batches: Sequence[TargetBatch]) -> TargetBatch:
    """Concatenate one or more batches of the same type of target."""
    if isinstance(batches[0], np.ndarray):
        return np.concatenate(batches)
    import torch

    return torch.cat([torch.as_tensor(batch) for batch in batches])


def compute_stored_mask_shape(shape: Shape) -> Shape:
    """Return the shape at which a mask of `shape` is stored."""
    scale = min(1.0, MAX_MASK_SIDE / max(shape))
    return max(1, round(scale * shape[0])), max(1, round(scale * shape[1]))
