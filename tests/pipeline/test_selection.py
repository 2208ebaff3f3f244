"""The selection rules, and the candidates and promotions of successive halving."""

import pytest

from optuna_probenas.pipeline.candidates import select_candidates, select_promoted_trials
from optuna_probenas.pipeline.options import TrainingOptions
from optuna_probenas.pipeline.selection import select_finalists
from optuna_probenas.pipeline.successive_halving import (
    Finalists,
    drop_runners_up,
    is_distillation_harmful,
)
from optuna_probenas.schemas.selection import RungFailure, RungResult
from tests.pipeline.helpers import get_numbers, make_results, make_trial


def make_pretrained_trial(number, *, score, latency_ms, base_model="a", is_unpruned=False):
    architecture = {
        "family": "pretrained",
        "donor": base_model,
        "input_size": 64,
        "whole": is_unpruned,
    }
    return make_trial(number, architecture=architecture, score=score, latency_ms=latency_ms)


def make_rung_result(loss, selection_metric=0.9):
    return RungResult(loss=loss, selection_metric=selection_metric, image_count=100, epochs_done=2)


@pytest.mark.parametrize(
    ("rule", "count", "expected"),
    [
        ("spread", 1, [6]),
        ("spread", 3, [6, 3, 0]),
        ("spread", 99, [6, 5, 4, 3, 2, 1, 0]),
        ("race", 3, [6, 3, 0]),
        ("top", 3, [6, 7, 5]),
        ("small", 2, [4, 5]),
    ],
)
def test_select_finalists_applies_rule(rule, count, expected):
    trials = [
        make_trial(number, score=score, latency_ms=2**number, params=number)
        for number, score in enumerate([0, 1, 2, 3, 4, 5, 6, 5.5])
    ]
    results = make_results(trials[:7], trials[7:])
    assert get_numbers(select_finalists(results, rule, count)) == expected


def test_select_candidates_includes_unpruned_diverse_and_fast_trials():
    trials = [
        make_pretrained_trial(0, score=0.500, latency_ms=1.0),
        make_pretrained_trial(1, score=0.499, latency_ms=1.0),
        make_pretrained_trial(2, score=0.497, latency_ms=1.0, base_model="b"),
        make_pretrained_trial(3, score=0.300, latency_ms=0.4),
        make_pretrained_trial(4, score=0.200, latency_ms=0.9, is_unpruned=True),
    ]
    results = make_results(trials[:1], trials[1:])
    assert get_numbers(select_candidates(results, 4)) == [4, 0, 2, 3]
    assert len(select_candidates(results, 9)) == 5


def test_select_promoted_trials_ranks_by_loss_and_keeps_unpruned_model():
    trials = [
        make_pretrained_trial(
            number, score=1 - number / 10, latency_ms=latency_ms, is_unpruned=number == 4
        )
        for number, latency_ms in enumerate([1.0, 1.0, 0.5, 0.2, 0.9, 0.1])
    ]
    outcomes = {
        "0": make_rung_result(0.5, 0.9),
        "1": make_rung_result(0.3, 0.9),
        "2": make_rung_result(0.6, 0.895),
        "3": make_rung_result(0.7, 0.8),
        "4": make_rung_result(0.9, 0.7),
        "5": RungFailure(failure="Training diverged."),
    }
    promoted = select_promoted_trials(trials, outcomes, n_trials=3, cost_metric="latency_ms")
    assert get_numbers(promoted) == [1, 2, 0, 4]


def test_trial_near_limit_enters_first_rung_and_is_promoted():
    trials = [
        make_pretrained_trial(number, score=1 - number / 10, latency_ms=latency_ms)
        for number, latency_ms in enumerate([0.5, 0.5, 0.5, 0.9])
    ]
    results = make_results(trials[:1], trials[1:], limits={"latency_ms": 1.0})
    assert get_numbers(select_candidates(results, 2)) == [0, 3]
    outcomes = {str(number): make_rung_result(number) for number in range(4)}
    promoted = select_promoted_trials(
        trials, outcomes, n_trials=2, cost_metric="latency_ms", near_limit_trials=trials[3:]
    )
    assert get_numbers(promoted) == [0, 3]


@pytest.mark.parametrize(
    ("options", "limit_ms", "losses", "expected", "expected_optional"),
    [
        pytest.param({}, 1.0, [1.0, 1.1, 1.1], [0], [1], id="winner leaves the limit unused"),
        pytest.param({}, 1.0, [1.0, 1.3, 1.1], [0], [], id="runner-up is far behind"),
        pytest.param({}, 9.0, [1.0, 1.1, 1.1], [0], [], id="no finalist is near the limit"),
        pytest.param({}, 1.0, [], [0], [2], id="unpruned model was not compared"),
        ({"front_size": 1}, 1.0, [], [0, 1, 2], []),
        ({"n_finalists": 3, "front_size": 5}, 1.0, [], [0, 1, 2], []),
        ({"selection_rule": "top"}, 1.0, [], [0, 1, 2], []),
    ],
)
def test_drop_runners_up(options, limit_ms, losses, expected, expected_optional):
    trials = [
        make_pretrained_trial(number, score=1, latency_ms=latency_ms, is_unpruned=number == 2)
        for number, latency_ms in enumerate([0.5, 0.9, 0.6])
    ]
    rung_results = {str(number): make_rung_result(loss) for number, loss in enumerate(losses)}
    finalists = drop_runners_up(
        Finalists(trials=trials, rung_results=rung_results),
        make_results(trials, limits={"latency_ms": limit_ms}),
        TrainingOptions(**options),
    )
    assert get_numbers(finalists.trials) == expected
    assert get_numbers(finalists.optional_trials) == expected_optional


@pytest.mark.parametrize(
    ("control", "expected"),
    [
        (make_rung_result(0.3), True),
        (make_rung_result(0.49), False),
        (RungFailure(failure="Training diverged."), False),
    ],
)
def test_is_distillation_harmful_requires_clearly_lower_control_loss(control, expected):
    outcomes = {"4": make_rung_result(0.9), "7": make_rung_result(0.5), "7 alone": control}
    assert is_distillation_harmful(outcomes) == expected
