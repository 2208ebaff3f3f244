"""Studies and commands that the tests of the search share."""

import optuna
from optuna.samplers import RandomSampler
from optuna.trial import TrialState

from optuna_probenas.storage.ownership import get_running_trials, has_owner

TOY_SPACES = "tests.support.toy_spaces"
TOY_SEARCH = (
    "search",
    *("--space", f"{TOY_SPACES}:ToySpace"),
    *("--sampler", "random"),
    *("--estimator", "params"),
)


def run_study(objective, n_trials, *, sampler=None, storage=None, n_jobs=1):
    study = optuna.create_study(
        directions=objective.directions, sampler=sampler or RandomSampler(0), storage=storage
    )
    study.optimize(objective, n_trials=n_trials, n_jobs=n_jobs)
    assert {trial.state for trial in study.trials} == {TrialState.COMPLETE}
    return study


def get_owned_trials(study):
    return [trial for trial in get_running_trials(study) if has_owner(trial)]
