import torch

from optuna_probenas.training.activation_statistics import ActivationStatistics
from optuna_probenas.training.optimizers import step_optimizers
from optuna_probenas.training.preconditioned_adam import PreconditionedAdam


def test_clipped_adam_does_not_stall_after_gradient_spike():
    layer = torch.nn.Linear(1, 1)
    statistics = ActivationStatistics(
        layer=layer, input_mean=torch.zeros(1), input_std=torch.ones(1), output_std=torch.ones(1)
    )
    optimizer = PreconditionedAdam([statistics], clip_gradients=True)
    initial_weight = layer.weight.item()

    for gradient in [-1e6] + [20.0] * 100:
        layer.weight.grad = torch.full((1, 1), gradient)
        layer.bias.grad = torch.zeros(1)
        step_optimizers([optimizer], 0.01)

    assert layer.weight.item() < initial_weight - 0.5
