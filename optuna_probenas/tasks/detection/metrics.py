"""COCO's mean average precision, with bootstrap confidence intervals."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np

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
from optuna_probenas.tasks.detection.matching import IOU_THRESHOLD_COUNT, ClassMatches

RECALL_LEVELS = np.linspace(0, 1, 101)
SCORE_THRESHOLDS = np.arange(5, 96) / 100
MIN_RELATIVE_F1 = 0.97  # Thresholds with this fraction of the best F1 score count as equally good.
CHANCE_MAP50 = 0.02


@dataclass(frozen=True, kw_only=True, eq=False)
class DetectionMetrics(DenseMetrics):
    """The metrics of a detector.

    The selection metric is the mean of mAP50 and mAP, so finding objects counts as much as
    localizing them.

    Attributes:
        matches: The matched detections of each class.
        threshold: The lowest score that a bundle outputs. It applies to precision and recall,
            whereas average precision uses all detections.
    """

    matches: list[ClassMatches]
    threshold: float

    @property
    @override
    def selection_metric(self) -> float:
        return sum(self.get_primary_metrics().values()) / 2

    @override
    def get_primary_metrics(self) -> dict[str, float]:
        map50, map50_to_95 = average_over_classes(self._class_aps).tolist()
        return {"map50": map50, "map": map50_to_95}

    @override
    def get_settings(self) -> dict[str, float]:
        return {"threshold": self.threshold}

    @override
    def compute_details(self) -> dict[str, Any]:
        resampled_aps = bootstrap_metric(self._compute_class_aps, self.cluster_ids)
        resampled_map50, resampled_map = average_over_classes(resampled_aps).T
        metrics = self.get_primary_metrics()
        object_count = max(1, sum(matches.object_counts.sum() for matches in self.matches))
        map50_interval = compute_confidence_interval(
            metrics["map50"], resampled_map50, self.cluster_ids, object_count
        )
        map_interval = compute_confidence_interval(
            metrics["map"], resampled_map, self.cluster_ids, object_count
        )
        return {
            "map50_interval": map50_interval,
            "map_interval": map_interval,
            "beats_guessing": map50_interval[0] > CHANCE_MAP50,
            "by_class": [
                self._compute_class_details(class_id, resampled_aps[:, 0, class_id])
                for class_id in range(len(self.matches))
            ],
        }

    @override
    def score_images(self) -> list[tuple[float, str]]:
        """Score each image by its F1 score at `threshold`."""
        counts = np.sum([_count_outcomes(matches, self.threshold) for matches in self.matches], 0)
        scores = []
        for true_positives, false_positives, object_count in counts.T.tolist():
            denominator = true_positives + false_positives + object_count
            f1_score = round(2 * true_positives / denominator, 4) if denominator else 1.0
            note = (
                f"Detected: {true_positives} of {object_count}. False positives: {false_positives}"
            )
            scores.append((f1_score, note))
        return scores

    @functools.cached_property
    def _class_aps(self) -> np.ndarray:
        return self._compute_class_aps(np.ones(self.image_count))

    def _compute_class_aps(self, image_weights: np.ndarray) -> np.ndarray:
        """Return a row with the AP50 of each class, and a row with its AP over all thresholds."""
        aps = np.array([_compute_aps(matches, image_weights) for matches in self.matches])
        return np.stack([aps[:, 0], aps.mean(1)])

    def _compute_class_details(self, class_id: int, resampled_ap50: np.ndarray) -> dict[str, Any]:
        """Return the entry of `by_class` for one class."""
        counts = _count_outcomes(self.matches[class_id], self.threshold)
        true_positives, false_positives, object_count = counts.sum(1)
        ap50, ap = self._class_aps[:, class_id]
        interval = None
        if object_count:
            interval = compute_confidence_interval(
                ap50, resampled_ap50, self.cluster_ids, object_count
            )
        recall = divide_or_nan(true_positives, object_count)
        precision = divide_or_nan(true_positives, true_positives + false_positives)
        return {
            "objects": int(object_count),
            "ap50": replace_nan_with_none(ap50),
            "ap": replace_nan_with_none(ap),
            "interval": interval,
            "recall": replace_nan_with_none(recall.item()),
            "precision": replace_nan_with_none(precision.item()),
        }


def select_score_threshold(class_matches: Sequence[ClassMatches]) -> float:
    """Select the median of the thresholds whose mean F1 score is nearly the best.

    With the single best threshold, one detection could decide.
    """
    counts = np.array(
        [
            [_count_outcomes(matches, threshold).sum(1) for matches in class_matches]
            for threshold in SCORE_THRESHOLDS
        ]
    )
    true_positives, false_positives, object_counts = counts.transpose(2, 0, 1)
    denominators = np.where(object_counts > 0, true_positives + false_positives + object_counts, 0)
    f1_scores = average_over_classes(divide_or_nan(2 * true_positives, denominators))
    good_thresholds = SCORE_THRESHOLDS[f1_scores >= MIN_RELATIVE_F1 * f1_scores.max()]
    return round(float(np.median(good_thresholds)), 2)


def _compute_aps(matches: ClassMatches, image_weights: np.ndarray) -> np.ndarray:
    """Compute the 101-point interpolated average precision at each IoU threshold."""
    object_count = matches.object_counts @ image_weights
    if not object_count:
        return np.full(IOU_THRESHOLD_COUNT, np.nan)
    weights = image_weights[matches.image_indices]
    aps = []
    for is_true, is_false in zip(matches.is_true_positive, matches.is_false_positive, strict=True):
        true_positives = weights[is_true].cumsum()
        false_positives = (weights * is_false).cumsum()[is_true]
        precisions = true_positives / np.maximum(true_positives + false_positives, 1)
        interpolated = np.maximum.accumulate(precisions[::-1])[::-1]
        indices = np.searchsorted(true_positives / object_count, RECALL_LEVELS)
        aps.append(np.append(interpolated, 0)[indices].mean())
    return np.array(aps)


def _count_outcomes(matches: ClassMatches, threshold: float) -> np.ndarray:
    """Return three rows of per-image counts at IoU 0.5: true positives, false ones and objects."""
    is_output = matches.scores >= threshold
    image_count = len(matches.object_counts)
    true_images = matches.image_indices[is_output & matches.is_true_positive[0]]
    false_images = matches.image_indices[is_output & matches.is_false_positive[0]]
    true_positives = np.bincount(true_images, minlength=image_count)
    false_positives = np.bincount(false_images, minlength=image_count)
    return np.stack([true_positives, false_positives, matches.object_counts])
