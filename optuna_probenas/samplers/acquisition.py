"""The default acquisition function: constrained expected hypervolume improvement (EHVI)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtri

from optuna_probenas.samplers.gaussian_process import GaussianProcess
from optuna_probenas.samplers.grid import ParameterGrid
from optuna_probenas.samplers.history import TrialHistory
from optuna_probenas.samplers.hypervolume import ExpectedHypervolumeImprovement
from optuna_probenas.samplers.pareto import count_dominators

# Maps points of shape (candidates, parameters) to one value each. Higher is better.
type AcquisitionFunction = Callable[[np.ndarray], np.ndarray]

# A fit takes cubic time, so a longer history is subsampled: its best trials, and random others.
MAX_TRAINING_TRIAL_COUNT = 256
BEST_TRAINING_TRIAL_COUNT = 160
POSTERIOR_QUANTILE_COUNT = 12
# Scales the posterior's standard deviation. Poor networks have the widest posteriors, so the full
# deviation would favor them.
EXPLORATION_FACTOR = 0.6
# acquisition = EHVI * P(feasible) ** FEASIBILITY_EXPONENT, computed in log space.
FEASIBILITY_EXPONENT = 5.0
# Added to each EHVI, relative to the largest, so that feasibility ranks the candidates without any.
MIN_RELATIVE_IMPROVEMENT = 1e-4

# The probability that a positive objective gets a plain logarithmic scale.
LOG_SCALE_PROBABILITY = 0.7
# The probability that any other gets a concave scale, and not a nearly linear one.
CONCAVE_SCALE_PROBABILITY = 0.25
# The distance of a scale's offset below the best value, relative to the range of the values.
CONCAVE_SCALE_MARGIN = 0.1
LINEAR_SCALE_MARGIN = 100

# The distance of the global reference point beyond the worst values, relative to their range.
REFERENCE_MARGIN = 0.1
LOCAL_REFERENCE_PROBABILITY = 0.8
# The fraction of the front that lies between a local reference point and its trial.
LOCAL_NEIGHBOR_FRACTION = 0.05
# That trial's relative rank is uniform ** exponent, which favors the ends of the front.
RANK_EXPONENT = 2.5


class ConstrainedHypervolumeAcquisition:
    """The logarithm of EHVI, weighted by the probability of satisfying the constraints.

    The user states no trade-off between the objectives. So each instance draws its own scale for
    each objective, and its own region of the Pareto front to improve.

    Args:
        grid: The encoding of the search space.
        history: The trials to fit the surrogate models to.
        rng: The source of all random choices.
        leaning: As for `FilteredSampler`.
    """

    def __init__(
        self,
        grid: ParameterGrid,
        history: TrialHistory,
        *,
        rng: np.random.Generator,
        leaning: int | None = None,
    ) -> None:
        self._grid = grid
        history = _select_training_trials(history, rng)
        features = grid.compute_features(history.points)
        self._constraint_models = [
            GaussianProcess(grid, features, violations, threshold=0)
            for violations in history.violations.T
            if (violations > 0).any()
        ]
        self._improvement: ExpectedHypervolumeImprovement | None = None
        feasible_values = history.values[history.get_feasible_mask()]
        if not feasible_values.size:
            return

        self._objective_models = [
            GaussianProcess(grid, features, values) for values in history.values.T
        ]
        self._scales = [_sample_scale(values, rng) for values in feasible_values.T]
        quantile_indices = np.arange(POSTERIOR_QUANTILE_COUNT) + rng.uniform(0.1, 0.9)
        self._z_scores = EXPLORATION_FACTOR * ndtri(quantile_indices / POSTERIOR_QUANTILE_COUNT)
        scaled_values = np.column_stack(self._scale_objectives(list(feasible_values.T)))
        reference_point = _sample_reference_point(scaled_values, rng, leaning)
        if len(history.pending_points):
            # Kriging believer: pending trials count as finished, with their predicted medians.
            pending_features = grid.compute_features(history.pending_points)
            medians = self._predict_objectives(pending_features, np.zeros(1))
            scaled_values = np.vstack([scaled_values, np.hstack(medians)])
        front = scaled_values[count_dominators(scaled_values) == 0]
        self._improvement = ExpectedHypervolumeImprovement(front, reference_point)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Return the value of each point. EHVI is omitted until a trial is feasible."""
        features = self._grid.compute_features(points)
        acquisition = np.zeros(len(points))
        for model in self._constraint_models:
            log_probabilities = log_ndtr(model.predict(features).compute_z_scores(0))
            acquisition += FEASIBILITY_EXPONENT * log_probabilities
        if self._improvement is not None:
            improvements = self._improvement(self._predict_objectives(features, self._z_scores))
            min_improvement = MIN_RELATIVE_IMPROVEMENT * improvements.max()
            acquisition += np.log(np.maximum(improvements, 0) + min_improvement + 1e-300)
        return acquisition

    def _predict_objectives(self, features: np.ndarray, z_scores: np.ndarray) -> list[np.ndarray]:
        """Return the scaled quantiles of each objective, of shape (candidates, z_scores)."""
        quantiles = [
            model.predict(features).compute_quantiles(z_scores) for model in self._objective_models
        ]
        return self._scale_objectives(quantiles)

    def _scale_objectives(self, objectives: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [scale.apply(values) for scale, values in zip(self._scales, objectives, strict=True)]


@dataclass(frozen=True, kw_only=True)
class _LogScale:
    """The scale log(value - offset) of one objective. A distant offset makes it nearly linear."""

    offset: float
    best_value: float

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Scale `values`, clipped halfway between the best value and the offset."""
        return np.log(np.maximum(values - self.offset, (self.best_value - self.offset) / 2))


def _sample_scale(values: np.ndarray, rng: np.random.Generator) -> _LogScale:
    """Draw a logarithmic, concave or nearly linear scale for an objective with these values."""
    best_value = values.min()
    if best_value > 0 and rng.random() < LOG_SCALE_PROBABILITY:
        return _LogScale(offset=0.0, best_value=best_value)
    is_concave = rng.random() < CONCAVE_SCALE_PROBABILITY
    margin = CONCAVE_SCALE_MARGIN if is_concave else LINEAR_SCALE_MARGIN
    value_range = np.ptp(values) or 1.0
    return _LogScale(offset=best_value - value_range * margin, best_value=best_value)


def _sample_reference_point(
    values: np.ndarray, rng: np.random.Generator, leaning: int | None
) -> np.ndarray:
    """Draw a reference point, which usually lies just beyond one trial of the front.

    A fixed, distant reference point would favor the steepest part of the front.
    """
    ranges = np.ptp(values, axis=0)
    reference_point = values.max(axis=0) + REFERENCE_MARGIN * np.where(ranges > 0, ranges, 1)
    if rng.random() >= LOCAL_REFERENCE_PROBABILITY:
        return reference_point
    front = np.unique(values[count_dominators(values) == 0], axis=0)
    objective_index = rng.integers(len(reference_point)) if leaning is None else leaning
    order = np.argsort(front[:, objective_index])
    center = front[order[int(len(front) * rng.random() ** RANK_EXPONENT)]]
    neighbor_count = int(LOCAL_NEIGHBOR_FRACTION * len(front))
    for axis, column in enumerate(front.T):
        worse_values = np.sort(column[column > center[axis]])[neighbor_count:]
        reference_point[axis] = worse_values.min(initial=reference_point[axis])
    return reference_point


def _select_training_trials(history: TrialHistory, rng: np.random.Generator) -> TrialHistory:
    """Keep the latest trial of each point, and at most `MAX_TRAINING_TRIAL_COUNT` trials.

    Repeated trials have equal values, which the model would take as evidence of zero noise.
    """
    _, reversed_indices = np.unique(history.points[::-1], axis=0, return_index=True)
    history = history.select_rows(len(history.points) - 1 - reversed_indices)
    trial_count = len(history.points)
    if trial_count <= MAX_TRAINING_TRIAL_COUNT:
        return history
    order = np.argsort(history.compute_domination_counts() + rng.random(trial_count))
    rng.shuffle(order[BEST_TRAINING_TRIAL_COUNT:])
    return history.select_rows(order[:MAX_TRAINING_TRIAL_COUNT])
