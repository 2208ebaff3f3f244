"""Fit the prior to the table by bounded ridge regression."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import lsq_linear

from benchmarks.tabular.observations import Observations
from optuna_probenas.models.pretrained.prior import Prior
from optuna_probenas.models.pretrained.prior_features import BlockFeatures, NetworkFeatures
from optuna_probenas.models.pretrained.space import DEFAULT_BASE_MODELS

FEATURE_NAMES = (*BlockFeatures._fields, *NetworkFeatures._fields)
# Removing something is never free. Otherwise a knapsack would exploit the noise in these weights.
DAMAGE_FEATURE_NAMES = BlockFeatures._fields[:-2]
MAX_DAMAGE_WEIGHT = -0.01
RIDGE_PENALTY = 2.0  # On standardized features.
ALTERNATION_COUNT = 4


def fit_prior(observations: Observations, sensitivities: Mapping[str, Sequence[float]]) -> Prior:
    """Fit the prior that the package ships."""
    coefficients = np.round(fit_coefficients(observations), 4).tolist()
    weight_count = len(FEATURE_NAMES)
    return Prior(
        sensitivities=sensitivities,
        weights=dict(zip(FEATURE_NAMES, coefficients[:weight_count], strict=True)),
        base_model_offsets=dict(zip(DEFAULT_BASE_MODELS, coefficients[weight_count:], strict=True)),
    )


def fit_coefficients(observations: Observations) -> np.ndarray:
    """Fit the columns of `build_design_matrix` to the negative log loss.

    Each dataset has its own offset and scale, which alternating least squares fits as well.
    """
    _, dataset_indices = np.unique(observations.datasets, return_inverse=True)
    inputs = _center(build_design_matrix(observations), dataset_indices)
    targets = _center(-np.log(observations.losses), dataset_indices)
    penalty_rows = np.diag(np.sqrt(RIDGE_PENALTY) * inputs.std(axis=0))
    upper_bounds = np.full(inputs.shape[1], np.inf)
    upper_bounds[[FEATURE_NAMES.index(name) for name in DAMAGE_FEATURE_NAMES]] = MAX_DAMAGE_WEIGHT

    scales = np.ones(dataset_indices.max() + 1)
    for _ in range(ALTERNATION_COUNT):
        coefficients = lsq_linear(
            np.vstack([inputs * scales[dataset_indices, None], penalty_rows]),
            np.concatenate([targets, np.zeros(len(penalty_rows))]),
            bounds=(-np.inf, upper_bounds),
            method="bvls",
        ).x
        predictions = inputs @ coefficients
        scales = np.bincount(dataset_indices, predictions * targets)
        scales /= np.bincount(dataset_indices, predictions**2)
        scales /= scales.mean()
    return coefficients


def build_design_matrix(observations: Observations) -> np.ndarray:
    """Return the features of each entry, followed by a one-hot encoding of its base model."""
    is_donor = observations.donors[:, None] == np.array(DEFAULT_BASE_MODELS)
    return np.column_stack([observations.features, is_donor])


def _center(values: np.ndarray, group_indices: np.ndarray) -> np.ndarray:
    """Subtract from each row of `values` the mean of its group."""
    means = [values[group_indices == index].mean(axis=0) for index in np.unique(group_indices)]
    return values - np.array(means)[group_indices]
