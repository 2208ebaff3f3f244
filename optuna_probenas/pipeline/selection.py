"""Rules that select finalists from the results of a search, without training."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import optuna

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.pipeline.options import SMALL_RULE, TOP_RULE
from optuna_probenas.pipeline.spec import TrainingSpec
from optuna_probenas.storage.results import StudyResults
from optuna_probenas.storage.trials import TrialResult, read_trial_results

# The rule "small" chooses from this fraction of the feasible trials, highest scores first.
SMALL_RULE_POOL_FRACTION = 0.1


def select_finalists(results: StudyResults, rule: str, count: int) -> list[TrialResult]:
    """Select finalists by their scores and costs.

    "top" and "small" are the two rules of Bender et al. (2018). "race" falls back to "spread",
    for the case that there is no time for successive halving.

    Args:
        results: Results of the search.
        rule: One of `SELECTION_RULES`.
        count: Maximum number of finalists.

    Raises:
        ProbeNASError: If no trial is feasible.
    """
    if not results.front:
        raise ProbeNASError(results.explain_empty_front())
    if rule == TOP_RULE:
        return _sort_by_score(results.feasible)[:count]
    if rule == SMALL_RULE:
        trials = _sort_by_score(results.feasible)
        pool_size = max(2 * count, math.ceil(SMALL_RULE_POOL_FRACTION * len(trials)))
        return sorted(trials[:pool_size], key=lambda trial: trial.require_metric("params"))[:count]
    return _select_evenly_spaced(results, count)


def read_requested_trials(study: optuna.Study, numbers: int | Iterable[int]) -> list[TrialResult]:
    """Read the trials that the user requested by number, whatever their scores and costs.

    Raises:
        ProbeNASError: If a trial does not exist, has no architecture, or failed.
    """
    trials = {trial.number: trial for trial in read_trial_results(study)}
    unique_numbers = list(dict.fromkeys(numbers if isinstance(numbers, Iterable) else [numbers]))
    for number in unique_numbers:
        if number not in trials:
            raise ProbeNASError(f"The search has no finished trial {number!r}.")
        if failure := trials[number].failure:
            raise ProbeNASError(f"Trial {number} failed in the search. {failure}")
    return [trials[number] for number in unique_numbers]


def load_architecture(trial: TrialResult) -> Architecture:
    """Restore the architecture of `trial` from its stored form."""
    return Architecture.from_dict(trial.architecture.to_dict())


def list_unpruned_trials(results: StudyResults) -> list[TrialResult]:
    """List the feasible unpruned base models, highest score first."""
    return _sort_by_score(trial for trial in results.feasible if trial.architecture.is_unpruned)


def include_unpruned_model(
    finalists: Sequence[TrialResult], results: StudyResults
) -> list[TrialResult]:
    """Append the best unpruned base model, unless `finalists` has one.

    This guarantees a result that is at least as good as plain fine-tuning.
    """
    if any(trial.architecture.is_unpruned for trial in finalists):
        return list(finalists)
    return [*finalists, *list_unpruned_trials(results)[:1]]


def include_previous_model(
    finalists: Sequence[TrialResult], results: StudyResults, spec: TrainingSpec
) -> list[TrialResult]:
    """Append the feasible trial that the previous model initializes, unless it is a finalist."""
    if spec.previous_model is None:
        return list(finalists)
    for trial in (*finalists, *results.feasible):
        if spec.get_initial_model(load_architecture(trial)) is not None:
            return list(finalists) if trial in finalists else [*finalists, trial]
    return list(finalists)


def _sort_by_score(trials: Iterable[TrialResult]) -> list[TrialResult]:
    return sorted(trials, key=lambda trial: -trial.score)


def _select_evenly_spaced(results: StudyResults, count: int) -> list[TrialResult]:
    """Select the highest score, then the trials nearest to evenly spaced lower log-costs."""
    log_costs = {
        trial: math.log1p(1e3 * trial.require_metric(results.cost_metric))
        for trial in results.front
    }
    best_trial = results.get_best_trial()
    target_costs = np.linspace(
        log_costs[best_trial], min(log_costs.values()), min(count, len(log_costs))
    )
    finalists = [best_trial]
    for target_cost in target_costs[1:]:
        distances = {
            trial: abs(log_cost - target_cost)
            for trial, log_cost in log_costs.items()
            if trial not in finalists
        }
        finalists.append(min(distances, key=distances.__getitem__))
    return finalists
