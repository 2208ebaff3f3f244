"""A synthetic tabular benchmark: seven layers with four operations each."""

import math
from typing import NamedTuple

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution

OPERATIONS = ("a", "b", "c", "d")
LAYER_COUNT = 7
DISTRIBUTIONS = {
    f"layer{index}": CategoricalDistribution(OPERATIONS) for index in range(LAYER_COUNT)
}
QUALITIES, COSTS = np.random.default_rng(0).random((2, LAYER_COUNT, len(OPERATIONS)))


class Evaluation(NamedTuple):
    quality: float
    cost: float


def evaluate_operations(indices):
    cells = (np.arange(LAYER_COUNT), list(indices))
    cost = 0.1 + (COSTS[cells] ** 2).sum()
    return Evaluation(float(QUALITIES[cells].sum() + np.log(cost)), float(cost))


def evaluate_params(params):
    return evaluate_operations(OPERATIONS.index(params[name]) for name in DISTRIBUTIONS)


def evaluate_trial(trial):
    params = {name: trial.suggest_categorical(name, OPERATIONS) for name in DISTRIBUTIONS}
    return evaluate_params(params)


def create_study(sampler, storage=None):
    return optuna.create_study(
        sampler=sampler,
        directions=["maximize", "minimize"],
        storage=storage,
        study_name="study",
        load_if_exists=True,
    )


def run_search(sampler, distinct_count, *, cost_limit=None, hide_infeasible=False):
    """Return the evaluation of each trial, until `distinct_count` architectures were tried."""
    study = create_study(sampler)
    evaluations = []
    while len(set(evaluations)) < distinct_count and len(evaluations) < 2 * distinct_count:
        trial = study.ask(DISTRIBUTIONS)
        evaluation = evaluate_params(trial.params)
        evaluations.append(evaluation)
        values = evaluation
        if cost_limit is not None:
            trial.set_constraint("cost", evaluation.cost / cost_limit - 1)
            if hide_infeasible and evaluation.cost > cost_limit:
                values = (-math.inf, math.inf)
        study.tell(trial, values)
    return evaluations
