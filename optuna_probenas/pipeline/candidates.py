"""Which trials enter successive halving, and which are promoted from a rung."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from optuna_probenas.hardware.metrics import SCORE
from optuna_probenas.pipeline.ranking import METRIC_TOLERANCE, MIN_SPEEDUP
from optuna_probenas.pipeline.selection import list_unpruned_trials
from optuna_probenas.schemas.selection import RungOutcome, RungResult
from optuna_probenas.storage.results import StudyResults
from optuna_probenas.storage.trials import TrialResult

MAX_UNPRUNED_CANDIDATE_COUNT = 2
# The minimum speedup of each successive candidate, relative to the trial with the highest score.
# The sequence repeats, and 1 allows any cost.
CANDIDATE_SPEEDUPS = (1, 1, 2, 1, 1, 3, 1, 1.5, 1, 5)
# The positions in that sequence whose candidate must be near a limit, if any trial is.
NEAR_LIMIT_POSITIONS = (1, 4)
# A trial is near a limit if it uses at least this fraction of it.
NEAR_LIMIT_FRACTION = 0.75
# Subtracted from a score for each previous candidate with the same base model, and again for each
# that also has the same input size. Pruned subnetworks of different base models can reach the
# same accuracy from scores that are 0.05 apart.
SAME_BASE_MODEL_PENALTY = 0.015
SAME_INPUT_SIZE_PENALTY = 0.015


class _DiversityPenalty:
    """Lowers the scores of trials that resemble the candidates that are already selected."""

    def __init__(self) -> None:
        self._base_model_counts = Counter[tuple[str, str | None]]()
        self._input_size_counts = Counter[tuple[tuple[str, str | None], int]]()

    def add_candidate(self, trial: TrialResult) -> None:
        """Penalize trials that resemble `trial`."""
        base_model = self._get_base_model(trial)
        self._base_model_counts[base_model] += 1
        self._input_size_counts[base_model, trial.architecture.input_size] += 1

    def compute_score(self, trial: TrialResult) -> float:
        """Compute the penalized score of `trial`."""
        base_model = self._get_base_model(trial)
        input_size = trial.architecture.input_size
        return (
            trial.score
            - SAME_BASE_MODEL_PENALTY * self._base_model_counts[base_model]
            - SAME_INPUT_SIZE_PENALTY * self._input_size_counts[base_model, input_size]
        )

    @staticmethod
    def _get_base_model(trial: TrialResult) -> tuple[str, str | None]:
        return trial.architecture.family, trial.architecture.base_model_name


def select_near_limit_trials(results: StudyResults) -> set[TrialResult]:
    """Select the feasible trials that use most of a limit on a cost."""
    return {
        trial
        for trial in results.feasible
        for name, limit in results.record.limits.items()
        if name != SCORE and (trial.get_metric(name) or 0) >= NEAR_LIMIT_FRACTION * limit
    }


def select_candidates(results: StudyResults, count: int) -> list[TrialResult]:
    """Select the candidates of the first rung, in the order in which they start.

    They are the best unpruned base models, followed by high scores of diverse architectures,
    some of them near a limit and some with a much lower cost.

    Args:
        results: Results of the search.
        count: Maximum number of candidates.
    """
    candidates = list_unpruned_trials(results)[:MAX_UNPRUNED_CANDIDATE_COUNT]
    remaining_costs = {
        trial: trial.require_metric(results.cost_metric)
        for trial in results.feasible
        if trial not in candidates
    }
    reference_cost = results.get_best_trial().require_metric(results.cost_metric)
    near_limit_trials = select_near_limit_trials(results)
    penalty = _DiversityPenalty()
    for index in range(min(count - len(candidates), len(remaining_costs))):
        position = index % len(CANDIDATE_SPEEDUPS)
        speedup = CANDIDATE_SPEEDUPS[position]
        if speedup == 1:
            preferred_trials = []
            if position in NEAR_LIMIT_POSITIONS:
                preferred_trials = [
                    trial for trial in remaining_costs if trial in near_limit_trials
                ]
            candidate = max(preferred_trials or remaining_costs, key=penalty.compute_score)
            penalty.add_candidate(candidate)
        else:
            faster_trials = [
                trial for trial, cost in remaining_costs.items() if speedup * cost <= reference_cost
            ]
            candidate = max(faster_trials or remaining_costs, key=penalty.compute_score)
        candidates.append(candidate)
        del remaining_costs[candidate]
    return candidates


def select_promoted_trials(
    candidates: Sequence[TrialResult],
    outcomes: Mapping[str, RungOutcome],
    *,
    n_trials: int,
    cost_metric: str,
    near_limit_trials: Collection[TrialResult] = (),
) -> list[TrialResult]:
    """Select the best trials of a rung.

    Trials are ranked by loss, because accuracy on a few hundred images changes in coarse steps.

    Args:
        candidates: The trials of the rung. Those without a result are never promoted.
        outcomes: Outcomes of the rung, by trial number as a string.
        n_trials: Number of trials to promote.
        cost_metric: Name of the cost objective.
        near_limit_trials: The result of `select_near_limit_trials`. A short training underrates
            these, because larger models converge later.

    Returns:
        The top-ranked trial, the best near a limit, one with a much lower cost, and then the
        others by rank. The best unpruned base model is appended beyond `n_trials` if it is not
        among them.
    """
    results = {}
    for trial in candidates:
        outcome = outcomes.get(str(trial.number))
        if isinstance(outcome, RungResult):
            results[trial] = outcome
    ranked_trials = sorted(results, key=lambda trial: results[trial].loss)
    if not ranked_trials:
        return []

    top_trial = ranked_trials[0]
    costs = {trial: trial.require_metric(cost_metric) for trial in ranked_trials}
    min_metric = results[top_trial].selection_metric - METRIC_TOLERANCE
    faster = [trial for trial in ranked_trials if MIN_SPEEDUP * costs[trial] <= costs[top_trial]]
    equivalent = [trial for trial in faster if results[trial].selection_metric >= min_metric]
    alternatives = sorted(equivalent, key=costs.__getitem__) or faster

    near_limit = [trial for trial in ranked_trials if trial in near_limit_trials]
    ordered_trials = [top_trial, *near_limit[:1], *alternatives[:1], *ranked_trials]
    promoted = list(dict.fromkeys(ordered_trials))[:n_trials]
    unpruned = [trial for trial in ranked_trials if trial.architecture.is_unpruned]
    if unpruned and unpruned[0] not in promoted:
        promoted.append(unpruned[0])
    return promoted
