"""The selection of the front's trials, and the dominance and ranking of the trained models."""

import pytest

from optuna_probenas.pipeline.front_selection import (
    FrontState,
    select_front_trial,
    select_front_trials,
)
from optuna_probenas.pipeline.ranking import rank_models
from optuna_probenas.storage.trained_front import TrainedModels
from tests.pipeline.helpers import make_results, make_trial, read_stored_metadata

LIMITS = {"latency_ms": 100}


def make_trials(latencies):
    """Create trials whose number and score are their latency."""
    return [make_trial(latency, score=latency, latency_ms=latency) for latency in latencies]


def make_model(number, *, latency_ms, loss, metric=0.8, epochs_done=None):
    stored = read_stored_metadata("format-3")
    return stored.replace(
        trial_number=number,
        latency_ms=latency_ms,
        validation_loss=loss,
        validation_metric=metric,
        rung_result=None,
        beats_chance=True,
        splits=stored.splits.replace(validation_count=100),
        training=stored.training.replace(epochs_done=epochs_done),
    )


def get_trial_numbers(models):
    return [model.trial_number for model in models]


@pytest.mark.parametrize(
    ("latencies", "limits", "front_size", "expected"),
    [
        pytest.param(range(1, 101), LIMITS, 5, [16, 63, 40, 10], id="limit"),
        pytest.param(range(1, 101), {}, 5, [1, 32, 10, 4], id="whole range without a limit"),
        pytest.param(range(1, 101), LIMITS, 2, [16], id="low-cost end first"),
        pytest.param(range(1, 101), LIMITS, 1, [], id="no front"),
        pytest.param([19, 30, 45, 70, 100], LIMITS, 5, [19, 45, 70, 30], id="few trials"),
        pytest.param([16, 26, 28, 40, 63, 100], LIMITS, 5, [16, 63, 40, 28], id="narrow gap"),
        pytest.param([50, 95, 100], LIMITS, 5, [50], id="no redundant trial"),
        pytest.param([100], LIMITS, 5, [], id="one trial"),
    ],
)
def test_select_front_trials_spreads_log_costs(latencies, limits, front_size, expected):
    trials = make_trials(latencies)
    selected = select_front_trials(
        make_results(trials, limits=limits), trials[-1], front_size=front_size
    )
    assert [trial.number for trial in selected] == expected


def test_select_front_trials_prefers_score_to_position():
    trials = make_trials([16, 30, 100])
    poor_trial = make_trial(40, score=0, latency_ms=40)
    results = make_results(trials, [poor_trial], limits=LIMITS)
    assert select_front_trials(results, trials[-1], front_size=3) == trials[:2]
    assert select_front_trials(results, trials[-1], front_size=4)[-1] == poor_trial


@pytest.mark.parametrize(
    ("member_costs", "dominated_costs", "expected"),
    [
        pytest.param([100, 40, 16], [], None, id="complete"),
        pytest.param([100, 16], [40], 6, id="dominated model is replaced"),
        pytest.param([100, 50, 25], [], 16, id="deployed costs span too little"),
        pytest.param([16], [100, 60, 40, 25], None, id="too many attempts"),
    ],
)
def test_select_front_trial_after_training(member_costs, dominated_costs, expected):
    state = FrontState(
        top_cost=100,
        member_costs=member_costs,
        attempted_costs={cost: cost for cost in member_costs + dominated_costs},
    )
    results = make_results(make_trials(range(1, 101)), limits=LIMITS)
    trial = select_front_trial(results, state, front_size=3)
    assert (trial and trial.number) == expected


def test_front_excludes_dominated_and_undertrained_models():
    models = [
        make_model(0, latency_ms=4, loss=0.2),
        make_model(1, latency_ms=3, loss=0.5),
        make_model(2, latency_ms=2, loss=0.4),
        make_model(3, latency_ms=1, loss=0.3, epochs_done=0.1),
    ]
    trained = TrainedModels(finalists=models)
    assert get_trial_numbers(trained.compute_front()) == [2, 0]
    assert get_trial_numbers(trained.list_others()) == [3, 1]


def test_recommended_model_leaves_front_only_for_previous_model():
    recommended = make_model(0, latency_ms=4, loss=0.21)
    faster = make_model(1, latency_ms=2, loss=0.2)
    assert TrainedModels(finalists=[recommended, faster]).compute_front() == [faster, recommended]
    assert TrainedModels(finalists=[recommended], previous=[faster]).compute_front() == [faster]


@pytest.mark.parametrize(
    ("finalist_metric", "metric", "loss", "expected"),
    [
        pytest.param(0.8, 0.83, 0.4, [0, 1], id="within one standard error"),
        pytest.param(0.8, 0.86, 0.4, [1, 0], id="clearly better"),
        pytest.param(0.8, 0.86, 0.6, [0, 1], id="higher loss"),
        pytest.param(1.0, 1.0, 0.4, [0, 1], id="saturated validation set"),
    ],
)
def test_rank_models_prefers_finalist(finalist_metric, metric, loss, expected):
    models = [
        make_model(0, latency_ms=4, loss=0.5, metric=finalist_metric),
        make_model(1, latency_ms=1, loss=loss, metric=metric),
    ]
    assert get_trial_numbers(rank_models(models, top_trial=0, finalist_numbers={0})) == expected
