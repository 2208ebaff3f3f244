"""The semantic segmentation task."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self, cast, override

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.grids import compute_pixel_centers
from optuna_probenas.data.targets import (
    IGNORE_INDEX,
    AnnotationSet,
    Mask,
    SampleTarget,
    TargetBatch,
)
from optuna_probenas.models.dense_model import DenseModel
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.runtime.drawing import draw_mask
from optuna_probenas.runtime.postprocessing import resize_mask
from optuna_probenas.tasks.dense.task import DenseTask
from optuna_probenas.tasks.descriptor import TaskFields
from optuna_probenas.tasks.segmentation.decoder import MaskDecoder
from optuna_probenas.tasks.segmentation.descriptor import DESCRIPTOR
from optuna_probenas.tasks.segmentation.loss import MaskLoss
from optuna_probenas.tasks.segmentation.metrics import SegmentationMetrics, count_pixels
from optuna_probenas.utils.progress import ProgressCallback

# Masks that differ in a larger fraction of their pixels are different predictions.
PIXEL_FRACTION_TOLERANCE = 0.02


@dataclass(frozen=True)
class Segmentation(DenseTask[Mask]):
    """Predicts one class per pixel."""

    descriptor = DESCRIPTOR
    sufficient_object_pixels = 24
    max_measured_images = 24  # Each mask has to be decompressed.

    @classmethod
    @override
    def from_dataset(cls, dataset: ImageDataset, progress: ProgressCallback) -> Self:
        return cls(len(dataset.load_annotations(progress).labels))

    @override
    def resolve_class_names(self, annotations: AnnotationSet, model_labels: list[str]) -> list[str]:
        """Match classes by ID if the masks hold plain numbers that the model has no labels for."""
        labels = annotations.labels
        is_color_coded = labels[0].startswith("#")
        if annotations.has_class_names or is_color_coded:
            return labels
        if set(labels) <= set(model_labels) or len(labels) > len(model_labels):
            return labels
        return model_labels[: len(labels)]

    @override
    def create_head_bias(self) -> Tensor:
        return torch.zeros(self.num_classes)

    @override
    def create_decoder(self, input_shape: Shape) -> MaskDecoder:
        return MaskDecoder(input_shape)

    @override
    def measure_objects(self, target: Mask) -> list[tuple[int, float]]:
        """Measure the hydraulic diameter of each class: four times its area over its perimeter.

        That is the diameter of a disc, and twice the width of a line.
        """
        pixels = target.decompress()
        perimeters = np.zeros(IGNORE_INDEX + 1)
        for first, second in ((pixels[1:], pixels[:-1]), (pixels[:, 1:], pixels[:, :-1])):
            is_edge = first != second
            edge_classes = np.append(first[is_edge], second[is_edge])
            perimeters += np.bincount(edge_classes, minlength=IGNORE_INDEX + 1)
        scaled_areas = 4 * target.compute_class_fractions(self.num_classes) * math.sqrt(pixels.size)
        return [
            (class_id, scaled_areas[class_id] / perimeters[class_id])
            for class_id in target.get_class_ids()
            if perimeters[class_id]
        ]

    @override
    def rasterize_target(self, target: Mask, shape: Shape) -> Tensor:
        class_ids = torch.from_numpy(_resample_mask(target, shape))
        return (class_ids == torch.arange(self.num_classes)[:, None, None]).float()

    @override
    def create_loss(
        self, model: nn.Module, targets: TargetBatch, label_smoothing: float
    ) -> MaskLoss:
        class_fractions = [mask.compute_class_fractions(self.num_classes) for mask in targets]
        return MaskLoss(cast(DenseModel, model), np.mean(class_fractions, 0))

    @override
    def compute_metrics(
        self,
        outputs: Iterable[Tensor],
        targets: TargetBatch,
        cluster_ids: Tensor,
        *,
        settings: TaskFields | None = None,
    ) -> SegmentationMetrics:
        pixel_counts = [
            count_pixels(output.numpy(), target, self.num_classes)
            for output, target in zip(outputs, targets, strict=True)
        ]
        return SegmentationMetrics(
            cluster_ids=cluster_ids.numpy(), pixel_counts=np.stack(pixel_counts)
        )

    @override
    def outputs_differ(self, first: np.ndarray, second: np.ndarray) -> bool:
        return bool((first != second).mean() > PIXEL_FRACTION_TOLERANCE)

    @override
    def draw_prediction(
        self,
        image: Image.Image,
        output: np.ndarray,
        *,
        target: SampleTarget,
        labels: Sequence[str],
        fields: TaskFields,
    ) -> Image.Image:
        pixels = np.array(draw_mask(image, resize_mask(output, image.size)))
        true_ids = _resample_mask(cast(Mask, target), (image.height, image.width))
        differs_from_above = true_ids[1:, 1:] != true_ids[:-1, 1:]
        differs_from_left = true_ids[1:, 1:] != true_ids[1:, :-1]
        pixels[1:, 1:][differs_from_above | differs_from_left] = 255
        return Image.fromarray(pixels)


def _resample_mask(mask: Mask, shape: Shape) -> np.ndarray:
    """Return the class IDs of `mask` at `shape`, by nearest-neighbor interpolation."""
    height, width = shape
    return mask.sample_grid(compute_pixel_centers(height), compute_pixel_centers(width))
