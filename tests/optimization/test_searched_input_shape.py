"""A search measures each architecture at the input shape that it is deployed with."""

from dataclasses import dataclass

import numpy as np
import optuna
import pytest
from torch import nn

import optuna_probenas as pn
from optuna_probenas.storage.bundles import read_model_metadata
from tests.support.images import generate_noise
from tests.support.toy_spaces import ToySpace

MAX_METADATA_BYTES = 400


class SymmetrizingConv(nn.Conv2d):
    def forward(self, images):
        return super().forward(images + images.mT)


@dataclass(frozen=True)
class SquareOnlyArchitecture(pn.Architecture):
    family = "square_only"

    def backbone(self):
        return SymmetrizingConv(3, 4, 3)


class SquareOnlySpace(pn.Space):
    hyperparameters = {}

    def architecture(self, values):
        return SquareOnlyArchitecture(32)


def run_one_trial(space, data):
    objective = pn.Objective(space, data, estimator="params")
    study = optuna.create_study(directions=objective.directions)
    study.optimize(objective, n_trials=1)
    return study


@pytest.mark.parametrize("as_pairs", [False, True])
def test_searched_costs_equal_those_of_trained_model(as_pairs, tmp_path):
    images = generate_noise(1200, 18, 32)
    labels = np.arange(1200) % 200
    data = list(zip(images, labels, strict=True)) if as_pairs else (images, labels)
    study = run_one_trial(pn.CNNSpace(resolution=32, width_multiplier=0.5, blocks=1), data)
    searched = study.trials[0].user_attrs
    (entry,) = pn.export_front(study, tmp_path / "front")
    # The margin is smaller than the class names would be, if the ONNX file contained them.
    limits = {"size_bytes": searched["size_bytes"] + 100}
    bundles = pn.train(
        study, data, tmp_path, limits=limits, epochs=1, precision="fp32", teacher=None
    )
    metadata = read_model_metadata(bundles[0])
    assert not metadata.violated_constraints
    assert list(metadata.input_shape) == [24, 44]
    assert entry["input_shape"] == [24, 44]
    assert len(metadata.labels) == 200
    assert metadata.params == searched["params"]
    assert metadata.macs == searched["macs"]
    for size_bytes in (metadata.size_bytes, (tmp_path / "front" / entry["file"]).stat().st_size):
        assert 0 <= size_bytes - searched["size_bytes"] < MAX_METADATA_BYTES


@pytest.mark.parametrize("space_class", [pn.AllSpace, ToySpace])
def test_fixed_input_shape_applies_to_any_space(space_class):
    resolved = pn.Objective(space_class(), input_shape="40x90").resolved
    for sampled in resolved.space.sample(9, 0):
        architecture = sampled.with_shape_policy(resolved.input_shape_policy)
        assert architecture.input_shape == (40, 90)
        assert architecture.input_size == 60


def test_with_resolution_applies_to_each_family():
    assert pn.AllSpace().with_resolution((64, 96)).values["mamba_resolution"] == (64, 96)


def test_custom_network_gets_rectangular_input_only_if_it_supports_one():
    wide_images = generate_noise(12, 18, 32)
    flexible = run_one_trial(ToySpace(), wide_images).trials[0].user_attrs
    assert flexible["architecture"]["input_sides"] == [24, 44]
    square_only = run_one_trial(SquareOnlySpace(), wide_images).trials[0].user_attrs
    assert "score" in square_only
    assert "input_sides" not in square_only["architecture"]
