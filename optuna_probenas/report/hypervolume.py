"""The hypervolume indicator of a study after each trial."""

import moocore
import numpy as np
from numpy.typing import NDArray

from optuna_probenas.hardware.constraints import get_direction
from optuna_probenas.storage.results import StudyResults

# Normalized objectives lie in [0, 1]. A reference beyond 1 lets the ends of the front contribute.
REFERENCE_POINT = 1.1


def compute_hypervolume_history(results: StudyResults) -> dict[int, float]:
    """Compute the hypervolume after each feasible trial, as a fraction of the final one.

    Costs are on a logarithmic scale, and each objective is normalized to its observed range.

    Returns:
        The fractions by trial number, in the order of the trials.
    """
    trials = sorted(results.feasible, key=lambda trial: trial.number)
    columns = [
        _normalize_objective(
            name, np.array([trial.require_metric(name) for trial in trials], float)
        )
        for name in results.record.objectives
    ]
    front = np.empty((0, len(columns)))
    volume = 0.0
    volumes = {}
    for trial, point in zip(trials, np.column_stack(columns), strict=True):
        is_dominated = (front <= point).all(axis=1).any()
        if not is_dominated:
            front = moocore.filter_dominated(np.vstack([front, point]))
            volume = moocore.hypervolume(front, ref=REFERENCE_POINT)
        volumes[trial.number] = volume
    return {number: partial_volume / volume for number, partial_volume in volumes.items()}


def _normalize_objective(name: str, values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Map the values of an objective to [0, 1], where 0 is best."""
    # The factor keeps latencies far below 1 ms on the logarithmic part of log1p.
    losses = -values if get_direction(name) == "maximize" else np.log1p(1e3 * values)
    return (losses - losses.min()) / max(np.ptp(losses), 1e-12)
