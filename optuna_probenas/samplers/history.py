"""The trials of a study as arrays, for fitting surrogate models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from optuna_probenas.samplers.grid import ParameterGrid
from optuna_probenas.samplers.pareto import count_dominators


@dataclass(frozen=True, kw_only=True)
class TrialHistory:
    """One row for each finished trial. What a trial did not measure is NaN.

    Attributes:
        points: The encoded parameters, of shape (trials, parameters).
        values: The objective values, all to be minimized, of shape (trials, objectives).
        violations: The constraint values, which are positive where a constraint is violated. The
            last column is positive for the trials that lack values for any other reason.
        pending_points: The encoded parameters of the trials that have not finished.
    """

    points: np.ndarray
    values: np.ndarray
    violations: np.ndarray
    pending_points: np.ndarray

    @classmethod
    def from_study(cls, study: optuna.Study, grid: ParameterGrid) -> TrialHistory:
        """Read the trials of `study` that have all parameters of `grid`."""
        names = grid.axes.keys()
        trials = [
            trial for trial in study.get_trials(deepcopy=False) if names <= trial.params.keys()
        ]
        finished_trials = [trial for trial in trials if trial.state.is_finished()]
        pending_trials = [trial for trial in trials if not trial.state.is_finished()]
        values = _get_values(finished_trials, study.directions)
        violations = _get_violations(finished_trials)
        has_failed = np.isnan(values).any(axis=1) & ~(violations > 0).any(axis=1)
        return cls(
            points=grid.encode([trial.params for trial in finished_trials]),
            values=values,
            violations=np.column_stack([violations, np.where(has_failed, 1.0, -1.0)]),
            pending_points=grid.encode([trial.params for trial in pending_trials]),
        )

    def select_rows(self, rows: np.ndarray | slice) -> TrialHistory:
        """Return the history of the finished trials at `rows`, with all pending trials."""
        return TrialHistory(
            points=self.points[rows],
            values=self.values[rows],
            violations=self.violations[rows],
            pending_points=self.pending_points,
        )

    def get_feasible_mask(self) -> np.ndarray:
        """Return whether each trial has values and satisfies all constraints."""
        return ~(self.violations > 0).any(axis=1) & ~np.isnan(self.values).any(axis=1)

    def compute_domination_counts(self) -> np.ndarray:
        """Count the trials that dominate each trial.

        Infeasible trials get larger counts than all feasible ones, in the order of their total
        violation.
        """
        is_feasible = self.get_feasible_mask()
        counts = len(is_feasible) + np.nansum(np.maximum(self.violations, 0), axis=1)
        counts[is_feasible] = count_dominators(self.values[is_feasible])
        return counts


def _get_values(trials: Sequence[FrozenTrial], directions: Sequence[StudyDirection]) -> np.ndarray:
    """Return the values to minimize, with NaN for missing and infinite ones."""
    signs = [-1 if direction == StudyDirection.MAXIMIZE else 1 for direction in directions]
    missing_values = [np.nan] * len(signs)
    values = np.array(
        [trial.values if trial.state == TrialState.COMPLETE else missing_values for trial in trials]
    )
    return np.where(np.isfinite(values), values * signs, np.nan)


def _get_violations(trials: Sequence[FrozenTrial]) -> np.ndarray:
    """Return one column per constraint, with infinite values clipped."""
    constraints = [trial.constraints for trial in trials]
    names = sorted({name for row in constraints for name in row})
    table = np.array([[row.get(name, np.nan) for name in names] for row in constraints], float)
    columns = []
    for column in table.T:
        finite_values = column[np.isfinite(column)]
        # A constraint that is only ever set to one violating value has no scale to learn.
        if len(finite_values) == 0 or 0 < finite_values.min() == finite_values.max():
            continue
        columns.append(np.clip(column, min(finite_values.min(), 0), max(finite_values.max(), 1)))
    return np.array(columns).reshape(-1, len(trials)).T
