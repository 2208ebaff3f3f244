"""Metrics of how well scores rank networks whose accuracy is known."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import kendalltau

from benchmarks.accuracy_table import AccuracyTable, Row
from benchmarks.bootstrap import compute_interval, format_statistic

# Two networks have an equal cost if the larger MAC count is at most this multiple of the smaller.
EQUAL_COST_RATIO = 1.15
# The quantiles of the MACs that serve as limits for the regret.
LIMIT_QUANTILES = np.linspace(0.2, 1, 9)


@dataclass(frozen=True, kw_only=True)
class GroundTruth:
    """The trained accuracy and the MACs of some networks.

    In every method, `scores` has one value per network, and higher is better.
    """

    accuracy: np.ndarray
    macs: np.ndarray

    @classmethod
    def from_rows(cls, table: AccuracyTable, rows: Sequence[Row]) -> GroundTruth:
        """Create the ground truth of some rows of `table`."""
        return cls(
            accuracy=np.array([float(row[table.accuracy_column]) for row in rows]),
            macs=np.array([table.get_macs(row) for row in rows]),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[GroundTruth]) -> GroundTruth:
        """Pool the networks of `parts`, in order."""
        return cls(
            accuracy=np.concatenate([part.accuracy for part in parts]),
            macs=np.concatenate([part.macs for part in parts]),
        )

    def compute_tau(self, scores: ArrayLike, indices: np.ndarray | None = None) -> float:
        """Compute Kendall's tau with the accuracy, over the networks `indices` or else all."""
        selection = slice(None) if indices is None else indices
        return float(kendalltau(np.asarray(scores)[selection], self.accuracy[selection]).statistic)

    def compute_tau_margin(self, scores: ArrayLike) -> float:
        """Compute half the width of tau's 95% bootstrap confidence interval."""
        statistic = functools.partial(self.compute_tau, scores)
        low, high = compute_interval(statistic, len(self.accuracy))
        return (high - low) / 2

    def format_tau(self, scores: ArrayLike) -> str:
        """Format tau and its 95% bootstrap confidence interval."""
        return format_statistic(functools.partial(self.compute_tau, scores), len(self.accuracy))

    def compute_top_half_tau(self, scores: ArrayLike) -> float:
        """Compute tau over the more accurate half of the networks."""
        return self.compute_tau(scores, np.flatnonzero(self.accuracy >= np.median(self.accuracy)))

    def compute_equal_cost_tau(self, scores: ArrayLike) -> float:
        """Compute the fraction of concordant minus discordant pairs among those of equal cost."""
        mac_ratios = self.macs[:, None] / self.macs
        has_equal_cost = np.maximum(mac_ratios, 1 / mac_ratios) <= EQUAL_COST_RATIO
        np.fill_diagonal(has_equal_cost, False)
        concordance = _compare_pairwise(scores) * _compare_pairwise(self.accuracy)
        return float(concordance[has_equal_cost].mean())

    def compute_regret(self, scores: ArrayLike) -> float:
        """Compute the accuracy lost by selecting the top score under a MAC limit.

        Returns:
            The mean over `LIMIT_QUANTILES`. Networks with tied top scores are averaged.
        """
        score_array = np.asarray(scores)
        regrets = []
        for limit in np.quantile(self.macs, LIMIT_QUANTILES):
            is_feasible = self.macs <= limit
            is_selected = is_feasible & (score_array == score_array[is_feasible].max())
            regrets.append(self.accuracy[is_feasible].max() - self.accuracy[is_selected].mean())
        return float(np.mean(regrets))


def _compare_pairwise(values: ArrayLike) -> np.ndarray:
    """Return the sign of ``values[i] - values[j]`` for all pairs. Equal infinities give 0."""
    array = np.asarray(values)
    return (array[:, None] > array).astype(int) - (array[:, None] < array).astype(int)
