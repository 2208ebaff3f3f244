"""The description of a Mamba network, and its cost formula."""

import math
from dataclasses import dataclass
from typing import override

from optuna_probenas.models.cost import Cost
from optuna_probenas.models.layers.tokens import estimate_mlp_block_cost
from optuna_probenas.models.mamba.mixers import LOCAL_KERNEL_SIZE, compute_step_rank
from optuna_probenas.models.mamba.network import FEATURE_MAP_COUNT, Mamba
from optuna_probenas.models.neck import MapShape
from optuna_probenas.models.patch_architecture import PatchArchitecture
from optuna_probenas.ops.scan.functional import SCAN_MACS_PER_STATE

BLOCK_TYPES = ("mamba", "mlp_mixer", "hybrid")


@dataclass(frozen=True)
class MambaArchitecture(PatchArchitecture):
    """A stack of selective-scan or MLP-Mixer blocks on one grid of tokens.

    Attributes:
        hidden_dim: Number of channels of a token.
        layers: Number of blocks.
        expansion: Ratio of a block's inner channels to `hidden_dim`.
        block_type: "mamba", "mlp_mixer", or "hybrid", which alternates the two.
        state_dim: State size of the scan, or 0 for "mlp_mixer".
        scan_directions: 2 to scan the rows both ways, 4 for the columns too, or 0 for "mlp_mixer".
    """

    family = "mamba"
    hidden_dim: int
    layers: int
    expansion: float
    block_type: str
    state_dim: int
    scan_directions: int

    def is_scan_block(self, index: int) -> bool:
        """Return whether the block at `index` is a selective-scan block."""
        if self.block_type == "hybrid":
            return index % 2 == 0
        return self.block_type == "mamba"

    @override
    def backbone(self) -> Mamba:
        return Mamba(self)

    @override
    def get_feature_width(self) -> int:
        return self.hidden_dim

    @override
    def get_map_shapes(self) -> list[MapShape]:
        return [(self.hidden_dim, *self.get_grid_shape())] * FEATURE_MAP_COUNT

    @override
    def estimate_backbone_cost(self) -> Cost:
        token_count = math.prod(self.get_grid_shape())
        scan_block_cost = self._estimate_scan_block_cost(token_count)
        mixer_block_cost = self._estimate_mixer_block_cost(token_count)
        cost = self.estimate_embedding_cost(self.hidden_dim)
        for index in range(self.layers):
            cost += scan_block_cost if self.is_scan_block(index) else mixer_block_cost
        cost.add_norm(self.hidden_dim)
        return cost

    def _estimate_scan_block_cost(self, token_count: int) -> Cost:
        width = self.hidden_dim
        inner_width = int(width * self.expansion)
        step_rank = compute_step_rank(width)
        selection_width = self.scan_directions * (step_rank + 2 * self.state_dim)
        scan_channels = self.scan_directions * inner_width
        cost = Cost()
        cost.add_norm(width)
        cost.add_linear(width, 2 * inner_width, locations=token_count, bias=False)
        cost.add_linear(LOCAL_KERNEL_SIZE**2, inner_width, locations=token_count)
        cost.add_linear(inner_width, selection_width, locations=token_count, bias=False)
        # The parameters `step_weight`, `step_bias`, `log_rates` and `skip`.
        cost.params += scan_channels * (step_rank + 1 + self.state_dim) + inner_width
        # The step projection runs as one dense block-diagonal product.
        cost.macs += token_count * scan_channels * self.scan_directions * step_rank
        cost.macs += token_count * scan_channels * self.state_dim * SCAN_MACS_PER_STATE
        cost.add_norm(inner_width)
        cost.add_linear(inner_width, width, locations=token_count, bias=False)
        return cost

    def _estimate_mixer_block_cost(self, token_count: int) -> Cost:
        width = self.hidden_dim
        inner_width = int(width * self.expansion)
        cost = estimate_mlp_block_cost(width, self.expansion, token_count)
        cost.add_norm(width)
        cost.add_linear(token_count, inner_width, locations=width)
        cost.add_linear(inner_width, token_count, locations=width, bias=False)
        return cost
