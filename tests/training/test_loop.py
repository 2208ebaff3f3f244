import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import optuna_probenas as pn
from optuna_probenas.training.loop import train_network
from optuna_probenas.training.step import TrainingStep
from optuna_probenas.training.validation import evaluate_model
from optuna_probenas.utils.deadline import Deadline
from tests.support.training import build_tiny_classifier, generate_stripes, prepare_training


def test_train_network_fits_every_family(small_space, labeled_directory):
    (architecture,) = small_space.sample(1, 0)
    config, test_images = prepare_training(
        labeled_directory, epochs=18, input_shape=architecture.input_shape
    )
    model = architecture.build(3, seed=0)

    train_network(model, config)

    assert evaluate_model(model, config.task, test_images, batch_size=32).accuracy > 0.9


def test_train_network_learns_rare_class_that_is_mirror_image():
    config, test_images = prepare_training(generate_stripes([200, 20]), epochs=15)
    model = build_tiny_classifier()

    train_network(model, config)

    assert evaluate_model(model, config.task, test_images, batch_size=32).balanced_accuracy > 0.95


def test_uncertain_model_does_not_overpredict_rare_class():
    # The classes overlap. With a uniform prior, the rare one is predicted four times too often.
    rng = np.random.default_rng(0)
    labels = (np.arange(1500) % 12 == 0).astype(int)
    gray_levels = 0.4 + 0.1 * (labels + rng.normal(0, 1, len(labels)))
    images = (gray_levels[:, None, None] + rng.uniform(0, 0.1, (len(labels), 16, 16))).clip(0, 1)
    config, test_images = prepare_training((images, labels), epochs=3, input_shape=(16, 16))
    model = build_tiny_classifier()

    train_network(model, config)

    confusion = evaluate_model(model, config.task, test_images, batch_size=32).confusion
    assert 0.3 < confusion[:, 1].sum() / confusion[1].sum() < 2


def test_resumed_run_matches_uninterrupted_run(tmp_path, monkeypatch):
    monkeypatch.setattr("optuna_probenas.training.loop.CHECKPOINT_INTERVAL_SECONDS", 0)
    config, _ = prepare_training(generate_stripes([20, 20]), epochs=6)
    expected_model = build_tiny_classifier()
    expected_history = train_network(expected_model, config)
    config = dataclasses.replace(config, checkpoint_path=tmp_path / "checkpoint")
    epoch_counts = []

    def interrupt_fourth_epoch_once(progress):
        if progress.step_fraction == 0:
            epoch_counts.append(len(progress.history))
        elif epoch_counts == [0, 1, 2, 3]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_network(build_tiny_classifier(), config, on_progress=interrupt_fourth_epoch_once)
    model = build_tiny_classifier()
    history = train_network(model, config, on_progress=interrupt_fourth_epoch_once)

    assert history == expected_history
    assert epoch_counts == [0, 1, 2, 3, 3, 4, 5, 6]
    torch.testing.assert_close(model.state_dict(), expected_model.state_dict(), rtol=0, atol=0)


def test_batch_over_memory_limit_is_split_into_micro_batches(labeled_directory, monkeypatch):
    space = pn.MambaSpace(resolution=32, patch_size=8, hidden_dim=16, layers=4)
    (architecture,) = space.sample(1, 0)
    config, _ = prepare_training(labeled_directory, epochs=3)

    def train_with_limit(max_bytes):
        monkeypatch.setattr("optuna_probenas.training.step.MAX_ACTIVATION_BYTES", max_bytes)
        batch_sizes = []

        def record_batch_size(backbone, inputs):
            if backbone.training:
                batch_sizes.append(len(inputs[0]))

        model = architecture.build(3, seed=0)
        model.backbone.register_forward_pre_hook(record_batch_size)
        history = train_network(model, config)
        return max(batch_sizes), history[-1].loss

    full_size, full_loss = train_with_limit(2e9)
    split_size, split_loss = train_with_limit(2e5)

    assert full_size == 32
    assert 2 <= split_size <= 8
    assert split_loss == pytest.approx(full_loss, abs=0.1)


def test_deadline_compresses_whole_schedule(monkeypatch):
    config, test_images = prepare_training(
        generate_stripes([100, 100]), epochs=1000, input_shape=(64, 64)
    )
    clock = SimpleNamespace(seconds=0)
    config = dataclasses.replace(config, deadline=Deadline.after(99, clock=lambda: clock.seconds))
    shapes = []
    learning_rates = []
    run_step = TrainingStep.run

    def run_one_second_step(self, indices, *, input_shape, learning_rate, **options):
        clock.seconds += 1
        shapes.append(input_shape)
        learning_rates.append(learning_rate)
        return run_step(
            self, indices, input_shape=input_shape, learning_rate=learning_rate, **options
        )

    monkeypatch.setattr(TrainingStep, "run", run_one_second_step)
    model = build_tiny_classifier()

    history = train_network(model, config)

    assert len(shapes) == 99
    assert history[-1].progress == 1
    assert shapes[0] == (32, 32)
    assert shapes[-1] == (64, 64)
    assert learning_rates[-1] < 0.02 * config.recipe.learning_rate
    assert evaluate_model(model, config.task, test_images, batch_size=32).balanced_accuracy > 0.95
