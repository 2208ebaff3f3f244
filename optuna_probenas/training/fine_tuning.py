"""Preparation for fine-tuning: data-dependent initialization of new layers, and the optimizers."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from optuna_probenas.data.image_cache import ImageCache
from optuna_probenas.models.features import as_feature_maps, pool_features
from optuna_probenas.models.layers.folded import FoldedBackbone, FoldedBlock, FoldedConv
from optuna_probenas.models.neck import FeaturePyramid
from optuna_probenas.ops.dispatch import KernelDispatchMode
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.tasks.loss import AffineLayer
from optuna_probenas.tasks.recipe import Augmentation, Recipe
from optuna_probenas.training.activation_statistics import (
    ActivationStatistics,
    measure_convolutions,
    standardize_convolutions,
)
from optuna_probenas.training.augmentation import augment_images
from optuna_probenas.training.criterion import Criterion
from optuna_probenas.training.optimizers import create_pretrained_optimizer
from optuna_probenas.training.preconditioned_adam import PreconditionedAdam
from optuna_probenas.training.weight_transfer.activations import sample_locations
from optuna_probenas.training.weight_transfer.images import preprocess_images
from optuna_probenas.utils.deadline import Deadline
from optuna_probenas.utils.machine_lock import compute_lock

MAX_HEAD_FIT_IMAGES = 512
MIN_HEAD_FIT_IMAGES = 64
HEAD_FIT_BATCH_SIZE = 16
MAX_STATISTICS_IMAGES = 32
MAX_STATISTICS_PIXELS = 2**19
FROZEN_BLOCK_COUNT = 1
RESIDUAL_BRANCH_STD = 0.3  # Of the output of a new neck's residual branches. Other layers have 1.
# Step sizes of new layers, as the output standard deviation that the optimizer assumes.
POOLED_HEAD_STEP_SIZE = 2.0
NECK_STEP_SIZE = 10.0
DENSE_HEAD_STEP_SIZE = 16.0
# A layer with more inputs takes smaller steps: they are correlated, so its updates add up.
MAX_FULL_STEP_FAN_IN = 32


@dataclass(frozen=True, kw_only=True)
class _BatchLoader:
    """Loads normalized training images, of which every second one is augmented.

    In a dataset of very similar images, augmented ones vary far more than the originals do.
    """

    images: ImageCache
    input_shape: Shape
    augmentation: Augmentation
    rng: np.random.Generator
    device: torch.device

    def load(self, start: int, count: int) -> Tensor:
        """Load `count` consecutive images, none of them flipped."""
        pixels = np.array(self.images.pixels[start : start + count])
        batch = augment_images(pixels, self.input_shape, self.rng, self.augmentation)
        images = batch.images
        images[batch.mirrored] = images[batch.mirrored].flip(3)
        images[::2] = preprocess_images(pixels[::2], self.input_shape)
        return images.to(self.device)


@torch.no_grad()
def prepare_fine_tuning(
    criterion: Criterion,
    images: ImageCache,
    *,
    recipe: Recipe,
    input_shape: Shape,
    device: torch.device,
    deadline: Deadline | None = None,
) -> list[torch.optim.Optimizer]:
    """Initialize the layers after a pretrained backbone in place, and create the optimizers.

    Args:
        criterion: The model with its losses. It is left in eval mode.
        images: The training images, of which the first ones are measured.
        recipe: Provides the seed, the batch size and the augmentation.
        input_shape: The shape of the model's input.
        device: The device of `criterion`.
        deadline: Once it has expired, a pooled head is fitted on the images measured so far.
    """
    backbone = criterion.eval().backbone
    loader = _BatchLoader(
        images=images,
        input_shape=input_shape,
        augmentation=recipe.augmentation,
        rng=np.random.default_rng(recipe.seed),
        device=device,
    )
    fitting_count = MAX_STATISTICS_PIXELS // math.prod(input_shape)
    image_count = min(max(fitting_count, recipe.batch_size // 2), MAX_STATISTICS_IMAGES)

    neck = criterion.task.get_neck()
    if neck is None:
        statistics = _initialize_pooled_heads(criterion, loader, deadline or Deadline.never())
    else:
        with compute_lock():
            feature_maps = as_feature_maps(backbone(loader.load(0, image_count)))
            statistics = _initialize_neck(neck, criterion.get_heads(), feature_maps)
            del feature_maps  # The next forward pass would otherwise add to the peak memory.
    # One image can give a new neck 10,000 times the typical gradient, which would stall Adam.
    clip_gradients = neck is not None

    other_parameters: dict[Tensor, None] = {}  # An ordered set: layers may share parameters.
    for module in backbone.modules():
        if isinstance(module, FoldedBackbone):
            module.links[:FROZEN_BLOCK_COUNT].requires_grad_(False)
        elif not isinstance(module, FoldedConv):
            other_parameters |= dict.fromkeys(module.parameters(recurse=False))
    layers = [layer for layer in _list_convolutions(backbone) if layer.weight.requires_grad]
    if layers:
        with compute_lock():
            batch = loader.load(0, image_count)
            statistics += measure_convolutions(layers, lambda: backbone(batch))
    optimizer = PreconditionedAdam(statistics, clip_gradients=clip_gradients)
    if other_parameters:
        return [optimizer, create_pretrained_optimizer(other_parameters)]
    return [optimizer]


def _initialize_pooled_heads(
    criterion: Criterion, loader: _BatchLoader, deadline: Deadline
) -> list[ActivationStatistics]:
    """Fit the heads in closed form. The gradients of random heads would damage the backbone."""
    batches = []
    for start in range(0, min(len(loader.images), MAX_HEAD_FIT_IMAGES), HEAD_FIT_BATCH_SIZE):
        if start >= MIN_HEAD_FIT_IMAGES and deadline.is_expired():
            break
        with compute_lock(), KernelDispatchMode():
            images = loader.load(start, HEAD_FIT_BATCH_SIZE)
            batches.append(pool_features(criterion.task.extract_features(images)))
    features = torch.cat(batches)
    criterion.task.initialize_head(features, loader.images.targets[: len(features)])
    for distillation_loss in criterion.get_distillation_losses():
        distillation_loss.initialize_projection(features)
    return [
        ActivationStatistics.from_inputs(
            head, features, output_std=_fill_output_channels(head, POOLED_HEAD_STEP_SIZE)
        )
        for head in criterion.get_heads()
    ]


def _initialize_neck(
    neck: FeaturePyramid, heads: list[AffineLayer], feature_maps: list[Tensor]
) -> list[ActivationStatistics]:
    """Scale a new neck, which has no norms, to its inputs. Then measure it and the heads."""
    layers = _list_convolutions(neck)
    if not neck.is_trained:
        blocks = [module for module in neck.levels.modules() if isinstance(module, FoldedBlock)]
        branch_outputs = {block[-1] for block in blocks}
        output_stds = {
            layer: RESIDUAL_BRANCH_STD if layer in branch_outputs else 1.0 for layer in layers
        }
        standardize_convolutions(output_stds, lambda: neck(feature_maps))
    neck_statistics = [
        dataclasses.replace(measured, output_std=_get_step_sizes(measured.layer, NECK_STEP_SIZE))
        for measured in measure_convolutions(layers, lambda: neck(feature_maps))
    ]
    head_inputs = sample_locations(neck(feature_maps))
    head_statistics = [
        ActivationStatistics.from_inputs(
            head, head_inputs, output_std=_get_step_sizes(head, DENSE_HEAD_STEP_SIZE)
        )
        for head in heads
    ]
    return neck_statistics + head_statistics


def _get_step_sizes(layer: AffineLayer, step_size: float) -> Tensor:
    """Return `step_size` for each output channel, reduced if `layer` has a large fan-in."""
    fan_in = layer.weight[0].numel()
    return _fill_output_channels(layer, step_size * min(1, MAX_FULL_STEP_FAN_IN / fan_in) ** 0.5)


def _fill_output_channels(layer: AffineLayer, value: float) -> Tensor:
    return layer.weight.new_full((len(layer.weight),), value)


def _list_convolutions(module: nn.Module) -> list[FoldedConv]:
    return [layer for layer in module.modules() if isinstance(layer, FoldedConv)]
