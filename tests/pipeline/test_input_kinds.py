"""Deployed models whose input is uint8 or grayscale."""

import shutil

import onnx
import pytest
from PIL import Image

import optuna_probenas as pn
from optuna_probenas.storage.bundles import read_model_metadata
from tests.support.predict_script import run_predict_script
from tests.support.toy_spaces import ToySpace


def read_input_kind(path):
    return onnx.load(path).graph.input[0].type.tensor_type


def get_probabilities(rows):
    return [float(probability) for _, _, probability in rows]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_uint8_model_predicts_like_float_model(
    toy_study, labeled_directory, new_image_directory, device_python, tmp_path, precision
):
    options = {"directory": tmp_path, "epochs": 3, "precision": precision}
    (bundle,) = pn.train(toy_study, labeled_directory, **options)
    expected_rows, _ = run_predict_script(device_python, bundle, new_image_directory)
    (bundle,) = pn.train(toy_study, labeled_directory, input="uint8", **options)
    rows, _ = run_predict_script(device_python, bundle, new_image_directory)

    assert len(rows) == 30
    assert [row[1] for row in rows] == [row[1] for row in expected_rows]
    assert get_probabilities(rows) == pytest.approx(get_probabilities(expected_rows), abs=2e-3)
    onnx.checker.check_model(onnx.load(bundle / "model.onnx"), full_check=True)
    metadata = read_model_metadata(bundle)
    dimensions = read_input_kind(bundle / "model.onnx").shape.dim
    assert [dimension.dim_value for dimension in dimensions] == [1, *metadata.input_shape, 3]
    assert metadata.preprocessing.dtype == "uint8"
    assert metadata.latency_ms > 0


@pytest.mark.parametrize(("input_kind", "channel_axis"), [("grey-float32", 1), ("grey-uint8", 3)])
def test_grayscale_model_has_one_channel_and_predicts_like_rgb_model(
    toy_study, labeled_directory, device_python, tmp_path, input_kind, channel_axis
):
    with pytest.raises(pn.ProbeNASError, match="is in color"):
        pn.train(toy_study, labeled_directory, tmp_path / "models", input=input_kind)
    data = shutil.copytree(labeled_directory, tmp_path / "data")
    for path in data.glob("*/*"):
        Image.open(path).convert("L").save(path)

    options = {"directory": tmp_path, "epochs": 3, "precision": "fp32"}
    (bundle,) = pn.train(toy_study, data, input="float32", **options)
    expected_rows, _ = run_predict_script(device_python, bundle, data)
    (bundle,) = pn.train(toy_study, data, input=input_kind, **options)
    rows, _ = run_predict_script(device_python, bundle, data)

    assert len(rows) == 90
    assert get_probabilities(rows) == pytest.approx(get_probabilities(expected_rows), abs=2e-3)
    assert read_input_kind(bundle / "model.onnx").shape.dim[channel_axis].dim_value == 1


def test_search_and_training_use_same_input_kind(labeled_directory, tmp_path):
    result = pn.run(
        labeled_directory,
        tmp_path,
        space=ToySpace(),
        estimator="params",
        teacher=None,
        trials=1,
        epochs=1,
        input="uint8",
    )
    retrained_bundles = pn.train(result.study, labeled_directory, tmp_path / "retrained", epochs=1)
    paths = list((tmp_path / "front").glob("*.onnx"))
    paths += [bundle / "model.onnx" for bundle in result.bundles + retrained_bundles]
    assert [read_input_kind(path).elem_type for path in paths] == [onnx.TensorProto.UINT8] * 3
