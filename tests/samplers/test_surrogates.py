import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from optuna_probenas.samplers.grid import ParameterGrid
from optuna_probenas.samplers.hypervolume import ExpectedHypervolumeImprovement
from optuna_probenas.samplers.path_filter import WEAKNESS_THRESHOLD, PathFilter

DISTRIBUTIONS = [
    FloatDistribution(0.1, 0.7, step=0.2),
    FloatDistribution(-1, 1),
    FloatDistribution(1e-8, 3, log=True),
    IntDistribution(-4, 10**9 - 4, step=8),
    IntDistribution(1, 300, log=True),
    CategoricalDistribution([96, 16, 0.5]),
]


@given(st.sampled_from(DISTRIBUTIONS), st.integers(0, 99))
def test_grid_decodes_points_to_valid_values_and_encodes_them_back(distribution, seed):
    grid = ParameterGrid({"x": distribution})
    rng = np.random.default_rng(seed)
    offspring = grid.sample_offspring(grid.sample_uniform(3, rng), 9, rng)
    points = np.concatenate([[[0], grid.sizes - 1], offspring])
    params_list = [grid.decode(point) for point in points]
    for params in params_list:
        optuna.trial.create_trial(value=0, params=params, distributions=grid.distributions)
    assert (grid.encode(params_list) == points).all()


@given(st.integers(1, 4), st.integers(0, 99))
def test_expected_improvement_of_one_sample_equals_added_hypervolume(objective_count, seed):
    *front, candidate = np.random.default_rng(seed).integers(6, size=(5, objective_count))
    cells = np.array(list(np.ndindex((5,) * objective_count)))
    is_added = (cells >= candidate).all(1) & ~(cells[:, None] >= front).all(2).any(1)
    improvement = ExpectedHypervolumeImprovement(np.array(front), np.full(objective_count, 5))
    assert improvement(candidate[:, None, None]) == pytest.approx([is_added.sum()])


def test_path_filter_learns_weak_paths_merges_similar_choices_and_converges():
    sizes = [4, 3, 3]
    paths = np.random.default_rng(0).integers(sizes, size=(400, 3))
    is_weak = paths[:, 0] < 3
    path_filter = PathFilter(sizes, 0)
    for _ in range(6):
        path_filter.fit(paths[is_weak])
    assert ((path_filter.predict_weakness(paths) > WEAKNESS_THRESHOLD) == is_weak).mean() > 0.9
    assert path_filter.settled
    assert path_filter.rounds < 6
    is_merged = path_filter.find_merged_paths(paths, [np.arange(4), np.zeros(3), np.zeros(3)])
    assert is_merged.any()
    assert set(paths[is_merged, 0]) <= {1, 2}


def test_path_filter_does_not_converge_if_all_paths_are_weak():
    path_filter = PathFilter([2, 2], 0)
    for _ in range(3):
        path_filter.fit(np.array(list(np.ndindex(2, 2))))
    assert not path_filter.settled
