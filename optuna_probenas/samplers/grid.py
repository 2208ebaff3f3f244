"""An integer encoding of any Optuna search space, for processing thousands of candidates at once.

Each parameter is discretized into levels, and a point is a row with one level per parameter.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from scipy.linalg import block_diag

from optuna_probenas.models.param_names import FAMILY_PARAM, get_family_prefix

MAX_LEVEL_COUNT = 4096
# The level of a parameter that belongs to another model family than the point's.
INACTIVE_LEVEL = -1
# A numeric parameter with so few levels may be categorical in effect. Its features are therefore
# partly one-hot, with this fraction of their squared norm.
MAX_ONE_HOT_LEVEL_COUNT = 16
ONE_HOT_FRACTION = 0.4
# The Fourier features of an ordered parameter, whose rank is scaled to [0, 1].
FOURIER_FREQUENCIES = np.pi * np.array([0.5, 1.5, 3.5])
FOURIER_WEIGHTS = np.array([0.65, 0.25, 0.1])

CROSSOVER_PROBABILITY = 1 / 3
# The expected number of mutations of an offspring, besides the one that it always has.
EXTRA_MUTATION_COUNT = 0.5
# Replaces the uniform priority of an inactive parameter, so that it is rarely the one to mutate.
INACTIVE_MUTATION_PRIORITY = 0.9
# The range of log10 of a Gaussian mutation's standard deviation, relative to the level count.
MUTATION_LOG_STD_RANGE = (-2.5, -0.5)

type Params = Mapping[str, Any]


class ParameterAxis:
    """The levels of one parameter.

    Attributes:
        size: The number of levels.
        is_ordered: Whether the values are numbers.
        features: One unit vector per level, and a last one for `INACTIVE_LEVEL`. The dot product
            of two rows is the similarity of their levels.
    """

    def __init__(self, distribution: BaseDistribution) -> None:
        self._distribution = distribution
        if isinstance(distribution, CategoricalDistribution):
            choices = distribution.choices
            self._internal_values = np.arange(len(choices))
            self.is_ordered = all(type(choice) in (int, float) for choice in choices)
            ranks = self._internal_values
            if self.is_ordered:
                ranks = np.argsort(np.argsort(np.array(choices)))
        else:
            assert isinstance(distribution, FloatDistribution | IntDistribution)
            self._internal_values = _discretize(distribution)
            self.is_ordered = True
            ranks = np.arange(len(self._internal_values))
        self.size = len(ranks)
        self.features = block_diag(self._compute_level_features(ranks), 1)

    def encode(self, values: Sequence[Any]) -> np.ndarray:
        """Return the nearest level of each of `values`."""
        internal_values = [self._distribution.to_internal_repr(value) for value in values]
        midpoints = (self._internal_values[1:] + self._internal_values[:-1]) / 2
        return np.searchsorted(midpoints, internal_values)

    def decode(self, level: int) -> Any:
        """Return the parameter value of `level`."""
        return self._distribution.to_external_repr(float(self._internal_values[level]))

    def _compute_level_features(self, ranks: np.ndarray) -> np.ndarray:
        """Return one-hot features, Fourier features of `ranks`, or a mixture of both."""
        if not self.is_ordered:
            return np.eye(self.size)
        angles = np.outer(ranks / max(1, self.size - 1), FOURIER_FREQUENCIES)
        amplitudes = np.sqrt(np.tile(FOURIER_WEIGHTS, 2))
        fourier_features = np.hstack([np.cos(angles), np.sin(angles)]) * amplitudes
        if self.size > MAX_ONE_HOT_LEVEL_COUNT:
            return fourier_features
        one_hot_features = np.sqrt(ONE_HOT_FRACTION) * np.eye(self.size)
        return np.hstack([one_hot_features, np.sqrt(1 - ONE_HOT_FRACTION) * fourier_features])


class ParameterGrid:
    """Encodes, samples and mutates the points of a search space.

    With a categorical parameter named `family`, as in `AllSpace`, the parameters that begin with
    the name of another family than the point's are inactive.

    Attributes:
        distributions: The search space.
        axes: The axis of each parameter, in the order of a point's columns.
        sizes: The number of levels of each parameter.
        feature_axis_indices: For each column of `compute_features`, the index of its parameter.
    """

    def __init__(self, distributions: Mapping[str, BaseDistribution]) -> None:
        self.distributions = dict(distributions)
        self.axes = {name: ParameterAxis(value) for name, value in distributions.items()}
        self.sizes = np.array([axis.size for axis in self.axes.values()])
        feature_counts = [axis.features.shape[1] for axis in self.axes.values()]
        self.feature_axis_indices = np.repeat(np.arange(len(self.axes)), feature_counts)
        family_distribution = distributions.get(FAMILY_PARAM)
        prefixes = []
        if isinstance(family_distribution, CategoricalDistribution):
            prefixes = [get_family_prefix(family) for family in family_distribution.choices]
        # Of shape (families, parameters).
        self._belongs_to_family = np.array(
            [[name.startswith(prefix) for name in self.axes] for prefix in prefixes]
        )

    def encode(self, params_list: Sequence[Params]) -> np.ndarray:
        """Return the nearest point for each mapping of parameter names to values."""
        columns = [
            axis.encode([params[name] for params in params_list])
            for name, axis in self.axes.items()
        ]
        return self._mask_inactive(np.stack(columns, axis=1))

    def decode(self, point: np.ndarray) -> dict[str, Any]:
        """Return the parameter values of `point`. An inactive parameter gets its last level."""
        levels = zip(self.axes.items(), point, strict=True)
        return {name: axis.decode(level) for (name, axis), level in levels}

    def compute_features(self, points: np.ndarray) -> np.ndarray:
        """Return the concatenated features of each point's levels, of shape (points, features)."""
        columns = zip(self.axes.values(), points.T, strict=True)
        return np.hstack([axis.features[levels] for axis, levels in columns])

    def sample_uniform(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw `count` points with uniformly distributed levels."""
        return self._mask_inactive(rng.integers(self.sizes, size=(count, len(self.sizes))))

    def sample_offspring(
        self, parents: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw `count` points by uniform crossover of `parents` and mutation of a few levels."""
        first_parents = rng.choice(parents, count)
        second_parents = rng.choice(parents, count)
        shape = first_parents.shape
        is_from_second = rng.random(shape) < 0.5
        is_from_second &= rng.random((count, 1)) < CROSSOVER_PROBABILITY
        points = np.where(is_from_second, second_parents, first_parents)

        priorities = rng.random(shape)
        priorities[first_parents == INACTIVE_LEVEL] = INACTIVE_MUTATION_PRIORITY
        is_mutated = priorities == priorities.min(axis=1, keepdims=True)
        is_mutated |= priorities > 1 - EXTRA_MUTATION_COUNT / len(self.sizes)
        if self._belongs_to_family.size:
            # A change of family activates parameters, which then need a level.
            random_levels = rng.integers(self.sizes, size=shape)
            points = np.where(points == INACTIVE_LEVEL, random_levels, points)
        return self._mask_inactive(np.where(is_mutated, self._mutate(points, rng), points))

    def _mutate(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Mutate all levels: by a Gaussian step on a fine axis, or else to any other level."""
        stds = self.sizes * 10 ** rng.uniform(*MUTATION_LOG_STD_RANGE, points.shape)
        nearby_levels = np.clip(rng.normal(points, stds).round().astype(int), 0, self.sizes - 1)
        offsets = rng.integers(1, np.maximum(2, self.sizes), points.shape)
        other_levels = (points + offsets) % self.sizes
        is_fine = [
            axis.is_ordered and axis.size > MAX_ONE_HOT_LEVEL_COUNT for axis in self.axes.values()
        ]
        return np.where(is_fine, nearby_levels, other_levels)

    def _mask_inactive(self, points: np.ndarray) -> np.ndarray:
        """Set the parameters of other families to `INACTIVE_LEVEL`, in place."""
        if self._belongs_to_family.size:
            families = points[:, list(self.axes).index(FAMILY_PARAM)]
            is_family_specific = self._belongs_to_family.any(axis=0)
            points[is_family_specific & ~self._belongs_to_family[families]] = INACTIVE_LEVEL
        return points


def select_unseen(points: np.ndarray, seen_points: np.ndarray) -> np.ndarray:
    """Return the distinct rows of `points` that are not in `seen_points`, in their order."""
    rows = np.ascontiguousarray(np.concatenate([seen_points, points]))
    row_keys = rows.view((np.void, rows.itemsize * rows.shape[1]))[:, 0]
    _, first_indices = np.unique(row_keys, return_index=True)
    first_indices = np.sort(first_indices)
    return rows[first_indices[first_indices >= len(seen_points)]]


def _discretize(distribution: FloatDistribution | IntDistribution) -> np.ndarray:
    """Return at most `MAX_LEVEL_COUNT` valid values of `distribution`, in ascending order."""
    low = distribution.low
    high = distribution.high
    step = distribution.step
    if distribution.log:
        values = np.geomspace(low, high, MAX_LEVEL_COUNT)
    elif step is None:
        values = np.linspace(low, high, MAX_LEVEL_COUNT)
    else:
        values = np.linspace(low, high, min(MAX_LEVEL_COUNT, round((high - low) / step) + 1))
    if step is not None:
        values = low + step * np.round((values - low) / step)
    return np.unique(np.clip(values, low, high))
