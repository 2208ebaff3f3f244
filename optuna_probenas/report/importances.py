"""Hyperparameter importances by Optuna's PED-ANOVA, computed as optuna-dashboard does."""

import math
import warnings

import optuna
from optuna.trial import TrialState

from optuna_probenas.hardware.constraints import get_direction
from optuna_probenas.storage.study_record import read_study_record

MIN_TRIAL_COUNT = 10
MAX_PARAMETER_COUNT = 8


def compute_importances(study: optuna.Study) -> dict[str, dict[str, float]]:
    """Compute the most important hyperparameters for each objective.

    Returns:
        For each objective, the importances by parameter name in descending order. It is empty if
        fewer than `MIN_TRIAL_COUNT` trials have finite values.
    """
    trials = study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,))
    finite_count = sum(all(map(math.isfinite, trial.values)) for trial in trials)
    if finite_count < MIN_TRIAL_COUNT:
        return {}
    return {
        name: _compute_objective_importances(study, index, name)
        for index, name in enumerate(read_study_record(study).objectives)
    }


def _compute_objective_importances(
    study: optuna.Study, objective_index: int, objective_name: str
) -> dict[str, float]:
    """Compute the importances for one objective. PED-ANOVA takes a `target` to be minimized."""
    sign = -1 if get_direction(objective_name) == "maximize" else 1
    # `optuna.importance` is imported on first access, which takes a second.
    evaluator = optuna.importance.PedAnovaImportanceEvaluator()
    with warnings.catch_warnings(action="ignore"):
        importances = optuna.importance.get_param_importances(
            study, evaluator=evaluator, target=lambda trial: sign * trial.values[objective_index]
        )
    return dict(list(importances.items())[:MAX_PARAMETER_COUNT])
