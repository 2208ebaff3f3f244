"""Ablated search spaces, which `probenas run --space` loads by name."""

from typing import Any, override

import optuna_probenas as pn
from optuna_probenas.models.pretrained.space import UNPRUNED_VALUES


def create_unpruned_space() -> pn.Space:
    """Create a space of only the unpruned base models, at every resolution."""
    return pn.PretrainedSpace(**UNPRUNED_VALUES)


class AnchorFreeSpace(pn.PretrainedSpace):
    """The space of pruned subnetworks without seeds and anchors, so all trials are sampled."""

    @property
    @override
    def has_seed_trials(self) -> bool:
        return False

    @override
    def get_anchor_params(self) -> list[list[dict[str, Any]]]:
        return []
