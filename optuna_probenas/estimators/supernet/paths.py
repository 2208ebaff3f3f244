"""Sample the subnetworks that a supernet trains.

A path is an integer vector with the index of one choice for each parameter of the search space.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from optuna_probenas.data.input_shape import InputShapePolicy
from optuna_probenas.models.cnn.architecture import CNNArchitecture
from optuna_probenas.models.cnn.space import CNNSpace
from optuna_probenas.samplers.path_filter import WEAKNESS_THRESHOLD, PathFilter

# The final probability that path dropout drops all choices of a parameter: Bender et al.'s r. Their
# value of 0.05 would hardly ever train a small network.
DROP_ALL_PROBABILITY = 0.3
EVALUATED_PATH_COUNT = 10
SELECTED_PATH_COUNT = 5
FILTER_OVERSAMPLING_FACTOR = 20  # Paths that the filter sees for each one that is evaluated.
WEAK_PATH_BUFFER_SIZE = 1024


class PathSpace:
    """The paths of a CNN space.

    Args:
        space: The search space.
        input_shape_policy: Maps a path's resolution to its input shape.

    Attributes:
        choice_counts: Number of choices of each parameter.
        is_nested: Whether each parameter is numeric, so that a choice contains the smaller ones.
    """

    def __init__(self, space: CNNSpace, input_shape_policy: InputShapePolicy) -> None:
        self._space = space
        self._input_shape_policy = input_shape_policy
        param_choices = space.get_param_choices()
        self._param_names = list(param_choices)
        self.choice_counts = np.array([len(choices) for choices in param_choices.values()])
        self.is_nested = np.array(
            [type(choices[0]) in (int, float) for choices in param_choices.values()]
        )

    def create_architecture(self, path: np.ndarray) -> CNNArchitecture:
        """Create the architecture that `path` describes."""
        indices = dict(zip(self._param_names, path, strict=True))
        values = self._space.draw_values(lambda name, choices: choices[indices[name]])
        return self._space.architecture(values).with_shape_policy(self._input_shape_policy)

    def create_largest_architecture(self) -> CNNArchitecture:
        """Create the architecture with the last choice of every parameter."""
        return self.create_architecture(self.choice_counts - 1)

    def sample_uniformly(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Sample `count` paths uniformly, as an array of shape (count, parameters)."""
        return rng.integers(self.choice_counts, size=(count, len(self.choice_counts)))

    def sample_with_dropout(
        self, count: int, progress: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Sample `count` paths by Bender et al.'s path dropout.

        Each of a parameter's k choices is dropped with probability ``progress * r ** (1 / k)``. A
        nested parameter takes its largest remaining choice. If none remains, or if the parameter
        is not nested, a choice is drawn uniformly.

        Args:
            count: Number of paths.
            progress: Completed fraction of the training, from 0 to 1.
            rng: Source of randomness.
        """
        choice_counts = self.choice_counts[:, None]
        choice_indices = np.arange(choice_counts.max())
        drop_rates = progress * DROP_ALL_PROBABILITY ** (1 / choice_counts)
        draws = rng.random((count, len(choice_counts), len(choice_indices)))
        is_kept = (draws >= drop_rates) & (choice_indices < choice_counts)
        largest_kept = np.where(is_kept, choice_indices, -1).max(2)
        uniform_paths = self.sample_uniformly(count, rng)
        return np.where(self.is_nested & (largest_kept >= 0), largest_kept, uniform_paths)


class GreedyPathSampler(nn.Module):
    """GreedyNASv2's sampler: it trains the best paths, and fits a path filter to the others.

    It is a module so that the supernet's checkpoint includes its state.

    Attributes:
        filter: Predicts whether a path is weak.
        weak: Ring buffer of the paths that were evaluated and not selected.
        found: Number of paths that were ever written to `weak`.
    """

    def __init__(self, path_space: PathSpace, seed: int) -> None:
        super().__init__()
        self._path_space = path_space
        param_count = len(path_space.choice_counts)
        self.filter = PathFilter(path_space.choice_counts.tolist(), seed)
        self.weak = nn.Buffer(torch.zeros(WEAK_PATH_BUFFER_SIZE, param_count, dtype=torch.long))
        self.found = nn.Buffer(torch.tensor(0))

    def fit_filter(self) -> None:
        """Fit the path filter to the weak paths so far, if there are any."""
        if self.found > 0:
            self.filter.fit(self.weak[: int(self.found)].cpu().numpy())

    def sample_best_paths(
        self, compute_loss: Callable[[np.ndarray], float], rng: np.random.Generator
    ) -> np.ndarray:
        """Evaluate paths that pass the filter, return the best, and record the others as weak."""
        paths = self._path_space.sample_uniformly(
            EVALUATED_PATH_COUNT * FILTER_OVERSAMPLING_FACTOR, rng
        )
        if self.filter.rounds > 0:
            paths = self._sort_by_filter(paths)
        ranked_paths = np.array(sorted(paths[:EVALUATED_PATH_COUNT], key=compute_loss))
        for path in ranked_paths[SELECTED_PATH_COUNT:]:
            self.weak[int(self.found) % WEAK_PATH_BUFFER_SIZE] = torch.from_numpy(path)
            self.found.add_(1)
        return ranked_paths[:SELECTED_PATH_COUNT]

    def _sort_by_filter(self, paths: np.ndarray) -> np.ndarray:
        """Move weak paths to the end, and before them those with a cheaper equivalent choice."""
        space = self._path_space
        choice_costs = [
            np.arange(count) if is_nested else np.zeros(count)
            for count, is_nested in zip(space.choice_counts, space.is_nested, strict=True)
        ]
        is_merged = self.filter.find_merged_paths(paths, choice_costs)
        is_weak = self.filter.predict_weakness(paths) > WEAKNESS_THRESHOLD
        return paths[np.lexsort((is_merged, is_weak))]
