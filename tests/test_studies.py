import importlib
import json
import runpy
import sys
from pathlib import Path

import pytest
import torch

import optuna_probenas as pn

STUDIES_DIRECTORY = Path(__file__).parent.parent / "studies"


@pytest.mark.parametrize(
    ("script", "expected_output"),
    [
        ("cnn_under_latency", "untrained.onnx: score"),
        ("small_mamba", "hidden_dim"),
        ("rank_your_networks", "bottleneck: score"),
    ],
)
def test_example_script_runs(script, expected_output, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script, "2"])
    code = (STUDIES_DIRECTORY / f"{script}.py").read_text()
    code = code.replace("pn.CNNSpace()", "pn.CNNSpace(resolution=32, blocks=1)")
    code = code.replace("resolution=(96, 128, 160)", "resolution=32, layers=4")
    # This limit holds on a machine of any speed.
    code = code.replace('"latency_ms": 3.0', '"latency_ms": 5000')
    exec(code, {})
    assert expected_output in capsys.readouterr().out


def test_resnet_space_distinguishes_block_types_but_not_identity_positions(monkeypatch):
    monkeypatch.syspath_prepend(STUDIES_DIRECTORY)
    space = importlib.import_module("resnet_space").ResNetSpace()
    defaults = {name: values[0] for name, values in space.values.items()}
    architectures = [
        space.architecture(defaults | {"layer1_1": block_type})
        for block_type in space.values["layer1_1"]
    ]
    parameter_counts = {
        sum(parameter.numel() for parameter in architecture.backbone().parameters())
        for architecture in architectures
    }
    assert len(parameter_counts) == 13
    assert architectures[-1] == space.architecture(defaults | {"layer1_3": "identity"})
    assert pn.Architecture.from_json(architectures[3].to_json()) == architectures[3]


def test_minimal_custom_space_builds_classifier():
    space = runpy.run_path(str(STUDIES_DIRECTORY / "own_space.py"))["ConvMixerSpace"]()
    model = space.sample(1, seed=0)[0].build(num_classes=3)
    assert model(torch.zeros(2, 3, 48, 48)).shape == (2, 3)


def test_custom_space_is_imported_only_when_named(
    run_forked_cli, run_cli_in_process, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(STUDIES_DIRECTORY)
    space_option = "--space=resnet_space:ResNetSpace"
    status, _, stderr = run_cli_in_process(
        "search", space_option, "--trials=1", "--resolution=32", f"--out={tmp_path}"
    )
    assert status == 0, stderr
    front = json.loads((tmp_path / "front" / "front.json").read_text())
    assert front["models"][0]["architecture"]["family"] == "resnet"
    assert "--space" in run_forked_cli("export", tmp_path).stderr
    assert run_forked_cli("export", tmp_path, space_option).returncode == 0


def test_score_and_measure_accept_timm_backbone_without_modifying_it(pretrained_name):
    import timm

    backbone = timm.create_model(pretrained_name, pretrained=True, features_only=True)
    original_weight = backbone.conv_stem.weight.clone()
    assert pn.score([backbone], estimator="no_probes")[0] > 0
    assert pn.measure(backbone, (64, 96)).macs > 0
    assert torch.equal(backbone.conv_stem.weight, original_weight)
