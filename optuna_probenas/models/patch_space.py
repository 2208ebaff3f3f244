"""The base class of the spaces that split an image into patches, with their optional stem."""

import copy
import dataclasses
import itertools
import operator
from typing import Any, ClassVar, Self, override

from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.hyperparameter import (
    Hyperparameter,
    ValueSet,
    define_categorical,
    define_integer,
    find_nearest_value,
)
from optuna_probenas.models.layers.specs import BlockSpec
from optuna_probenas.models.param_names import STEM_PARAM
from optuna_probenas.models.patch_architecture import PatchArchitecture
from optuna_probenas.models.pretrained.pruning import PruningConfig, prune_blocks
from optuna_probenas.models.pretrained.space import PretrainedSpace
from optuna_probenas.models.space import Space, Values

# A patch must fit in the smallest input, and in the images of the probing tasks.
MAX_PATCH_SIZE = 32

RESOLUTION = define_integer(224, minimum=MAX_PATCH_SIZE).with_smaller(32, 48, 64, 96, 128, 160)
PATCH_SIZE = Hyperparameter(
    (4, 8, 16),
    rule=f"an integer from 1 to {MAX_PATCH_SIZE}",
    is_valid=lambda value: type(value) is int and 1 <= value <= MAX_PATCH_SIZE,
)

STEM_BASE_MODEL = "mobilenetv3_small_100.lamb_in1k"
STEM_HYPERPARAMETERS = {
    # The patch size is the stem's stride. Before a stride of 16, its features are much weaker.
    "patch_size": dataclasses.replace(define_categorical(4, 8, 16), values=(16,)),
    STEM_PARAM: define_categorical("small", "medium", "large"),
}
ANCHOR_TOKEN_WIDTHS = (32, 48, 96)


class PatchSpace(Space):
    """A space of `PatchArchitecture`s. It has the hyperparameter `stem` only on request.

    Args:
        **value_sets: See `Space`. `stem` takes any of "small", "medium" and "large", or None to
            keep `with_pretrained_stem` from adding one.

    Attributes:
        token_width_name: The hyperparameter that sets the channel count of the first tokens.
    """

    token_width_name: ClassVar[str]

    def __init__(self, **value_sets: ValueSet) -> None:
        self._is_stem_specified = STEM_PARAM in value_sets
        if value_sets.get(STEM_PARAM) is None:
            value_sets.pop(STEM_PARAM, None)
        else:
            self._declare_stem()
        super().__init__(**value_sets)

    @override
    def create_architecture(self, values: Values) -> Architecture:
        architecture = super().create_architecture(values)
        if STEM_PARAM not in values or not isinstance(architecture, PatchArchitecture):
            return architecture
        blocks = self._select_stem_blocks(values[STEM_PARAM], stride=architecture.patch_size)
        return dataclasses.replace(architecture, donor=STEM_BASE_MODEL, stem_blocks=blocks)

    @override
    def with_pretrained_stem(self) -> Self:
        value_sets = {name: stem.values for name, stem in STEM_HYPERPARAMETERS.items()}
        if "patch_size" in self._user_specified_names:
            value_sets["patch_size"] = self.values["patch_size"]
        is_valid_stride = STEM_HYPERPARAMETERS["patch_size"].is_valid
        if self._is_stem_specified or not all(map(is_valid_stride, value_sets["patch_size"])):
            return self
        space = copy.copy(self)
        space._declare_stem()
        return space._with_values(value_sets)

    @override
    def get_anchor_params(self) -> list[list[dict[str, Any]]]:
        # The sampler rarely draws the shallowest networks, which leave the most time to the stem.
        if STEM_PARAM not in self.values:
            return []
        smallest = {name: choices[0] for name, choices in self.get_param_choices().items()}
        width_choices = self.values[self.token_width_name]
        widths = dict.fromkeys(find_nearest_value(w, width_choices) for w in ANCHOR_TOKEN_WIDTHS)
        return [
            [
                smallest | {STEM_PARAM: stem, self.token_width_name: width, "resolution": side}
                for side in self.values["resolution"]
            ]
            for stem, width in itertools.product(self.values[STEM_PARAM], widths)
        ]

    def _declare_stem(self) -> None:
        base_space = PretrainedSpace(STEM_BASE_MODEL)
        self.base_models = base_space.base_models
        self._base_blocks = base_space.prunable_blocks[STEM_BASE_MODEL]
        self.hyperparameters = {**self.hyperparameters, **STEM_HYPERPARAMETERS}

    def _select_stem_blocks(self, size: str, *, stride: int) -> tuple[BlockSpec, ...]:
        """Keep the base model up to the expansion of the first block that exceeds `stride`."""
        blocks = self._base_blocks
        strides = itertools.accumulate((block.stride for block in blocks), operator.mul)
        block_count = 1 + sum(block_stride <= stride for block_stride in strides)
        config = PruningConfig(
            width_fractions=[0 if size == "small" and block.skip else 1 for block in blocks],
            depth_fraction=block_count / len(blocks),
            squeeze_excite="all" if size == "large" else "none",
        )
        return prune_blocks(blocks, config)
