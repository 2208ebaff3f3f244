"""Rank the hidden channels of a base model's blocks by importance, for channel pruning."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from optuna_probenas.models.layers.folded import FoldedBackbone, FoldedBlock, run_layers
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.training.weight_transfer.activations import sample_locations
from optuna_probenas.training.weight_transfer.block_recorder import BlockRecorder
from optuna_probenas.utils.machine_lock import compute_lock

RANKING_INPUT_SHAPE = (128, 128)
COVARIANCE_SHRINKAGE = 0.02
MAX_OUTPUT_COUNT = 128  # More outputs are reduced to this many by a random projection.


def rank_channels(activations: Tensor, next_weight: Tensor) -> Tensor:
    """Rank channels by greedy forward selection.

    Each next channel explains the most of what the previous ones leave unexplained of
    ``activations @ next_weight.T``. This is a Cholesky factorization of the channels' covariance
    that is pivoted by that gain.

    Args:
        activations: Shape (samples, channels).
        next_weight: Weight of the layer that reads the channels, of shape (outputs, channels).

    Returns:
        The channel indices, the most important first.
    """
    if len(next_weight) > MAX_OUTPUT_COUNT:
        generator = torch.Generator().manual_seed(0)
        projection = torch.randn(MAX_OUTPUT_COUNT, len(next_weight), generator=generator)
        next_weight = projection @ next_weight
    covariance = activations.T.cov()
    variances = covariance.diagonal()
    variances.mul_(1 + COVARIANCE_SHRINKAGE)
    variances.add_(1e-6 * variances.mean() + 1e-12)
    residual_covariance = covariance @ next_weight.T  # Between the channels and the outputs.
    residual_variances = variances.clone()
    factors = torch.zeros_like(covariance)
    is_selected = torch.zeros(len(covariance), dtype=torch.bool)
    ranking = []
    for step in range(len(covariance)):
        gains = residual_covariance.square().sum(1) / residual_variances
        channel = int(gains.masked_fill_(is_selected, -1).argmax())
        ranking.append(channel)
        is_selected[channel] = True
        pivot = residual_variances[channel].sqrt()
        factors[step] = (covariance[channel] - factors[:step, channel] @ factors[:step]) / pivot
        residual_covariance.addr_(factors[step], residual_covariance[channel] / pivot, alpha=-1)
        residual_variances.sub_(factors[step].square()).clamp_(min=1e-12)
    return torch.tensor(ranking)


class ChannelRanker:
    """Ranks the hidden channels of each block of a base model, once and on demand.

    A block's hidden channels are the input of its projection, which is its second dense
    convolution. For a block without a projection they are its output.

    Args:
        base_backbone: The base model.
        load_images: Returns a normalized batch of calibration images with a given shape.
    """

    def __init__(
        self, base_backbone: FoldedBackbone, load_images: Callable[[Shape], Tensor]
    ) -> None:
        self._blocks = base_backbone.blocks
        self._load_images = load_images
        self._rankings: dict[int, Tensor] = {}

    def select_channels(self, block_index: int, count: int) -> Tensor:
        """Return the indices of a block's most important hidden channels, at most `count`."""
        if block_index not in self._rankings:
            self._rankings[block_index] = self._rank_block(block_index)
        return self._rankings[block_index][:count]

    def _rank_block(self, block_index: int) -> Tensor:
        block = self._blocks[block_index]
        activations = self._recorder.get_record(block_index).float()
        projection_index = _find_projection(block)
        if projection_index is None:
            next_weight = torch.eye(activations.shape[1])
        else:
            next_weight = block[projection_index].get_parameter("weight").mean((2, 3))
        with compute_lock():
            return rank_channels(activations, next_weight)

    @functools.cached_property
    def _recorder(self) -> BlockRecorder[Tensor]:
        images = self._load_images(RANKING_INPUT_SHAPE)
        return BlockRecorder(self._blocks, images, _run_and_sample_hidden)


def _run_and_sample_hidden(block: FoldedBlock, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the output of `block`, and samples of its hidden channels in bfloat16."""
    layers = list(block)
    hidden_layer_count = _find_projection(block) or len(layers)
    hidden = run_layers(layers[:hidden_layer_count], inputs)
    output = run_layers(layers[hidden_layer_count:], hidden)
    return inputs + output if block.spec.skip else output, sample_locations(hidden).bfloat16()


def _find_projection(block: FoldedBlock) -> int | None:
    """Return the index of a block's second dense convolution, or None if it has only one."""
    dense_indices = block.spec.get_dense_indices()
    return dense_indices[1] if len(dense_indices) > 1 else None
