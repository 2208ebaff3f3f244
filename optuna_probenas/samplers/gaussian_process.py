"""Gaussian process regression for a few hundred trials, with output warping.

Costs are nearly additive in the parameters, and accuracies have a long tail of poor values. A grid
search on the marginal likelihood selects the strength of interactions, the noise and the warping.
"""

from dataclasses import dataclass

import numpy as np

from optuna_probenas.samplers.grid import ParameterGrid

# The fraction of the kernel's variance that is not additive in the parameters.
INTERACTION_FRACTIONS = (0.03, 0.8)
# How fast the non-additive term of the kernel decays with the distance between two points.
INTERACTION_DECAY_RATE = 2.0
# The noise variance, relative to the signal variance.
NOISE_RATIOS = np.array([1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3])
# Values are warped to log(value - offset). These are the distances of the offset below the lowest
# value, relative to the range of the values. The last one makes the warping nearly linear.
WARP_MARGINS = np.array([0.01, 0.04, 0.15, 0.6, 1e3])
# This fraction of the parameter weights is uniform. The rest is proportional to the main effects.
UNIFORM_WEIGHT_FRACTION = 0.5
# The kernel's value for a point and itself.
_PRIOR_VARIANCE = 2


@dataclass(frozen=True, kw_only=True)
class Posterior:
    """A shifted log-normal predictive distribution for each candidate.

    Attributes:
        mean: The mean of log(value - offset).
        std: Its standard deviation.
        offset: The lower bound of the values.
    """

    mean: np.ndarray
    std: np.ndarray
    offset: float

    def compute_quantiles(self, z_scores: np.ndarray) -> np.ndarray:
        """Return the values at standard normal `z_scores`, of shape (candidates, z_scores)."""
        return self.offset + np.exp(self.mean[:, None] + self.std[:, None] * z_scores)

    def compute_z_scores(self, value: float) -> np.ndarray:
        """Return the standard normal z-score of `value` for each candidate."""
        return (np.log(value - self.offset) - self.mean) / self.std


@dataclass(frozen=True, kw_only=True)
class _Solution:
    """Selected hyperparameters, and the terms of the posterior that follow from them."""

    loss: float
    interaction_fraction: float
    noise_ratio: float
    offset: float
    prior_mean: float
    signal_variance: float
    whitening_matrix: np.ndarray
    dual_coefficients: np.ndarray


class GaussianProcess:
    """A surrogate model of one objective or constraint. The constructor fits it.

    Args:
        grid: The encoding of the search space.
        features: The trials' rows of `grid.compute_features`.
        values: One value per trial. Trials with NaN are ignored.
        threshold: A value that predictions must be able to fall below.
    """

    def __init__(
        self,
        grid: ParameterGrid,
        features: np.ndarray,
        values: np.ndarray,
        *,
        threshold: float = np.inf,
    ) -> None:
        is_observed = ~np.isnan(values)
        observed_values = values[is_observed]
        self._features = features[is_observed]
        self._offsets = _list_warp_offsets(observed_values, threshold)
        self._warped_values = np.log(observed_values[:, None] - self._offsets)

        # Fit with uniform weights, and again with weights that follow the main effects found.
        uniform_weights = np.full(features.shape[1], 1 / len(grid.sizes))
        initial_solution = self._fit(uniform_weights, INTERACTION_FRACTIONS)
        self._weights = self._compute_relevance_weights(grid, initial_solution)
        self._solution = self._fit(self._weights, (initial_solution.interaction_fraction,))

    def predict(self, features: np.ndarray) -> Posterior:
        """Return the predictive distribution, noise included, for each row of `features`."""
        solution = self._solution
        similarities = features @ (self._features * self._weights).T
        covariances = _compute_kernel(similarities, solution.interaction_fraction)
        explained_variance = np.square(covariances @ solution.whitening_matrix).sum(axis=1)
        relative_variance = _PRIOR_VARIANCE + solution.noise_ratio - explained_variance
        return Posterior(
            mean=solution.prior_mean + covariances @ solution.dual_coefficients,
            std=np.sqrt(solution.signal_variance * np.maximum(relative_variance, 1e-9)),
            offset=solution.offset,
        )

    def _compute_relevance_weights(self, grid: ParameterGrid, solution: _Solution) -> np.ndarray:
        """Return a weight per feature that grows with the main effect of its parameter."""
        slopes = self._features.T @ solution.dual_coefficients
        effects = np.sqrt(np.bincount(grid.feature_axis_indices, slopes**2)) + 1e-12
        proportional_weights = (1 - UNIFORM_WEIGHT_FRACTION) * effects / effects.sum()
        weights = UNIFORM_WEIGHT_FRACTION / len(effects) + proportional_weights
        return weights[grid.feature_axis_indices]

    def _fit(self, weights: np.ndarray, interaction_fractions: tuple[float, ...]) -> _Solution:
        """Return the solution with the highest marginal likelihood."""
        similarities = self._features @ (self._features * weights).T
        solutions = [self._solve(similarities, fraction) for fraction in interaction_fractions]
        return min(solutions, key=lambda solution: solution.loss)

    def _solve(self, similarities: np.ndarray, interaction_fraction: float) -> _Solution:
        """Select the noise and the warping. One eigendecomposition serves all combinations."""
        kernel = _compute_kernel(similarities, interaction_fraction)
        eigenvalues, eigenvectors = np.linalg.eigh(kernel)
        spectra = np.maximum(eigenvalues, 0) + NOISE_RATIOS[:, None]
        means = self._warped_values.mean(axis=0)
        projected_values = eigenvectors.T @ (self._warped_values - means)
        variances = (1 / spectra) @ projected_values**2 / len(kernel) + 1e-18
        # Twice the negative log marginal likelihood per trial, of shape (noise ratios, offsets).
        # The last term is from the Jacobian of the warping.
        losses = np.log(variances) + np.log(spectra).mean(axis=1, keepdims=True) + 2 * means
        noise_index, offset_index = np.unravel_index(losses.argmin(), losses.shape)
        spectrum = spectra[noise_index]
        return _Solution(
            loss=losses.min(),
            interaction_fraction=interaction_fraction,
            noise_ratio=NOISE_RATIOS[noise_index],
            offset=float(self._offsets[offset_index]),
            prior_mean=means[offset_index],
            signal_variance=variances[noise_index, offset_index],
            whitening_matrix=eigenvectors / np.sqrt(spectrum),
            dual_coefficients=eigenvectors @ (projected_values[:, offset_index] / spectrum),
        )


def _list_warp_offsets(values: np.ndarray, threshold: float) -> np.ndarray:
    """Return the candidate offsets, all of which are below `values` and `threshold`."""
    lowest = min(values.min(), threshold)
    value_range = (values.max() - lowest) or 1.0
    offsets = lowest - WARP_MARGINS * value_range
    if lowest > 0:
        return np.append(offsets, 0.0)  # The plain logarithm.
    return offsets


def _compute_kernel(similarities: np.ndarray, interaction_fraction: float) -> np.ndarray:
    """Sum a constant, a linear and an RBF kernel.

    The constant term lets the mean of the search space differ from the mean of the trials.
    """
    interactions = np.exp(INTERACTION_DECAY_RATE * (similarities - 1))
    return 1 + (1 - interaction_fraction) * similarities + interaction_fraction * interactions
