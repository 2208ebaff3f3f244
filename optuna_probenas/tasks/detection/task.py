"""The object detection task."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self, cast, override

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor, nn

from optuna_probenas.data.dataset import ImageDataset
from optuna_probenas.data.splits import Splits
from optuna_probenas.data.targets import Boxes, SampleTarget, TargetBatch
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.dense_model import DenseModel
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.runtime.drawing import draw_boxes
from optuna_probenas.runtime.postprocessing import decode_boxes
from optuna_probenas.schemas.model_metadata import ObjectStatistics
from optuna_probenas.tasks.dense.task import DenseTask
from optuna_probenas.tasks.descriptor import TaskFields
from optuna_probenas.tasks.detection.decoder import BoxDecoder
from optuna_probenas.tasks.detection.descriptor import DESCRIPTOR
from optuna_probenas.tasks.detection.heatmaps import merge_gaussians, render_gaussians
from optuna_probenas.tasks.detection.loss import HeatmapLoss
from optuna_probenas.tasks.detection.matching import match_detections
from optuna_probenas.tasks.detection.metrics import DetectionMetrics, select_score_threshold
from optuna_probenas.utils.progress import ProgressCallback

BOX_COUNT_STEP = 100  # `max_boxes` is a multiple of this.
BOX_COUNT_LIMIT = 1000
BOX_COUNT_MARGIN = 1.5  # On the highest object count of any image.
INITIAL_LOGIT = -4.0
INITIAL_LOG_SIDE = 1.4
SCORE_TOLERANCE = 0.15  # Outputs whose scores differ by more are different predictions.
MAX_LOCATIONS_PER_OBJECT_SIDE = 10
# Independent of the loss's value, because stored scores of the linear probe depend on it.
RASTERIZED_RELATIVE_STD = 0.09


@dataclass(frozen=True)
class Detection(DenseTask[Boxes]):
    """Predicts a box and a class per object, from a center heatmap and without anchors.

    Attributes:
        max_boxes: The number of boxes that the exported graph outputs per image.
    """

    descriptor = DESCRIPTOR
    sufficient_object_pixels = 20

    max_boxes: int = BOX_COUNT_STEP

    @classmethod
    @override
    def from_dataset(cls, dataset: ImageDataset, progress: ProgressCallback) -> Self:
        annotation_set = dataset.load_annotations(progress)
        max_object_count = max(
            len(annotation.get_class_ids()) for annotation in annotation_set.annotations.values()
        )
        step_count = max(1, math.ceil(BOX_COUNT_MARGIN * max_object_count / BOX_COUNT_STEP))
        max_boxes = min(BOX_COUNT_STEP * step_count, BOX_COUNT_LIMIT)
        return cls(len(annotation_set.labels), max_boxes)

    @classmethod
    @override
    def from_fields(cls, num_classes: int, fields: TaskFields) -> Self:
        return cls(num_classes, fields["most_boxes"])

    @override
    def get_metadata_fields(self) -> dict[str, int]:
        return {"most_boxes": self.max_boxes}

    @override
    def create_head_bias(self) -> Tensor:
        heatmap_bias = [INITIAL_LOGIT] * self.num_classes
        return torch.tensor([*heatmap_bias, 0, 0, INITIAL_LOG_SIDE, INITIAL_LOG_SIDE])

    @override
    def create_decoder(self, input_shape: Shape) -> BoxDecoder:
        return BoxDecoder(self.max_boxes)

    @override
    def measure_objects(self, target: Boxes) -> list[tuple[int, float]]:
        areas = (target.boxes_xyxy[:, 2:] - target.boxes_xyxy[:, :2]).prod(1)
        return list(zip(target.class_ids.tolist(), np.sqrt(areas).tolist(), strict=True))

    @override
    def compute_object_statistics(
        self, splits: Splits, architecture: Architecture
    ) -> ObjectStatistics:
        _, height, width = architecture.get_neck_input_shapes()[0]
        # Two peaks of one heatmap cannot be adjacent.
        max_peak_count = self.num_classes * math.ceil(height / 2) * math.ceil(width / 2)
        statistics = super().compute_object_statistics(splits, architecture)
        return statistics.replace(
            max_count=max(len(sample.target.get_class_ids()) for sample in splits.training),
            max_output_count=min(self.max_boxes, max_peak_count),
        )

    @override
    def compute_min_relative_stride(self, targets: Sequence[Boxes]) -> float:
        # If an object covers many locations, its center is hard to tell from the adjacent ones.
        return self.compute_class_sizes(targets, 0.1).min() / MAX_LOCATIONS_PER_OBJECT_SIDE

    @override
    def rasterize_target(self, target: Boxes, shape: Shape) -> Tensor:
        height, width = shape
        boxes = torch.from_numpy(target.boxes_xyxy) * torch.tensor([width, height, width, height])
        gaussians = render_gaussians(boxes, shape, RASTERIZED_RELATIVE_STD)
        class_ids = torch.from_numpy(target.class_ids)
        heatmap = merge_gaussians(gaussians, class_ids, self.num_classes).sqrt()
        background = 1 - heatmap.amax(0, keepdim=True)
        return torch.cat([heatmap, background])

    @override
    def create_loss(
        self, model: nn.Module, targets: TargetBatch, label_smoothing: float
    ) -> HeatmapLoss:
        return HeatmapLoss(cast(DenseModel, model), list(targets))

    @override
    def compute_metrics(
        self,
        outputs: Iterable[Tensor],
        targets: TargetBatch,
        cluster_ids: Tensor,
        *,
        settings: TaskFields | None = None,
    ) -> DetectionMetrics:
        detections = [output.numpy() for output in outputs]
        matches = match_detections(detections, list(targets), self.num_classes)
        threshold = settings["threshold"] if settings else select_score_threshold(matches)
        return DetectionMetrics(
            cluster_ids=cluster_ids.numpy(), matches=matches, threshold=threshold
        )

    @override
    def outputs_differ(self, first: np.ndarray, second: np.ndarray) -> bool:
        score_differences = np.abs(np.sort(first[:, 4]) - np.sort(second[:, 4]))
        return bool(score_differences.max() > SCORE_TOLERANCE)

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
        canvas = image.copy()
        draw = ImageDraw.Draw(canvas)
        true_boxes = cast(Boxes, target).boxes_xyxy * [*image.size, *image.size]
        for x0, y0, x1, y1 in true_boxes.tolist():
            draw.rectangle((x0 - 1, y0 - 1, x1 + 1, y1 + 1), outline="black", width=5)
            draw.rectangle((x0, y0, x1, y1), outline="white", width=3)
        predicted_boxes = decode_boxes(output, labels, image.size, fields["threshold"])
        return draw_boxes(canvas, predicted_boxes, labels)
