"""Distillation on crops: a fixed bank of them, and the second teacher that embeds it.

The first teacher is too slow to embed more than each whole image. A small dataset then offers few
distinct targets, which a long training memorizes. Each crop adds one. A crop may have lost the
evidence for its class, so it is never trained on the label.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from optuna_probenas.models.features import pool_features
from optuna_probenas.models.pretrained.conversion import convert_timm_model
from optuna_probenas.models.pretrained.model import PretrainedModel
from optuna_probenas.ops.dispatch import KernelDispatchMode
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.runtime.images import Pixels
from optuna_probenas.training.augmentation import MAX_ASPECT_RATIO_CHANGE, Crops, crop_images
from optuna_probenas.utils.machine_lock import compute_lock

CROP_FRACTION = 0.5  # Of the training samples.
MIN_CROP_AREA_FRACTION = 0.25
# A shorter training hardly memorizes its images, and needs their labels more than it needs crops.
MIN_CROP_EPOCHS = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class CropBank:
    """Crops of the training images with their embeddings. Row i is of image `i % image_count`.

    Attributes:
        image_count: The number of training images. Each has at least one crop.
        boxes: The crops, as in `Crops.boxes`.
        embeddings: The second teacher's embedding of each crop.
    """

    image_count: int
    boxes: np.ndarray
    embeddings: Tensor

    def draw_crops(
        self, image_indices: np.ndarray, rng: np.random.Generator, *, fraction: float
    ) -> Crops:
        """Replace about `fraction` of the images by one of their crops, but never the first."""
        crop_counts = np.ceil((len(self.boxes) - image_indices) / self.image_count).astype(int)
        rows = image_indices + self.image_count * rng.integers(crop_counts)
        mask = rng.random(len(rows)) < fraction
        mask[0] = False  # The optimizer needs a gradient for the task's head.
        return Crops(
            mask=mask, boxes=self.boxes[rows[mask]], rows=np.where(mask, rows, len(self.boxes))
        )


def get_crop_fraction(epochs: float) -> float:
    """Return the fraction of crops in a training whose schedule actually runs for `epochs`."""
    return CROP_FRACTION * min(1.0, max(0.0, 2 * epochs / MIN_CROP_EPOCHS - 1))


def draw_crop_boxes(count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` boxes, in the format of `Crops.boxes`."""
    sides = np.sqrt(rng.uniform(MIN_CROP_AREA_FRACTION, 1, count))
    stretches = MAX_ASPECT_RATIO_CHANGE ** rng.uniform(-0.5, 0.5, count)
    sizes = np.minimum(np.column_stack([sides / stretches, sides * stretches]), 1)
    starts = rng.random((count, 2)) * (1 - sizes)
    return np.stack([starts, starts + sizes], axis=2).astype(np.float32)


class CropTeacher:
    """A MobileNet that embeds crops. Its batch norms are folded, for speed.

    Args:
        model: The pretrained model.
        input_shape: The shape to which each crop is resized.
        device: The device to run on.
    """

    def __init__(self, model: PretrainedModel, *, input_shape: Shape, device: torch.device) -> None:
        self._input_shape = input_shape
        self._device = device
        self._backbone = convert_timm_model(model.load(), *model.get_input_transform())
        self._backbone.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def compute_embeddings(self, pixels: Pixels, boxes: np.ndarray) -> Tensor:
        """Embed one crop of each of the uint8 images. The result is float16, on the CPU."""
        with compute_lock(), torch.no_grad(), KernelDispatchMode():
            images = crop_images(pixels, boxes, self._input_shape).to(self._device)
            return pool_features(self._backbone(images)).cpu().half()
