"""The linear probe that scores pruned subnetworks for classification."""

import numpy as np
import optuna
import pytest
import torch
from sklearn.linear_model import Ridge

import optuna_probenas as pn
from optuna_probenas.estimators.linear_probe import pooled
from optuna_probenas.estimators.linear_probe.pooled import compute_cv_correlation
from optuna_probenas.models.pretrained.space import UNPRUNED_VALUES
from optuna_probenas.tasks.features import standardize_features
from tests.support.sample_crops import load_sample_crops


def compute_reference_correlation(features, targets, groups, penalty):
    """Compute the squared leave-one-group-out correlation, refitting scikit-learn per group."""
    inputs = standardize_features(features).values
    inputs = inputs / inputs.square().sum(1).mean().sqrt()
    inputs = torch.cat([inputs, torch.ones(len(inputs), 1)], 1).numpy()
    targets = (targets - targets.mean(0)).numpy()
    predictions = np.empty_like(targets)
    for group in groups.unique():
        is_held_out = (groups == group).numpy()
        ridge = Ridge(penalty, fit_intercept=False).fit(inputs[~is_held_out], targets[~is_held_out])
        predictions[is_held_out] = ridge.predict(inputs[is_held_out])
    return (predictions * targets).sum() ** 2 / (predictions**2).sum() / (targets**2).sum()


def test_compute_cv_correlation_holds_out_entire_groups(monkeypatch):
    monkeypatch.setattr(pooled, "RIDGE_PENALTIES", (0.5,))
    torch.manual_seed(0)
    features = torch.randn(40, 30)
    groups = torch.arange(40) // 4
    targets = features[:, :2] + torch.randn(40, 2)
    expected = compute_reference_correlation(features, targets, groups, penalty=0.5)
    assert compute_cv_correlation(features, targets, groups) == pytest.approx(expected, abs=1e-3)

    duplicated_features = features[groups]
    random_targets = torch.randn(10, 2)[groups]
    assert compute_cv_correlation(duplicated_features, random_targets, groups) < 0.1
    assert compute_cv_correlation(duplicated_features, random_targets, torch.arange(40)) > 0.5


def test_compute_cv_correlation_ranks_weak_features_above_noise_with_many_small_classes():
    torch.manual_seed(0)
    labels = torch.arange(400) // 4
    weak_features = 0.15 * torch.randn(100, 500)[labels] + torch.randn(400, 500)
    noise_features = torch.randn(400, 8)
    targets = torch.eye(100)[labels]
    groups = torch.arange(400)
    weak_score = compute_cv_correlation(weak_features, targets, groups)
    assert weak_score > compute_cv_correlation(noise_features, targets, groups)


def test_objective_scores_unlabeled_images_against_teacher(pretrained_name):
    crops = load_sample_crops()
    space = pn.PretrainedSpace(pretrained_name, resolution=(16, 96), **UNPRUNED_VALUES)
    objective = pn.Objective(space, crops, teacher=pretrained_name)
    study = optuna.create_study(directions=objective.directions)
    for resolution in (16, 96, 96):
        study.enqueue_trial({"resolution": resolution})

    study.optimize(objective, 3)

    low_resolution, high_resolution, repeated = (trial.user_attrs for trial in study.trials)
    assert low_resolution["score"] < high_resolution["score"] == repeated["score"]
    assert set(high_resolution["signals"]) == {"teacher", "prior"}
    signals = high_resolution["signals"]
    prior_factor = np.exp(0.75 * signals["prior"])
    assert high_resolution["score"] == pytest.approx(prior_factor * signals["teacher"])
    record = study.user_attrs["probenas"]
    assert record["space"]["weights"] == {pretrained_name: record["recipe"]["teacher"]}
    with pytest.raises(pn.ProbeNASError, match="needs labeled images"):
        pn.Objective(space, crops, teacher=None)
