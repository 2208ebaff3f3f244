"""The CNN search space, from Tables 2 and 3 of the supplement of Fan and Yang (CVPR 2026)."""

import itertools
from typing import override

from optuna_probenas.models.cnn.architecture import CNNArchitecture, round_channels
from optuna_probenas.models.cnn.network import ACTIVATIONS, NORMS
from optuna_probenas.models.hyperparameter import (
    Hyperparameter,
    define_categorical,
    define_integer,
    define_ratio,
    find_nearest_point,
)
from optuna_probenas.models.space import Space, Values

STAGE_COUNT = 4


class CNNSpace(Space):
    """MobileNetV3-style networks of inverted residual blocks.

    Args:
        **value_sets: Replacements for the value sets of `resolution`, `width_multiplier`,
            `stem_channels`, `norm`, `activation` and `skip`, and of the per-stage `blocks`,
            `expansion`, `kernel_size` and `channels`. See `Space`.
    """

    supports_any_resolution = True
    is_in_all_space = True
    hyperparameters = {
        "resolution": define_integer(128, 160, 192, 224, minimum=16).with_smaller(
            32, 48, 64, 80, 96
        ),
        "width_multiplier": define_ratio(0.5, 0.75, 1.0, 1.1).with_smaller(0.35),
        "stem_channels": define_integer(16, 24, 32),
        "norm": define_categorical(*NORMS),
        "activation": define_categorical(*ACTIVATIONS),
        "skip": define_categorical(True, False),
        "blocks": define_integer(1, 2, 3, stages=STAGE_COUNT),
        "expansion": define_ratio(3, 4, 6, stages=STAGE_COUNT).with_smaller(2),
        "kernel_size": Hyperparameter(
            (3, 5, 7),
            stages=STAGE_COUNT,
            rule="an odd positive integer",
            is_valid=lambda value: type(value) is int and value > 0 and value % 2 == 1,
        ),
        "channels": define_integer(16, 24, 32, 48, 64, 96, 128, stages=STAGE_COUNT),
    }

    @override
    def architecture(self, values: Values) -> CNNArchitecture:
        multiplier = values["width_multiplier"]
        stage_channels = self._make_channels_increasing(values["channels"])
        # The first block of a stage has stride 2, and so no residual connection.
        has_residual_blocks = max(values["blocks"]) > 1
        return CNNArchitecture(
            input_size=values["resolution"],
            stem_channels=round_channels(multiplier * values["stem_channels"]),
            channels=tuple(round_channels(multiplier * channels) for channels in stage_channels),
            blocks=values["blocks"],
            expansion=values["expansion"],
            kernel_size=values["kernel_size"],
            norm=values["norm"],
            activation=values["activation"],
            skip=values["skip"] and has_residual_blocks,
        )

    def _make_channels_increasing(self, channels: tuple[int, ...]) -> list[int]:
        """Sort the stages' channel counts, and make them distinct if there are enough choices."""
        choices = self.values["channels"]
        if len(choices) < STAGE_COUNT:
            return sorted(channels)
        indices = sorted(map(choices.index, channels))
        increasing_indices = itertools.combinations(range(len(choices)), STAGE_COUNT)
        return [choices[index] for index in find_nearest_point(indices, increasing_indices)]
