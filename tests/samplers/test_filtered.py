import math
import pickle

import moocore
import numpy as np
import optuna
import pytest
from optuna.samplers import NSGAIISampler, RandomSampler, TPESampler

import optuna_probenas as pn
from optuna_probenas.samplers.factory import create_sampler, get_population_size
from tests.samplers.tabular_problem import (
    DISTRIBUTIONS,
    LAYER_COUNT,
    OPERATIONS,
    create_study,
    evaluate_operations,
    evaluate_trial,
    run_search,
)
from tests.support.toy_spaces import ToySpace

FILTER_NAMES = ["regressor", "path"]


@pytest.fixture(scope="module")
def population():
    shape = (len(OPERATIONS),) * LAYER_COUNT
    return np.array([evaluate_operations(indices) for indices in np.ndindex(shape)])


def compute_hypervolume(evaluations, population):
    qualities, costs = np.array(evaluations).T
    reference = [-np.percentile(population[:, 0], 5), np.log(population[:, 1].max())]
    return moocore.hypervolume(np.column_stack([-qualities, np.log(costs)]), ref=reference)


def count_distinct_params(trials):
    return len({str(trial.params) for trial in trials})


def test_filtered_sampler_beats_tpe_with_half_the_trials_and_finds_low_costs(population):
    filtered = run_search(pn.FilteredSampler(seed=0), 70)
    tpe = run_search(create_sampler("tpe", n_trials=200, seed=0, first_trial_number=0), 140)
    assert compute_hypervolume(filtered, population) > compute_hypervolume(tpe, population)
    assert len(filtered) == 70
    assert min(evaluation.cost for evaluation in filtered) <= np.sort(population[:, 1])[5]


@pytest.mark.parametrize("hide_infeasible", [False, True])
def test_filtered_sampler_learns_tight_constraint(population, hide_infeasible):
    limit = float(np.quantile(population[:, 1], 0.05))
    evaluations = run_search(
        pn.FilteredSampler(seed=0), 70, cost_limit=limit, hide_infeasible=hide_infeasible
    )
    assert np.mean([evaluation.cost <= limit for evaluation in evaluations[30:]]) >= 0.8


@pytest.mark.parametrize("filter_name", FILTER_NAMES)
def test_resumed_study_gets_same_suggestions_as_uninterrupted_study(filter_name):
    uninterrupted = create_study(pn.FilteredSampler(seed=3, filter=filter_name))
    uninterrupted.optimize(evaluate_trial, n_trials=20)
    storage = optuna.storages.InMemoryStorage()
    for n_trials in (3, 10, 7):
        sampler = pickle.loads(pickle.dumps(pn.FilteredSampler(seed=3, filter=filter_name)))
        resumed = create_study(sampler, storage)
        resumed.optimize(evaluate_trial, n_trials=n_trials)
    expected = [trial.params for trial in uninterrupted.trials]
    assert [trial.params for trial in resumed.trials] == expected


def test_samplers_with_equal_seeds_suggest_distinct_running_trials():
    storage = optuna.storages.InMemoryStorage()
    create_study(pn.FilteredSampler(seed=0), storage).optimize(evaluate_trial, n_trials=25)
    studies = [create_study(pn.FilteredSampler(seed=0), storage) for _ in range(8)]
    assert count_distinct_params([study.ask(DISTRIBUTIONS) for study in studies]) == 8


@pytest.mark.parametrize("filter_name", FILTER_NAMES)
def test_filtered_sampler_exhausts_small_space_and_continues(filter_name):
    def objective(trial):
        return trial.suggest_int("x", 0, 3) * trial.suggest_int("y", 0, 3)

    study = optuna.create_study(sampler=pn.FilteredSampler(seed=0, filter=filter_name))
    study.optimize(objective, n_trials=20)
    assert count_distinct_params(study.trials[:16]) == 16


@pytest.mark.parametrize(
    "create_inner",
    [
        lambda: None,
        lambda: RandomSampler(0),
        lambda: TPESampler(seed=0),
        lambda: NSGAIISampler(population_size=4, seed=0),
    ],
    ids=["none", "random", "tpe", "nsga2"],
)
def test_filtered_sampler_optimizes_any_objective_with_any_inner_sampler(create_inner):
    def objective(trial):
        x = trial.suggest_float("x", -3, 3)
        rate = trial.suggest_float("rate", 1e-5, 1, log=True)
        trial.suggest_int("fixed", 1, 1)
        if trial.suggest_categorical("branch", [None, True, "b"]):
            trial.suggest_int("conditional", 1, 10**6, log=True)
        if x < -2:
            raise optuna.TrialPruned
        return math.nan if x > 2.5 else (x - 1) ** 2 + (math.log10(rate) + 3) ** 2

    study = optuna.create_study(sampler=pn.FilteredSampler(create_inner(), seed=0))
    study.optimize(objective, n_trials=50)
    assert study.best_value < 0.02  # Random sampling reaches this in one search of ten.


@pytest.mark.parametrize("filter_name", FILTER_NAMES)
def test_inactive_params_do_not_make_candidate_distinct(filter_name):
    space = pn.AllSpace(transformer=None, cnn=ToySpace(), mamba=pn.MambaSpace(block_type="mamba"))
    architectures = []

    def objective(trial):
        architecture = space.suggest(trial)
        architectures.append(architecture)
        return getattr(architecture, "width", 0), getattr(architecture, "layers", 20)

    create_study(pn.FilteredSampler(seed=0, filter=filter_name)).optimize(objective, n_trials=30)
    assert len(set(architectures)) == 30
    assert len({architecture.family for architecture in architectures[8:]}) == 2


@pytest.mark.parametrize("value", [0.0, math.inf])
def test_constant_objective_still_gets_distinct_suggestions(value):
    def objective(trial):
        evaluate_trial(trial)
        return value, value

    study = create_study(pn.FilteredSampler(seed=0))
    study.optimize(objective, n_trials=14, n_jobs=2)
    assert count_distinct_params(study.trials) >= 13


def test_interleaved_trials_get_distinct_suggestions():
    study = create_study(pn.FilteredSampler(seed=0))
    study.optimize(evaluate_trial, n_trials=12)
    trials = [study.ask() for _ in range(8)]
    for name in DISTRIBUTIONS:
        for trial in trials:
            trial.suggest_categorical(name, OPERATIONS)
    assert count_distinct_params(trials) == len(trials)


@pytest.mark.parametrize("arguments", [{"inner": TPESampler}, {"filter": "pu"}])
def test_filtered_sampler_rejects_invalid_arguments(arguments):
    with pytest.raises(pn.ProbeNASError):
        pn.FilteredSampler(**arguments)


@pytest.mark.parametrize("n_trials", [12, 30, 100, 5000])
def test_get_population_size_allows_three_generations(n_trials):
    assert n_trials / get_population_size(n_trials) >= 3
