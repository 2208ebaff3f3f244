"""The search space of pruned subnetworks of pretrained models."""

import itertools
import json
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self, override

import torch

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.models.hyperparameter import (
    Hyperparameter,
    ValueSet,
    define_categorical,
    define_integer,
    define_ratio,
    find_nearest_value,
)
from optuna_probenas.models.layers.specs import BlockSpec
from optuna_probenas.models.neck import Neck
from optuna_probenas.models.pretrained.architecture import (
    PretrainedArchitecture,
    PrunedArchitecture,
    TruncatedArchitecture,
)
from optuna_probenas.models.pretrained.conversion import ConversionError, convert_timm_model
from optuna_probenas.models.pretrained.model import (
    PretrainedModel,
    create_timm_model,
    resolve_pretrained_model,
)
from optuna_probenas.models.pretrained.pruning import (
    FIRST_SQUEEZE_EXCITE_STAGE,
    SMALL_KERNEL_SIZE,
    STAGE_COUNT,
    PruningConfig,
    expand_stage_values,
    find_removed_indices,
    prune_blocks,
)
from optuna_probenas.models.space import NECK_HYPERPARAMETERS, Space, Values

# One timm model name or directory, or several.
type BaseModelNames = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

DEFAULT_BASE_MODELS = (
    "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv4_conv_small.e2400_r224_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "mobilenetv2_100.ra_in1k",
    "efficientnet_lite0.ra_in1k",
)
MIN_KEPT_FRACTION = 0.05

# Detection and segmentation search these in place of a width per block. The prior is learned from
# classifiers, and a short search cannot explore so many parameters without one.
STAGE_HYPERPARAMETERS = {
    "width": define_ratio(0.375, 0.5, 0.75, 1.0, stages=STAGE_COUNT, minimum=0, maximum=1),
    "repeats": define_ratio(0.0, 0.5, 1.0, stages=STAGE_COUNT, minimum=0, maximum=1),
}
BLOCK_PREFIX = "block"

# The hyperparameter values that select the unpruned base model.
UNPRUNED_VALUES: dict[str, Any] = {
    "depth": 1.0,
    "width": 1.0,
    "repeats": 1.0,
    "gates": "all",
    "relu": False,
    "kernel_size": 5,
}
# Values that usually prune well. Anchor trials evaluate those that are in the space.
ANCHOR_PRUNING_VALUES = (
    UNPRUNED_VALUES | {"depth": 0.85, "width": 0.75, "repeats": 0.5, "gates": "none"},
    UNPRUNED_VALUES | {"depth": 0.65, "repeats": 0.0, "gates": "none"},
    UNPRUNED_VALUES | {"depth": 0.95, "repeats": 0.5, "gates": "none"},
)
ANCHOR_NECK = Neck(width=48, depth=1, stride=8)
# An additional anchor for small objects: a shallow backbone under a high-resolution neck.
SMALL_OBJECT_PRUNING_VALUES = UNPRUNED_VALUES | {"depth": 0.45, "gates": "none"}
SMALL_OBJECT_NECK = Neck(width=32, depth=1, stride=4)


class PretrainedSpace(Space):
    """Pruned subnetworks of pretrained timm models, which inherit their weights.

    MobileNets and EfficientNets are pruned in depth, width and blocks. Any other model is only
    truncated to its first stages. Constructing the space downloads nothing.

    Args:
        donors: The base models: timm model names, or directories that each have a config.json and
            a model.safetensors.
        **value_sets: Replacements for the value sets of `resolution`, `depth`, `gates`, `relu` and
            `kernel_size`, of the per-block `width` and of the per-stage `repeats`. See `Space`.

    Attributes:
        base_models: The base models, by their value of the parameter `donor`.
        prunable_blocks: The blocks of each base model that supports all kinds of pruning.

    Raises:
        ProbeNASError: If a base model cannot be resolved, or two have the same name.
    """

    supports_any_resolution = True
    hyperparameters = {
        "donor": Hyperparameter(DEFAULT_BASE_MODELS),
        "resolution": define_integer(48, 64, 80, 96, 112, 128, 160, 192, 224, minimum=16),
        "depth": define_ratio(
            0.45, 0.55, 0.65, 0.75, 0.85, 0.95, 1.0, minimum=MIN_KEPT_FRACTION, maximum=1
        ),
        "width": define_ratio(0.0, 0.25, 0.375, 0.5, 0.75, 1.0, minimum=0, maximum=1),
        "repeats": define_ratio(1.0, stages=STAGE_COUNT, minimum=0, maximum=1),
        "gates": define_categorical(*FIRST_SQUEEZE_EXCITE_STAGE),
        "relu": define_categorical(False, True),
        "kernel_size": define_categorical(SMALL_KERNEL_SIZE, UNPRUNED_VALUES["kernel_size"]),
    }

    def __init__(
        self, donors: BaseModelNames = DEFAULT_BASE_MODELS, **value_sets: ValueSet
    ) -> None:
        # Accepting the hyperparameter's own name lets `PretrainedSpace(**space.values)` work.
        self.base_models = _resolve_base_models(value_sets.pop("donor", donors))
        self.prunable_blocks: dict[str, tuple[BlockSpec, ...]] = {}
        self._stage_strides: dict[str, list[int]] = {}
        for name, base_model in self.base_models.items():
            blocks = _describe_blocks(base_model)
            if blocks is None:
                self._stage_strides[name] = base_model.get_stage_strides()
            else:
                self.prunable_blocks[name] = blocks
        block_count = max(map(len, self.prunable_blocks.values()), default=1)
        width = replace(
            self.hyperparameters["width"], stages=block_count, stage_prefix=BLOCK_PREFIX
        )
        self.hyperparameters = {**self.hyperparameters, "width": width}
        super().__init__(donor=list(self.base_models), **value_sets)

    @override
    def architecture(self, values: Values) -> PretrainedArchitecture:
        if values["donor"] in self.prunable_blocks:
            return self._create_pruned_architecture(values)
        return self._create_truncated_architecture(values)

    @property
    def has_block_widths(self) -> bool:
        """Whether `width` is a parameter of each block, and not of each stage."""
        return self.hyperparameters["width"].stage_prefix == BLOCK_PREFIX

    @property
    def has_seed_trials(self) -> bool:
        """Whether a search starts from the knapsack solutions of the prior."""
        return self.has_block_widths and bool(self.prunable_blocks)

    @override
    def for_dense_task(
        self,
        resolutions: Sequence[int],
        smaller_resolutions: Sequence[int],
        min_relative_stride: float = 0.0,
    ) -> Self:
        space = super().for_dense_task(resolutions, smaller_resolutions, min_relative_stride)
        space.hyperparameters = {**space.hyperparameters, **STAGE_HYPERPARAMETERS}
        default_values = {
            name: hyperparameter.values
            for name, hyperparameter in STAGE_HYPERPARAMETERS.items()
            if name not in self._user_specified_names
        }
        return space._with_values(default_values)

    @override
    def migrate_params(self, params: Values, prefix: str = "") -> Values:
        """Convert the widths per stage, which releases before 0.9 stored, to widths per block."""
        width_names, repeats_names = (
            [prefix + param_name for param_name in hyperparameter.get_param_names(name)]
            for name, hyperparameter in STAGE_HYPERPARAMETERS.items()
        )
        if not (self.has_block_widths and params.keys() >= {*width_names, *repeats_names}):
            return params
        migrated = dict(params)
        blocks = self.prunable_blocks.get(params[prefix + "donor"], ())
        widths = expand_stage_values(blocks, [migrated.pop(name) for name in width_names])
        if self.values["repeats"] == (1.0,):
            config = PruningConfig(
                width_fractions=widths,
                depth_fraction=params[prefix + "depth"],
                residual_fractions=tuple(params[name] for name in repeats_names),
            )
            for index in find_removed_indices(blocks, config):
                widths[index] = 0.0
            migrated.update(dict.fromkeys(repeats_names, 1.0))
        block_params = self.get_width_params(widths)
        return migrated | {prefix + name: width for name, width in block_params.items()}

    def get_width_params(self, widths: Sequence[float]) -> dict[str, float]:
        """Return the parameters for the `widths` of the first blocks. Later ones are widest."""
        names = self.hyperparameters["width"].get_param_names("width")
        return dict(itertools.zip_longest(names, widths, fillvalue=max(self.values["width"])))

    @override
    def get_anchor_params(self) -> list[list[dict[str, Any]]]:
        # Without the pruned anchors, a sampler stays with the first base model that scored well.
        anchors = [(values, ANCHOR_NECK) for values in (UNPRUNED_VALUES, *ANCHOR_PRUNING_VALUES)]
        if SMALL_OBJECT_NECK.stride in self.values.get("neck_stride", ()):
            anchors.append((SMALL_OBJECT_PRUNING_VALUES, SMALL_OBJECT_NECK))
        sequences = []
        for (values, neck), donor in itertools.product(anchors, self.base_models):
            if donor not in self.prunable_blocks:
                values = UNPRUNED_VALUES | {"depth": values["depth"]}
            if all(value in self.values[name] for name, value in values.items()):
                params = self._convert_to_params(values, neck) | {"donor": donor}
                resolutions = self.values["resolution"]
                sequences.append([params | {"resolution": side} for side in resolutions])
        return sequences

    def _convert_to_params(self, values: Values, neck: Neck) -> dict[str, Any]:
        """Return trial parameters with `values` in every stage, and the nearest neck if any."""
        params = {
            param_name: value
            for name, value in values.items()
            for param_name in self.hyperparameters[name].get_param_names(name)
        }
        for name, value in zip(NECK_HYPERPARAMETERS, neck, strict=True):
            if name in self.values:
                params[name] = find_nearest_value(value, self.values[name])
        return params

    def _create_pruned_architecture(self, values: Values) -> PrunedArchitecture:
        base_blocks = self.prunable_blocks[values["donor"]]
        widths = values["width"]
        if not self.has_block_widths:
            widths = expand_stage_values(base_blocks, widths)
        config = PruningConfig(
            depth_fraction=values["depth"],
            width_fractions=widths,
            residual_fractions=values["repeats"],
            squeeze_excite=values["gates"],
            use_relu=values["relu"],
            use_small_kernels=values["kernel_size"] == SMALL_KERNEL_SIZE,
        )
        blocks = prune_blocks(base_blocks, config)
        return PrunedArchitecture(
            input_size=values["resolution"],
            donor=values["donor"],
            whole=blocks == base_blocks,
            blocks=blocks,
        )

    def _create_truncated_architecture(self, values: Values) -> TruncatedArchitecture:
        base_model = self.base_models[values["donor"]]
        strides = self._stage_strides[base_model.name]
        stage_count = math.ceil(values["depth"] * len(strides))
        resolution = values["resolution"]
        patch_size = 0
        if base_model.config["fixed_input_size"]:
            patch_size = strides[stage_count - 1]
            resolution = patch_size * max(1, round(resolution / patch_size))
        return TruncatedArchitecture(
            input_size=resolution,
            donor=base_model.name,
            whole=stage_count == len(strides),
            model=base_model.timm_name,
            arguments=json.dumps(base_model.model_args),
            stages=stage_count,
            patch=patch_size,
        )


def get_base_models(space: Space) -> dict[str, PretrainedModel]:
    """Return the base models of all subspaces of `space`, by name."""
    base_models: dict[str, PretrainedModel] = {}
    for subspace in space.get_subspaces():
        base_models.update(subspace.base_models)
    return base_models


def _resolve_base_models(donors: object) -> dict[str, PretrainedModel]:
    """Resolve one or more names or directories. Repetitions of one model are ignored."""
    if isinstance(donors, Iterable) and not isinstance(donors, str | os.PathLike):
        locations: Sequence[object] = list(donors)
    else:
        locations = [donors]
    base_models: dict[str, PretrainedModel] = {}
    for location in locations:
        base_model = resolve_pretrained_model(location, "base model")
        if base_models.setdefault(base_model.name, base_model) != base_model:
            raise ProbeNASError(
                f"Two base models in donors have the same name, {base_model.name!r}. Rename one of"
                " their directories."
            )
    return base_models


def _describe_blocks(base_model: PretrainedModel) -> tuple[BlockSpec, ...] | None:
    """Return the blocks of `base_model` without allocating weights, or None if not prunable."""
    try:
        with torch.device("meta"):
            model = create_timm_model(base_model.timm_name, base_model.model_args)
            backbone = convert_timm_model(model, scale=torch.ones(3), shift=torch.zeros(3))
    except (ConversionError, TypeError):
        return None
    return tuple(block.spec for block in backbone.blocks)
