"""The order of the seed trials: accurate by the prior, diverse, and spread over the costs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# A seed aims at this fraction of a limit, which leaves room for the error of the cost model.
MAX_LIMIT_FRACTION = 0.97
# The cost that successive seeds aim at, relative to that of the best feasible candidate. Most are
# for the recommended model, and the others for the rest of the Pareto front.
COST_FRACTIONS = (1, 1, 0.4, 1, 0.17, 1, 0.65, 1, 0.26, 1)
# Without a limit, the best candidate is too slow to train, and the seeds start well below it.
UNLIMITED_COST_FRACTIONS = (0.25, 0.06, 1, 0.12, 0.03, 0.5)
# A prediction is lowered for each tried seed of a similar cost: by the first penalty if it has the
# same base model, also by the second if it has the same resolution too, and so on.
SIMILARITY_PENALTIES = {"donor": 0.015, "resolution": 0.04, "depth": 0.08, "gates": 0.3}
SIMILAR_COST_RATIO = 1.3
# Candidates that are predicted to be this much worse than the best at a cost are never proposed.
MAX_PREDICTION_GAP = 0.7


@dataclass(frozen=True, kw_only=True, eq=False)
class SeedCandidates:
    """The networks that seeds are selected from.

    Attributes:
        predictions: The prediction of the `Prior` for each one.
        keys: For each one, an ID of its value of each parameter in `SIMILARITY_PENALTIES`.
    """

    predictions: np.ndarray
    keys: np.ndarray


def select_seed(
    candidates: SeedCandidates,
    *,
    costs: np.ndarray,
    limit_fractions: np.ndarray | None,
    tried_indices: Sequence[int],
    infeasible_indices: Sequence[int],
) -> int | None:
    """Return the index of the next candidate to evaluate, or None if none is promising.

    Args:
        candidates: The candidates.
        costs: The predicted cost of each, in the metric that the Pareto front spans.
        limit_fractions: The largest fraction of any limit that each is predicted to use, or None
            if there are no limits.
        tried_indices: The candidates that were proposed before.
        infeasible_indices: Those of them that violated a limit.
    """
    is_feasible = np.ones(len(costs), bool)
    cost_fractions: Sequence[float] = UNLIMITED_COST_FRACTIONS
    if limit_fractions is not None:
        # If nothing seems feasible, the nearest candidates correct the cost model.
        is_feasible = limit_fractions <= max(MAX_LIMIT_FRACTION, limit_fractions.min())
        cost_fractions = COST_FRACTIONS
    best_index = np.where(is_feasible, candidates.predictions, -np.inf).argmax()
    scored_indices = [index for index in tried_indices if index not in infeasible_indices]
    for offset in range(len(cost_fractions)):
        fraction = cost_fractions[(len(scored_indices) + offset) % len(cost_fractions)]
        is_eligible = is_feasible
        if fraction < 1:
            is_eligible = is_feasible & (costs <= fraction * costs[best_index])
        if not is_eligible.any():
            continue
        min_prediction = candidates.predictions[is_eligible].max() - MAX_PREDICTION_GAP
        indices = np.flatnonzero(is_eligible & (candidates.predictions >= min_prediction))
        indices = np.setdiff1d(indices, tried_indices)
        values = candidates.predictions[indices]
        values -= _compute_penalties(candidates, costs, indices, scored_indices)
        if len(indices) and values.max() >= min_prediction:
            return int(indices[values.argmax()])
    return None


def _compute_penalties(
    candidates: SeedCandidates, costs: np.ndarray, indices: np.ndarray, scored: Sequence[int]
) -> np.ndarray:
    """Return the penalty of the candidates at `indices` for resembling the `scored` ones."""
    penalties = np.zeros(len(indices))
    keys = candidates.keys[indices]
    log_costs = np.log(costs[indices])
    for index in scored:
        is_similar = np.abs(log_costs - np.log(costs[index])) < np.log(SIMILAR_COST_RATIO)
        shares_keys = np.logical_and.accumulate(keys[is_similar] == candidates.keys[index], axis=1)
        penalties[is_similar] += shares_keys @ list(SIMILARITY_PENALTIES.values())
    return penalties
