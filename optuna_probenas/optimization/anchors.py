"""Anchor trials: configurations that a search space asks for, such as its unpruned base models.

A space lists each configuration at increasing costs. A bisection finds the most costly feasible
entry of each list.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from optuna.trial import FrozenTrial

from optuna_probenas.optimization.resolved import ResolvedSearch
from optuna_probenas.schemas.trial import AnchorPosition
from optuna_probenas.storage.trials import (
    get_anchor_position,
    get_trial_metric,
    is_infeasible,
)

# Latency is roughly proportional to MACs ** LATENCY_EXPONENT.
LATENCY_EXPONENT = 0.85
# An anchor is skipped if its predicted latency is this multiple of the limit. A prediction from
# other networks is rarely further off.
MAX_LATENCY_RATIO = 2.0


@dataclass(frozen=True, kw_only=True, order=True)
class _Proposal:
    """The next anchor of one list. The smallest proposal is enqueued first."""

    # The predicted latency relative to the limit. All feasible predictions count as 1.
    latency_ratio: float
    tried_count: int
    anchor: AnchorPosition


@dataclass(frozen=True, kw_only=True)
class AnchorQueue:
    """Proposes the anchors of a search space, one at a time.

    Attributes:
        params_lists: Lists of trial parameters, each sorted by increasing cost.
        macs_lists: The MACs of each entry, or 0 if it has no cost formula.
        latency_limit_ms: The limit on the median latency, or infinity.
    """

    params_lists: Sequence[Sequence[Mapping[str, Any]]]
    macs_lists: Sequence[Sequence[int]]
    latency_limit_ms: float

    @classmethod
    def from_search(cls, resolved: ResolvedSearch) -> AnchorQueue:
        """Create the queue for the space and the limits of a search."""
        params_lists = resolved.space.get_anchor_params()
        macs_lists = [
            [resolved.estimate_macs(resolved.create_architecture(params)) for params in entries]
            for entries in params_lists
        ]
        return cls(
            params_lists=params_lists,
            macs_lists=macs_lists,
            latency_limit_ms=resolved.latency_limit_ms,
        )

    def get_params(self, anchor: AnchorPosition) -> Mapping[str, Any]:
        """Return the trial parameters of `anchor`."""
        return self.params_lists[anchor.list_index][anchor.position]

    def propose(self, trials: Sequence[FrozenTrial]) -> AnchorPosition | None:
        """Return the most promising anchor after `trials`, or None if none is left."""
        if not self.params_lists:
            return None
        anchor_trials = []
        for trial in trials:
            if (anchor := get_anchor_position(trial)) is not None:
                anchor_trials.append((anchor, trial))

        default_coefficient = _fit_latency_coefficient(trials)
        proposals = []
        for list_index in range(len(self.params_lists)):
            tried = {
                anchor.position: trial
                for anchor, trial in anchor_trials
                if anchor.list_index == list_index
            }
            if proposal := self._propose_from_list(list_index, tried, default_coefficient):
                proposals.append(proposal)
        return min(proposals).anchor if proposals else None

    def _propose_from_list(
        self, list_index: int, tried: Mapping[int, FrozenTrial], default_coefficient: float
    ) -> _Proposal | None:
        """Return the next step of one list's bisection, given its trials by position."""
        coefficient = _fit_latency_coefficient(tried.values()) or default_coefficient
        latency_ratios = [
            coefficient * macs**LATENCY_EXPONENT / self.latency_limit_ms
            for macs in self.macs_lists[list_index]
        ]
        position = _select_next_position(tried, latency_ratios)
        if position is None or latency_ratios[position] >= MAX_LATENCY_RATIO:
            return None
        return _Proposal(
            latency_ratio=max(1.0, latency_ratios[position]),
            tried_count=len(tried),
            anchor=AnchorPosition(list_index, position),
        )


def _fit_latency_coefficient(trials: Iterable[FrozenTrial]) -> float:
    """Return the median of latency / MACs ** `LATENCY_EXPONENT`, or 0 without any latency."""
    coefficients = []
    for trial in trials:
        latency_ms = get_trial_metric(trial, "latency_ms")
        if latency_ms is not None:
            macs = get_trial_metric(trial, "macs") or 1
            coefficients.append(latency_ms / macs**LATENCY_EXPONENT)
    return median(coefficients) if coefficients else 0.0


def _select_next_position(
    tried: Mapping[int, FrozenTrial], latency_ratios: Sequence[float]
) -> int | None:
    """Bisect for the last feasible position, starting below those predicted to be too slow.

    Args:
        tried: The trials of one list, by position.
        latency_ratios: The predicted latency of each position, relative to the limit.

    Returns:
        The position to try, or None if a trial is still running or the bisection has ended.
    """
    if not all(trial.state.is_finished() for trial in tried.values()):
        return None
    infeasible_positions = [position for position, trial in tried.items() if is_infeasible(trial)]
    high = min(infeasible_positions, default=len(latency_ratios))
    low = max((position + 1 for position in tried if position < high), default=0)
    if low >= high:
        return None
    last_predicted_feasible = sum(1 for ratio in latency_ratios if ratio <= 1) - 1
    return max(low, min(last_predicted_feasible, (low + high - 1) // 2))
