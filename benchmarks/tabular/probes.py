"""Measure the linear probes of the table's networks on one dataset."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.tabular.dataset import TableDataset
from benchmarks.tabular.table import Network, Probe
from optuna_probenas.models.pretrained.architecture import PrunedArchitecture
from optuna_probenas.models.pretrained.space import PretrainedSpace


def _measure_signals(dataset: TableDataset, architecture: PrunedArchitecture) -> dict[str, float]:
    """Return the signals that a search on `dataset` stores for `architecture`."""
    search = dataset.search
    architecture = architecture.with_shape_policy(search.input_shape_policy)
    estimate = search.scorer.score(architecture.backbone(), architecture.input_size, architecture)
    return estimate.signals


def probe_missing_networks(
    dataset: TableDataset, networks: Sequence[Network], directory: Path
) -> None:
    """Probe the `networks` that have no row in `directory` yet, and append each result."""
    space = PretrainedSpace()
    finished_ids = {row.network for row in Probe.read_all(directory) if row.dataset == dataset.name}
    # This order reuses the base model's activations, which are cached by input shape.
    for network in sorted(networks, key=lambda network: (network.resolution, network.donor)):
        if network.network not in finished_ids:
            signals = _measure_signals(dataset, network.create_architecture(space))
            probe = Probe(
                network=network.network,
                dataset=dataset.name,
                labels=round(signals["labels"], 4),
                teacher=round(signals["teacher"], 4),
            )
            Probe.append_all(directory, [probe])
