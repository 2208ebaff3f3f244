import logging
import math

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState

import optuna_probenas as pn
from optuna_probenas.estimators.default import create_default_estimator
from optuna_probenas.estimators.probing.budget import ProbingBudget
from optuna_probenas.optimization.budget_policy import SearchBudgetPolicy
from optuna_probenas.optimization.calibration import CalibrationBudget, fit_probing_budget
from optuna_probenas.optimization.config import SearchConfig
from optuna_probenas.optimization.recorder import TrialRecorder
from optuna_probenas.optimization.run import run_search
from optuna_probenas.optimization.time_budget import TimeBudget
from optuna_probenas.schemas.trial import TrialMeasurements
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.utils.deadline import Deadline, Stopwatch
from tests.support.toy_spaces import ToySpace


class FakeClock:
    def __init__(self):
        self.seconds = 0.0

    def __call__(self):
        return self.seconds


class SimulatedEvaluator:
    """A trial takes 0.2 s, plus 1 s for each probing run of 2 examples and 32 steps."""

    def __init__(self, clock):
        self._clock = clock
        estimates = []
        pn.score([ToySpace().sample(1, 0)[0].backbone()], callback=estimates.append)
        self._signals = estimates[0].signals

    def __call__(self, jobs, deadline):
        return [None if deadline.is_expired() else self._evaluate(job) for job in jobs]

    def _evaluate(self, job):
        run = job.probing_run
        stage_seconds = {"probes": run.examples * run.steps / 64}
        if not job.score_only:
            stage_seconds |= {"export": 0.1, "timing": 0.1}
        self._clock.seconds += sum(stage_seconds.values())
        noise = np.random.default_rng([job.architecture.width, *run]).normal() / run.steps
        signals = self._signals | {"capacity": math.log(job.architecture.width) + noise}
        return TrialMeasurements(score=0.0, signals=signals, stage_seconds=stage_seconds)


@pytest.mark.parametrize(
    ("seconds", "n_trials", "expected"),
    [
        (700, 1000, (1, 16)),
        (200, 100, (2, 32)),
        (600, 100, (8, 32)),
        (9999, 10, (16, 32)),
        (60, 10**6, (1, 4)),
    ],
)
def test_fit_probing_budget_selects_affordable_budget(seconds, n_trials, expected):
    clock = FakeClock()
    budget = CalibrationBudget(
        stopwatch=Stopwatch.start(clock=clock), seconds=seconds, n_trials=n_trials
    )
    evaluate = SimulatedEvaluator(clock)
    assert fit_probing_budget(ToySpace().sample(6, 0), budget, evaluate) == expected
    assert 0 < clock.seconds <= budget.policy.calibration_fraction * seconds


def test_plan_stores_probing_budget_that_later_objectives_keep():
    objective = pn.Objective(ToySpace())
    study = optuna.create_study(directions=objective.directions)
    assert objective.plan(study, seconds=10**5, trials=2) == (16, 32)
    assert study.user_attrs["probenas"]["recipe"]["examples"] == 16
    assert pn.Objective(ToySpace()).plan(study, seconds=1, trials=10) == (16, 32)

    study.optimize(pn.Objective(ToySpace()), n_trials=1)
    architecture = pn.Architecture.from_dict(study.trials[0].user_attrs["architecture"])
    estimator = create_default_estimator(ProbingBudget(16, 32))
    scores = pn.score([architecture.backbone()], input_size=32, estimator=estimator)
    assert scores == study.trials[0].values[:1]
    with pytest.raises(pn.ProbeNASError, match="Only the default"):
        pn.Objective(ToySpace(), estimator="macs").plan(study, 10, 10)


def test_time_budget_reserves_time_for_front(finished_run):
    budget = TimeBudget(stopwatch=Stopwatch.start(clock=FakeClock()), seconds=100)
    initial_seconds = budget.get_remaining_seconds()
    budget.reserve_finalization_time(RunDirectory(finished_run.path).load_study(), 14)
    assert budget.get_remaining_seconds() < initial_seconds - 0.05
    assert budget.has_spare_time()


def test_unlimited_time_budget_has_no_spare_time():
    assert not TimeBudget().has_spare_time()


def test_time_budget_limits_grace_period_once_front_exists(finished_run):
    budget = TimeBudget(seconds=1000, submit_deadline=Deadline.after(0))
    assert budget.get_remaining_seconds() > 900
    assert not budget.can_start_trial(0)
    budget.reserve_finalization_time(RunDirectory(finished_run.path).load_study(), 14)
    assert 0 < budget.get_remaining_seconds() <= 80


@pytest.mark.parametrize(("n_trials", "expected_count"), [(3, 9), (10**6, 10)])
def test_search_fills_time_with_trials_and_stops_at_deadline(
    tmp_path, monkeypatch, n_trials, expected_count
):
    # A trial takes 9.9 s of 100. Extra trials start until 88 s, and requested ones until 98 s.
    clock = FakeClock()
    record = TrialRecorder.record

    def record_and_advance_clock(*arguments):
        clock.seconds += 9.9
        return record(*arguments)

    def search():
        config = SearchConfig(
            space=ToySpace(),
            output_directory=tmp_path,
            trials=n_trials,
            time=100,
            workers=1,
            estimator="params",
            stopwatch=Stopwatch.start(clock=clock),
            # The estimate for the front comes from real durations, so exclude it.
            budget_policy=SearchBudgetPolicy(finalization_margin=0),
        )
        return run_search(config, write_report=lambda run_directory, study: None)

    monkeypatch.setattr(TrialRecorder, "record", record_and_advance_clock)
    assert [trial.state for trial in search().trials] == [TrialState.COMPLETE] * expected_count
    if n_trials < expected_count:
        assert len(search().trials) == expected_count


def test_search_fits_probing_budget_to_time(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, logger="optuna_probenas")
    monkeypatch.setattr(TimeBudget, "has_spare_time", lambda self: False)
    study = pn.search(ToySpace(), tmp_path, trials=1, time="10h", workers=1)
    assert "Probing budget: 16 examples per task, 32 steps." in caplog.text
    assert study.user_attrs["probenas"]["recipe"]["examples"] == 16
    assert len(study.trials) == 1
