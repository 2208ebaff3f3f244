"""A prior on the trained accuracy of pruned subnetworks, learned from `benchmarks/tabular`."""

import functools
import importlib.resources
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from pydantic import BaseModel

from optuna_probenas.models.layers.specs import BlockSpec
from optuna_probenas.models.pretrained.architecture import PrunedArchitecture
from optuna_probenas.models.pretrained.prior_features import (
    BlockFeatures,
    NetworkFeatures,
    compute_block_features,
    compute_network_features,
)
from optuna_probenas.models.pretrained.pruning import assign_stages

PRIOR_FILE_NAME = "prior.json"
# The typical sensitivity in each stage, for a base model that has not been measured.
DEFAULT_SENSITIVITIES = (0.15, 0.15, 0.1, 0.03)
DEFAULT_RESIDUAL_SENSITIVITIES = (0.03, 0.02, 0.0, 0.0)


class Prior(BaseModel, frozen=True):
    """Predicts the negative logarithm of a subnetwork's test loss, up to a constant per dataset.

    It is linear in the features, and about 0 for an unpruned base model at 96 pixels.

    Attributes:
        sensitivities: For each block of each base model, the drop in the logarithm of the linear
            probes' score per unit of damage.
        base_model_offsets: The intercept of each base model. Any other gets their mean.
        weights: The weight of each field of `BlockFeatures` and `NetworkFeatures`.
    """

    sensitivities: dict[str, list[float]]
    base_model_offsets: dict[str, float]
    weights: dict[str, float]

    def predict(self, architecture: PrunedArchitecture, base_blocks: Sequence[BlockSpec]) -> float:
        """Return the sum of all terms for a subnetwork of `base_blocks`."""
        block_terms = self.compute_block_terms(architecture, base_blocks)
        return self.compute_network_term(architecture, base_blocks) + float(block_terms.sum())

    def compute_block_terms(
        self, architecture: PrunedArchitecture, base_blocks: Sequence[BlockSpec]
    ) -> np.ndarray:
        """Return the term of each of `base_blocks`, up to the last block of `architecture`."""
        sensitivities = self.get_sensitivities(architecture.donor, base_blocks)
        features = compute_block_features(architecture.blocks, base_blocks, sensitivities)
        return features @ [self.weights[name] for name in BlockFeatures._fields]

    def compute_network_term(
        self, architecture: PrunedArchitecture, base_blocks: Sequence[BlockSpec]
    ) -> float:
        """Return the term for the base model, the depth and the resolution."""
        offsets = self.base_model_offsets
        offset = offsets.get(architecture.donor, fmean(offsets.values()))
        features = compute_network_features(
            architecture.blocks, base_blocks, architecture.input_size
        )
        weights = [self.weights[name] for name in NetworkFeatures._fields]
        return offset + float(np.dot(features, weights))

    def get_sensitivities(self, name: str, base_blocks: Sequence[BlockSpec]) -> Sequence[float]:
        """Return the sensitivity of each block of the base model called `name`."""
        measured = self.sensitivities.get(name, ())
        if len(measured) == len(base_blocks):  # A directory may have any name.
            return measured
        return [
            (DEFAULT_RESIDUAL_SENSITIVITIES if block.skip else DEFAULT_SENSITIVITIES)[stage]
            for block, stage in zip(base_blocks, assign_stages(base_blocks), strict=True)
        ]


@functools.cache
def load_prior() -> Prior:
    """Read the prior that is shipped with the package."""
    path = importlib.resources.files(__package__) / PRIOR_FILE_NAME
    return Prior.model_validate_json(path.read_bytes())
