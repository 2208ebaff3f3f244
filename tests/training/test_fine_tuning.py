"""Fine-tuning: the initialization of the head, the optimizer, and resuming."""

import dataclasses

import pytest
import torch

import optuna_probenas as pn
from optuna_probenas.tasks.features import fit_linear_layer
from optuna_probenas.tasks.recipe import FineTuningRecipe
from optuna_probenas.training import loop
from optuna_probenas.training.activation_statistics import ActivationStatistics
from optuna_probenas.training.preconditioned_adam import PreconditionedAdam
from tests.support.training import generate_stripes, prepare_training


def test_fit_linear_layer_fits_signal_but_not_noise():
    torch.manual_seed(0)
    head = torch.nn.Linear(400, 10)
    targets = torch.eye(10).repeat(10, 1) - 0.1
    noise = torch.randn(100, 400)

    def compute_fitted_fraction(features):
        fit_linear_layer(head, features, targets)
        return (head(features) * targets).sum() / targets.square().sum()

    assert compute_fitted_fraction(noise) < 0.1
    assert compute_fitted_fraction(noise + targets @ torch.randn(10, 400)) > 0.9


def test_preconditioned_adam_is_invariant_to_input_scale_and_mean():
    def fit_layer(scale, mean):
        torch.manual_seed(0)
        layer = torch.nn.Linear(5, 2)
        torch.nn.init.zeros_(layer.weight)
        inputs = scale * torch.randn(64, 5) + mean
        targets = torch.randn(64, 2)
        statistics = ActivationStatistics.from_inputs(layer, inputs, output_std=torch.ones(2))
        optimizer = PreconditionedAdam([statistics])
        optimizer.param_groups[0]["lr"] = 0.05
        for _ in range(10):
            (layer(inputs) - targets).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        return layer(inputs), targets

    outputs, targets = fit_layer(scale=1, mean=0)
    shifted_outputs, _ = fit_layer(scale=100, mean=300)
    torch.testing.assert_close(shifted_outputs, outputs, atol=1e-3, rtol=0)
    assert (outputs - targets).square().mean() < targets.var()


def test_resumed_fine_tuning_matches_uninterrupted_fine_tuning(tmp_path, monkeypatch):
    def interrupt_after_two_epochs(state):
        if len(state.history) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    space = pn.PretrainedSpace("mobilenetv3_small_050", depth=0.45, resolution=32)
    (architecture,) = space.sample(1, 0)
    config, _ = prepare_training(generate_stripes([20, 20]), epochs=3)
    config = dataclasses.replace(
        config, recipe=FineTuningRecipe(epochs=3), teacher_embeddings=torch.randn(20, 4)
    )
    resumable_config = dataclasses.replace(config, checkpoint_path=tmp_path / "checkpoint")
    interrupted, resumed, uninterrupted = (architecture.build(2, seed=0) for _ in range(3))

    with pytest.raises(KeyboardInterrupt):
        loop.train_network(interrupted, resumable_config, on_progress=interrupt_after_two_epochs)
    loop.train_network(resumed, resumable_config)
    loop.train_network(uninterrupted, config)

    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict())
