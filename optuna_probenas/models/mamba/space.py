"""The Mamba search space, from Table 6 of the supplement of Fan and Yang (CVPR 2026)."""

from typing import override

from optuna_probenas.models.hyperparameter import define_categorical, define_integer, define_ratio
from optuna_probenas.models.mamba.architecture import BLOCK_TYPES, MambaArchitecture
from optuna_probenas.models.patch_space import PATCH_SIZE, RESOLUTION, PatchSpace
from optuna_probenas.models.space import Values


class MambaSpace(PatchSpace):
    """VMamba-style networks that keep one grid of tokens throughout.

    Args:
        **value_sets: Replacements for the value sets of `resolution`, `patch_size`, `hidden_dim`,
            `layers`, `state_dim`, `expansion`, `block_type` and `scan_directions`. See `Space`.
            `stem` adds a pretrained convolutional stem, as in `TransformerSpace`.
    """

    supports_any_resolution = True
    is_in_all_space = True
    token_width_name = "hidden_dim"
    hyperparameters = {
        "resolution": RESOLUTION,
        "patch_size": PATCH_SIZE,
        "hidden_dim": define_integer(48, 64, 80, 96, minimum=10).with_smaller(16, 32),
        "layers": define_integer(6, 8, 10, 12).with_smaller(2, 4),
        "state_dim": define_integer(8, 12, 16).with_smaller(4),
        "expansion": define_ratio(1.5, 2.0, 2.5).with_smaller(1.0),
        "block_type": define_categorical(*BLOCK_TYPES),
        "scan_directions": define_categorical(2, 4),
    }

    @override
    def architecture(self, values: Values) -> MambaArchitecture:
        has_scan = values["block_type"] != "mlp_mixer"
        return MambaArchitecture(
            input_size=values["resolution"],
            patch_size=values["patch_size"],
            hidden_dim=values["hidden_dim"],
            layers=values["layers"],
            expansion=values["expansion"],
            block_type=values["block_type"],
            state_dim=values["state_dim"] if has_scan else 0,
            scan_directions=values["scan_directions"] if has_scan else 0,
        )
