"""The default estimator's use of the probing tasks: overfit one small batch of all six at once.

A few dozen steps on new images reward whichever network starts fastest, which is the shallow one.
One fixed batch with frozen heads measures instead how much the backbone's weights can memorize.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from optuna_probenas.estimators.probing.examples import Examples
from optuna_probenas.estimators.probing.loop import (
    extract_feature_maps,
    minimize_losses,
    normalize_features,
    prepare_inputs,
)

EXAMPLE_POOL_SIZE = 64  # Examples per task from which targets are standardized and batches taken.
ENCODING_DIM = 64
CHANCE_ERROR = 2.0  # Mean squared error between two independent vectors of unit variance.
FINAL_STEP_COUNT = 2  # The final error is the mean over this many steps.
BASE_LEARNING_RATE = 1e-3  # At REFERENCE_STEPS and REFERENCE_FAN_IN.
REFERENCE_STEPS = 32
REFERENCE_FAN_IN = 256


@dataclass(frozen=True, kw_only=True)
class ProbingBatch:
    """One batch with the same number of examples from each probing task.

    Attributes:
        inputs: Normalized images, of shape (tasks * examples, 3, S, S).
        encoded_targets: Shape (tasks, examples, ENCODING_DIM).
    """

    inputs: Tensor
    encoded_targets: Tensor


def create_probing_batch(
    task_examples: Sequence[Examples], example_slice: slice, *, generator: torch.Generator
) -> ProbingBatch:
    """Combine the probing tasks into one batch.

    Args:
        task_examples: The pool of examples of each task.
        example_slice: The examples to take from each pool.
        generator: Source of the random target encodings.
    """
    encoded_targets = [
        _encode_targets(examples, example_slice, generator) for examples in task_examples
    ]
    images = torch.cat([examples.images[example_slice] for examples in task_examples])
    inputs = prepare_inputs(images)
    return ProbingBatch(
        inputs=inputs, encoded_targets=torch.stack(encoded_targets).to(inputs.device)
    )


def overfit_batch(
    backbone: nn.Module, batch: ProbingBatch, *, steps: int, generator: torch.Generator
) -> Tensor:
    """Train `backbone` in place on `batch`, through one frozen random head per map and task.

    Args:
        backbone: Network to train.
        batch: The batch that every step uses.
        steps: Number of steps.
        generator: Source of the heads' weights.

    Returns:
        The final mean squared error, of shape (feature maps, tasks).
    """
    task_count = len(batch.encoded_targets)
    heads: list[Tensor] = []

    def compute_losses(step: int) -> Tensor:
        feature_maps = extract_feature_maps(backbone, batch.inputs)
        pooled_maps = [feature_map.mean((2, 3)) for feature_map in feature_maps]
        if step == 0:  # The channel counts are unknown before the first forward pass.
            heads.extend(_create_heads(features, task_count, generator) for features in pooled_maps)
        predictions = [
            normalize_features(features).unflatten(0, (task_count, -1)) @ head
            for features, head in zip(pooled_maps, heads, strict=True)
        ]
        return (torch.stack(predictions) - batch.encoded_targets).square().mean((2, 3))

    # With fewer steps each is larger, so that the weights move about the same distance.
    step_scale = math.sqrt(REFERENCE_STEPS / steps)
    learning_rates = [
        (parameter, step_scale * _compute_learning_rate(parameter))
        for parameter in backbone.parameters()
    ]
    losses = minimize_losses(learning_rates, compute_losses, steps=steps, skip_last_update=True)
    return losses[-FINAL_STEP_COUNT:].mean(0)


def _encode_targets(examples: Examples, example_slice: slice, generator: torch.Generator) -> Tensor:
    """Encode a task's targets as random Fourier features.

    All tasks then have targets of the same dimension and variance, and so the same weight in the
    loss. Similar targets get similar encodings.
    """
    targets = examples.targets.flatten(1).cpu()
    mask = examples.mask.flatten(1).cpu()
    valid_targets = targets[mask > 0]
    standardized = (targets - valid_targets.mean()) / (valid_targets.std() + 1e-6) * mask
    dimension = targets.shape[1]
    frequencies = torch.randn(dimension, ENCODING_DIM, generator=generator)
    frequencies = frequencies * 2 / math.sqrt(dimension)
    phases = 2 * math.pi * torch.rand(ENCODING_DIM, generator=generator)
    return math.sqrt(2) * torch.sin(standardized[example_slice] @ frequencies + phases)


def _create_heads(features: Tensor, task_count: int, generator: torch.Generator) -> Tensor:
    """Create one random linear head per task, of shape (tasks, channels, ENCODING_DIM)."""
    channel_count = features.shape[1]
    weights = torch.randn(task_count, channel_count, ENCODING_DIM, generator=generator)
    return weights.to(features) / math.sqrt(channel_count)


def _compute_learning_rate(parameter: Tensor) -> float:
    """Scale the learning rate like the initial weights, or wide layers would overshoot."""
    fan_in = parameter[0].numel() if parameter.dim() > 1 else REFERENCE_FAN_IN
    return BASE_LEARNING_RATE * math.sqrt(REFERENCE_FAN_IN / fan_in)
