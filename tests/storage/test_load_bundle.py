"""`pn.load`."""

import json
import shutil

import pytest
import torch

import optuna_probenas as pn


def test_load_returns_classifier_or_backbone(bundle):
    classifier = pn.load(bundle)
    backbone = pn.load(str(bundle), backbone=True)
    images = torch.randn(2, 3, *backbone.input_shape)
    feature_maps = backbone(images)
    assert len(feature_maps) == 4
    assert not classifier.training
    torch.testing.assert_close(classifier(images), classifier.head(feature_maps[-1].mean((2, 3))))


def test_load_rejects_directory_without_metadata(tmp_path):
    with pytest.raises(pn.ProbeNASError, match="not a bundle"):
        pn.load(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 3}, "newer format"),
        ({"architecture": {"family": "os:system", "input_size": 32}}, "not loaded"),
        ({"labels": ["one"]}, "do not match"),
    ],
)
def test_load_rejects_inconsistent_metadata(bundle, tmp_path, changes, message):
    directory = shutil.copytree(bundle, tmp_path / "bundle")
    metadata = json.loads((directory / "model.json").read_text())
    (directory / "model.json").write_text(json.dumps(metadata | changes))
    with pytest.raises(pn.ProbeNASError, match=message):
        pn.load(directory)


def test_load_rejects_pickled_weights(bundle, tmp_path):
    directory = shutil.copytree(bundle, tmp_path / "bundle")
    torch.save({}, directory / "weights.safetensors")
    with pytest.raises(pn.ProbeNASError, match="Cannot read"):
        pn.load(directory)
