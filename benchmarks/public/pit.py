"""The PiT space of ViT-Bench-101 (Wei et al., AAAI 2024)."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import override

import torch
from torch import Tensor, nn

from benchmarks.accuracy_table import Row
from benchmarks.public.layers import Backbone, TransformerBlock

EMBEDDING_STD = 0.02
TRAINED_IMAGE_SIZE = 224
TRAINED_STEM_STRIDE = 8


@dataclass(frozen=True, kw_only=True)
class PiTConfig:
    """One architecture. `depths` and `head_counts` have one value per stage."""

    head_dim: int
    depths: tuple[int, ...]
    head_counts: tuple[int, ...]
    mlp_ratio: int

    @classmethod
    def from_row(cls, row: Row) -> PiTConfig:
        """Parse a row of the benchmark's table."""
        return cls(
            head_dim=int(row["base_dim"]),
            depths=tuple(int(depth) for depth in row["depth"].split()),
            head_counts=tuple(int(count) for count in row["num_heads"].split()),
            mlp_ratio=int(row["mlp_ratio"]),
        )


class PiTBackbone(Backbone):
    """Returns the patch tokens of each stage as a feature map."""

    def __init__(self, config: PiTConfig, *, image_size: int, stem_stride: int) -> None:
        super().__init__()
        widths = [config.head_dim * n_heads for n_heads in config.head_counts]
        grid_size = image_size // stem_stride - 1
        generator = torch.Generator().manual_seed(0)
        self.feature_width = widths[-1]
        self.stem = nn.Conv2d(3, widths[0], 2 * stem_stride, stride=stem_stride)
        self.position_embedding = nn.Parameter(
            EMBEDDING_STD * torch.randn(widths[0], grid_size, grid_size, generator=generator)
        )
        self.class_token = nn.Parameter(
            EMBEDDING_STD * torch.randn(1, 1, widths[0], generator=generator)
        )
        self.stages = nn.ModuleList()
        for width, n_heads, depth in zip(widths, config.head_counts, config.depths, strict=True):
            blocks = [
                TransformerBlock(
                    width, n_heads=n_heads, mlp_ratio=config.mlp_ratio, attention_width=width
                )
                for _ in range(depth)
            ]
            self.stages.append(nn.Sequential(*blocks))
        self.patch_pools = nn.ModuleList(
            nn.Conv2d(in_width, out_width, 3, stride=2, padding=1, groups=in_width)
            for in_width, out_width in itertools.pairwise(widths)
        )
        self.class_token_projections = nn.ModuleList(
            nn.Linear(in_width, out_width) for in_width, out_width in itertools.pairwise(widths)
        )
        self.norm = nn.LayerNorm(self.feature_width)

    @override
    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images) + self.position_embedding
        class_token = self.class_token.expand(len(x), -1, -1)
        feature_maps = []
        for index, stage in enumerate(self.stages):
            if index > 0:
                x = self.patch_pools[index - 1](x)
                class_token = self.class_token_projections[index - 1](class_token)
            tokens = stage(torch.cat([class_token, x.flatten(2).mT], dim=1))
            if stage is self.stages[-1]:
                tokens = self.norm(tokens)
            class_token = tokens[:, :1]
            x = tokens[:, 1:].mT.unflatten(2, x.shape[2:])
            feature_maps.append(x)
        return feature_maps
