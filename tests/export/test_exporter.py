import numpy as np
import pytest
import torch
from torch import nn

import optuna_probenas as pn
from optuna_probenas.export.onnx.exporter import OnnxExporter
from optuna_probenas.runtime.preprocessing import to_normalized_batch

INPUT_SHAPE = (8, 12)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.mark.parametrize("input_kind", ["float32", "uint8", "grey-float32", "grey-uint8"])
def test_run_batches_matches_pytorch_for_each_input_kind(model, input_kind):
    gray_pixels = np.random.default_rng(0).integers(256, size=(3, *INPUT_SHAPE, 1), dtype=np.uint8)
    pixels = gray_pixels.repeat(3, axis=3)
    exporter = OnnxExporter()
    exported = exporter.export_for_benchmark(
        model, INPUT_SHAPE, precision="fp32", input_kind=input_kind
    )
    # The session of the parity check is reusable only if no nodes were added afterwards.
    assert (exported.session is not None) == (input_kind == "float32")
    outputs = exporter.run_batches(exporter.load(exported.model_bytes), [pixels[:2], pixels[2:]])
    expected = model(torch.from_numpy(to_normalized_batch(pixels)))
    torch.testing.assert_close(torch.stack(list(outputs)), expected)


def test_metadata_survives_quantization_until_stripped(model):
    exporter = OnnxExporter()
    exported = exporter.export_for_benchmark(
        model, INPUT_SHAPE, precision="int8", input_kind="float32", metadata={"key": "value"}
    )
    assert exporter.read_metadata(exported.model_bytes) == {"key": "value"}
    assert exporter.read_metadata(exporter.strip_metadata(exported.model_bytes)) == {}


def test_load_file_names_invalid_file(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("not a model")
    with pytest.raises(pn.ProbeNASError, match="Cannot load .*model.onnx"):
        OnnxExporter().load_file(path)
