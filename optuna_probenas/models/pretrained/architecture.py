"""Architectures that are derived from a pretrained base model."""

import json
import math
from dataclasses import dataclass, replace
from typing import Self, override

from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.cost import Cost
from optuna_probenas.models.layers.folded import FoldedBackbone
from optuna_probenas.models.layers.specs import (
    MIN_FEATURE_STRIDE,
    POOL,
    SQUEEZE_EXCITE,
    BlockSpec,
    estimate_blocks_cost,
)
from optuna_probenas.models.neck import MapShape, Neck
from optuna_probenas.models.pretrained.model import create_timm_model
from optuna_probenas.models.pretrained.network import TimmBackbone


@dataclass(frozen=True)
class PretrainedArchitecture(Architecture):
    """An architecture whose weights are inherited from a base model.

    Like any other, it is built with random weights. `WeightInitializer` then replaces them.

    Attributes:
        donor: Name of the base model.
        whole: Whether this is the unpruned base model.
    """

    donor: str
    whole: bool

    @override
    def get_base_model_name(self) -> str:
        return self.donor


@dataclass(frozen=True)
class PrunedArchitecture(PretrainedArchitecture):
    """A subnetwork of a MobileNet or an EfficientNet, from structured pruning.

    Attributes:
        blocks: The remaining blocks.
    """

    family = "pretrained"
    blocks: tuple[BlockSpec, ...]

    def __post_init__(self) -> None:
        # `from_dict` passes plain nested tuples.
        object.__setattr__(self, "blocks", tuple(map(BlockSpec.from_sequence, self.blocks)))

    @override
    def backbone(self) -> FoldedBackbone:
        return FoldedBackbone(self.blocks)

    @override
    def get_feature_width(self) -> int:
        return self.blocks[-1].layers[-1].width

    @override
    def get_map_shapes(self) -> list[MapShape]:
        channels_by_stride = {}
        total_stride = 1
        for block in self.blocks:
            total_stride *= block.stride
            widths = [layer.width for layer in block.layers if layer.kind != SQUEEZE_EXCITE]
            channels_by_stride[total_stride] = widths[-1]
        height, width = self.input_shape
        return [
            (channels, math.ceil(height / stride), math.ceil(width / stride))
            for stride, channels in channels_by_stride.items()
            if stride >= min(total_stride, MIN_FEATURE_STRIDE)
        ]

    @override
    def estimate_backbone_cost(self) -> Cost:
        return estimate_blocks_cost(self.blocks, self.input_shape)

    @override
    def with_neck(self, neck: Neck) -> Self:
        # A block that starts with global pooling has no spatial output for the neck to read.
        blocks = tuple(block for block in self.blocks if block.layers[0].kind != POOL)
        return replace(self, neck=neck, blocks=blocks)


@dataclass(frozen=True)
class TruncatedArchitecture(PretrainedArchitecture):
    """The first stages of a timm model whose channels cannot be pruned.

    Attributes:
        model: Name of the architecture in timm.
        arguments: Keyword arguments of the timm model, as a JSON object.
        stages: Number of stages that are kept.
        patch: Patch size of a model that is built for a fixed input shape, or 0 for any other.
    """

    family = "pretrained_stages"
    model: str
    arguments: str
    stages: int
    patch: int

    def get_feature_options(self) -> dict[str, object]:
        """Return the keyword arguments that make timm build these stages as a feature extractor."""
        if self.neck is None:
            first_stage = self.stages - 1
        elif self.patch:  # All feature maps have the same size, so the neck reads only two.
            first_stage = max(0, self.stages - 2)
        else:
            first_stage = 0
        options: dict[str, object] = {
            "features_only": True,
            "out_indices": tuple(range(first_stage, self.stages)),
        }
        if self.patch:
            options["img_size"] = self.input_shape
        return options

    @override
    def backbone(self) -> TimmBackbone:
        options = json.loads(self.arguments) | self.get_feature_options()
        return TimmBackbone(create_timm_model(self.model, options))

    @override
    def get_side_multiple(self) -> int:
        return self.patch or 1
