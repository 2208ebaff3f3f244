"""Mean intersection over union (mIoU), with bootstrap confidence intervals."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np

from optuna_probenas.data.grids import compute_pixel_centers, sample_nearest
from optuna_probenas.data.targets import Mask
from optuna_probenas.tasks.dense.bootstrap import (
    bootstrap_metric,
    compute_confidence_interval,
)
from optuna_probenas.tasks.dense.class_metrics import (
    average_over_classes,
    divide_or_nan,
    replace_nan_with_none,
)
from optuna_probenas.tasks.dense.metrics import DenseMetrics

CHANCE_MARGIN = 0.01  # By which the mIoU must exceed that of a constant prediction.


@dataclass(frozen=True, kw_only=True, eq=False)
class SegmentationMetrics(DenseMetrics):
    """The metrics of a segmenter. The selection metric is the mIoU.

    Attributes:
        pixel_counts: The result of `count_pixels` for each image, of shape (images, 3, classes).
    """

    pixel_counts: np.ndarray

    @property
    @override
    def selection_metric(self) -> float:
        return float(average_over_classes(_compute_ious(self.pixel_counts.sum(0))))

    @override
    def get_primary_metrics(self) -> dict[str, float]:
        return {"miou": self.selection_metric}

    @override
    def compute_details(self) -> dict[str, Any]:
        resampled_ious = bootstrap_metric(self._compute_weighted_ious, self.cluster_ids)
        resampled_mious = average_over_classes(resampled_ious)
        interval = compute_confidence_interval(
            self.selection_metric, resampled_mious, self.cluster_ids
        )
        _, true_counts, _ = self.pixel_counts.sum(0)
        # The mIoU of predicting the most frequent class at every pixel.
        largest_fraction = true_counts.max() / max(1, true_counts.sum())
        chance_miou = largest_fraction / max(1, np.count_nonzero(true_counts))
        return {
            "miou_interval": interval,
            "beats_guessing": bool(interval[0] > chance_miou + CHANCE_MARGIN),
            "by_class": self._compute_class_details(resampled_ious),
        }

    @override
    def score_images(self) -> list[tuple[float, str]]:
        """Score each image by its mIoU, which includes classes that are only predicted."""
        correct, true, predicted = self.pixel_counts.transpose(1, 0, 2)
        mious = average_over_classes(divide_or_nan(correct, true + predicted - correct)).round(4)
        error_rates = 1 - np.nan_to_num(divide_or_nan(correct.sum(1), true.sum(1)), nan=1)
        return [
            (miou, f"mIoU {miou:.0%}, with {error_rate:.1%} of the pixels wrong")
            for miou, error_rate in zip(mious.tolist(), error_rates.tolist(), strict=True)
        ]

    def _compute_weighted_ious(self, image_weights: np.ndarray) -> np.ndarray:
        return _compute_ious(np.tensordot(image_weights, self.pixel_counts, 1))

    def _compute_class_details(self, resampled_ious: np.ndarray) -> list[dict[str, Any]]:
        """Return the entries of `by_class`."""
        total_counts = self.pixel_counts.sum(0)
        correct, true, predicted = total_counts
        recalls = divide_or_nan(correct, true)
        precisions = divide_or_nan(correct, predicted)
        entries = []
        for class_id, iou in enumerate(_compute_ious(total_counts)):
            interval = None
            if true[class_id]:
                interval = compute_confidence_interval(
                    iou, resampled_ious[:, class_id], self.cluster_ids
                )
            entries.append(
                {
                    "photos": int(np.count_nonzero(self.pixel_counts[:, 1, class_id])),
                    "iou": replace_nan_with_none(iou),
                    "interval": interval,
                    "recall": replace_nan_with_none(recalls[class_id]),
                    "precision": replace_nan_with_none(precisions[class_id]),
                }
            )
        return entries


def count_pixels(predicted_mask: np.ndarray, target: Mask, class_count: int) -> np.ndarray:
    """Count the pixels of one image at its original size, except the ignored ones.

    Args:
        predicted_mask: Class IDs that cover the whole image, at any resolution.
        target: The ground truth.
        class_count: The number of classes.

    Returns:
        Three rows of per-class counts: correctly predicted, true and predicted pixels.
    """
    # Ignored pixels get the ID `class_count`, which puts them after the confusion matrix.
    true_ids = target.decompress().clip(max=class_count).astype(np.int32)
    height, width = true_ids.shape
    predicted_ids = sample_nearest(
        predicted_mask, compute_pixel_centers(height), compute_pixel_centers(width)
    )
    pair_ids = true_ids * class_count + predicted_ids
    pair_counts = np.bincount(pair_ids.ravel(), minlength=class_count**2)[: class_count**2]
    area_scale = np.prod(target.shape) / true_ids.size
    confusion = pair_counts.reshape(class_count, class_count) * area_scale
    return np.stack([confusion.diagonal(), confusion.sum(1), confusion.sum(0)])


def _compute_ious(pixel_counts: np.ndarray) -> np.ndarray:
    """Compute the IoU of each class. It is NaN for a class that the ground truth lacks."""
    correct, true, predicted = pixel_counts
    return divide_or_nan(correct, np.where(true > 0, true + predicted - correct, 0))
