"""The classification setup that most zero-cost proxies assume: a labeled batch and a head."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.data.search_subset import SUBSET_CLASS_COUNT
from optuna_probenas.estimators.base import Candidate
from optuna_probenas.estimators.probing.loop import prepare_inputs
from optuna_probenas.estimators.probing.tasks.memorization import MEMORIZATION, SPLIT_SIZE

DEFAULT_BATCH_SIZE = 32
# The gain of PyTorch's default initialization, with which the published values were computed.
PYTORCH_INIT_GAIN = 1 / math.sqrt(3)


def create_labeled_batch(
    candidate: Candidate, *, batch_index: int = 0, batch_size: int = DEFAULT_BATCH_SIZE
) -> tuple[Tensor, Tensor]:
    """Return normalized inputs and class IDs from the memorization task's training split."""
    examples = candidate.data.generate_examples(MEMORIZATION, SPLIT_SIZE)
    batch = examples[batch_index * batch_size : (batch_index + 1) * batch_size]
    return prepare_inputs(batch.images), batch.targets[:, 0].argmax(1)


def create_head_weight(candidate: Candidate, feature_map: Tensor, draw: int = 0) -> Tensor:
    """Create the weight of a linear head for `feature_map`, with PyTorch's default distribution.

    Args:
        candidate: Supplies the seed.
        feature_map: Sets the head's input width, data type and device.
        draw: Index of the initialization.
    """
    channel_count = feature_map.shape[1]
    generator = candidate.data.create_generator(f"head {draw}")
    uniform = torch.rand(SUBSET_CLASS_COUNT, channel_count, generator=generator)
    return ((2 * uniform - 1) / math.sqrt(channel_count)).to(feature_map).requires_grad_()


def compute_logits(feature_map: Tensor, head_weight: Tensor) -> Tensor:
    """Apply global average pooling and the linear head."""
    return F.linear(feature_map.mean((2, 3)), head_weight)
