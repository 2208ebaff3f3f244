"""Tests that need a GPU. Run them with `make test-cuda`."""

import json
import math

import optuna
import pytest

import optuna_probenas as pn
from optuna_probenas.models.pretrained.space import ANCHOR_PRUNING_VALUES
from optuna_probenas.ops.scan.cuda import load_mamba_kernel
from tests.support.annotated_datasets import generate_images, write_roboflow_coco
from tests.support.scan_reference import assert_matches_reference, create_scan_inputs

pytestmark = pytest.mark.cuda


def run_trials(objective, n_trials):
    study = optuna.create_study(directions=objective.directions)
    study.optimize(objective, n_trials=n_trials)
    return study


def read_accuracy(bundle):
    return json.loads((bundle / "model.json").read_text())["accuracy"]


def test_sequential_scan_matches_reference(monkeypatch):
    monkeypatch.setattr("optuna_probenas.ops.scan.functional.load_mamba_kernel", lambda: None)
    inputs = create_scan_inputs(2, 64, 50, 8, groups=4)

    assert_matches_reference(pn.selective_scan, inputs, 1e-4, device="cuda")


@pytest.mark.parametrize("groups", [None, 4])
def test_mamba_ssm_scan_matches_reference(groups):
    pytest.importorskip("mamba_ssm")
    assert load_mamba_kernel() is not None
    inputs = create_scan_inputs(2, 64, 50, 8, groups=groups)

    assert_matches_reference(pn.selective_scan, inputs, 2e-3, device="cuda")


def test_scores_match_cpu(small_space):
    backbones = [architecture.backbone() for architecture in small_space.sample(2, 0)]

    expected = pn.score(backbones, device="cpu")

    assert pn.score(backbones, device="cuda") == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    "name", ["paper", "snip", "synflow", "nwot", "zen", "az_nas", "mc_dropout"]
)
def test_estimator_returns_finite_score(name, cnn_space):
    space = pn.CNNSpace(**cnn_space.values | {"norm": "batch"})
    backbone, *references = (architecture.backbone() for architecture in space.sample(3, 0))

    (score,) = pn.score([backbone], estimator=name, device="cuda", pilot=references)

    assert math.isfinite(score)


def test_objective_uses_gpu_by_default(small_space):
    objective = pn.Objective(small_space)

    assert objective.resolved.scorer.data.device.type == "cuda"
    assert run_trials(objective, 2).best_trials


def test_train_fits_finalist(small_space, labeled_directory, tmp_path):
    study = run_trials(pn.Objective(small_space, labeled_directory), 1)

    (bundle,) = pn.train(study, labeled_directory, tmp_path, epochs=20, teacher=None, device="cuda")

    assert read_accuracy(bundle) > 0.9


def test_pruned_subnetwork_scores_as_on_cpu_and_is_distilled(
    pretrained_name, labeled_directory, tmp_path
):
    space = pn.PretrainedSpace(pretrained_name, resolution=48, **ANCHOR_PRUNING_VALUES[0])
    scores = {}
    for device in ("cpu", "cuda"):
        objective = pn.Objective(space, labeled_directory, teacher=pretrained_name, device=device)
        study = run_trials(objective, 1)
        scores[device] = study.trials[0].user_attrs["score"]
    assert scores["cuda"] == pytest.approx(scores["cpu"], abs=0.02)

    (bundle,) = pn.train(study, labeled_directory, tmp_path, device="cuda")

    assert read_accuracy(bundle) > 0.9


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_run_searches_and_trains_dense_task(task, pretrained_name, tmp_path):
    write_roboflow_coco(tmp_path / "data", generate_images(40), polygons=True)
    space = pn.PretrainedSpace(pretrained_name, resolution=96, depth=0.55)

    result = pn.run(
        tmp_path / "data",
        tmp_path / "run",
        space=space,
        task=task,
        trials=1,
        top=1,
        epochs=12,
        device="cuda",
    )

    assert not result.problem


@pytest.mark.parametrize("greedy", [False, True])
def test_supernet_trains_and_scores(cnn_space, labeled_directory, tmp_path, greedy):
    estimator = pn.OneShot(tmp_path, epochs=3, greedy=greedy)
    objective = pn.Objective(cnn_space, labeled_directory, estimator=estimator, device="cuda")

    assert run_trials(objective, 1).best_trials
