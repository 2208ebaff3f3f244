"""The AutoFormer space of ViT-Bench-101 (Wei et al., AAAI 2024)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import override

import torch
from torch import Tensor, nn

from benchmarks.accuracy_table import Row
from benchmarks.public.layers import Backbone, TransformerBlock

HEAD_DIM = 64
EMBEDDING_STD = 0.02
TRAINED_IMAGE_SIZE = 224
TRAINED_PATCH_SIZE = 16
TRAINED_CLASS_COUNT = 100


@dataclass(frozen=True, kw_only=True)
class AutoFormerConfig:
    """One architecture. `head_counts` and `mlp_ratios` have one value per block."""

    width: int
    head_counts: tuple[int, ...]
    mlp_ratios: tuple[float, ...]

    @classmethod
    def from_row(cls, row: Row) -> AutoFormerConfig:
        """Parse a row of the benchmark's table."""
        return cls(
            width=int(row["hidden_dim"]),
            head_counts=tuple(int(count) for count in row["num_heads"].split()),
            mlp_ratios=tuple(float(ratio) for ratio in row["mlp_ratio"].split()),
        )

    def count_macs(self) -> int:
        """Count the MACs of the trained classifier, which the table does not list."""
        token_count = (TRAINED_IMAGE_SIZE // TRAINED_PATCH_SIZE) ** 2 + 1
        attention_width = HEAD_DIM * sum(self.head_counts)
        hidden_width = sum(int(ratio * self.width) for ratio in self.mlp_ratios)
        stem_macs = 3 * TRAINED_IMAGE_SIZE**2 * self.width
        linear_macs = token_count * self.width * (4 * attention_width + 2 * hidden_width)
        attention_macs = 2 * token_count**2 * attention_width
        return stem_macs + linear_macs + attention_macs + TRAINED_CLASS_COUNT * self.width


class AutoFormerBackbone(Backbone):
    """Returns the patch tokens of the last block as one feature map."""

    def __init__(self, config: AutoFormerConfig, *, image_size: int, patch_size: int) -> None:
        super().__init__()
        width = config.width
        grid_size = image_size // patch_size
        generator = torch.Generator().manual_seed(0)
        self.feature_width = width
        self.stem = nn.Conv2d(3, width, patch_size, stride=patch_size)
        self.position_embedding = nn.Parameter(
            EMBEDDING_STD * torch.randn(width, grid_size, grid_size, generator=generator)
        )
        self.class_token = nn.Parameter(
            EMBEDDING_STD * torch.randn(1, 1, width, generator=generator)
        )
        blocks = [
            TransformerBlock(
                width, n_heads=n_heads, mlp_ratio=mlp_ratio, attention_width=n_heads * HEAD_DIM
            )
            for n_heads, mlp_ratio in zip(config.head_counts, config.mlp_ratios, strict=True)
        ]
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(width))

    @override
    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(images) + self.position_embedding
        class_token = self.class_token.expand(len(x), -1, -1)
        tokens = self.blocks(torch.cat([class_token, x.flatten(2).mT], dim=1))
        return tokens[:, 1:].mT.unflatten(2, x.shape[2:])
