"""The `Estimator` interface, and the candidate and search context that an estimator receives."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import torch
from torch import nn

from optuna_probenas.data.input_shape import InputShapePolicy
from optuna_probenas.data.source import DataSource
from optuna_probenas.estimators.probe_data import ProbeData
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.initialization import initialize_weights, seeded_construction
from optuna_probenas.models.space import Space
from optuna_probenas.tasks.base import Task
from optuna_probenas.utils.deadline import Deadline
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress

Signals = dict[str, float]
"""The raw measurements of one network, by name. A trial stores them beside its score."""

_NORMS_WITH_RUNNING_STATISTICS = (
    nn.modules.batchnorm._BatchNorm,
    nn.modules.instancenorm._InstanceNorm,
)


@dataclass(frozen=True)
class Candidate:
    """One network to be scored.

    Attributes:
        backbone: The network. It may belong to the user, so measure a copy from `fresh`.
        input_size: Side of the input in deployment, in pixels.
        data: The inputs that all candidates share.
        architecture: The description of `backbone`, or None outside a search.
    """

    backbone: nn.Module
    input_size: int
    data: ProbeData
    architecture: Architecture | None = None

    def fresh(self, draw: int = 0, gain: float = 1.0) -> nn.Module:
        """Copy the backbone and reinitialize its weights.

        Args:
            draw: Index of the initialization. The same index gives the same weights.
            gain: Scale of the weights. With 1, a linear layer preserves the variance of its input.

        Returns:
            A trainable FP32 copy on `data.device`. Its normalization layers use batch statistics,
            and its dropout is disabled.
        """
        network = copy.deepcopy(self.backbone).to("cpu", torch.float32).eval().requires_grad_()
        network.zero_grad()
        with seeded_construction(self.data.create_generator(f"weights {draw}").initial_seed()):
            initialize_weights(network, gain)
        for module in network.modules():
            if isinstance(module, _NORMS_WITH_RUNNING_STATISTICS):
                module.train()
            elif isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)
        return network.to(self.data.device)


@dataclass(frozen=True, kw_only=True)
class SearchContext:
    """The parts of a search that an estimator may depend on.

    Attributes:
        space: The search space.
        task: The task that the networks are searched for.
        source: The user's whole dataset, or None for the bundled images.
        data: The inputs that all candidates share.
        input_shape_policy: Maps a candidate's resolution to its input shape.
        directory: Where the estimator may store files. ``Path()`` means that the search has no run
            directory, so that an optional cache must not be written.
    """

    space: Space
    task: Task
    source: DataSource
    data: ProbeData
    input_shape_policy: InputShapePolicy
    directory: Path


@dataclass(frozen=True)
class Estimator:
    """A performance estimator: it measures signals of a network and combines them into a score.

    A search calls `bind`, `restore_settings` and `prepare`, in this order, before any `measure`.

    Attributes:
        name: Name that the study stores.
        measure: ``measure(candidate)`` returns a dictionary of raw signals.
        combine: ``combine(signals, reference_signals)`` returns the score. Higher is better.
        needs_pilot: Whether `combine` normalizes by a fixed group of reference models (the `pilot`
            of `score`). Otherwise `reference_signals` is empty.
        version: Increase it when the scores change. A study never mixes two versions.
        settings: Options that affect the scores. A study stores them, and never mixes two sets.
    """

    name: str
    measure: Callable[[Candidate], Signals]
    combine: Callable[[Mapping[str, float], Sequence[Signals]], float]
    needs_pilot: bool = False
    version: int = 1
    settings: Mapping[str, str | int] = field(default_factory=dict, hash=False)

    def bind(self, context: SearchContext) -> Estimator:
        """Return the estimator for one search, with its final `settings`.

        An override rejects a search that it cannot score, and leaves long work to `prepare`.
        """
        return self

    def restore_settings(self, stored: Mapping[str, object]) -> Estimator:
        """Return the estimator with the settings that were selected automatically for a study.

        Args:
            stored: The result of `Scorer.to_dict` that the study stores.
        """
        return self

    def prepare(
        self, deadline: Deadline, progress: ProgressCallback = ignore_progress
    ) -> Mapping[str, str]:
        """Do the long work that all trials share, once and in the parent process.

        Args:
            deadline: The time by which the search must end.
            progress: Receives progress events.

        Returns:
            The hash of each artifact that the scores depend on, by name. The study stores the
            hashes, and rejects an estimator with different ones.
        """
        return {}

    def get_used_image_hashes(self) -> list[str]:
        """Return the hashes of the images that it reads apart from the search subset."""
        return []


class EstimatorFactory(Protocol):
    """An `Estimator`, or the configuration of one that exists only within a search."""

    def bind(self, context: SearchContext) -> Estimator:
        """Return the estimator for one search."""


def compute_z_score(
    name: str, signals: Mapping[str, float], reference_signals: Sequence[Signals]
) -> float:
    """Standardize ``signals[name]`` by the finite values that the reference models have for it."""
    values = torch.tensor([reference[name] for reference in reference_signals], dtype=torch.float64)
    values = values[values.isfinite()]
    return (signals[name] - values.mean().item()) / (values.std().item() or 1.0)
