"""A linear probe on feature-map locations, which scores a pretrained subnetwork for a dense task.

At fixed points of each image, a ridge regression predicts the rasterized target from the feature
maps that the neck would read. It is cross-validated over images. A second signal rewards more
locations across each object, from which training also gains.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast, override

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from optuna_probenas.data.search_subset import SUBSET_CLASS_COUNT, SubsetSize
from optuna_probenas.data.targets import Annotation
from optuna_probenas.estimators.base import Candidate, Estimator, SearchContext, Signals
from optuna_probenas.estimators.linear_probe.factory import LinearProbeFactory
from optuna_probenas.estimators.linear_probe.features import PretrainedFeatureExtractor
from optuna_probenas.models.architecture import Architecture
from optuna_probenas.models.space import Space
from optuna_probenas.tasks.dense.task import DenseTask
from optuna_probenas.tasks.features import standardize_features
from optuna_probenas.utils.machine_lock import compute_lock
from optuna_probenas.utils.process import release_freed_memory
from optuna_probenas.utils.ridge import predict_out_of_fold

NAME = "cell read-out"
VERSION = 2
SUBSET_SIZE = SubsetSize(side=448, class_count=SUBSET_CLASS_COUNT, images_per_class=5)
GRID_SIZE = 192  # Side of the grid on which targets are rasterized and points are sampled.
POINTS_PER_IMAGE = 120
# A class is sampled with a density of its area to the power of minus this exponent.
CLASS_BALANCE_EXPONENT = 0.8
FOLD_COUNT = 3
RIDGE_PENALTY = 0.02  # Per point.
CONTEXT_KERNEL_SIZE = 5  # The kernel size of a neck.
MAX_CONTEXT_CHANNELS = 200  # Wider feature maps get no context features.
HALF_FINENESS_LOCATIONS = 1.0  # Locations across an object at which the fineness is 0.5.
NECK_WEIGHT = 0.05


@dataclass(frozen=True)
class DenseLinearProbe(LinearProbeFactory):
    """The default estimator of a `PretrainedSpace` for detection and segmentation."""

    @override
    def get_subset_size(self, space: Space) -> SubsetSize:
        return SUBSET_SIZE

    @override
    def bind(self, context: SearchContext) -> Estimator:
        evaluator = _DenseProbeEvaluator(context)
        return Estimator(NAME, evaluator.measure, _combine_signals, version=VERSION)


def compute_dense_cv_correlation(
    features: Tensor, targets: Tensor, fold_sizes: Sequence[int]
) -> float:
    """Compute the mean over classes of the squared correlation of out-of-fold predictions.

    A negative correlation counts as 0, and a class with a constant target is omitted.

    Args:
        features: Centered features of shape (points, features), sorted by fold.
        targets: Shape (points, classes), in the same order.
        fold_sizes: Number of consecutive points in each fold.

    Returns:
        A value from 0 to 1, or ``-inf`` for non-finite features.
    """
    if not features.sum().isfinite():  # An element-wise test would copy the features.
        return -math.inf
    targets = targets - targets.mean(0)
    predictions = predict_out_of_fold(
        features, targets, fold_sizes=fold_sizes, penalty=RIDGE_PENALTY * len(features)
    )
    correlations = F.cosine_similarity(predictions, targets, 0).relu()[targets.any(0)]
    return correlations.square().sum().item() / max(1, len(correlations))


class _DenseProbeEvaluator:
    """Measures the "cells", "fineness" and "neck" signals."""

    def __init__(self, context: SearchContext) -> None:
        task = cast(DenseTask[Annotation], context.task)
        subset = context.data.images
        generator = context.data.create_generator("points")
        self._extractor = PretrainedFeatureExtractor(context)
        self._points, image_targets = _sample_points(task, subset.annotations, generator)
        _, cluster_indices = torch.tensor(subset.cluster_ids).unique(return_inverse=True)
        folds = cluster_indices % FOLD_COUNT
        # Features and targets are stored sorted by fold, so that no fold needs a copy.
        fold_order = folds.argsort(stable=True)
        self._sorted_indices = fold_order.argsort()
        self._targets = torch.cat([image_targets[index] for index in fold_order])
        self._fold_sizes = (POINTS_PER_IMAGE * folds.bincount()).tolist()
        self._median_object_sizes = task.compute_class_sizes(subset.annotations, 0.5)

    @torch.no_grad()
    def measure(self, candidate: Candidate) -> Signals:
        architecture = candidate.architecture
        assert architecture is not None and architecture.neck is not None
        # The inputs are large, so without these two calls the peak memory would be the sum of the
        # export, the feature extraction and the regression.
        release_freed_memory()
        features, channel_counts = self._extract_point_features(candidate, architecture)
        release_freed_memory()
        with compute_lock():
            for map_features in features.split(channel_counts, 1):
                _standardize_inplace(map_features)
            correlation = compute_dense_cv_correlation(features, self._targets, self._fold_sizes)
        return {
            "cells": correlation,
            "fineness": self._compute_fineness(architecture),
            "neck": architecture.neck.score_prior,
        }

    def _extract_point_features(
        self, candidate: Candidate, architecture: Architecture
    ) -> tuple[Tensor, list[int]]:
        """Return the (points, channels) features, sorted by fold, and each map's channel count."""
        neck_input_count = len(architecture.get_neck_input_shapes())
        features = torch.empty(0)
        channel_counts = []
        start = 0
        for feature_maps in self._extractor.extract_batches(candidate):
            batch = slice(start, start + len(feature_maps[0]))
            point_features = [
                _interpolate_at_points(feature_map, self._points[batch], architecture)
                for feature_map in _add_context_maps(feature_maps[-neck_input_count:])
            ]
            if start == 0:
                channel_counts = [map_features.shape[2] for map_features in point_features]
                features = torch.empty(len(self._points), POINTS_PER_IMAGE, sum(channel_counts))
            features[self._sorted_indices[batch]] = torch.cat(point_features, 2)
            start = batch.stop
        return features.flatten(0, 1), channel_counts

    def _compute_fineness(self, architecture: Architecture) -> float:
        """Compute a saturating function, from 0 to 1, of the locations across a median object."""
        _, height, width = architecture.get_neck_input_shapes()[0]
        location_counts = self._median_object_sizes * math.sqrt(height * width)
        return float(np.mean(location_counts / (location_counts + HALF_FINENESS_LOCATIONS)))


def _sample_points(
    task: DenseTask[Annotation], annotations: Sequence[Annotation], generator: torch.Generator
) -> tuple[Tensor, list[Tensor]]:
    """Sample points in each image, oversampling the classes with a small area.

    Returns:
        Coordinates from -1 to 1, of shape (images, points, 2), and a list with each image's
        targets, of shape (points, classes).
    """
    shape = (GRID_SIZE, GRID_SIZE)
    areas = [task.rasterize_target(annotation, shape).mean((1, 2)) for annotation in annotations]
    class_weights = (torch.stack(areas).mean(0) + 1e-4) ** -CLASS_BALANCE_EXPONENT
    point_indices = []
    targets = []
    for annotation in annotations:
        class_maps = task.rasterize_target(annotation, shape).flatten(1)
        density = class_weights @ class_maps + 1e-9
        indices = torch.multinomial(density, POINTS_PER_IMAGE, generator=generator)
        point_indices.append(indices)
        targets.append(class_maps[: task.num_classes, indices].T)
    flat_indices = torch.stack(point_indices)
    grid_xy = torch.stack([flat_indices % GRID_SIZE, flat_indices // GRID_SIZE], 2)
    return (grid_xy + 0.5) * 2 / GRID_SIZE - 1, targets


def _add_context_maps(feature_maps: list[Tensor]) -> list[Tensor]:
    """Append a local average of each narrow map, whose single locations are uninformative."""
    context_maps = [
        F.avg_pool2d(
            feature_map,
            CONTEXT_KERNEL_SIZE,
            stride=1,
            padding=CONTEXT_KERNEL_SIZE // 2,
            count_include_pad=False,
        )
        for feature_map in feature_maps
        if feature_map.shape[1] <= MAX_CONTEXT_CHANNELS
    ]
    return feature_maps + context_maps


def _interpolate_at_points(
    feature_map: Tensor, points: Tensor, architecture: Architecture
) -> Tensor:
    """Sample `feature_map` bilinearly, as an (images, points, channels) tensor on the CPU."""
    if architecture.get_side_multiple() == 1:
        # A strided convolution centers a location on its first pixel, unlike a patch embedding.
        map_height, map_width = feature_map.shape[2:]
        input_height, input_width = architecture.input_shape
        half_location = 1 / torch.tensor([map_width, map_height])
        half_pixel = 1 / torch.tensor([input_width, input_height])
        points = points + (half_location - half_pixel)
    grid = points[:, None].to(feature_map.device)
    sampled = F.grid_sample(feature_map, grid, padding_mode="border", align_corners=False)
    return sampled[:, :, 0].mT.cpu()


def _standardize_inplace(features: Tensor) -> None:
    """Standardize one map's features. A wide map is scaled down, or it would overfit the images."""
    standardized, _, _ = standardize_features(features)
    features.copy_(standardized.div_(features.shape[1] ** 0.25))


def _combine_signals(signals: Mapping[str, float], reference_signals: Sequence[Signals]) -> float:
    return signals["cells"] * signals["fineness"] * (1 + NECK_WEIGHT * signals["neck"])
