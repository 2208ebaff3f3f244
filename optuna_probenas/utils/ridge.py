"""Closed-form ridge regression and its cross-validated predictions.

No function here centers, scales or adds an intercept: the caller prepares the features. Estimator
scores and initial weights depend on the order of the floating-point operations in this module.
"""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor


def solve_ridge(
    gram: Tensor,
    moments: Tensor,
    *,
    penalty: float | Tensor,
    jitter: float = 0.0,
    solver: Literal["cholesky", "lu"] = "cholesky",
) -> Tensor:
    """Solve the normal equations ``(gram + penalty * I) @ coefficients = moments``.

    Args:
        gram: ``X.T @ X``, of shape (features, features). It is not modified.
        moments: ``X.T @ Y``, of shape (features, outputs).
        penalty: L2 penalty, either one value or one value per feature.
        jitter: Added to the diagonal after `penalty`. It keeps the matrix positive definite where
            `penalty` is proportional to a variance of zero.
        solver: Matrix factorization. Only "cholesky" raises on a matrix that is not finite.

    Returns:
        The coefficients, of shape (features, outputs).
    """
    regularized = _add_to_diagonal(gram, penalty)
    regularized.diagonal().add_(jitter)
    if solver == "cholesky":
        return _solve_positive_definite(regularized, moments)
    coefficients: Tensor = torch.linalg.solve(regularized, moments)
    return coefficients


def solve_kernel_ridge_cv(kernel: Tensor, targets: Tensor, *, penalties: Sequence[float]) -> Tensor:
    """Solve kernel ridge regression with the penalty that has the lowest leave-one-out error.

    Args:
        kernel: ``X @ X.T``, of shape (samples, samples).
        targets: Regression targets, of shape (samples, outputs).
        penalties: Candidate L2 penalties. The first one wins a tie.

    Returns:
        The dual coefficients, of shape (samples, outputs). The primal coefficients are
        ``X.T @ dual_coefficients``.
    """

    def compute_leave_one_out_error(inverse: Tensor) -> float:
        residuals = inverse @ targets / inverse.diag()[:, None]
        return float(residuals.norm())

    inverses = (torch.linalg.inv(_add_to_diagonal(kernel, penalty)) for penalty in penalties)
    best_inverse: Tensor = min(inverses, key=compute_leave_one_out_error)
    return best_inverse @ targets


def predict_leave_one_out(features: Tensor, targets: Tensor, *, penalty: float) -> Tensor:
    """Predict each sample with a ridge regression that is fitted to all other samples.

    The leverages of a single fit give all predictions, so the cost is linear in the sample count.

    Args:
        features: Shape (samples, features).
        targets: Shape (samples, outputs).
        penalty: L2 penalty.

    Returns:
        Predictions with the shape of `targets`.
    """
    pseudoinverse = solve_ridge(features.T @ features, features.T, penalty=penalty, solver="lu")
    leverages = (features * pseudoinverse.T).sum(1, keepdim=True)
    residuals = targets - features @ (pseudoinverse @ targets)
    return targets - residuals / (1 - leverages)


def predict_leave_group_out(
    kernel: Tensor, targets: Tensor, *, groups: Tensor, penalty: float
) -> Tensor:
    """Predict each sample with a kernel ridge regression that is fitted to all other groups.

    Args:
        kernel: ``X @ X.T``, of shape (samples, samples).
        targets: Shape (samples, outputs).
        groups: Group ID of each sample.
        penalty: L2 penalty.

    Returns:
        Predictions with the shape of `targets`.
    """
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(_add_to_diagonal(kernel, penalty)))
    same_group = groups[:, None] == groups
    residuals = _solve_positive_definite(inverse * same_group, inverse @ targets)
    return targets - residuals


def predict_out_of_fold(
    features: Tensor, targets: Tensor, *, fold_sizes: Sequence[int], penalty: float
) -> Tensor:
    """Predict each fold with a ridge regression that is fitted to all other folds.

    Args:
        features: Shape (samples, features), sorted by fold so that no fold needs a copy.
        targets: Shape (samples, outputs), in the same order.
        fold_sizes: Number of consecutive samples in each fold.
        penalty: L2 penalty.

    Returns:
        Predictions with the shape of `targets`.
    """
    feature_folds = torch.split(features, list(fold_sizes))
    target_folds = torch.split(targets, list(fold_sizes))
    grams = [fold.T @ fold for fold in feature_folds]
    moments = [
        feature_fold.T @ target_fold
        for feature_fold, target_fold in zip(feature_folds, target_folds, strict=True)
    ]
    total_gram = sum(grams[1:], start=_add_to_diagonal(grams[0], penalty))
    predictions = []
    for fold, fold_gram, fold_moments in zip(feature_folds, grams, moments, strict=True):
        training_moments = sum(moments, start=-fold_moments)
        coefficients = _solve_positive_definite(total_gram - fold_gram, training_moments)
        predictions.append(fold @ coefficients)
    return torch.cat(predictions)


def _add_to_diagonal(matrix: Tensor, value: float | Tensor) -> Tensor:
    """Return a copy of `matrix` with `value` added to its diagonal."""
    result = matrix.clone()
    result.diagonal().add_(value)
    return result


def _solve_positive_definite(matrix: Tensor, right_hand_side: Tensor) -> Tensor:
    """Solve a linear system by Cholesky factorization."""
    return torch.cholesky_solve(right_hand_side, torch.linalg.cholesky(matrix))
