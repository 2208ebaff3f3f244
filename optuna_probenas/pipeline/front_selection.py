"""Which trial to train next, so that the trained models form a wide Pareto front.

Every function is pure, and uses only the search's measurements and the costs of trained models.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from optuna_probenas.storage.results import StudyResults
from optuna_probenas.storage.trials import TrialResult

# The ratio of the highest to the lowest cost from which a front is complete.
MIN_FRONT_SPAN = 5.0
# The ratio that the selection aims for. Quantization and noise change the costs afterwards.
TARGET_FRONT_SPAN = 6.0
# Two models whose costs differ by less are redundant, and either may dominate the other.
MIN_COST_RATIO = 1.15
# In a gap that is too narrow for a full step, the score decides among the trials that have at least
# this fraction of the largest distance from their neighbors.
GAP_DISTANCE_FRACTION = 0.75
# Per requested model. It bounds the replacements on a dataset where all models are equally good.
MAX_ATTEMPTS_PER_MODEL = 1.6


@dataclass(frozen=True, kw_only=True)
class FrontState:
    """The models that are trained or scheduled.

    Attributes:
        top_cost: The cost of the first finalist. The other models are cheaper.
        member_costs: The costs of the non-dominated models, and of those that are expected to be.
        attempted_costs: The cost of every model by trial number, even if it is dominated or failed.
    """

    top_cost: float
    member_costs: Sequence[float]
    attempted_costs: Mapping[int, float]


def select_front_trial(
    results: StudyResults, state: FrontState, *, front_size: int
) -> TrialResult | None:
    """Select the trial that adds the most to the front.

    The low-cost end comes first. Each further trial has the best score among those that are one
    step of log cost away from all others, or else fills the widest gap.

    Args:
        results: The trials to choose from.
        state: The models so far.
        front_size: The requested number of non-dominated models.

    Returns:
        The trial, or None if the front is complete or no trial is likely to extend it.
    """
    attempt_count = sum(cost <= state.top_cost for cost in state.attempted_costs.values())
    if front_size == 1 or attempt_count >= round(MAX_ATTEMPTS_PER_MODEL * front_size):
        return None
    costs = {
        trial: cost
        for trial in results.feasible
        if 0 < (cost := trial.get_metric(results.trade_off_metric) or 0) < state.top_cost
    }
    distances = {
        trial: _compute_distance(cost, state)
        for trial, cost in costs.items()
        if trial.number not in state.attempted_costs
    }
    candidates = [trial for trial in distances if distances[trial] >= math.log(MIN_COST_RATIO)]
    if not candidates:
        return None

    # Under a limit, the user needs models near it. Without one, the front covers the whole search.
    low_cost = min(costs.values())
    if results.record.limits:
        low_cost = max(low_cost, state.top_cost / TARGET_FRONT_SPAN)
    else:
        low_cost = min(MIN_COST_RATIO * low_cost, max(low_cost, state.top_cost / TARGET_FRONT_SPAN))
    lacks_models = len(state.member_costs) < front_size
    lacks_span = compute_span(state.member_costs) < MIN_FRONT_SPAN
    can_reach_span = MIN_FRONT_SPAN * low_cost <= state.top_cost
    low_trials = [trial for trial in candidates if costs[trial] <= low_cost]
    if low_trials and lacks_span and (lacks_models or can_reach_span):
        return max(low_trials, key=lambda trial: trial.score)
    if not lacks_models:
        return None

    step = math.log(state.top_cost / low_cost) / (front_size - 1)
    # A trial with a lower score than a cheaper one would probably end up dominated.
    non_dominated = _select_non_dominated(costs)
    best_trials = [trial for trial in candidates if trial in non_dominated]
    if best_trials:
        max_distance = max(distances[trial] for trial in best_trials)
        min_distance = step if max_distance >= step else GAP_DISTANCE_FRACTION * max_distance
        candidates = [trial for trial in best_trials if distances[trial] >= min_distance]
    return max(candidates, key=lambda trial: trial.score)


def select_front_trials(
    results: StudyResults, top_trial: TrialResult, *, front_size: int
) -> list[TrialResult]:
    """Select the trials that complete the front of `top_trial`, if none turns out dominated."""
    trials = [top_trial]
    while True:
        costs = {trial.number: trial.get_metric(results.trade_off_metric) or 0 for trial in trials}
        state = FrontState(
            top_cost=costs[top_trial.number], member_costs=[*costs.values()], attempted_costs=costs
        )
        trial = select_front_trial(results, state, front_size=front_size)
        if trial is None:
            return trials[1:]
        trials.append(trial)


def compute_span(costs: Sequence[float]) -> float:
    """Compute the ratio of the highest to the lowest measured cost, or 1 if there is none."""
    costs = [cost for cost in costs if 0 < cost < math.inf]
    return max(costs) / min(costs) if costs else 1.0


def _select_non_dominated(costs: Mapping[TrialResult, float]) -> set[TrialResult]:
    """Select the trials whose score is at least that of every cheaper trial."""
    trials = sorted(costs, key=costs.__getitem__)
    max_scores = itertools.accumulate((trial.score for trial in trials), max)
    return {trial for trial, score in zip(trials, max_scores, strict=True) if trial.score == score}


def _compute_distance(cost: float, state: FrontState) -> float:
    """Compute the distance in log cost from the nearest attempted model."""
    other_costs = [state.top_cost, *state.attempted_costs.values()]
    return min(abs(math.log(cost / other_cost)) for other_cost in other_costs if other_cost)
