"""Detection of custom architectures that accept only square inputs."""

import torch
from torch import nn

from optuna_probenas.data.input_shape import InputShapePolicy
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.space import Space
from optuna_probenas.runtime.constants import Shape

# Number of architectures sampled to find the classes that a space produces.
SAMPLE_COUNT = 30


def requires_square_input(space: Space, policy: InputShapePolicy) -> bool:
    """Return whether a network of `space` runs on a square, but not on the shape from `policy`.

    One architecture of each class is tested. The built-in classes that have a cost formula accept
    any shape, and are skipped.
    """
    if policy.aspect_ratio == 1:
        return False
    architectures = {
        type(architecture): architecture for architecture in space.sample(SAMPLE_COUNT, seed=0)
    }
    return any(
        _accepts_only_square(architecture, policy)
        for architecture in architectures.values()
        if not architecture.has_cost_formula()
    )


def _accepts_only_square(architecture: Architecture, policy: InputShapePolicy) -> bool:
    """Return whether the network runs on its own input shape, and fails on that from `policy`."""
    adapted_shape = architecture.with_shape_policy(policy).input_shape
    try:
        model = architecture.build(seed=0).eval()
        _run_forward(model, architecture.input_shape)
    except Exception:
        return False  # The shape is not the cause, so the trial will report this error.
    try:
        _run_forward(model, adapted_shape)
    except Exception:
        return True
    return False


@torch.no_grad()
def _run_forward(model: nn.Module, shape: Shape) -> None:
    model(torch.zeros(1, 3, *shape))
