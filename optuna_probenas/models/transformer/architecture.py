"""The description of a Transformer, and its cost formula."""

import math
from dataclasses import dataclass
from typing import override

from optuna_probenas.models.cost import Cost
from optuna_probenas.models.layers.attention import WindowPartition
from optuna_probenas.models.layers.tokens import estimate_mlp_block_cost
from optuna_probenas.models.neck import MapShape
from optuna_probenas.models.patch_architecture import PatchArchitecture
from optuna_probenas.models.transformer.network import Transformer

ATTENTION_TYPES = ("global", "window")


@dataclass(frozen=True)
class TransformerArchitecture(PatchArchitecture):
    """Stages of pre-norm blocks. Each stage after the first halves the grid and doubles the width.

    Tuples have one value per stage.

    Attributes:
        embed_dim: Number of channels of a token in the first stage.
        blocks: Number of blocks.
        heads: Number of attention heads.
        qkv_dim: Number of channels of one head.
        mlp_ratio: Ratio of an MLP's hidden channels to the token's channels.
        attention: "global" or "window".
    """

    family = "transformer"
    embed_dim: int
    blocks: tuple[int, ...]
    heads: tuple[int, ...]
    qkv_dim: tuple[int, ...]
    mlp_ratio: tuple[float, ...]
    attention: tuple[str, ...]

    def get_stage_width(self, stage: int) -> int:
        """Return the number of channels of a token in the stage with index `stage`."""
        return self.embed_dim * 2**stage

    @override
    def backbone(self) -> Transformer:
        return Transformer(self)

    @override
    def get_feature_width(self) -> int:
        return self.get_stage_width(len(self.blocks) - 1)

    @override
    def get_map_shapes(self) -> list[MapShape]:
        rows, columns = self.get_grid_shape()
        return [
            (self.get_stage_width(stage), math.ceil(rows / 2**stage), math.ceil(columns / 2**stage))
            for stage in range(len(self.blocks))
        ]

    @override
    def estimate_backbone_cost(self) -> Cost:
        cost = self.estimate_embedding_cost(self.embed_dim)
        for stage, (width, rows, columns) in enumerate(self.get_map_shapes()):
            token_count = rows * columns
            if stage > 0:  # Patch merging.
                cost.add_norm(2 * width)
                cost.add_linear(2 * width, width, locations=token_count, bias=False)
            inner_width = self.heads[stage] * self.qkv_dim[stage]
            windowed = self.attention[stage] == "window"
            partition = WindowPartition.from_grid((rows, columns), windowed=windowed)
            token_pair_count = partition.window_count * partition.window_area**2
            block_cost = estimate_mlp_block_cost(width, self.mlp_ratio[stage], token_count)
            block_cost.add_norm(width)
            block_cost.add_linear(width, 3 * inner_width, locations=token_count)
            block_cost.macs += 2 * token_pair_count * inner_width  # Q @ K.T, and weights @ V.
            block_cost.add_linear(inner_width, width, locations=token_count)
            for _ in range(self.blocks[stage]):
                cost += block_cost
        cost.add_norm(self.get_feature_width())
        return cost
