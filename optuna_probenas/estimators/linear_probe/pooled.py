"""Linear probes on pooled features, which score a pretrained subnetwork for classification.

One probe predicts the class labels, and one the teacher's embeddings. Each is a ridge regression
that is cross-validated by leaving out one duplicate cluster at a time. The score combines them with
the prior on the architecture.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, cast, override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.data.search_subset import SubsetSize
from optuna_probenas.data.targets import UNLABELED
from optuna_probenas.estimators.base import Candidate, Estimator, SearchContext, Signals
from optuna_probenas.estimators.linear_probe.factory import LinearProbeFactory
from optuna_probenas.estimators.linear_probe.features import (
    PretrainedFeatureExtractor,
    get_channels_last_pixels,
)
from optuna_probenas.exceptions import ProbeNASError
from optuna_probenas.models.features import pool_features
from optuna_probenas.models.pretrained.architecture import PrunedArchitecture
from optuna_probenas.models.pretrained.model import PretrainedModel
from optuna_probenas.models.pretrained.prior import load_prior
from optuna_probenas.models.pretrained.space import PretrainedSpace, get_base_models
from optuna_probenas.models.space import Space
from optuna_probenas.tasks.features import standardize_features
from optuna_probenas.training.teacher import (
    Teacher,
    compute_teacher_key,
    reduce_with_pca,
    resolve_teacher,
)
from optuna_probenas.training.tensor_files import read_tensors, serialize_tensors
from optuna_probenas.utils.deadline import Deadline
from optuna_probenas.utils.files import write_atomically
from optuna_probenas.utils.hashing import hash_json
from optuna_probenas.utils.machine_lock import compute_lock
from optuna_probenas.utils.progress import ProgressCallback, ignore_progress
from optuna_probenas.utils.ridge import predict_leave_group_out

NAME = "read-out"
VERSION = 3
PRIOR_SIGNAL = "prior"
PRIOR_WEIGHT = 0.75  # Relative to the logarithm of the probes' mean.
MAX_CLASS_COUNT = 128
IMAGES_PER_CLASS = 4
MAX_LINEAR_PROBE_IMAGES = MAX_CLASS_COUNT * IMAGES_PER_CLASS
MIN_IMAGE_SIDE = 112
MAX_IMAGE_SIDE = 224
TEACHER_RESOLUTION = 112
RIDGE_PENALTIES = (0.3, 1.0)  # Relative to the mean squared norm of an image's features.


@dataclass(frozen=True)
class PooledLinearProbe(LinearProbeFactory):
    """The default estimator of a `PretrainedSpace` for classification.

    Attributes:
        teacher: The model whose embeddings are predicted. With None, only the labels are.
    """

    teacher: PretrainedModel | None

    @classmethod
    @override
    def from_teacher_location(cls, teacher: str) -> Self:
        return cls(resolve_teacher(teacher))

    @override
    def get_subset_size(self, space: Space) -> SubsetSize:
        side = int(np.clip(max(space.values["resolution"]), MIN_IMAGE_SIDE, MAX_IMAGE_SIDE))
        return SubsetSize(side, MAX_CLASS_COUNT, IMAGES_PER_CLASS)

    @override
    def bind(self, context: SearchContext) -> Estimator:
        # The base models are required and the teacher is optional, so their errors come first.
        for base_model in get_base_models(context.space).values():
            base_model.download_weights()
        evaluator = _PooledProbeEvaluator(context, self.teacher)
        return _PooledProbeEstimator(
            name=NAME,
            measure=evaluator.measure,
            combine=_combine_signals,
            version=VERSION,
            settings={"teacher": _compute_key(self.teacher) if self.teacher else "none"},
            evaluator=evaluator,
        )


def compute_cv_correlation(features: Tensor, targets: Tensor, groups: Tensor) -> float:
    """Compute the signed squared correlation of `targets` with their cross-validated predictions.

    The squared error is unsuitable: with few images per class, the least informative features have
    the lowest error.

    Args:
        features: Shape (images, features).
        targets: Shape (images, outputs).
        groups: Group ID of each image. An image is predicted without any image of its group.

    Returns:
        The best value over `RIDGE_PENALTIES`, from -1 to 1, or ``-inf`` for non-finite features.
    """
    standardized, _, _ = standardize_features(features)
    if not standardized.isfinite().all():
        return -math.inf
    targets = targets - targets.mean(0)
    kernel = standardized @ standardized.T
    kernel = kernel / (kernel.diagonal().mean() + 1e-9) + 1  # The constant adds an intercept.
    correlations = []
    for penalty in RIDGE_PENALTIES:
        predictions = predict_leave_group_out(kernel, targets, groups=groups, penalty=penalty)
        correlations.append(F.cosine_similarity(predictions.flatten(), targets.flatten(), 0).item())
    correlation = max(correlations)
    return correlation * abs(correlation)


@dataclass(frozen=True, kw_only=True)
class _ProbeTargets:
    """The regression targets of one linear probe, for the images where `image_mask` is true."""

    image_mask: Tensor
    values: Tensor


class _PooledProbeEvaluator:
    """Measures the "labels" and "teacher" signals, as far as the search has their targets."""

    def __init__(self, context: SearchContext, teacher: PretrainedModel | None) -> None:
        subset = context.data.images
        self._has_labels = len(set(subset.class_ids) - {UNLABELED}) > 1
        if teacher is None and not self._has_labels:
            raise ProbeNASError(
                "Without a teacher, scoring pretrained subnetworks needs labeled images of at least"
                " two classes in `data`."
            )
        self._space = cast(PretrainedSpace, context.space)
        self._data = context.data
        self._directory = context.directory
        self._teacher = teacher
        self._cluster_ids = torch.tensor(subset.cluster_ids)
        self.extractor = PretrainedFeatureExtractor(context)
        self._targets: dict[str, _ProbeTargets] | None = None

    def prepare_targets(self) -> dict[str, _ProbeTargets]:
        """Compute the targets of each linear probe on the first call, and return them."""
        if self._targets is None:
            self._targets = self._compute_targets()
        return self._targets

    @torch.no_grad()
    def measure(self, candidate: Candidate) -> Signals:
        batches = [pool_features(maps) for maps in self.extractor.extract_batches(candidate)]
        signals = self.probe_features(torch.cat(batches).cpu())
        architecture = candidate.architecture
        if isinstance(architecture, PrunedArchitecture):
            base_blocks = self._space.prunable_blocks[architecture.donor]
            signals[PRIOR_SIGNAL] = load_prior().predict(architecture, base_blocks)
        return signals

    def probe_features(self, features: Tensor) -> Signals:
        """Fit the linear probes to `features`, which has one row per image of the subset."""
        probe_targets = self.prepare_targets()
        signals = {}
        with compute_lock():
            for name, targets in probe_targets.items():
                mask = targets.image_mask
                signals[name] = compute_cv_correlation(
                    features[mask], targets.values, self._cluster_ids[mask]
                )
        return signals

    def _compute_targets(self) -> dict[str, _ProbeTargets]:
        class_ids = torch.tensor(self._data.images.class_ids)
        is_labeled = class_ids != UNLABELED
        targets = {}
        if self._has_labels:
            one_hot = F.one_hot(class_ids[is_labeled]).float()
            targets["labels"] = _ProbeTargets(image_mask=is_labeled, values=one_hot)
        if self._teacher is not None:
            embeddings = self._load_or_compute_embeddings(self._teacher)
            all_images = torch.ones_like(is_labeled)
            targets["teacher"] = _ProbeTargets(image_mask=all_images, values=embeddings)
        return targets

    def _load_or_compute_embeddings(self, model: PretrainedModel) -> Tensor:
        """Return the teacher's embeddings of the subset, cached in the run directory."""
        subset = self._data.images
        cache_key = hash_json(_compute_key(model), subset.digest, VERSION)
        cache_path = self._directory / f".teacher.{cache_key}"
        if cache_path.exists():
            tensors, _ = read_tensors(cache_path)
            return tensors["embeddings"]
        teacher = Teacher(
            model,
            aspect_ratio=subset.aspect_ratio,
            resolution=TEACHER_RESOLUTION,
            device=self._data.device,
        )
        batches = list(teacher.compute_embeddings(get_channels_last_pixels(subset)))
        embeddings = reduce_with_pca(torch.cat(batches))
        if self._directory != Path():  # An `Objective` without a run directory writes no files.
            write_atomically(cache_path, serialize_tensors({"embeddings": embeddings}, {}))
        return embeddings


@dataclass(frozen=True)
class _PooledProbeEstimator(Estimator):
    """Computes the targets in the parent process, so that no worker has to run the teacher."""

    evaluator: _PooledProbeEvaluator = field(kw_only=True)

    @override
    def prepare(
        self, deadline: Deadline, progress: ProgressCallback = ignore_progress
    ) -> Mapping[str, str]:
        self.evaluator.prepare_targets()
        return {}


def _compute_key(teacher: PretrainedModel) -> str:
    return compute_teacher_key(teacher, [TEACHER_RESOLUTION])


def _combine_signals(signals: Mapping[str, float], reference_signals: Sequence[Signals]) -> float:
    """Average the probes' signals, and scale the mean by the prior."""
    probe_signals = [value for name, value in signals.items() if name != PRIOR_SIGNAL]
    prior_factor = math.exp(PRIOR_WEIGHT * signals.get(PRIOR_SIGNAL, 0))
    return prior_factor * sum(probe_signals) / len(probe_signals)
