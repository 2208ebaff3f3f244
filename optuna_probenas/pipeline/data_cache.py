"""Decoded images that all training jobs share through memory-mapped files."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path

from optuna_probenas.data.image_cache import (
    ImageCache,
    add_augmentation_margin,
    build_evaluation_cache,
)
from optuna_probenas.data.samples import Sample
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.utils.process import release_freed_memory
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

CACHE_FILE_PATTERN = ".*.photos"
# Small images gain nothing from being cached at more than this multiple of their size.
MAX_UPSCALE_FACTOR = 2

# The names of the splits in the names of the cache files.
_TRAINING = "training"
_VALIDATION = "choice"
_TEST = "held_out"


class TrainingDataCache(contextlib.ExitStack):
    """Decodes each split once per shape. Leaving the context deletes the files.

    Args:
        spec: Specification with the splits to decode.
        directory: Directory for the files. The caller must hold its lock.
        progress: Receives progress events.
    """

    def __init__(
        self, spec: TrainingSpec, directory: Path, *, progress: ProgressCallback = ignore_progress
    ) -> None:
        super().__init__()
        self._spec = spec
        self._directory = directory
        self._progress = progress
        self._caches: dict[tuple[str, Shape], ImageCache] = {}

    def load_training_images(self, input_shapes: Sequence[Shape]) -> ImageCache:
        """Load the training images at a shape from which all `input_shapes` can be augmented."""
        heights, widths = zip(*input_shapes, strict=True)
        height, width = add_augmentation_margin((max(heights), max(widths)))
        max_side = MAX_UPSCALE_FACTOR * (self._spec.splits.max_image_side or math.inf)
        scale = min(1.0, max_side / max(height, width))
        min_shape = (math.ceil(scale * height), math.ceil(scale * width))
        cached_shapes = [
            shape
            for split, shape in self._caches
            if split == _TRAINING and shape[0] >= min_shape[0] and shape[1] >= min_shape[1]
        ]
        shape = min(cached_shapes, key=math.prod, default=min_shape)
        return self._load_images(_TRAINING, self._spec.training_samples, shape)

    def load_validation_images(self, shape: Shape) -> ImageCache:
        """Load the validation images at `shape`."""
        return self._load_images(_VALIDATION, self._spec.splits.validation, shape)

    def load_test_images(self, shape: Shape) -> ImageCache:
        """Load the test images at `shape`."""
        return self._load_images(_TEST, self._spec.splits.test, shape)

    def _load_images(self, split: str, samples: Sequence[Sample], shape: Shape) -> ImageCache:
        """Decode `samples`, unless `split` is already cached at `shape`."""
        if (split, shape) not in self._caches:
            height, width = shape
            cache = build_evaluation_cache(
                samples,
                self._spec.splits.create_preprocessor(shape),
                path=self._directory / f".{split}-{height}x{width}.photos",
                mix_interpolations=split == _TRAINING,
                progress=self._progress,
            )
            self._caches[split, shape] = self.enter_context(cache)
            release_freed_memory()
        return self._caches[split, shape]
