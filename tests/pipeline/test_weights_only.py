"""The label of an INT8 file whose arithmetic is FP32."""

import csv
import json

import pytest

import optuna_probenas as pn
from optuna_probenas.storage.bundles import read_model_metadata
from optuna_probenas.storage.run_directory import RunDirectory


@pytest.fixture(scope="module")
def int8_run(labeled_directory, pretrained_name, tmp_path_factory):
    """The directory and the result of a run whose MobileNetV3 is quantized by weights only."""
    path = tmp_path_factory.mktemp("int8")
    options = {"trials": 1, "epochs": 1, "workers": 1, "resolution": 32, "teacher": None}
    return path, pn.run(
        labeled_directory, path, donors=pretrained_name, precision="int8", **options
    )


def test_run_marks_bundle_front_and_trial(int8_run):
    path, result = int8_run
    stored = json.loads((result.bundles[0] / "model.json").read_text())
    assert stored["precision"] == "int8"
    assert stored["weights_only"] is True
    assert stored["precisions"]["int8"]["weights_only"] is True
    assert "weights_only" not in stored["precisions"]["fp32"]
    assert "weights only" in stored["precision_reason"]
    assert result.study.trials[0].user_attrs["weights_only"] is True
    (entry,) = json.loads((path / "front" / "front.json").read_text())["models"]
    assert entry["weights_only"] is True
    (row,) = csv.DictReader((path / "front" / "front.csv").read_text().splitlines())
    assert row["weights_only"] == "True"


def test_measure_marks_trained_and_untrained_models(int8_run, run_cli_in_process):
    path, _ = int8_run
    _, stdout, _ = run_cli_in_process("measure", path)
    assert "int8 (weights only)" in stdout
    (record_path,) = RunDirectory(path).measurements_directory.iterdir()
    entries = json.loads(record_path.read_text())["models"]
    assert [entry["weights_only"] for entry in entries] == [True, True]


def test_read_model_metadata_derives_label_of_earlier_bundle(int8_run, tmp_path):
    _, result = int8_run
    stored = json.loads((result.bundles[0] / "model.json").read_text())
    del stored["weights_only"]
    stored["precision_reason"] = "INT8 is faster."
    (tmp_path / "model.json").write_text(json.dumps(stored))
    assert read_model_metadata(tmp_path).precision_label == "int8"

    (tmp_path / "model.onnx").write_bytes((result.bundles[0] / "model.onnx").read_bytes())
    metadata = read_model_metadata(tmp_path)
    assert metadata.precision_label == "int8 (weights only)"
    assert metadata.precision_reason == "INT8 (weights only) is faster."
