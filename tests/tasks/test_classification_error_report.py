from optuna_probenas.schemas.images import ClassPrediction
from optuna_probenas.tasks.classification.error_report import (
    build_per_class_table,
    build_threshold_table,
    sort_errors_by_confidence,
)

PREDICTIONS = [
    ClassPrediction(
        file="", image_hash="", label=label, predicted=predicted, probability=probability
    )
    for label, predicted, probability in (
        ("a", "a", 0.99),
        ("a", "b", 0.6),
        ("a", "a", 0.8),
        ("b", "b", 0.95),
        ("b", "c", 0.9),
    )
]


def test_build_per_class_table_sorts_by_recall():
    assert build_per_class_table(PREDICTIONS).rows == [
        ["b", "2", "50.0%", "50.0%"],
        ["a", "3", "66.7%", "100.0%"],
        ["c", "0", "–", "0.0%"],
    ]


def test_build_threshold_table_computes_coverage_and_accuracy():
    assert ["0.8", "80.0%", "75.0%"] in build_threshold_table(PREDICTIONS).rows


def test_sort_errors_by_confidence_returns_most_confident_first():
    assert [error.probability for error in sort_errors_by_confidence(PREDICTIONS)] == [0.9, 0.6]
