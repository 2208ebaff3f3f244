"""The validated settings of a search, which are sent to the workers."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from optuna_probenas.data.input_shape import InputShapePolicy
from optuna_probenas.data.samples import UsedImageHashes
from optuna_probenas.estimators.base import Estimator
from optuna_probenas.estimators.scorer import Scorer
from optuna_probenas.hardware.constraints import Direction, get_direction, get_latency_limit_ms
from optuna_probenas.hardware.target import Target
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.space import Space
from optuna_probenas.schemas.study import (
    EstimatorRecord,
    InputRecord,
    SearchSettingsRecord,
    SpaceRecord,
    TaskRecord,
)
from optuna_probenas.schemas.target import TargetRecord
from optuna_probenas.tasks.base import Task


@dataclass(frozen=True, kw_only=True, eq=False)
class ResolvedSearch:
    """Everything that determines the results of a trial. `resolve_search` creates it.

    Attributes:
        space: The search space, adapted to the task and to the requested resolutions.
        base_model_hashes: The SHA-256 of the weights of each of its base models, by name.
        task: The task that the candidates are built for.
        input_shape_policy: Maps the resolution of a candidate to its input shape.
        scorer: The estimator, with the images that it reads.
        target: Where latency is measured.
        target_record: The description of that device.
        objectives: The names of the metrics to optimize.
        limits: The bound of each constrained metric, by name.
        teacher: The timm name or the directory of the teacher, "default" or "none".
    """

    space: Space
    base_model_hashes: Mapping[str, str]
    task: Task
    input_shape_policy: InputShapePolicy
    scorer: Scorer
    target: Target
    target_record: TargetRecord
    objectives: tuple[str, ...]
    limits: Mapping[str, float]
    teacher: str

    @property
    def seed(self) -> int:
        """The seed of the search subset, the probing data and the initial weights."""
        return self.scorer.data.seed

    @property
    def device(self) -> torch.device:
        """The device that computes scores."""
        return self.scorer.data.device

    @property
    def directions(self) -> list[Direction]:
        """The direction of each objective, for `optuna.create_study`."""
        return [get_direction(name) for name in self.objectives]

    @property
    def latency_limit_ms(self) -> float:
        """The bound that the limits imply for the median latency, or infinity."""
        return get_latency_limit_ms(self.limits)

    @functools.cached_property
    def record(self) -> SearchSettingsRecord:
        """The stored form of these settings, which a study must match."""
        space = SpaceRecord(name=type(self.space).__name__, values=dict(self.space.values))
        if self.base_model_hashes:
            space = space.replace(weight_hashes=dict(self.base_model_hashes))
        return SearchSettingsRecord(
            space=space,
            estimator=EstimatorRecord.from_dict(self.scorer.to_dict()),
            subset_digest=self.scorer.data.images.digest,
            task=TaskRecord.from_dict(self.task.to_dict()),
            input=InputRecord.from_dict(self.input_shape_policy.to_dict()),
            target=self.target_record,
            objectives=list(self.objectives),
            limits=dict(self.limits),
        )

    def with_estimator(self, estimator: Estimator) -> ResolvedSearch:
        """Return these settings with another estimator."""
        return dataclasses.replace(self, scorer=self.scorer.with_estimator(estimator))

    def with_widened_space(self) -> ResolvedSearch:
        """Return these settings with the smaller values that `Space.widened` adds."""
        return dataclasses.replace(self, space=self.space.widened())

    def has_space(self, space_record: SpaceRecord) -> bool:
        """Return whether `space_record` describes the search space of these settings."""
        return self.record.space.to_dict() == space_record.to_dict()

    def create_architecture(self, params: Mapping[str, Any]) -> Architecture:
        """Return the architecture of a trial's parameters, with its input shape."""
        return self.space.from_params(params).with_shape_policy(self.input_shape_policy)

    def sample_architectures(self, count: int, space: Space | None = None) -> list[Architecture]:
        """Draw architectures with the search's seed, from `space` or else the search's own."""
        architectures = (space or self.space).sample(count, self.seed)
        policy = self.input_shape_policy
        return [architecture.with_shape_policy(policy) for architecture in architectures]

    def estimate_macs(self, architecture: Architecture) -> int:
        """Return the MACs of `architecture` by its cost formula, or 0 if it has none."""
        cost = self.task.estimate_cost(architecture)
        return 0 if cost is None else cost.macs

    def get_used_image_hashes(self) -> UsedImageHashes:
        """Return the images that the search reads, which must stay out of the test set."""
        subset = self.scorer.data.images
        hashes = {image_hash for image_hash, _ in subset.members}
        hashes.update(subset.resized_pixel_hashes)
        hashes.update(self.scorer.estimator.get_used_image_hashes())
        return UsedImageHashes(
            searched=frozenset(hashes), resize_mode=self.input_shape_policy.resize_mode
        )
