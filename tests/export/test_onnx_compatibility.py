"""Exported files match PyTorch, and load cleanly in ONNX Runtime."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import optuna_probenas as pn
from optuna_probenas.export.onnx.conversion import convert_to_onnx, validate_export
from optuna_probenas.export.onnx.quantization import is_weights_only, quantize_model
from optuna_probenas.export.onnx.session import INPUT_NAME, load_session
from optuna_probenas.tasks.detection.decoder import BoxDecoder


def test_validate_export_detects_one_changed_layer(small_space):
    (architecture,) = small_space.sample(1, 0)
    model = architecture.build(seed=0)
    session = load_session(convert_to_onnx(model, architecture.input_shape))
    first_layer = next(layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    first_layer.weight.data = first_layer.weight.data.flip(0)
    with pytest.raises(pn.UnsupportedNetworkError, match="differs from PyTorch"):
        validate_export(model, architecture.input_shape, session)


def test_fallback_exporter_output_loads_on_oldest_runtime(device_python):
    model_bytes = convert_to_onnx(nn.Sequential(nn.Linear(8, 4), nn.RMSNorm(4)), (8, 8))
    code = """
import sys, onnxruntime
session = onnxruntime.InferenceSession(sys.stdin.buffer.read())
print(session.get_outputs()[0].name)
"""
    assert subprocess.check_output([device_python, "-c", code], input=model_bytes) == b"logits\n"
    assert b".py" not in model_bytes


@pytest.mark.parametrize(
    ("overrides", "expected"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")]
)
def test_import_disables_telemetry_by_default_before_runtime_loads(overrides, expected):
    code = """
import optuna_probenas, os, sys
assert "onnxruntime" not in sys.modules
print(os.environ["ORT_DISABLE_TELEMETRY"])
"""
    environment = dict(os.environ)
    environment.pop("ORT_DISABLE_TELEMETRY", None)
    command = [sys.executable, "-c", code]
    output = subprocess.check_output(command, env=environment | overrides, text=True)
    assert output.strip() == expected


def test_box_decoder_has_no_mod_operator():
    graph = onnx.load_from_string(convert_to_onnx(BoxDecoder(10), (4, 6), channels=7)).graph
    assert "Mod" not in {node.op_type for node in graph.node}


@pytest.mark.parametrize(("activation", "expected"), [(nn.Hardswish, True), (nn.ReLU, False)])
def test_is_weights_only_distinguishes_the_kinds_of_quantization(activation, expected):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), activation(), nn.Conv2d(8, 8, 3))
    fp32_bytes = convert_to_onnx(model, (16, 16))
    images = np.random.default_rng(0).standard_normal((1, 1, 3, 16, 16), np.float32)
    assert not is_weights_only(fp32_bytes)
    assert is_weights_only(quantize_model(fp32_bytes, images, is_sensitive=True)) == expected


def test_quantized_relu6_loads_without_warnings(capfd):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU6(), nn.Conv2d(8, 8, 3), nn.ReLU6()).eval()
    images = np.random.default_rng(0).standard_normal((2, 1, 3, 16, 16), np.float32)
    onnxruntime.InferenceSession(quantize_model(convert_to_onnx(model, (16, 16)), images))
    assert "Removing initializer" not in capfd.readouterr().err


def test_quantization_keeps_activation_peak_of_rare_object():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 2, 1)).eval()
    images = 0.1 * np.random.default_rng(0).standard_normal((20, 1, 3, 16, 16), np.float32)
    images[7, :, :, 6:10, 6:10] = 2.5
    fp32_bytes = convert_to_onnx(model, (16, 16))
    int8_bytes = quantize_model(fp32_bytes, images)

    (expected,) = load_session(fp32_bytes).run(None, {INPUT_NAME: images[7]})
    (actual,) = load_session(int8_bytes).run(None, {INPUT_NAME: images[7]})

    assert np.abs(actual - expected).max() < 0.05 * np.ptp(expected)
