"""Initialize a folded CNN of any widths, depths and kernel sizes from MobileNetV2's weights.

Each block takes the most important hidden channels of one block of the base model. The 1x1
convolutions on either side are fitted by least squares, so that each stage outputs the principal
components of the base model's stage. Channels that the base model lacks keep their random weights.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.models.layers.folded import FoldedBackbone, FoldedBlock, FoldedConv
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.training.weight_transfer.activations import sample_locations
from optuna_probenas.training.weight_transfer.channel_ranking import ChannelRanker
from optuna_probenas.training.weight_transfer.convolutions import fit_pointwise_conv, resize_kernels
from optuna_probenas.utils.machine_lock import compute_lock
from optuna_probenas.utils.ridge import solve_ridge

CNN_BASE_MODEL = "mobilenetv2_100.ra_in1k"
# Whole layers are fitted from zero, which needs four times the samples of a pruned subnetwork.
MAX_LOCATION_COUNT = 8192
IMAGE_CHUNK_SIZE = 16  # The widest feature maps of all images at once would take a gigabyte.
WHITENING_EXPONENT = 0.25  # With 0.5, all principal components would have the same variance.
RIDGE_PENALTY = 1e-3  # Relative to the mean variance of the features.
# Shifts a block's input, whose standard deviation is 1, into the linear range of the activation.
IDENTITY_BIAS = 4.0


class _InvertedResidual(NamedTuple):
    """The three convolutions of a folded inverted residual block."""

    expansion: FoldedConv
    depthwise: FoldedConv
    projection: FoldedConv


class CNNWeightTransfer:
    """Initializes folded CNNs from one base model.

    Args:
        base_backbone: The folded `CNN_BASE_MODEL`.
        ranker: Ranks the hidden channels of `base_backbone`.
        load_images: Returns the same calibration images, normalized, with any given shape.
    """

    def __init__(
        self,
        base_backbone: FoldedBackbone,
        ranker: ChannelRanker,
        load_images: Callable[[Shape], Tensor],
    ) -> None:
        self._base_blocks = base_backbone.blocks
        self._ranker = ranker
        self._load_images = load_images
        self._run_base_model = functools.cache(self._record_base_outputs)

    @torch.no_grad()
    def initialize(self, backbone: FoldedBackbone, input_shape: Shape) -> None:
        """Overwrite the weights of `backbone`, fitting them on images of `input_shape`."""
        stem_block, *blocks, final_block = backbone.blocks
        stem = _get_first_conv(stem_block)
        stem_channels = self._ranker.select_channels(0, stem.out_channels)
        _copy_channels(stem, _get_first_conv(self._base_blocks[0]), stem_channels)
        base_outputs = self._run_base_model(input_shape)
        features = _apply_in_chunks(stem, self._load_images(input_shape))
        stages = _split_into_stages(blocks)
        stage_sources = _select_source_blocks(stages, _split_into_stages(self._base_blocks[1:-1]))
        for stage, (*sources, consumer) in zip(stages, stage_sources, strict=True):
            stage_targets = _compute_principal_components(
                base_outputs[consumer.spec.source_index - 1],
                _get_first_conv(consumer).weight.flatten(1),
                channel_count=_get_convs(stage[0]).projection.out_channels,
            )
            for block, source in itertools.zip_longest(stage, sources, fillvalue=sources[-1]):
                targets = stage_targets
                if block is not stage[-1]:
                    targets = _predict_linearly(targets, base_outputs[source.spec.source_index])
                with compute_lock():
                    self._transfer_hidden_channels(block, source, features, base_outputs)
                    features = _fit_projection(block, features, targets)
        final_source = stage_sources[-1][-1]
        self._fit_expansion(final_block, final_source, features, base_outputs=base_outputs)

    def _record_base_outputs(self, input_shape: Shape) -> list[Tensor]:
        """Run the base model, and return each block's output at the sampled locations."""
        features = self._load_images(input_shape)
        outputs = []
        for block in self._base_blocks[:-1]:
            features = _apply_in_chunks(block, features)
            outputs.append(_sample_locations(features))
        return outputs

    def _transfer_hidden_channels(
        self, block: FoldedBlock, source: FoldedBlock, inputs: Tensor, base_outputs: list[Tensor]
    ) -> None:
        """Initialize the expansion and the depthwise convolution of `block` from `source`."""
        channels = self._fit_expansion(block, source, inputs, base_outputs=base_outputs)
        _copy_channels(_get_convs(block).depthwise, _get_convs(source).depthwise, channels)
        if source.spec.skip and not block.spec.skip:
            _add_identity_channels(block)

    def _fit_expansion(
        self, block: FoldedBlock, source: FoldedBlock, inputs: Tensor, *, base_outputs: list[Tensor]
    ) -> Tensor:
        """Fit the first convolution of `block` to that of `source`; return the channels used."""
        conv = _get_first_conv(block)
        base_conv = _get_first_conv(source)
        channels = self._ranker.select_channels(source.spec.source_index, conv.out_channels)
        samples = _sample_locations(inputs)
        # The remaining channels have their current output as the target, so they do not change.
        targets = F.linear(samples, conv.weight.flatten(1), conv.bias)
        targets[:, : len(channels)] = F.linear(
            base_outputs[source.spec.source_index - 1],
            base_conv.weight.flatten(1)[channels],
            base_conv.bias[channels],
        )
        conv.weight[: len(channels)] = 0
        fit_pointwise_conv(conv, samples, targets)
        return channels


def _get_first_conv(block: FoldedBlock) -> FoldedConv:
    return cast(FoldedConv, block[0])


def _get_convs(block: FoldedBlock) -> _InvertedResidual:
    return _InvertedResidual(*(cast(FoldedConv, layer) for layer in block))


def _sample_locations(feature_map: Tensor) -> Tensor:
    return sample_locations(feature_map, MAX_LOCATION_COUNT)


def _apply_in_chunks(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Apply `function` to `IMAGE_CHUNK_SIZE` images at a time."""
    with compute_lock():
        return torch.cat([function(chunk) for chunk in inputs.split(IMAGE_CHUNK_SIZE)])


def _split_into_stages(blocks: Sequence[FoldedBlock]) -> list[list[FoldedBlock]]:
    """Group inverted residual blocks into stages, each of which starts with a strided block."""
    stages: list[list[FoldedBlock]] = []
    for block in blocks:
        if block.spec.stride > 1:
            stages.append([])
        stages[-1].append(block)
    return stages


def _select_source_blocks(
    stages: list[list[FoldedBlock]], base_stages: list[list[FoldedBlock]]
) -> list[list[FoldedBlock]]:
    """Select the base model's blocks for each stage, followed by the one that reads its output.

    A stage that is deeper than the base model's gets fewer sources than it has blocks.
    """
    stage_sources = []
    for index, (stage, base_stage) in enumerate(zip(stages, base_stages, strict=True)):
        if index + 1 < len(base_stages):
            sources = _prioritize_blocks(base_stage)[: len(stage)]
            stage_sources.append([*sources, base_stages[index + 1][0]])
        else:  # The CNN's final convolution takes the role of the next block's expansion.
            stage_sources.append(base_stage[: len(stage) + 1])
    return stage_sources


def _prioritize_blocks(stage: list[FoldedBlock]) -> list[FoldedBlock]:
    """Return the blocks without a skip connection, and then the blocks after the last of those."""
    indices = [index for index, block in enumerate(stage) if not block.spec.skip]
    return [stage[index] for index in indices] + stage[indices[-1] + 1 :]


def _compute_principal_components(
    features: Tensor, next_weight: Tensor, *, channel_count: int
) -> Tensor:
    """Compress `features` to the components that matter most to the layer that reads them.

    The components of ``features @ next_weight.T`` are partly whitened. A random rotation then
    distributes them evenly over `channel_count` channels, with a standard deviation of 1.
    """
    outputs = (features - features.mean(0)) @ next_weight.T
    component_count = min(channel_count, features.shape[1])
    eigenvalues, eigenvectors = torch.linalg.eigh(outputs.T @ outputs / len(outputs))
    scales = eigenvalues[-component_count:].clamp(min=1e-6) ** WHITENING_EXPONENT
    components = outputs @ (eigenvectors[:, -component_count:] / scales)
    generator = torch.Generator().manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(channel_count, component_count, generator=generator)).Q
    rotated = components @ rotation.T
    return rotated / (rotated.std() + 1e-6)


def _predict_linearly(targets: Tensor, features: Tensor) -> Tensor:
    """Return the part of `targets` that is a linear function of `features`."""
    centered = features - features.mean(0)
    gram = centered.T @ centered
    penalty = RIDGE_PENALTY * gram.diagonal().mean() + 1e-6
    return centered @ solve_ridge(gram, centered.T @ targets, penalty=penalty, solver="lu")


def _add_identity_channels(block: FoldedBlock) -> None:
    """Replace a missing skip connection: the last hidden channels carry the block's input."""
    expansion, depthwise, _ = _get_convs(block)
    count = min(expansion.in_channels, expansion.out_channels // 2)
    expansion.weight[-count:] = torch.eye(count, expansion.in_channels)[:, :, None, None]
    expansion.bias[-count:] = IDENTITY_BIAS
    depthwise.weight[-count:] = resize_kernels(torch.ones(1, 1), depthwise.kernel_size[0])
    depthwise.bias[-count:] = 0


def _fit_projection(block: FoldedBlock, inputs: Tensor, targets: Tensor) -> Tensor:
    """Fit the projection so that `block` maps `inputs` to `targets`, and return its output."""
    expansion, depthwise, projection = _get_convs(block)
    hidden = _apply_in_chunks(lambda chunk: depthwise(expansion(chunk)), inputs)
    if block.spec.skip:
        targets = targets - _sample_locations(inputs)
    projection.weight.zero_()
    fit_pointwise_conv(projection, _sample_locations(hidden), targets)
    output = projection(hidden)
    return inputs + output if block.spec.skip else output


def _copy_channels(conv: FoldedConv, base_conv: FoldedConv, channels: Tensor) -> None:
    """Copy the selected output channels of `base_conv` to the first channels of `conv`."""
    conv.weight[: len(channels)] = resize_kernels(base_conv.weight[channels], conv.kernel_size[0])
    conv.bias[: len(channels)] = base_conv.bias[channels]
