"""The backbone of a Mamba network."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, override

from torch import Tensor, nn

from optuna_probenas.models.layers.tokens import PreNormResidual, build_channel_mlp, to_feature_map
from optuna_probenas.models.mamba.mixers import ScanMixer, TokenMLP

if TYPE_CHECKING:
    from optuna_probenas.models.mamba.architecture import MambaArchitecture

FEATURE_MAP_COUNT = 4


class Mamba(nn.Module):
    """The backbone of a `MambaArchitecture`.

    It has no stages, so it returns the tokens at evenly spaced depths as its feature maps.
    """

    def __init__(self, architecture: MambaArchitecture) -> None:
        super().__init__()
        self.embedding = architecture.build_embedding(architecture.hidden_dim)
        self.layers = nn.ModuleList(
            _build_block(architecture, index) for index in range(architecture.layers)
        )
        self.norm = nn.LayerNorm(architecture.hidden_dim)
        # In a network of fewer than four blocks, a depth may occur more than once.
        self.intermediate_depths = [
            math.ceil(architecture.layers * number / FEATURE_MAP_COUNT)
            for number in range(1, FEATURE_MAP_COUNT)
        ]

    @override
    def forward(self, images: Tensor) -> list[Tensor]:
        tokens = self.embedding(images)
        outputs = []
        for depth, layer in enumerate(self.layers, start=1):
            tokens = layer(tokens)
            outputs.extend([tokens] * self.intermediate_depths.count(depth))
        outputs.append(self.norm(tokens))
        return [to_feature_map(output) for output in outputs]


def _build_block(architecture: MambaArchitecture, index: int) -> nn.Sequential:
    width = architecture.hidden_dim
    if architecture.is_scan_block(index):
        scan_mixer = ScanMixer(
            width,
            expansion=architecture.expansion,
            state_dim=architecture.state_dim,
            n_directions=architecture.scan_directions,
        )
        return nn.Sequential(PreNormResidual(width, scan_mixer))
    token_mlp = TokenMLP(architecture.get_grid_shape(), int(width * architecture.expansion))
    channel_mlp = build_channel_mlp(width, architecture.expansion)
    return nn.Sequential(PreNormResidual(width, token_mlp), PreNormResidual(width, channel_mlp))
