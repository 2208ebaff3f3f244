"""The modules of a Transformer: stages of pre-norm blocks with global or window attention."""

from __future__ import annotations

from typing import TYPE_CHECKING, override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from optuna_probenas.models.layers.attention import Attention
from optuna_probenas.models.layers.tokens import (
    PreNormResidual,
    build_channel_mlp,
    get_spatial_shape,
    to_feature_map,
)

if TYPE_CHECKING:
    from optuna_probenas.models.transformer.architecture import TransformerArchitecture

# The scale of the random channels that a merging adds to those of a pretrained stem.
NEW_CHANNEL_SCALE = 0.1


class PatchMerging(nn.Module):
    """Merges each 2×2 group of tokens into one with twice the channels. Odd sides are padded."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.norm = nn.LayerNorm(4 * in_channels)
        self.reduction = nn.Linear(4 * in_channels, 2 * in_channels, bias=False)

    @override
    def forward(self, tokens: Tensor) -> Tensor:
        height, width = get_spatial_shape(tokens, 1)
        if height % 2 or width % 2:
            tokens = F.pad(tokens, (0, 0, 0, width % 2, 0, height % 2))
        rows = (height + 1) // 2
        columns = (width + 1) // 2
        groups = tokens.reshape(-1, rows, 2, columns, 2 * self.in_channels).transpose(2, 3)
        groups = groups.reshape(-1, rows, columns, 4 * self.in_channels)
        return self.reduction(self.norm(groups))

    @torch.no_grad()
    def initialize_as_pass_through(self) -> None:
        """Make the first half of the output channels the mean of the four tokens."""
        self.reduction.weight.mul_(NEW_CHANNEL_SCALE)
        self.reduction.weight[: self.in_channels] = torch.eye(self.in_channels).repeat(1, 4) / 4


class Transformer(nn.Module):
    """The backbone of a `TransformerArchitecture`. It returns one feature map per stage."""

    def __init__(self, architecture: TransformerArchitecture) -> None:
        super().__init__()
        stages = [_build_stage(architecture, stage) for stage in range(len(architecture.blocks))]
        stages[-1].append(nn.LayerNorm(architecture.get_feature_width()))
        self.stages = nn.ModuleList(stages)

    @override
    def forward(self, images: Tensor) -> list[Tensor]:
        x = images
        stage_outputs = []
        for stage in self.stages:
            x = stage(x)
            stage_outputs.append(x)
        return [to_feature_map(tokens) for tokens in stage_outputs]


def _build_stage(architecture: TransformerArchitecture, stage: int) -> nn.Sequential:
    """Build the patch embedding or patch merging of a stage, and then its blocks."""
    width = architecture.get_stage_width(stage)
    layers = nn.Sequential()
    if stage == 0:
        layers.append(architecture.build_embedding(width))
    else:
        layers.append(PatchMerging(width // 2))
    for _ in range(architecture.blocks[stage]):
        attention = Attention(
            width,
            n_heads=architecture.heads[stage],
            head_dim=architecture.qkv_dim[stage],
            windowed=architecture.attention[stage] == "window",
        )
        mlp = build_channel_mlp(width, architecture.mlp_ratio[stage])
        layers.append(PreNormResidual(width, attention))
        layers.append(PreNormResidual(width, mlp))
    return layers
