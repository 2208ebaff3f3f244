import pytest
import torch
from sklearn.linear_model import Ridge

from optuna_probenas.utils.ridge import (
    predict_leave_group_out,
    predict_leave_one_out,
    predict_out_of_fold,
    solve_kernel_ridge_cv,
    solve_ridge,
)

SAMPLE_COUNT = 12
PENALTY = 0.5


@pytest.fixture
def features():
    generator = torch.Generator().manual_seed(0)
    return torch.randn(SAMPLE_COUNT, 5, generator=generator, dtype=torch.float64)


@pytest.fixture
def targets(features):
    generator = torch.Generator().manual_seed(1)
    return features[:, :2] + 0.5 * torch.randn(SAMPLE_COUNT, 2, generator=generator)


def fit_reference(features, targets, penalty=PENALTY):
    model = Ridge(penalty, fit_intercept=False).fit(features.numpy(), targets.numpy())
    return torch.from_numpy(model.coef_).T


def predict_by_refitting(features, targets, groups, penalty=PENALTY):
    predictions = torch.empty_like(targets)
    for group in groups.unique():
        is_held_out = groups == group
        coefficients = fit_reference(features[~is_held_out], targets[~is_held_out], penalty)
        predictions[is_held_out] = features[is_held_out] @ coefficients
    return predictions


@pytest.mark.parametrize("solver", ["cholesky", "lu"])
def test_solve_ridge_matches_reference_and_preserves_gram(features, targets, solver):
    gram = features.T @ features

    coefficients = solve_ridge(gram, features.T @ targets, penalty=PENALTY, solver=solver)

    torch.testing.assert_close(coefficients, fit_reference(features, targets))
    assert torch.equal(gram, features.T @ features)


def test_solve_ridge_adds_jitter_to_each_penalty():
    penalties = torch.tensor([0.0, 3.0])
    coefficients = solve_ridge(torch.zeros(2, 2), torch.ones(2, 1), penalty=penalties, jitter=1)
    torch.testing.assert_close(coefficients, torch.tensor([[1.0], [0.25]]))


def test_solve_kernel_ridge_cv_selects_lowest_leave_one_out_error(features, targets):
    def compute_error(penalty):
        predictions = predict_by_refitting(features, targets, torch.arange(SAMPLE_COUNT), penalty)
        return (predictions - targets).norm()

    penalties = (1000.0, PENALTY, 100.0)
    expected = fit_reference(features, targets, min(penalties, key=compute_error))

    dual_coefficients = solve_kernel_ridge_cv(features @ features.T, targets, penalties=penalties)

    torch.testing.assert_close(features.T @ dual_coefficients, expected)


def test_predict_leave_one_out_matches_refitting(features, targets):
    expected = predict_by_refitting(features, targets, torch.arange(SAMPLE_COUNT))
    torch.testing.assert_close(predict_leave_one_out(features, targets, penalty=PENALTY), expected)


def test_predict_leave_group_out_matches_refitting(features, targets):
    groups = torch.arange(SAMPLE_COUNT) % 5
    kernel = features @ features.T

    predictions = predict_leave_group_out(kernel, targets, groups=groups, penalty=PENALTY)

    torch.testing.assert_close(predictions, predict_by_refitting(features, targets, groups))


def test_predict_out_of_fold_matches_refitting(features, targets):
    fold_sizes = [3, 4, 5]
    folds = torch.arange(3).repeat_interleave(torch.tensor(fold_sizes))

    predictions = predict_out_of_fold(features, targets, fold_sizes=fold_sizes, penalty=PENALTY)

    torch.testing.assert_close(predictions, predict_by_refitting(features, targets, folds))
