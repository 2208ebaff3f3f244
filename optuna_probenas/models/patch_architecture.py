"""The base class of the architectures that split an image into patches."""

import math
from dataclasses import dataclass, field
from typing import override

from torch import nn

from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.cost import Cost
from optuna_probenas.models.layers.specs import BlockSpec, estimate_blocks_cost
from optuna_probenas.models.layers.stem import ConvStem
from optuna_probenas.models.layers.tokens import PatchEmbedding
from optuna_probenas.runtime.constants import Shape


@dataclass(frozen=True)
class PatchArchitecture(Architecture):
    """An architecture that starts with a patch embedding.

    If `input_sides` or `stem_blocks` is set, incomplete patches are padded. Otherwise they are
    dropped.

    Attributes:
        patch_size: Side of a patch in pixels.
        donor: Name of the base model that the stem inherits its weights from, if there is a stem.
        stem_blocks: The blocks of a convolutional stem whose stride is `patch_size`. Without any,
            the patches are projected linearly.
    """

    optional_field_names = (*Architecture.optional_field_names, "donor", "stem_blocks")
    patch_size: int
    donor: str | None = field(default=None, kw_only=True)
    stem_blocks: tuple[BlockSpec, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        # `from_dict` passes plain nested tuples.
        stem_blocks = tuple(map(BlockSpec.from_sequence, self.stem_blocks))
        object.__setattr__(self, "stem_blocks", stem_blocks)

    @override
    def get_base_model_name(self) -> str | None:
        return self.donor

    @override
    def get_side_multiple(self) -> int:
        return self.patch_size

    def get_grid_shape(self) -> Shape:
        """Return the number of rows and columns of patches."""
        round_count = math.ceil if self.input_sides or self.stem_blocks else math.floor
        height, width = self.input_shape
        return round_count(height / self.patch_size), round_count(width / self.patch_size)

    def build_embedding(self, width: int) -> PatchEmbedding:
        """Build the patch embedding for tokens of `width` channels."""
        projection: nn.Module
        if self.stem_blocks:
            projection = ConvStem(self.stem_blocks, width)
        else:
            projection = nn.Conv2d(3, width, self.patch_size, stride=self.patch_size)
        return PatchEmbedding(
            projection,
            width=width,
            grid_shape=self.get_grid_shape(),
            side_multiple=self.patch_size if self.input_sides else 1,
        )

    def estimate_embedding_cost(self, width: int) -> Cost:
        """Return the cost of `build_embedding(width)`."""
        rows, columns = self.get_grid_shape()
        cost = Cost(params=rows * columns * width)  # The position embedding.
        fan_in = 3 * self.patch_size**2
        if self.stem_blocks:
            padded_shape = (rows * self.patch_size, columns * self.patch_size)
            shape = padded_shape if self.input_sides else self.input_shape
            cost += estimate_blocks_cost(self.stem_blocks, shape)
            fan_in = self.stem_blocks[-1].layers[-1].width
        cost.add_linear(fan_in, width, locations=rows * columns)
        return cost
