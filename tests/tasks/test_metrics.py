import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.stats import binomtest
from sklearn.metrics import jaccard_score

from optuna_probenas.data.targets import IGNORE_INDEX, Boxes, Mask
from optuna_probenas.tasks.classification.metrics import ClassificationMetrics
from optuna_probenas.tasks.detection.task import Detection
from optuna_probenas.tasks.segmentation.task import Segmentation
from tests.tasks.helpers import make_single_box

IMAGE_COUNT = 30
DETECTION_COUNT = 9


def draw_boxes(rng, count):
    starts = rng.uniform(0, 0.6, (count, 2))
    return np.hstack([starts, starts + rng.uniform(0.1, 0.4, (count, 2))])


@pytest.fixture(scope="module")
def detections():
    """Outputs and targets for four classes, of which the last has no objects."""
    rng = np.random.default_rng(0)
    outputs = []
    targets = []
    for image_index in range(IMAGE_COUNT):
        object_count = image_index % 6
        false_count = DETECTION_COUNT - object_count
        target = Boxes(
            shape=(1, 1),
            boxes_xyxy=draw_boxes(rng, object_count),
            class_ids=rng.integers(3, size=object_count),
            is_crowd=rng.random(object_count) < 0.1,
        )
        noisy_boxes = target.boxes_xyxy + rng.normal(0, 0.02, (object_count, 4))
        boxes = np.vstack([noisy_boxes, draw_boxes(rng, false_count)])
        class_ids = np.append(target.class_ids, rng.integers(4, size=false_count))
        scores = rng.uniform(0.01, 1, DETECTION_COUNT)
        outputs.append(torch.from_numpy(np.c_[boxes, scores, class_ids]))
        targets.append(target)
    return outputs, targets


def make_coco_annotation(image_index, box_xyxy, class_id):
    x0, y0, x1, y1 = box_xyxy * (300, 200, 300, 200)
    return {
        "image_id": image_index,
        "category_id": int(class_id),
        "bbox": [x0, y0, x1 - x0, y1 - y0],
        "area": (x1 - x0) * (y1 - y0),
    }


def evaluate_with_pycocotools(outputs, targets, max_detections=100):
    annotations = []
    for image_index, target in enumerate(targets):
        objects = zip(target.boxes_xyxy, target.class_ids, target.is_crowd, strict=True)
        for box, class_id, is_crowd in objects:
            annotation = make_coco_annotation(image_index, box, class_id)
            annotations.append(annotation | {"id": len(annotations) + 1, "iscrowd": int(is_crowd)})
    coco = COCO()
    coco.dataset = {
        "info": {},
        "annotations": annotations,
        "images": [{"id": index} for index in range(len(targets))],
        "categories": [{"id": class_id} for class_id in range(4)],
    }
    coco.createIndex()
    results = [
        make_coco_annotation(image_index, row[:4], row[5]) | {"score": row[4]}
        for image_index, rows in enumerate(outputs)
        for row in rows.numpy()
    ]
    evaluator = COCOeval(coco, coco.loadRes(results), "bbox")
    evaluator.params.maxDets = [max_detections]
    evaluator.evaluate()
    evaluator.accumulate()
    # `summarize` supports only the default maxDets. -1 marks a class without objects.
    precisions = np.ma.masked_equal(evaluator.eval["precision"][..., 0, 0], -1)
    return {"map": precisions.mean(), "map50": precisions[0].mean()}


def test_detection_metrics_match_pycocotools(detections):
    expected = evaluate_with_pycocotools(*detections)

    metrics = Detection(4).compute_metrics(*detections, torch.arange(IMAGE_COUNT))

    assert metrics.get_primary_metrics() == pytest.approx(expected)
    details = metrics.compute_details()
    lower, upper = details["map50_interval"]
    assert 0.1 < lower < expected["map50"] < upper < 1
    assert details["by_class"][3]["ap50"] is None


@pytest.mark.parametrize("max_boxes", [100, 200])
def test_crowded_image_matches_pycocotools_with_max_boxes_as_max_dets(max_boxes):
    rng = np.random.default_rng(0)
    object_count = 130
    starts = rng.uniform(0, 0.95, (200, 2))
    boxes = np.hstack([starts, starts + 0.05])
    target = Boxes(
        shape=(1, 1),
        boxes_xyxy=boxes[:object_count],
        class_ids=np.zeros(object_count, int),
        is_crowd=np.zeros(object_count, bool),
    )
    noisy_boxes = boxes + rng.normal(0, 0.003, boxes.shape)
    rows = np.c_[noisy_boxes, np.linspace(1, 0.1, len(boxes)), np.zeros(len(boxes))]
    outputs = [torch.from_numpy(rows[:max_boxes])]

    metrics = Detection(4, max_boxes).compute_metrics(outputs, [target], torch.arange(1))

    expected = evaluate_with_pycocotools(outputs, [target], max_detections=max_boxes)
    assert metrics.get_primary_metrics() == pytest.approx(expected)
    assert expected["map50"] == pytest.approx(min(1, max_boxes / object_count), abs=0.02)


def test_map_interval_is_not_narrowed_by_duplicates(detections):
    outputs, targets = detections
    cluster_ids = torch.arange(IMAGE_COUNT)

    original = Detection(4).compute_metrics(outputs, targets, cluster_ids)
    duplicated = Detection(4).compute_metrics(outputs * 4, targets * 4, cluster_ids.repeat(4))

    expected_width = np.ptp(original.compute_details()["map50_interval"])
    width = np.ptp(duplicated.compute_details()["map50_interval"])
    assert width == pytest.approx(expected_width, rel=0.1)


def test_map_interval_is_wide_for_one_detected_object():
    outputs = torch.tensor([[[0, 0, 0.5, 0.5, 0.9, 0]]])
    targets = [make_single_box([0, 0, 0.5, 0.5])]

    metrics = Detection(1).compute_metrics(outputs, targets, torch.zeros(1))

    lower, upper = metrics.compute_details()["map50_interval"]
    assert lower < 0.3
    assert upper == 1


def test_miou_matches_scikit_learn():
    rng = np.random.default_rng(0)
    true_ids = rng.choice([0, 1, 2, IGNORE_INDEX], (5, 8, 12))
    predicted_ids = rng.integers(4, size=(5, 4, 6))
    masks = [Mask.from_codes(codes.astype(np.uint8), (8, 12)) for codes in true_ids]
    is_labeled = true_ids != IGNORE_INDEX
    upsampled_ids = predicted_ids.repeat(2, 1).repeat(2, 2)
    expected = jaccard_score(
        true_ids[is_labeled], upsampled_ids[is_labeled], labels=[0, 1, 2], average="macro"
    )

    metrics = Segmentation(4).compute_metrics(
        torch.from_numpy(predicted_ids), masks, torch.arange(5)
    )

    assert metrics.selection_metric == pytest.approx(expected)
    assert not metrics.compute_details()["beats_guessing"]


@pytest.mark.parametrize("correct_count", [0, 7, 20])
@pytest.mark.parametrize("cluster_size", [1, 10])
def test_accuracy_interval_is_wilson_interval_over_clusters(correct_count, cluster_size):
    cluster_ids = torch.arange(20).repeat(cluster_size)
    logits = torch.eye(2)[(cluster_ids >= correct_count).long()]

    metrics = ClassificationMetrics.from_logits(logits, torch.zeros_like(cluster_ids), cluster_ids)

    expected = binomtest(correct_count, 20).proportion_ci(method="wilson")
    assert metrics.compute_details()["accuracy_interval"] == pytest.approx(expected)


@pytest.mark.parametrize(("rare_correct_count", "expected"), [(0, False), (1, False), (8, True)])
def test_beats_guessing_requires_recall_of_rare_class(rare_correct_count, expected):
    indices = torch.arange(100)
    labels = (indices < 10).long()
    logits = torch.eye(2)[(indices < rare_correct_count).long()]

    metrics = ClassificationMetrics.from_logits(logits, labels, indices)

    assert metrics.compute_details()["beats_guessing"] is expected


@pytest.mark.parametrize(("scene_count", "expected"), [(1, False), (12, True)])
def test_segmenter_beats_guessing_by_its_reported_interval(scene_count, expected):
    true_ids = np.tile(np.array([[0, 0, 0, 0, 1, 1, 1, 1]], np.uint8), (12, 1, 1))
    predicted_ids = torch.tensor([[0, 0, 0, 1, 1, 1, 1, 1]]).repeat(12, 1, 1)
    masks = [Mask.from_codes(codes, (1, 8)) for codes in true_ids]

    metrics = Segmentation(2).compute_metrics(predicted_ids, masks, torch.arange(12) % scene_count)

    assert metrics.compute_details()["beats_guessing"] is expected
