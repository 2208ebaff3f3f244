"""The acquisition function of `filter="path"`. A trial is weak if many others dominate it."""

import math
import threading

import numpy as np

from optuna_probenas.samplers.acquisition import AcquisitionFunction
from optuna_probenas.samplers.grid import ParameterGrid
from optuna_probenas.samplers.history import TrialHistory
from optuna_probenas.samplers.path_filter import WEAKNESS_THRESHOLD, PathFilter

# The filter trains at fixed trial counts, so that a resumed search rebuilds the same filter.
FIRST_ROUND_TRIAL_COUNT = 8
ROUND_GROWTH_FACTOR = 1.4
# A parameter with more levels is divided into this many bins.
MAX_CHOICE_COUNT = 16

# Constructing a filter seeds PyTorch's global generator, which all threads share.
_TRAINING_LOCK = threading.Lock()


class PathFilterSurrogate:
    """Trains a `PathFilter` incrementally as a study grows.

    Args:
        grid: The encoding of the search space.
        seed: The seed of the filter.
    """

    def __init__(self, grid: ParameterGrid, seed: int) -> None:
        self._level_counts = grid.sizes
        self._choice_counts = np.minimum(grid.sizes, MAX_CHOICE_COUNT)
        with _TRAINING_LOCK:
            self._filter = PathFilter(self._choice_counts.tolist(), seed)
        self._next_round_trial_count = FIRST_ROUND_TRIAL_COUNT

    def fit(self, history: TrialHistory) -> None:
        """Run the training rounds that are due."""
        while self._next_round_trial_count <= len(history.points):
            round_history = history.select_rows(slice(self._next_round_trial_count))
            domination_counts = round_history.compute_domination_counts()
            # With a threshold of at least 1, no trial on the Pareto front is weak.
            is_weak = domination_counts >= max(1, np.median(domination_counts))
            if is_weak.any():
                with _TRAINING_LOCK:
                    self._filter.fit(self._to_paths(round_history.points[is_weak]))
            self._next_round_trial_count = math.ceil(
                ROUND_GROWTH_FACTOR * self._next_round_trial_count
            )

    def create_acquisition_function(self, history: TrialHistory) -> AcquisitionFunction:
        """Return a function that prefers points that are not weak, and then those not merged."""
        front_paths = self._to_paths(history.points[history.compute_domination_counts() == 0])
        # The paper keeps the choice with fewer FLOPs, which are unknown here. Of two similar
        # choices, keep the one that the Pareto front uses.
        costs = [
            np.where(np.isin(np.arange(count), front_choices), 0.0, 1.0)
            for count, front_choices in zip(self._choice_counts, front_paths.T, strict=True)
        ]

        def compute_acquisition(points: np.ndarray) -> np.ndarray:
            paths = self._to_paths(points)
            is_merged = self._filter.find_merged_paths(paths, costs)
            is_strong = self._filter.predict_weakness(paths) <= WEAKNESS_THRESHOLD
            return np.where(is_strong, 2.0, 0.0) + np.where(is_merged, 0.0, 1.0)

        return compute_acquisition

    def _to_paths(self, points: np.ndarray) -> np.ndarray:
        """Map levels to choices. An inactive parameter gets its first choice."""
        return points.clip(0) * self._choice_counts // self._level_counts
