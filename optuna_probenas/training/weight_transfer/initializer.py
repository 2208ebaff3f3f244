"""Initialize any pretrained architecture from its base model."""

import functools
import gc
import math
from collections.abc import Callable, Mapping
from typing import cast

import torch
from torch import Tensor, nn

from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.cnn.folded import FoldedCNNArchitecture
from optuna_probenas.models.layers.folded import FoldedBackbone
from optuna_probenas.models.layers.stem import ConvStem
from optuna_probenas.models.pretrained.architecture import TruncatedArchitecture
from optuna_probenas.models.pretrained.conversion import convert_timm_model
from optuna_probenas.models.pretrained.model import PretrainedModel
from optuna_probenas.models.pretrained.network import TimmBackbone
from optuna_probenas.ops.dispatch import KernelDispatchMode
from optuna_probenas.runtime.constants import Shape
from optuna_probenas.runtime.images import Pixels
from optuna_probenas.training.weight_transfer.channel_ranking import ChannelRanker
from optuna_probenas.training.weight_transfer.cnn import CNNWeightTransfer
from optuna_probenas.training.weight_transfer.images import preprocess_images
from optuna_probenas.training.weight_transfer.pruned import PrunedWeightReconstructor
from optuna_probenas.training.weight_transfer.stem import fit_stem_output, initialize_token_layers
from optuna_probenas.utils.machine_lock import compute_lock
from optuna_probenas.utils.process import release_freed_memory

# The calibration images are as many as fit in a pixel budget, within a minimum and a maximum.
CALIBRATION_PIXEL_BUDGET = 2**20
MIN_CALIBRATION_IMAGES = 20
MAX_CALIBRATION_IMAGES = 200
# A CNN's layers are fitted from zero, which needs four times the samples.
CNN_CALIBRATION_PIXEL_BUDGET = 2**22
MAX_CNN_CALIBRATION_IMAGES = 512
# With large inputs, the counts above would take gigabytes.
LARGE_INPUT_PIXEL_BUDGET = 2**19
MIN_LARGE_CALIBRATION_IMAGES = 3

type _WeightTransfer = PrunedWeightReconstructor | CNNWeightTransfer


class WeightInitializer:
    """Gives backbones the weights of their base models, adapted to the user's images.

    It caches each base model with its channel rankings and activations. A pickle omits the cache.

    Args:
        base_models: The base models, by name.
        load_images: Returns up to a given number of the user's images, from mixed classes, as an
            (N, H, W, 3) uint8 array. They are resized unless they have the given shape.
        large_inputs: Save memory by using fewer images and by not caching activations.
    """

    def __init__(
        self,
        base_models: Mapping[str, PretrainedModel],
        load_images: Callable[[int, Shape], Pixels],
        *,
        large_inputs: bool = False,
    ) -> None:
        self._base_models = base_models
        self._load_images = load_images
        self._large_inputs = large_inputs
        self._transfers: dict[tuple[str, bool], _WeightTransfer] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_transfers": {}}

    def initialize(self, architecture: Architecture, backbone: nn.Module) -> None:
        """Overwrite the weights of `backbone`, which `architecture` built and is on the CPU.

        An architecture without a base model keeps its random weights.
        """
        base_model_name = architecture.get_base_model_name()
        if base_model_name is None:
            return
        base_model = self._base_models[base_model_name]
        if isinstance(architecture, TruncatedArchitecture):
            _copy_timm_weights(base_model, architecture, cast(TimmBackbone, backbone))
            return
        is_cnn = isinstance(architecture, FoldedCNNArchitecture)
        key = (base_model.name, is_cnn)
        stem = next((module for module in backbone.modules() if isinstance(module, ConvStem)), None)
        folded_backbone = cast(FoldedBackbone, backbone) if stem is None else stem.backbone
        folded_backbone.to(memory_format=torch.channels_last)
        with KernelDispatchMode():
            if key not in self._transfers:
                with compute_lock():
                    self._transfers[key] = self._create_transfer(base_model, is_cnn=is_cnn)
            self._transfers[key].initialize(folded_backbone, architecture.input_shape)
            if stem is not None:
                images = self.load_calibration_images(architecture.input_shape)
                with compute_lock():
                    fit_stem_output(stem, images)
                initialize_token_layers(backbone)
        if self._large_inputs:
            release_freed_memory()  # Otherwise the next stage allocates on top of the activations.

    def clear_cache(self) -> None:
        """Free the base models and their activations, for example before a long training."""
        self._transfers.clear()
        gc.collect()  # The caches of bound methods are reference cycles.
        release_freed_memory()

    def load_calibration_images(
        self,
        shape: Shape,
        *,
        pixel_budget: int = CALIBRATION_PIXEL_BUDGET,
        max_count: int = MAX_CALIBRATION_IMAGES,
    ) -> Tensor:
        """Load a normalized batch of the user's images.

        Args:
            shape: Height and width of the images.
            pixel_budget: Approximate number of pixels in the whole batch.
            max_count: Maximum number of images.
        """
        pixel_count = math.prod(shape)
        count = min(max_count, max(MIN_CALIBRATION_IMAGES, pixel_budget // pixel_count))
        if self._large_inputs:
            limit = max(MIN_LARGE_CALIBRATION_IMAGES, LARGE_INPUT_PIXEL_BUDGET // pixel_count)
            count = min(count, limit)
        with compute_lock():
            return preprocess_images(self._load_images(count, shape), shape)

    def _create_transfer(self, base_model: PretrainedModel, *, is_cnn: bool) -> _WeightTransfer:
        """Load and fold `base_model`, and wrap it in the method that suits the architecture."""
        scale, shift = base_model.get_input_transform()
        base_backbone = convert_timm_model(base_model.load(), scale, shift)
        if not is_cnn:
            return PrunedWeightReconstructor(
                base_backbone,
                self.load_calibration_images,
                cache_activations=not self._large_inputs,
            )
        ranker = ChannelRanker(base_backbone, self.load_calibration_images)
        load_images = functools.partial(
            self.load_calibration_images,
            pixel_budget=CNN_CALIBRATION_PIXEL_BUDGET,
            max_count=MAX_CNN_CALIBRATION_IMAGES,
        )
        return CNNWeightTransfer(base_backbone, ranker, load_images)


def _copy_timm_weights(
    base_model: PretrainedModel, architecture: TruncatedArchitecture, backbone: TimmBackbone
) -> None:
    """Copy the weights of a truncated timm model's remaining stages, which need no fitting."""
    stages = base_model.load(architecture.get_feature_options())
    backbone.stages.load_state_dict(stages.state_dict())
    scale, shift = base_model.get_input_transform()
    backbone.scale = nn.Buffer(scale)
    backbone.shift = nn.Buffer(shift)
