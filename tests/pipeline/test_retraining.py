"""Training from a previous model, after images or classes were added."""

import shutil

import numpy as np
import optuna
import pytest
import torch
from PIL import Image

import optuna_probenas as pn
from optuna_probenas.report.terminal import print_finalists
from optuna_probenas.storage.bundles import read_image_manifest, read_model_metadata
from optuna_probenas.storage.finalists import read_finalist_index
from tests.support.constants import CLASS_NAMES
from tests.support.noise_images import write_color_noise_images
from tests.support.toy_spaces import ToySpace

TOY_OPTIONS = {"space": ToySpace(width=16), "estimator": "params", "teacher": None}
COMPARISON_TEXT = "classes that both models have"


def extend_dataset(data):
    """Add ten images to each class, and a new class that is sorted first."""
    source = data.with_name("additional")
    source.mkdir()
    for path in write_color_noise_images(source, 10, seed=2).glob("*/*.png"):
        path.rename(data / path.parent.name / f"more {path.name}")
    (data / "!dark").mkdir()
    for index, pixels in enumerate(np.random.default_rng(3).integers(0, 90, (20, 48, 64, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(data / "!dark" / f"{index}.png")


def load_first_weights(bundle):
    return next(pn.load(bundle).parameters()).detach().flatten()


def read_comparison(models_directory):
    return read_finalist_index(models_directory).previous_model_comparison


def assert_initialized_from(bundle, previous_bundle):
    assert read_model_metadata(bundle).started_from == read_model_metadata(previous_bundle).key
    manifest = read_image_manifest(bundle)
    previous_manifest = read_image_manifest(previous_bundle)
    test_hashes = {prediction.image_hash for prediction in manifest.test_predictions}
    assert previous_manifest.seen_hashes.isdisjoint(test_hashes)
    assert set(previous_manifest.training_hashes) < set(manifest.training_hashes)
    assert len(manifest.validation_hashes) >= 8
    assert {prediction.label for prediction in manifest.test_predictions} == {"!dark", *CLASS_NAMES}
    weights = load_first_weights(bundle)
    assert torch.cosine_similarity(weights, load_first_weights(previous_bundle), 0) > 0.99
    assert COMPARISON_TEXT in read_comparison(bundle.parent)


def test_train_starts_from_recommended_model_once_dataset_changes(labeled_directory, tmp_path):
    data = shutil.copytree(labeled_directory, tmp_path / "data")
    models_directory = tmp_path / "models"
    objective = pn.Objective(data=None, input_shape=(32, 32), **TOY_OPTIONS)
    study = optuna.create_study(directions=objective.directions)
    study.optimize(objective, n_trials=1)
    (bundle,) = pn.train(study, data, models_directory, epochs=20)
    previous_bundle = shutil.copytree(bundle, tmp_path / "previous")
    assert pn.train(study, data, models_directory, epochs=20) == [bundle]
    assert read_comparison(models_directory) is None

    extend_dataset(data)
    pn.train(study, data, models_directory, epochs=2, seed=5)
    assert_initialized_from(bundle, previous_bundle)

    modification_time = (bundle / "model.json").stat().st_mtime_ns
    pn.train(study, data, models_directory, epochs=2, seed=5)
    assert (bundle / "model.json").stat().st_mtime_ns == modification_time


@pytest.mark.parametrize("family", ["toy", "cnn"])
def test_run_starts_from_model_of_previous_run_and_compares_both(
    family, labeled_directory, pretrained_name, tmp_path, capsys
):
    data = shutil.copytree(labeled_directory, tmp_path / "data")
    options = TOY_OPTIONS | {
        "trials": 1,
        "workers": 1,
        "precision": "fp32",
        "input_shape": (32, 32),
    }
    if family == "cnn":
        options["space"] = pn.CNNSpace(resolution=32, width_multiplier=0.5, blocks=1, norm="batch")
        options["teacher"] = pretrained_name
    (previous_bundle,) = pn.run(data, tmp_path / "first", epochs=8, **options).bundles
    extend_dataset(data)

    options |= {"from_run": tmp_path / "first", "seed": 1, "epochs": 1}
    (bundle,) = pn.run(data, tmp_path / "second", **options).bundles

    assert_initialized_from(bundle, previous_bundle)
    print_finalists(bundle.parent)
    assert read_comparison(bundle.parent) in capsys.readouterr().out
    report = (tmp_path / "second" / "report.html").read_text()
    assert COMPARISON_TEXT in report
    assert f"--data {data} --trial N" in report
    assert read_model_metadata(bundle).base_model == read_model_metadata(previous_bundle).base_model
