from types import SimpleNamespace

import numpy as np
import pytest
import torch

from optuna_probenas.tasks.recipe import Recipe
from optuna_probenas.training.sampling import sample_indices
from optuna_probenas.training.schedule import Schedule
from optuna_probenas.training.thread_tuning import ThreadCountTuner
from optuna_probenas.utils.deadline import Deadline


@pytest.mark.parametrize("patch_size", [1, 12, 32])
def test_input_shape_grows_to_full_size_in_whole_patches(patch_size):
    recipe = Recipe(epochs=1)

    shapes = [
        recipe.get_input_shape(progress, (96, 192), patch_size)
        for progress in np.linspace(0, 1, 11)
    ]

    assert shapes == sorted(shapes)
    assert shapes[0] < shapes[-1] == (96, 192)
    assert not np.any(np.array(shapes) % patch_size)


def test_schedule_without_deadline_runs_every_step():
    schedule = Schedule(Recipe(epochs=7), steps_per_epoch=3, deadline=Deadline.never())

    for _ in range(21):
        assert not schedule.is_finished
        schedule.advance()

    assert schedule.is_finished


def test_sample_indices_draws_each_image_in_proportion_to_its_weight():
    weights = np.array([1.0, 0.0, 2.0, 5.0])

    indices = sample_indices(weights, 80, np.random.default_rng(0))

    assert np.bincount(indices).tolist() == [10, 0, 20, 50]


@pytest.mark.parametrize(
    ("max_thread_count", "multithreaded_seconds", "expected_count"),
    [(8, 0.2, 8), (8, 6, 1), (2, 0.2, 1)],
)
def test_thread_count_tuner_uses_threads_only_if_faster(
    max_thread_count, multithreaded_seconds, expected_count
):
    clock = SimpleNamespace(seconds=0)
    tuner = ThreadCountTuner(max_thread_count, clock=lambda: clock.seconds)
    thread_counts = []

    for _ in range(300):
        with tuner.run_step():
            thread_counts.append(torch.get_num_threads())
            clock.seconds += multithreaded_seconds if thread_counts[-1] > 1 else 1

    assert thread_counts.count(expected_count) >= 295
    assert clock.seconds < 1.1 * 300
    assert torch.get_num_threads() == 1
