"""The time model, and the length of the search that follows from it."""

from types import SimpleNamespace

import optuna
import pytest

import optuna_probenas as pn
from optuna_probenas.optimization.budget_policy import SearchBudgetPolicy
from optuna_probenas.optimization.time_budget import TimeBudget
from optuna_probenas.pipeline import budgeted_search
from optuna_probenas.pipeline.budget import compute_usable_seconds
from optuna_probenas.pipeline.context import PipelineContext
from optuna_probenas.pipeline.options import TrainingOptions
from optuna_probenas.pipeline.policy import DEFAULT_POLICY
from optuna_probenas.pipeline.sources import PretrainedSources
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.pipeline.time_model import TrainingTimeModel
from optuna_probenas.tasks.classification.task import Classification
from optuna_probenas.tasks.detection.task import Detection
from optuna_probenas.utils.deadline import Deadline, Stopwatch
from tests.pipeline.helpers import get_numbers, make_results, make_trial


def make_spec(task, *, epochs):
    splits = SimpleNamespace(
        training=range(1000), validation=range(100), test=range(200), unlabeled=()
    )
    return TrainingSpec(
        task=task,
        splits=splits,
        options=TrainingOptions(epochs=epochs),
        device=None,
        sources=PretrainedSources(base_models={}, teacher=None),
    )


def make_front(macs_counts):
    (architecture,) = pn.CNNSpace().sample(1, 0)
    return [
        make_trial(
            number,
            architecture=architecture.to_dict(),
            score=number,
            macs=macs,
            latency_ms=macs,
            stage_seconds={"counting": 0.1, "export": 0.1},
        )
        for number, macs in enumerate(macs_counts)
    ]


@pytest.mark.parametrize(
    ("seconds_per_sample", "min_search_seconds", "max_search_seconds", "expected_finalists"),
    [
        pytest.param([2e-4, 8e-4], 400, 480, [3, 1, 0], id="training needs 80 seconds"),
        pytest.param([2e-3, 8e-3], 110, 120, [3, 1, 0], id="training needs all the time"),
        pytest.param([4e-3, 16e-3], 110, 120, [1, 0], id="slowest trials are not trainable"),
        pytest.param([0.1, 0.4], 110, 120, [1, 0], id="no trial is trainable"),
    ],
)
def test_run_budgeted_search_divides_time_by_training_speed(
    clock,
    monkeypatch,
    seconds_per_sample,
    min_search_seconds,
    max_search_seconds,
    expected_finalists,
):
    def run_until_deadline(time_budget, on_progress):
        clock.seconds = time_budget.get_deadline().cap_at(time_budget.submit_deadline).end_time
        return False

    spec = make_spec(Classification(), epochs=100)
    time_model = TrainingTimeModel(
        spec=spec, n_workers=2, macs=[1, 4], seconds_per_sample=seconds_per_sample
    )
    monkeypatch.setattr(budgeted_search, "measure_time_model", lambda *_, **__: time_model)
    results = make_results(make_front([1, 2, 3, 4]))
    deadline = Deadline.after(compute_usable_seconds(DEFAULT_POLICY, 600), clock=clock)

    outcome = budgeted_search.run_budgeted_search(
        SimpleNamespace(run=run_until_deadline, study=optuna.create_study(), n_trials=None),
        spec,
        PipelineContext(
            models_directory=None, pool=None, data_cache=None, aspect_ratio=1.0, clock=clock
        ),
        benchmark=SimpleNamespace(remeasure_front=lambda progress: results),
        deadline=deadline,
        search_policy=SearchBudgetPolicy(),
    )

    assert outcome.time_model is time_model
    assert outcome.halving_seconds == 0
    assert min_search_seconds < clock.seconds < max_search_seconds
    finalists = time_model.select_finalists(results, deadline.get_remaining_seconds())
    assert get_numbers(finalists) == expected_finalists
    assert time_model.estimate_deployment_seconds(finalists) > 0


@pytest.mark.parametrize(
    ("task", "seconds", "expected_count"),
    [
        (Detection(num_classes=1), 500, 4),
        (Detection(num_classes=1), 125, 3),
        (Detection(num_classes=1), 90, 2),
        (Detection(num_classes=1), 1, 2),
        (Classification(), 125, 4),
        (Classification(), 1, 4),
    ],
)
def test_drop_undertrained_drops_only_dense_models(task, seconds, expected_count):
    # The full training of a detector takes 100 seconds, and its minimum training 60.
    time_model = TrainingTimeModel(
        spec=make_spec(task, epochs=10), n_workers=2, macs=[1], seconds_per_sample=[0.01]
    )
    assert len(time_model.drop_undertrained(make_front([1, 1, 1, 1]), seconds)) == expected_count


@pytest.mark.parametrize(
    ("seconds", "expected"), [(500, [2, 1, 0]), (61, [2, 1]), (57, [2]), (30, [0]), (-5, [0])]
)
def test_drop_late_finalists_keeps_those_with_time_for_export(seconds, expected):
    time_model = TrainingTimeModel(
        spec=make_spec(Classification(), epochs=10),
        n_workers=1,
        macs=[1, 3],
        seconds_per_sample=[0.01, 0.05],
    )
    finalists = make_front([1, 2, 3])[::-1]
    assert get_numbers(time_model.drop_late_finalists(finalists, seconds)) == expected


@pytest.mark.parametrize(
    ("scored_count", "elapsed_seconds", "expected"),
    [(8, 9, True), (8, 15, False), (1, 15, True), (7, 19, True), (1, 21, False)],
)
def test_time_budget_extends_search_with_few_scored_trials(
    clock, monkeypatch, scored_count, elapsed_seconds, expected
):
    results = make_results(make_front([1] * scored_count))
    monkeypatch.setattr(
        "optuna_probenas.optimization.time_budget.read_study_results", lambda _: results
    )
    stopwatch = Stopwatch.start(clock=clock)
    budget = TimeBudget(
        stopwatch=stopwatch,
        seconds=40,
        submit_deadline=stopwatch.get_deadline(10),
        min_scored_count=8,
        extended_deadline=stopwatch.get_deadline(20),
    )
    clock.seconds = elapsed_seconds
    budget.reserve_finalization_time(None, scored_count)
    assert budget.can_start_trial(1) == expected
    assert budget.get_remaining_seconds() > 0
