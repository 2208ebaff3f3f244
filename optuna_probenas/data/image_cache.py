"""Decoded images of one shape with their targets, ready for batching."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image

from optuna_probenas.data.grids import compute_pixel_centers, sample_nearest
from optuna_probenas.data.samples import Sample
from optuna_probenas.data.targets import TargetBatch, collate_targets
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.runtime.images import DecodedImage, Pixels, get_image_shape
from optuna_probenas.runtime.preprocessing import Preprocessor
from optuna_probenas.utils.files import translate_disk_errors
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress, track_progress

# Training images are cached this much larger than the input, because augmentation zooms in.
AUGMENTATION_MARGIN = 1.25
# This bounds the number of decoded images that wait to be written.
DECODE_CHUNK_SIZE = 64


@dataclass(frozen=True, kw_only=True)
class ImageCache:
    """Images in an array or in a memory-mapped file. As a context manager, it deletes the file.

    A file need not fit in memory, and worker processes share its pages.

    Attributes:
        source: A uint8 array of shape (N, height, width, 3), or the path of a file with its bytes.
            It may hold more images than there are targets.
        shape: Height and width of the images.
        targets: The target of each image.
        cluster_ids: The duplicate cluster of each image.
    """

    source: Pixels | Path
    shape: Shape
    targets: TargetBatch
    cluster_ids: torch.Tensor

    def __len__(self) -> int:
        return len(self.targets)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if isinstance(self.source, Path):
            # Windows cannot delete a file that is still mapped.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                self.source.unlink()

    @property
    def pixels(self) -> Pixels:
        """The images, with shape (N, height, width, 3).

        Each access maps a file anew, so that its pages are released with the returned array.
        """
        if isinstance(self.source, Path):
            shape = (len(self), *self.shape, 3)
            return np.asarray(np.memmap(self.source, dtype=np.uint8, mode="r", shape=shape))
        return self.source[: len(self)]

    def take_first(self, count: int) -> Self:
        """Return a view of the first `count` images."""
        return replace(self, targets=self.targets[:count], cluster_ids=self.cluster_ids[:count])

    def iter_batches(self, batch_size: int) -> Iterator[Pixels]:
        """Yield the pixels in order. The last batch may be smaller."""
        for start in range(0, len(self), batch_size):
            yield self.pixels[start : start + batch_size]


def build_evaluation_cache(
    samples: Sequence[Sample],
    preprocessor: Preprocessor,
    *,
    path: Path | None = None,
    mix_interpolations: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> ImageCache:
    """Decode samples to the same pixels that a bundle's predict.py gives its model.

    Args:
        samples: One or more samples.
        preprocessor: Sets the shape and the intensity range.
        path: The file to write the pixels to. By default they stay in memory.
        mix_interpolations: Whether to downscale every second image by nearest-neighbor
            interpolation. OpenCV's common modes do not antialias either.
        progress: Receives one step per image.
    """

    def decode(index: int) -> Pixels:
        sample = samples[index]
        if mix_interpolations and index % 2 == 1:
            decoded = sample.read_image(2 * preprocessor.longer_side)
            return preprocessor.resize(_downscale_nearest(decoded, preprocessor.shape))
        return preprocessor.resize(sample.read_image(preprocessor.longer_side))

    targets = collate_targets([sample.target for sample in samples])
    cluster_ids = torch.tensor([sample.cluster_id for sample in samples])
    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        chunks = itertools.batched(range(len(samples)), DECODE_CHUNK_SIZE)
        images = track_progress(
            (pixels for chunk in chunks for pixels in executor.map(decode, chunk)),
            progress,
            stage="Decoding images",
            total=len(samples),
            unit="image",
        )
        source = np.stack(list(images)) if path is None else _write_images(images, path)
    return ImageCache(
        source=source, shape=preprocessor.shape, targets=targets, cluster_ids=cluster_ids
    )


def build_training_cache(
    samples: Sequence[Sample],
    preprocessor: Preprocessor,
    *,
    path: Path | None = None,
    progress: ProgressCallback = ignore_progress,
) -> ImageCache:
    """Decode samples with an augmentation margin and mixed interpolations.

    The arguments are those of `build_evaluation_cache`.
    """
    enlarged = preprocessor.with_shape(add_augmentation_margin(preprocessor.shape))
    return build_evaluation_cache(
        samples, enlarged, path=path, mix_interpolations=True, progress=progress
    )


def add_augmentation_margin(shape: Shape) -> Shape:
    """Return the shape at which training images are cached for an input of `shape`."""
    return round(AUGMENTATION_MARGIN * shape[0]), round(AUGMENTATION_MARGIN * shape[1])


def _downscale_nearest(image: DecodedImage, shape: Shape) -> DecodedImage:
    """Drop rows and columns until the image is no larger than `shape`."""
    height, width = get_image_shape(image)
    rows = compute_pixel_centers(min(height, shape[0]))
    columns = compute_pixel_centers(min(width, shape[1]))
    values = sample_nearest(np.asarray(image), rows, columns)
    return values if isinstance(image, np.ndarray) else Image.fromarray(values)


def _write_images(images: Iterable[Pixels], path: Path) -> Path:
    """Write the raw pixels and return the absolute path. An incomplete file is deleted."""
    try:
        with translate_disk_errors(path.parent), path.open("wb") as file:
            file.writelines(pixels.tobytes() for pixels in images)
    except BaseException:
        with contextlib.suppress(OSError):
            path.unlink()
        raise
    return path.absolute()
