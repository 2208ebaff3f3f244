"""The Transformer search space, from Tables 4 and 5 of Fan and Yang's supplement (CVPR 2026)."""

import itertools
import math
from typing import override

from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.models.hyperparameter import (
    ValueSet,
    define_categorical,
    define_integer,
    define_ratio,
    find_nearest_point,
)
from optuna_probenas.models.layers.attention import MAX_WINDOW_SIZE
from optuna_probenas.models.patch_space import PATCH_SIZE, RESOLUTION, PatchSpace
from optuna_probenas.models.space import Values
from optuna_probenas.models.transformer.architecture import ATTENTION_TYPES, TransformerArchitecture

STAGE_COUNT = 4


class TransformerSpace(PatchSpace):
    """Four-stage Transformers that mix ViT's global attention and Swin's window attention.

    Args:
        **value_sets: Replacements for the value sets of `resolution`, `patch_size`, `embed_dim`
            and `layers`, and of the per-stage `blocks`, `heads`, `mlp_ratio`, `qkv_dim` and
            `attention`. See `Space`. `stem` adds a pretrained convolutional stem: any of "small",
            "medium" and "large". With None, `run` adds none either.

    Raises:
        ProbeNASError: If a value of `layers` is not a sum of four values of `blocks`.
    """

    supports_any_resolution = True
    is_in_all_space = True
    token_width_name = "embed_dim"
    hyperparameters = {
        "resolution": RESOLUTION,
        "patch_size": PATCH_SIZE,
        "embed_dim": define_integer(48, 64, 80, 96).with_smaller(8, 12, 16, 24, 32),
        "layers": define_integer(6, 8, 10, 12).with_smaller(4),
        "blocks": define_integer(1, 2, 3, stages=STAGE_COUNT),
        "heads": define_integer(2, 3, 4, 6, stages=STAGE_COUNT).with_smaller(1),
        "mlp_ratio": define_ratio(3.0, 3.5, 4.0, stages=STAGE_COUNT).with_smaller(2.0),
        "qkv_dim": define_integer(32, 48, 64, stages=STAGE_COUNT).with_smaller(16),
        "attention": define_categorical(*ATTENTION_TYPES, stages=STAGE_COUNT),
    }

    def __init__(self, **value_sets: ValueSet) -> None:
        super().__init__(**value_sets)
        for layer_count in self.values["layers"]:
            if not self._list_stage_depths(layer_count):
                raise ProbeNASError(
                    f"layers={layer_count} cannot be split into {STAGE_COUNT} stages of"
                    f" {list(self.values['blocks'])} blocks. Change layers or blocks."
                )

    @override
    def architecture(self, values: Values) -> TransformerArchitecture:
        grid_side = values["resolution"] // values["patch_size"]
        attention = []
        for stage, attention_type in enumerate(values["attention"]):
            # On a grid that fits in one window, both types are the same network.
            fits_one_window = math.ceil(grid_side / 2**stage) <= MAX_WINDOW_SIZE
            attention.append("global" if fits_one_window else attention_type)
        return TransformerArchitecture(
            input_size=values["resolution"],
            patch_size=values["patch_size"],
            embed_dim=values["embed_dim"],
            blocks=find_nearest_point(values["blocks"], self._list_stage_depths(values["layers"])),
            heads=values["heads"],
            qkv_dim=values["qkv_dim"],
            mlp_ratio=values["mlp_ratio"],
            attention=tuple(attention),
        )

    def _list_stage_depths(self, layer_count: int) -> list[tuple[int, ...]]:
        """List the combinations of per-stage block counts that sum to `layer_count`."""
        combinations = itertools.product(self.values["blocks"], repeat=STAGE_COUNT)
        return [depths for depths in combinations if sum(depths) == layer_count]
