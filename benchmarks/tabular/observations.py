"""The table as arrays, with one entry for each network that was trained and probed on a dataset."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from benchmarks.tabular.table import SAMPLE_COUNT, Network, Probe, Training
from optuna_probenas.models.pretrained.prior_features import (
    compute_block_features,
    compute_network_features,
)
from optuna_probenas.models.pretrained.space import PretrainedSpace


@dataclass(frozen=True, kw_only=True, eq=False)
class Observations:
    """The first seed of each network on each dataset.

    Attributes:
        datasets: The name of the dataset.
        networks: The ID of the network.
        donors: The name of its base model.
        is_uniform: Whether it is a uniform draw.
        latencies_ms: Its latency.
        features: Its `BlockFeatures`, summed over the blocks, and then its `NetworkFeatures`.
        probes: The mean of its linear probes' signals, or NaN if they are not measured.
        accuracies: Its accuracy on the validation and test images together, in percent.
        losses: Its loss on those images.
        validation_losses: Its loss on the validation images.
        test_accuracies: Its accuracy on the test images, in percent.
    """

    datasets: np.ndarray
    networks: np.ndarray
    donors: np.ndarray
    is_uniform: np.ndarray
    latencies_ms: np.ndarray
    features: np.ndarray
    probes: np.ndarray
    accuracies: np.ndarray
    losses: np.ndarray
    validation_losses: np.ndarray
    test_accuracies: np.ndarray

    @classmethod
    def read(cls, directory: Path, sensitivities: Mapping[str, Sequence[float]]) -> Self:
        """Join the CSV files in `directory`."""
        space = PretrainedSpace()
        network_by_id = {row.network: row for row in Network.read_all(directory)}
        probes = {
            (row.network, row.dataset): (row.labels + row.teacher) / 2
            for row in Probe.read_all(directory)
        }
        rows = [
            row
            for row in Training.read_all(directory)
            if row.seed == 0 and row.sample_count == SAMPLE_COUNT
        ]
        networks = [network_by_id[row.network] for row in rows]
        return cls(
            datasets=np.array([row.dataset for row in rows]),
            networks=np.array([row.network for row in rows]),
            donors=np.array([network.donor for network in networks]),
            is_uniform=np.array([network.origin == "uniform" for network in networks]),
            latencies_ms=np.array([network.latency_ms for network in networks]),
            features=np.array([_compute_features(n, space, sensitivities) for n in networks]),
            probes=np.array([probes.get((row.network, row.dataset), np.nan) for row in rows]),
            accuracies=np.array([row.accuracy for row in rows]),
            losses=np.array([row.loss for row in rows]),
            validation_losses=np.array([row.validation_loss for row in rows]),
            test_accuracies=np.array([row.test_accuracy for row in rows]),
        )

    def select(self, mask: np.ndarray) -> Self:
        """Return the entries where `mask` is true."""
        fields = dataclasses.fields(self)
        return type(self)(**{field.name: getattr(self, field.name)[mask] for field in fields})


def _compute_features(
    network: Network, space: PretrainedSpace, sensitivities: Mapping[str, Sequence[float]]
) -> np.ndarray:
    blocks = network.create_architecture(space).blocks
    base_blocks = space.prunable_blocks[network.donor]
    block_features = compute_block_features(blocks, base_blocks, sensitivities[network.donor])
    network_features = compute_network_features(blocks, base_blocks, network.resolution)
    return np.concatenate([block_features.sum(axis=0), network_features])
