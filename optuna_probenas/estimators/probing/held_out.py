"""The paper's use of a probing task: train on new examples, and evaluate on held-out ones."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optuna_probenas.estimators.probing.examples import Examples, ProbingTask
from optuna_probenas.estimators.probing.loop import (
    extract_feature_maps,
    minimize_losses,
    normalize_features,
    prepare_inputs,
)
from optuna_probenas.estimators.probing.tasks.memorization import (
    MEMORIZATION,
    SPLIT_SIZE,
    compute_retention,
)
from optuna_probenas.utils.machine_lock import compute_lock

STEP_COUNT = 24
BATCH_SIZE = 16
TEST_EXAMPLE_COUNT = 32
LEARNING_RATE = 2e-3
HEAD_GAIN = 8  # The head's output is scaled by HEAD_GAIN / sqrt(feature count).


def count_required_examples(task: ProbingTask) -> int:
    """Count the training and test examples that `train_and_evaluate` needs for `task`."""
    if task is MEMORIZATION:
        return 2 * SPLIT_SIZE
    return STEP_COUNT * BATCH_SIZE + TEST_EXAMPLE_COUNT


def train_and_evaluate(backbone: nn.Module, task: ProbingTask, examples: Examples) -> float:
    """Train `backbone` in place with a linear head on all its feature maps.

    Args:
        backbone: Network to train.
        task: Task that generated `examples`.
        examples: The training examples, followed by the test examples.

    Returns:
        The task's metric on the test examples. For memorization, it is the retention.
    """
    training_count = SPLIT_SIZE if task is MEMORIZATION else len(examples) - TEST_EXAMPLE_COUNT
    model = _RegionRegressor(backbone, examples)

    def compute_loss(step: int) -> Tensor:
        batch = examples[torch.arange(step * BATCH_SIZE, (step + 1) * BATCH_SIZE) % training_count]
        return ((model(batch) - batch.targets).square() * batch.mask).sum() / batch.mask.sum()

    def compute_metric(batch: Examples) -> float:
        with compute_lock(), torch.no_grad():
            return task.metric(model(batch), batch).item()

    learning_rates = [(parameter, LEARNING_RATE) for parameter in model.parameters()]
    minimize_losses(learning_rates, compute_loss, steps=STEP_COUNT)
    test_metric = compute_metric(examples[training_count:])
    if task is MEMORIZATION:
        return compute_retention(compute_metric(examples[:training_count]), test_metric)
    return test_metric


class _RegionRegressor(nn.Module):
    """A backbone with a linear head on each region's features, which starts at the mean target."""

    def __init__(self, backbone: nn.Module, examples: Examples) -> None:
        super().__init__()
        self.backbone = backbone
        self.target_mean = (examples.targets * examples.mask).sum() / examples.mask.sum()
        with torch.no_grad():
            feature_count = self._pool_regions(examples[:2]).shape[2]
        output_count = examples.targets.shape[2]
        self.weight = nn.Parameter(examples.targets.new_zeros(feature_count, output_count))
        self.scale = HEAD_GAIN / feature_count**0.5

    def forward(self, batch: Examples) -> Tensor:
        """Predict targets of shape (N, regions, outputs)."""
        return self.target_mean + self._pool_regions(batch) @ self.weight * self.scale

    def _pool_regions(self, batch: Examples) -> Tensor:
        """Average every feature map over each region, and concatenate the channels."""
        pooled_maps = []
        for feature_map in extract_feature_maps(self.backbone, prepare_inputs(batch.images)):
            weights = F.normalize(batch.compute_region_coverage(feature_map), p=1, dim=2)
            pooled_maps.append(weights @ normalize_features(feature_map.flatten(2).mT))
        return torch.cat(pooled_maps, 2)
