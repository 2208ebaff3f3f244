"""Synthetic trials and a manual clock, for tests that train nothing."""

from types import SimpleNamespace

from optuna_probenas.schemas.architecture import ArchitectureRecord
from optuna_probenas.schemas.trial import TrialMeasurements
from optuna_probenas.storage.bundles import read_model_metadata
from optuna_probenas.storage.results import StudyResults
from optuna_probenas.storage.trials import TrialResult
from tests.support.constants import STORED_RUNS_DIRECTORY


class FakeClock:
    def __init__(self):
        self.seconds = 0.0

    def __call__(self):
        return self.seconds


def make_trial(number, *, architecture=None, **measurements):
    return TrialResult(
        number=number,
        params={},
        constraints={},
        architecture=ArchitectureRecord.from_dict(
            architecture or {"family": "cnn", "input_size": 64}
        ),
        measurements=TrialMeasurements(**measurements),
    )


def make_results(front, dominated=(), *, limits=None):
    return StudyResults(
        record=SimpleNamespace(objectives=["score", "latency_ms"], limits=limits or {}),
        front=list(front),
        dominated=list(dominated),
        infeasible=[],
        failed=[],
    )


def read_stored_metadata(run_name):
    return read_model_metadata(STORED_RUNS_DIRECTORY / run_name / "models" / "trial-0")


def get_numbers(trials):
    return [trial.number for trial in trials]
