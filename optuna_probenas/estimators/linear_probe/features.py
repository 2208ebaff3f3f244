"""Extract a pretrained subnetwork's feature maps on the search subset."""

import threading
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from optuna_probenas.data.search_subset import SearchSubset
from optuna_probenas.estimators.base import Candidate, SearchContext
from optuna_probenas.estimators.probing.loop import extract_feature_maps
from optuna_probenas.models.pretrained.space import get_base_models
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.runtime.images import Pixels
from optuna_probenas.runtime.preprocessing import normalize
from optuna_probenas.training.weight_transfer.images import resize_images
from optuna_probenas.training.weight_transfer.initializer import WeightInitializer
from optuna_probenas.utils.machine_lock import compute_lock

PIXELS_PER_BATCH = 300_000
MAX_CACHED_BYTES = 2**26
RESIZE_CHUNK_SIZE = 32

_cache_lock = threading.Lock()  # Concurrent trials would otherwise fill the same caches twice.


class PretrainedFeatureExtractor:
    """Initializes candidates from their base models, and runs them on the search subset.

    It caches the resized images for the last few input shapes. A pickle omits the cache.
    """

    def __init__(self, context: SearchContext) -> None:
        large_inputs = context.task.resource_profile.has_large_inputs
        self._data = context.data
        self._initializer = WeightInitializer(
            get_base_models(context.space), self._sample_images, large_inputs=large_inputs
        )
        self._resized_images: dict[Shape, Tensor] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_resized_images": {}}

    def extract_batches(self, candidate: Candidate) -> Iterator[list[Tensor]]:
        """Initialize the candidate's backbone in place, and yield its feature maps batch by batch.

        `compute_lock` is held while the caller processes a batch.
        """
        architecture = candidate.architecture
        assert architecture is not None
        with _cache_lock:
            images = self._resize_subset(architecture.input_shape)
            self._initializer.initialize(architecture, candidate.backbone.eval())
        device = candidate.data.device
        backbone = candidate.backbone.to(device)
        batch_size = max(1, PIXELS_PER_BATCH // images[0, 0].numel())
        for batch in images.split(batch_size):
            with compute_lock():
                yield extract_feature_maps(backbone, normalize(batch.to(device) / 255))

    def _sample_images(self, count: int, shape: Shape) -> Pixels:
        """Sample `count` images of mixed classes. The subset itself is sorted by class."""
        pixels = self._resized_images.get(shape, self._data.images.pixels)
        indices = np.random.default_rng(self._data.seed).permutation(len(pixels))[:count]
        return pixels[indices].permute(0, 2, 3, 1).numpy()

    def _resize_subset(self, shape: Shape) -> Tensor:
        """Resize all images to `shape`, through a cache of the most recently used shapes."""
        images = self._resized_images.pop(shape, None)
        if images is None:
            pixels = get_channels_last_pixels(self._data.images)
            chunks = []
            for start in range(0, len(pixels), RESIZE_CHUNK_SIZE):
                with compute_lock():
                    chunks.append(resize_images(pixels[start : start + RESIZE_CHUNK_SIZE], shape))
            images = torch.cat(chunks)
        cache = self._resized_images
        while cache and sum(x.nbytes for x in (images, *cache.values())) > MAX_CACHED_BYTES:
            del cache[next(iter(cache))]
        cache[shape] = images
        return images


def get_channels_last_pixels(subset: SearchSubset) -> Pixels:
    """Return a view of the subset's images as an (N, H, W, 3) uint8 array."""
    return subset.pixels.permute(0, 2, 3, 1).numpy()
