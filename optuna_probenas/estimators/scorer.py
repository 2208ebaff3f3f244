"""Apply an estimator to backbones. `score` and `Objective` share this code path."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import nn

from optuna_probenas.data.search_subset import (
    SubsetSize,
    draw_search_subset,
    open_dataset_for_search,
)
from optuna_probenas.data.source import DataSource
from optuna_probenas.estimators.base import Candidate, Estimator, Signals
from optuna_probenas.estimators.probe_data import ProbeData
from optuna_probenas.estimators.registry import resolve_estimator
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.cnn.space import CNNSpace
from optuna_probenas.models.space import Space
from optuna_probenas.utils.devices import resolve_device
from optuna_probenas.utils.validation import validate_integer

REFERENCE_MODEL_COUNT = 8
DEFAULT_IMAGE_SIZE = 48
MIN_IMAGE_SIZE = 16
MAX_IMAGE_SIZE = 256
# Images are decoded at this multiple of `image_size`, because probing tasks crop and rotate them.
DECODING_SCALE = 2
PROBING_SUBSET_SIZE = SubsetSize(DECODING_SCALE * DEFAULT_IMAGE_SIZE)


class ReferenceModel(NamedTuple):
    """One of the networks by whose signals an estimator with `needs_pilot` normalizes."""

    backbone: nn.Module
    input_size: int


@dataclass(frozen=True)
class Estimate:
    """The result of scoring one network.

    Attributes:
        score: Higher is better. It is ``-inf`` if the network diverged.
        signals: The raw measurements from which the score was computed.
    """

    score: float
    signals: Signals


@dataclass(frozen=True)
class Scorer:
    """Scores any number of networks, each independently of the others.

    Attributes:
        estimator: The estimator to apply.
        data: The inputs that all networks are scored on.
        build_reference_models: Returns the reference models. It is called for the first score, and
            only if the estimator needs them.
    """

    estimator: Estimator
    data: ProbeData
    build_reference_models: Callable[[], Iterable[ReferenceModel]]

    def score(
        self, backbone: nn.Module, input_size: int, architecture: Architecture | None = None
    ) -> Estimate:
        """Score one network.

        Args:
            backbone: The network.
            input_size: Side of its input in deployment, in pixels.
            architecture: Its description, if it comes from a search space.

        Raises:
            ProbeNASError: If `backbone` is not a module, or there are too few reference models.
            UnsupportedNetworkError: If the estimator cannot score this network.
        """
        signals = self._measure_signals(backbone, input_size, architecture)
        reference_signals = self._reference_signals if self.estimator.needs_pilot else []
        value = float(self.estimator.combine(signals, reference_signals))
        return Estimate(score=value if math.isfinite(value) else -math.inf, signals=signals)

    def with_estimator(self, estimator: Estimator) -> Scorer:
        """Return a scorer that applies `estimator` to the same data."""
        return dataclasses.replace(self, estimator=estimator)

    def to_cpu(self) -> Scorer:
        """Return a scorer that runs the networks on the CPU."""
        data = self.data
        cpu_data = ProbeData(data.images, data.image_size, data.seed, torch.device("cpu"))
        return dataclasses.replace(self, data=cpu_data)

    def to_dict(self) -> dict[str, str | int]:
        """Return the settings that a study stores, and that all its scores must share."""
        return {
            "estimator": self.estimator.name,
            "version": self.estimator.version,
            "image_size": self.data.image_size,
            "seed": self.data.seed,
            **self.estimator.settings,
        }

    @functools.cached_property
    def _reference_signals(self) -> list[Signals]:
        """The signals of the reference models."""
        signals = [
            self._measure_signals(backbone, input_size)
            for backbone, input_size in self.build_reference_models()
        ]
        if len(signals) < 2:
            raise ProbeNASError(
                f"The {self.estimator.name} estimator needs at least two reference models in"
                f" `pilot`, but got {len(signals)}."
            )
        return signals

    def _measure_signals(
        self, backbone: nn.Module, input_size: int, architecture: Architecture | None = None
    ) -> Signals:
        """Run the estimator with autograd enabled, whatever the caller's mode is."""
        if not isinstance(backbone, nn.Module):
            raise ProbeNASError(f"A backbone must be a torch.nn.Module, but got {backbone!r}.")
        with torch.inference_mode(False), torch.enable_grad():
            return self.estimator.measure(Candidate(backbone, input_size, self.data, architecture))


def build_reference_models(space: Space, seed: int) -> Iterator[ReferenceModel]:
    """Build `REFERENCE_MODEL_COUNT` random members of `space`, the same for the same `seed`."""
    for architecture in space.sample(REFERENCE_MODEL_COUNT, seed):
        yield ReferenceModel(architecture.build(seed=seed).backbone, architecture.input_size)


def score(
    backbones: Iterable[nn.Module],
    data: DataSource = None,
    image_size: int = DEFAULT_IMAGE_SIZE,
    input_size: int | None = None,
    estimator: str | Estimator = "default",
    seed: int = 0,
    *,
    device: str | torch.device | None = None,
    pilot: Iterable[nn.Module] | None = None,
    callback: Callable[[Estimate], object] | None = None,
) -> list[float]:
    """Score backbones without training them to convergence.

    Scores predict the order of the trained accuracies. They are comparable only if `estimator`,
    `data`, `image_size` and `seed` are the same.

    Args:
        backbones: Modules that map a (B, 3, H, W) batch to a (B, C, h, w) feature map or to a list
            of them, finest first. Each is scored on a reinitialized copy.
        data: Images, in any form that `Objective` accepts. With None, the bundled sample images.
        image_size: Side of the images that the networks run on, from 16 to 256 pixels.
        input_size: Side of the input in deployment. With None, it equals `image_size`.
        estimator: A name from `ESTIMATORS`, or an `Estimator`.
        seed: Seed of the weights and of the inputs.
        device: "cpu", "cuda" or "cuda:N". With None, a GPU if one works.
        pilot: Reference models, by whose signals "paper" and "az_nas" normalize. With None, eight
            random members of `CNNSpace`.
        callback: Called with each backbone's `Estimate`, which holds its score and raw signals.

    Returns:
        One score per backbone. Higher is better, and a network that diverges gets ``-inf``.

    Raises:
        ProbeNASError: If an argument is invalid.
        UnsupportedNetworkError: If the estimator cannot score one of the backbones.
    """
    if isinstance(backbones, nn.Module) and not isinstance(backbones, nn.ModuleList):
        raise ProbeNASError(
            "`backbones` must be a list of backbones, but got one module. Use score([backbone])."
        )
    _validate_image_size(image_size)
    input_size = image_size if input_size is None else input_size
    validate_integer("input_size", input_size)
    resolved_estimator = resolve_estimator(estimator)
    if not isinstance(resolved_estimator, Estimator):
        raise ProbeNASError(
            f"estimator={estimator!r} needs a search space. Pass it to Objective instead."
        )
    if pilot is None:
        reference_models = build_reference_models(CNNSpace(), seed)
    else:
        reference_models = (ReferenceModel(backbone, input_size) for backbone in pilot)
    resolved_device = resolve_device(device)
    dataset = open_dataset_for_search(data, seed=seed)
    subset = draw_search_subset(dataset, SubsetSize(DECODING_SCALE * image_size), seed=seed)
    probe_data = ProbeData(subset, image_size, seed, resolved_device)
    scorer = Scorer(resolved_estimator, probe_data, lambda: reference_models)
    scores = []
    for backbone in backbones:
        estimate = scorer.score(backbone, input_size)
        scores.append(estimate.score)
        if callback is not None:
            callback(estimate)
    return scores


def _validate_image_size(image_size: int) -> None:
    if type(image_size) is not int or not MIN_IMAGE_SIZE <= image_size <= MAX_IMAGE_SIZE:
        raise ProbeNASError(
            f"image_size must be an integer from {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE},"
            f" but got {image_size!r}."
        )
