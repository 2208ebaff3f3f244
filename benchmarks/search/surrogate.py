"""A surrogate benchmark: gradient-boosted trees stand in for the table of a very large space."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import optuna
from scipy.stats import kendalltau
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.model_selection import KFold, cross_val_predict

from benchmarks.search.spaces import Evaluation, Params, TabularSpace
from optuna_probenas.samplers.grid import ParameterGrid
from optuna_probenas.storage.results import read_study_results

POPULATION_SIZE = 20_000
FOLD_COUNT = 5


@dataclass(frozen=True, kw_only=True)
class Surrogate:
    """A search space with predicted objective values.

    Attributes:
        space: The space, whose population is a uniform sample.
        score_tau: Cross-validated Kendall's tau of the predicted score.
        cost_tau: The same for the cost.
    """

    space: TabularSpace
    score_tau: float
    cost_tau: float


def fit_surrogate(studies: Sequence[optuna.Study]) -> Surrogate:
    """Fit the score and the log cost of the feasible trials of studies of one search space."""
    results = [read_study_results(study) for study in studies]
    trials = [trial for study_results in results for trial in study_results.feasible]
    grid = ParameterGrid(studies[0].trials[results[0].feasible[0].number].distributions)
    trial_points = grid.encode([trial.params for trial in trials])
    scores = np.array([trial.score for trial in trials])
    log_costs = np.log([trial.require_metric(results[0].cost_metric) for trial in trials])
    score_model = _create_regressor().fit(trial_points, scores)
    cost_model = _create_regressor().fit(trial_points, log_costs)

    def predict_evaluations(points: np.ndarray) -> list[Evaluation]:
        qualities = score_model.predict(points).tolist()
        costs = np.exp(cost_model.predict(points)).tolist()
        return [
            Evaluation(key=str(point), quality=quality, cost=cost)
            for point, quality, cost in zip(points.tolist(), qualities, costs, strict=True)
        ]

    def evaluate(params: Params) -> Evaluation:
        return predict_evaluations(grid.encode([params]))[0]

    population = predict_evaluations(grid.sample_uniform(POPULATION_SIZE, np.random.default_rng(0)))
    return Surrogate(
        space=TabularSpace(
            distributions=grid.distributions, evaluate=evaluate, population=population
        ),
        score_tau=_cross_validate(trial_points, scores),
        cost_tau=_cross_validate(trial_points, log_costs),
    )


def _cross_validate(points: np.ndarray, targets: np.ndarray) -> float:
    """Compute Kendall's tau between the out-of-fold predictions and `targets`."""
    folds = KFold(FOLD_COUNT, shuffle=True, random_state=0)
    predictions = cross_val_predict(_create_regressor(), points, targets, cv=folds)
    return float(kendalltau(predictions, targets).statistic)


def _create_regressor() -> GradientBoostingRegressor:
    return GradientBoostingRegressor(
        n_estimators=400, learning_rate=0.05, max_depth=3, subsample=0.7, random_state=0
    )
