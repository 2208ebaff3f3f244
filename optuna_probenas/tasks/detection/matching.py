"""Matching of detections to ground-truth boxes by COCO's rules, with pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from optuna_probenas.data.targets import Boxes

MIN_SCORE = 0.001
IOU_THRESHOLD_COUNT = 10  # COCO's thresholds are 0.5, 0.55, ..., 0.95.

type CocoRecord = dict[str, Any]


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassMatches:
    """The detections of one class, in descending order of score.

    A detection that matches a crowd region is neither a true nor a false positive.

    Attributes:
        scores: The score of each detection.
        image_indices: The image of each detection.
        is_true_positive: Shape (IoU thresholds, detections).
        is_false_positive: Shape (IoU thresholds, detections).
        object_counts: The number of ground-truth objects in each image.
    """

    scores: np.ndarray
    image_indices: np.ndarray
    is_true_positive: np.ndarray
    is_false_positive: np.ndarray
    object_counts: np.ndarray


def match_detections(
    outputs: Sequence[np.ndarray], targets: Sequence[Boxes], class_count: int
) -> list[ClassMatches]:
    """Match the detections of each class to the ground truth.

    COCO's `maxDets` is the number of boxes that the model outputs. That is COCO's 100 unless images
    are crowded, where 100 would limit the recall of a perfect detector.

    Args:
        outputs: The output of `BoxDecoder` for each image.
        targets: The ground truth of each image.
        class_count: The number of classes.
    """
    ground_truth = [
        _create_annotation(image_index, box, class_id) | {"iscrowd": int(is_crowd)}
        for image_index, target in enumerate(targets)
        for box, class_id, is_crowd in zip(
            target.boxes_xyxy.tolist(), target.class_ids, target.is_crowd, strict=True
        )
    ]
    detections = [
        _create_annotation(image_index, box, class_id) | {"score": score}
        for image_index, rows in enumerate(outputs)
        for *box, score, class_id in rows[rows[:, 4] >= MIN_SCORE].tolist()
    ]
    image_count = len(targets)
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints each step.
        evaluator = COCOeval(
            _create_coco_dataset(ground_truth, image_count, class_count),
            _create_coco_dataset(detections, image_count, class_count),
            "bbox",
        )
        evaluator.params.areaRng = [[-1, 2]]  # Areas are fractions, so this range includes all.
        evaluator.params.maxDets = [len(outputs[0])]
        evaluator.evaluate()
    return [
        _collect_matches(evaluator.evalImgs[start : start + image_count])
        for start in range(0, class_count * image_count, image_count)
    ]


def _create_annotation(image_index: int, box: list[float], class_id: float) -> CocoRecord:
    x0, y0, x1, y1 = box
    return {
        "image_id": image_index,
        "category_id": int(class_id),
        "bbox": [x0, y0, x1 - x0, y1 - y0],
        "area": (x1 - x0) * (y1 - y0),
        "iscrowd": 0,
    }


def _create_coco_dataset(annotations: list[CocoRecord], image_count: int, class_count: int) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image_index} for image_index in range(image_count)],
        "categories": [{"id": class_id} for class_id in range(class_count)],
        "annotations": [
            annotation | {"id": annotation_id}
            for annotation_id, annotation in enumerate(annotations, 1)
        ],
    }
    coco.createIndex()
    return coco


def _collect_matches(image_results: list[CocoRecord | None]) -> ClassMatches:
    """Merge pycocotools' per-image results for one class. None is an image without that class."""
    object_counts = [(result["gtIgnore"] == 0).sum() if result else 0 for result in image_results]
    results = [result for result in image_results if result]
    scores = np.array([score for result in results for score in result["dtScores"]])
    image_indices = [result["image_id"] for result in results for _ in result["dtScores"]]

    def concatenate_flags(key: str) -> np.ndarray:
        empty = np.empty((IOU_THRESHOLD_COUNT, 0))
        return np.hstack([empty, *(result[key] for result in results)]) > 0

    is_matched = concatenate_flags("dtMatches")
    is_counted = ~concatenate_flags("dtIgnore")
    order = np.argsort(-scores, kind="stable")
    return ClassMatches(
        scores=scores[order],
        image_indices=np.array(image_indices, dtype=int)[order],
        is_true_positive=(is_matched & is_counted)[:, order],
        is_false_positive=(~is_matched & is_counted)[:, order],
        object_counts=np.array(object_counts),
    )
