from types import SimpleNamespace

import pytest

from optuna_probenas.evaluation.comparison import compare_predictions
from optuna_probenas.schemas.images import ClassPrediction
from optuna_probenas.tasks.registry import get_task_descriptor

IMAGE_COUNT = 20
CORRECT = [ClassPrediction(file="", image_hash="", label="a", predicted="a")] * IMAGE_COUNT
WRONG = [ClassPrediction(file="", image_hash="", label="a", predicted="b")] * IMAGE_COUNT


@pytest.mark.parametrize(
    ("first", "second", "cluster_count", "expected"),
    [
        (CORRECT, WRONG, IMAGE_COUNT, "first is significantly"),
        (WRONG, CORRECT, IMAGE_COUNT, "second is significantly"),
        (CORRECT, WRONG, 2, "not statistically significant"),
        (CORRECT, CORRECT, IMAGE_COUNT, "not statistically significant"),
    ],
)
def test_compare_predictions_counts_each_cluster_once(first, second, cluster_count, expected):
    samples = [SimpleNamespace(cluster_id=index % cluster_count) for index in range(IMAGE_COUNT)]
    descriptor = get_task_descriptor("classify")
    assert expected in compare_predictions(first, second, samples=samples, descriptor=descriptor)
