"""Base models from a local directory or the Hub, and the errors for invalid ones."""

import functools
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
from unittest import mock

import huggingface_hub
import optuna
import pytest

import optuna_probenas as pn
from optuna_probenas.exceptions import DownloadError
from optuna_probenas.models.pretrained.model import resolve_pretrained_model
from tests.support.timm_models import save_random_model


class PanicError(BaseException):
    """Like the exception for a panic in a Rust extension."""


def get_first_conv_weight(model):
    return next(parameter for parameter in model.parameters() if parameter.dim() == 4)


@pytest.fixture
def empty_hub_url(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_unprunable_base_model_is_truncated_and_fine_tuned(name, labeled_directory, tmp_path):
    directory = tmp_path / "my model"
    base_model = save_random_model(name, directory)
    space = pn.PretrainedSpace(directory, resolution=40, depth=(0.5, 1.0))
    architectures = sorted(set(space.sample(20, 0)), key=lambda architecture: architecture.stages)
    assert [architecture.whole for architecture in architectures] == [False, True]

    objective = pn.Objective(space, labeled_directory, teacher=directory)
    study = optuna.create_study(directions=objective.directions)
    study.optimize(objective, 1)
    (bundle,) = pn.train(study, labeled_directory, tmp_path / "models", epochs=10, precision="fp32")
    metadata_text = (bundle / "model.json").read_text()
    assert json.loads(metadata_text)["accuracy"] > 0.9
    assert str(tmp_path) not in metadata_text

    shutil.rmtree(directory)
    trained_weight = get_first_conv_weight(pn.load(bundle))
    base_weight = get_first_conv_weight(base_model)
    assert 0 < (trained_weight - base_weight).norm() < 0.1 * base_weight.norm()
    with pytest.raises(pn.ProbeNASError, match="my model.* is neither a directory nor"):
        pn.train(study, labeled_directory, tmp_path / "models")


def test_study_cannot_resume_after_base_model_weights_change(labeled_directory, tmp_path):
    study = optuna.create_study(directions=["maximize", "minimize"])
    directory = tmp_path / "custom"

    def search_with_new_weights():
        save_random_model("test_resnet", directory)
        space = pn.PretrainedSpace(directory, resolution=32)
        study.optimize(pn.Objective(space, labeled_directory, estimator="params"), 1)
        shutil.rmtree(directory)

    search_with_new_weights()
    with pytest.raises(pn.ProbeNASError, match="space weights custom was"):
        search_with_new_weights()


def test_run_rejects_invalid_base_model_or_teacher(labeled_directory, tmp_path):
    invalid_weights = tmp_path / "invalid weights"
    save_random_model("test_resnet", invalid_weights)
    (invalid_weights / "model.safetensors").write_bytes(b"a login page")
    invalid_config = shutil.copytree(invalid_weights, tmp_path / "invalid config")
    (invalid_config / "config.json").write_text("[]")
    cases = [
        ({"donors": "mobilenetv3_smal_100.lamb_in1k"}, "Did you mean 'mobilenetv3_small_100"),
        ({"donors": []}, "donor requires one or more"),
        ({"donors": [3]}, "name or a directory, but got 3"),
        ({"donors": tmp_path}, "has no config.json or model.safetensors"),
        ({"donors": invalid_config}, "does not name the architecture"),
        ({"donors": invalid_weights, "teacher": None}, "not a safetensors file"),
        ({"donors": "test_resnet", "teacher": "dino"}, "teacher 'dino' is neither"),
        ({"donors": invalid_weights, "space": "cnn"}, 'requires the space "pretrained"'),
    ]
    for options, message in cases:
        with pytest.raises(pn.ProbeNASError, match=message):
            pn.run(labeled_directory, tmp_path / "run", **options)
        assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "variables", [{"HF_HUB_OFFLINE": "1"}, {"HF_HUB_ETAG_TIMEOUT": str(10**9)}]
)
def test_run_prints_offline_advice_when_download_fails(
    labeled_directory, tmp_path, empty_hub_url, variables
):
    hub_variables = {"HF_ENDPOINT": empty_hub_url, "HF_HUB_CACHE": str(tmp_path / "empty cache")}
    arguments = ["run", "--data", labeled_directory, "--out", tmp_path / "run"]
    result = subprocess.run(
        [sys.executable, "-m", "optuna_probenas", *arguments],
        env=os.environ | variables | hub_variables,
        capture_output=True,
        text=True,
    )
    (line,) = result.stderr.splitlines()
    assert result.returncode == os.EX_UNAVAILABLE
    assert "--space cnn --teacher none" in line
    assert not (tmp_path / "run").exists()


@pytest.fixture
def mock_download(monkeypatch):
    """Replace the Hub's client with a mock, and make its cache appear empty."""
    download = mock.Mock()
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return download


@pytest.mark.parametrize("error_type", [RuntimeError, ImportError, ValueError, PanicError])
def test_run_exits_with_69_for_any_exception_of_the_client(
    run_cli_in_process, labeled_directory, tmp_path, mock_download, error_type
):
    mock_download.side_effect = error_type("the cause\nand details")
    status, _, stderr = run_cli_in_process("run", "--data", labeled_directory, "--out", tmp_path)
    (line,) = stderr.splitlines()
    assert status == os.EX_UNAVAILABLE
    assert f"({error_type.__name__}: the cause)" in line


def test_damaged_download_is_a_download_error(mock_download, tmp_path):
    mock_download.return_value = tmp_path / "model.safetensors"
    mock_download.return_value.write_text("a login page")
    with pytest.raises(DownloadError, match="Delete .*model.safetensors"):
        resolve_pretrained_model("test_resnet", "teacher").download_weights()


def test_interrupted_download_restores_the_etag_timeout(mock_download, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    mock_download.side_effect = KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt):
        resolve_pretrained_model("test_resnet", "teacher").download_weights()
    assert huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT == 10**9
