"""Fixtures for the tests of the pipeline."""

import optuna
import pytest

import optuna_probenas as pn
from tests.pipeline.helpers import FakeClock
from tests.support.toy_spaces import ToySpace


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture(scope="session")
def toy_study(labeled_directory):
    """A study with one trial, whose network trains in under a second."""
    space = ToySpace(width=16)
    objective = pn.Objective(space, labeled_directory, estimator="params", teacher=None)
    study = optuna.create_study(directions=objective.directions)
    study.optimize(objective, n_trials=1)
    return study
