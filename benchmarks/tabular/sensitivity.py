"""Measure how much the linear probes' score drops when one block of a base model is pruned."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import override

import torch
from torch import Tensor

from benchmarks.tabular.dataset import TableDataset
from optuna_probenas.estimators.base import Candidate
from optuna_probenas.models.layers.folded import FoldedBackbone
from optuna_probenas.models.layers.specs import BlockSpec
from optuna_probenas.models.pretrained.architecture import PrunedArchitecture
from optuna_probenas.models.pretrained.prior_features import REFERENCE_RESOLUTION, compute_damage
from optuna_probenas.models.pretrained.pruning import get_last_index, prune_channels, truncate_block

WIDTH_FRACTION = 0.25
MIN_DEPTH_FRACTION = 0.45


class _ExpansionBackbone(FoldedBackbone):
    """Returns the output of the network that is truncated at each block, in one pass."""

    @override
    def forward(self, images: Tensor) -> list[Tensor]:
        expansions = []
        features = images
        for block in self.blocks:
            layers = list(block)[: len(truncate_block(block.spec).layers)]
            expansions.append(torch.nn.Sequential(*layers)(features))
            features = block(features)
        return expansions


def measure_sensitivities(dataset: TableDataset, donor: str) -> list[float]:
    """Return each block's drop in the log score per unit of damage, averaged over later depths."""
    blocks = dataset.search.space.prunable_blocks[donor]
    base_scores = _score_all_depths(dataset, donor, blocks)
    min_index = get_last_index(len(blocks), MIN_DEPTH_FRACTION)
    sensitivities = [0.0] * len(blocks)
    for index, block in enumerate(blocks[:-1]):
        pruned_block = prune_channels(block, WIDTH_FRACTION)
        if pruned_block != block:
            pruned_blocks = (*blocks[:index], pruned_block, *blocks[index + 1 :])
            scores = _score_all_depths(dataset, donor, pruned_blocks)
            depths = range(max(min_index, index + 1), len(blocks))
            drop = fmean(math.log(base_scores[depth] / scores[depth]) for depth in depths)
            sensitivities[index] = round(max(0.0, drop) / compute_damage(pruned_block, block), 3)
    return sensitivities


@torch.no_grad()
def _score_all_depths(
    dataset: TableDataset, donor: str, blocks: Sequence[BlockSpec]
) -> list[float]:
    """Return the mean of the probes' signals for a truncation at each of `blocks`."""
    search = dataset.search
    evaluator = search.scorer.estimator.evaluator
    architecture = PrunedArchitecture(
        input_size=REFERENCE_RESOLUTION, donor=donor, whole=False, blocks=tuple(blocks)
    ).with_shape_policy(search.input_shape_policy)
    candidate = Candidate(
        _ExpansionBackbone(blocks), REFERENCE_RESOLUTION, search.scorer.data, architecture
    )
    batches = [
        [feature_map.mean((2, 3)) for feature_map in feature_maps]
        for feature_maps in evaluator.extractor.extract_batches(candidate)
    ]
    return [
        fmean(evaluator.probe_features(torch.cat(features).cpu()).values())
        for features in zip(*batches, strict=True)
    ]
