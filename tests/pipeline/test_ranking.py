"""The ranking of trained finalists."""

import pytest

from optuna_probenas.pipeline.ranking import find_faster_equivalent, rank_finalists
from optuna_probenas.schemas.selection import RungFailure, RungResult
from tests.pipeline.helpers import read_stored_metadata


def make_metadata(number, *, latency_ms, metric, rung_metric=None, validation_count=100):
    rung_result = None
    if rung_metric is not None:
        rung_result = RungResult(
            selection_metric=rung_metric, loss=1 - rung_metric, image_count=400, epochs_done=1
        )
    metadata = read_stored_metadata("format-3")
    return metadata.replace(
        trial_number=number,
        latency_ms=latency_ms,
        violated_constraints=[],
        validation_metric=metric,
        validation_loss=1 - metric,
        splits=metadata.splits.replace(validation_count=validation_count),
        rung_result=rung_result,
    )


def rank_trial_numbers(models, top_trial):
    return [model.trial_number for model in rank_finalists(models, top_trial=top_trial)]


@pytest.fixture
def halving_finalists():
    return [
        make_metadata(1, latency_ms=1.0, metric=0.88, rung_metric=0.9),
        make_metadata(2, latency_ms=0.5, metric=0.9, rung_metric=0.89),
        make_metadata(3, latency_ms=0.1, metric=0.91, rung_metric=0.8),
    ]


def test_rank_finalists_weights_validation_and_holdout_loss_by_image_count(halving_finalists):
    assert rank_trial_numbers(halving_finalists, top_trial=3) == [1, 2, 3]


def test_rank_finalists_ignores_rung_results_if_one_is_a_failure(halving_finalists):
    failed = halving_finalists[0].replace(rung_result=RungFailure(failure="Training diverged."))
    assert rank_trial_numbers([failed, *halving_finalists[1:]], top_trial=3) == [3, 2, 1]


def test_find_faster_equivalent_requires_similar_pooled_metric(halving_finalists):
    assert find_faster_equivalent(halving_finalists) is halving_finalists[1]
    assert find_faster_equivalent(halving_finalists[::2]) is None


def test_rank_finalists_sorts_models_without_errors_by_latency():
    slow = make_metadata(1, latency_ms=1.0, metric=1, rung_metric=1)
    fast = make_metadata(2, latency_ms=0.5, metric=1, rung_metric=1).replace(validation_loss=0.1)
    assert rank_trial_numbers([slow, fast], top_trial=1) == [2, 1]


@pytest.mark.parametrize(
    ("validation_count", "top_metric", "other_metric", "expected"),
    [(13, 0.43, 0.48, 1), (13, 0.43, 0.6, 2), (400, 0.43, 0.48, 2), (13, 1, 1, 2)],
)
def test_rank_finalists_without_halving_keeps_top_trial_within_standard_error(
    validation_count, top_metric, other_metric, expected
):
    other = make_metadata(2, latency_ms=0.8, metric=other_metric, validation_count=validation_count)
    top = make_metadata(1, latency_ms=2.5, metric=top_metric, validation_count=validation_count)
    assert rank_trial_numbers([other, top], top_trial=1)[0] == expected
    infeasible_top = top.replace(violated_constraints=["latency_ms"])
    assert rank_trial_numbers([other, infeasible_top], top_trial=1)[0] == 2
