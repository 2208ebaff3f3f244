"""`pn.evaluate` and `probenas evaluate`."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import optuna_probenas as pn
from optuna_probenas.storage.bundles import read_model_metadata, read_test_predictions
from tests.support.constants import CLASS_NAMES, STORED_RUNS_DIRECTORY

THUMBNAIL_PREFIX = "data:image/jpeg;base64"


def test_evaluate_finds_mislabeled_images(bundle, new_image_directory):
    result = pn.evaluate(bundle, new_image_directory)
    errors = [answer for answer in result.answers if answer.predicted != answer.label]
    assert [Path(error.file).name for error in errors] == ["misfiled 8.png", "misfiled 9.png"]
    assert {(error.label, error.predicted) for error in errors} == {CLASS_NAMES[:2]}
    assert result.accuracy_interval[0] < result.accuracy == 28 / 30


def test_evaluate_excludes_training_and_validation_images(bundle, labeled_directory, caplog):
    result = pn.evaluate(bundle, labeled_directory)
    stored_predictions = read_test_predictions(bundle)
    splits = read_model_metadata(bundle).splits
    assert len(stored_predictions) == splits.test_count
    evaluated = [answer.to_dict() for answer in result.answers]
    assert all(prediction.to_dict() in evaluated for prediction in stored_predictions)

    excluded_count = splits.training_count + splits.validation_count
    assert f"Excluded {excluded_count} images" in caplog.text
    assert len(result.answers) == 90 - excluded_count
    assert all((labeled_directory / prediction.file).is_file() for prediction in stored_predictions)
    assert str(labeled_directory) not in (bundle / "photos.json").read_text()


def test_evaluate_command_compares_two_bundles(
    run_cli_in_process, bundle, new_image_directory, tmp_path
):
    reversed_bundle = shutil.copytree(bundle, tmp_path / "reversed")
    metadata = json.loads((reversed_bundle / "model.json").read_text())
    metadata["labels"].reverse()
    (reversed_bundle / "model.json").write_text(json.dumps(metadata))
    report_path = tmp_path / "test.html"
    arguments = ("evaluate", bundle, "--data", new_image_directory, "--report", report_path)

    status, stdout, stderr = run_cli_in_process(*arguments, "--against", reversed_bundle)
    assert status == 0, stderr
    assert "The first is significantly more accurate." in stdout
    assert f"2 of 12 images of {CLASS_NAMES[0]!r} were classified as {CLASS_NAMES[1]!r}." in stdout
    assert report_path.read_text().count(THUMBNAIL_PREFIX) == 2

    status, _, stderr = run_cli_in_process(*arguments, "--no-photos")
    assert status == 0, stderr
    assert THUMBNAIL_PREFIX not in report_path.read_text()
    assert "misfiled 8.png" in report_path.read_text()


def test_evaluate_suggests_bundle_for_run_directory(bundle, trained_run, new_image_directory):
    with pytest.raises(pn.ProbeNASError, match=f"Did you mean .*{bundle.name}"):
        pn.evaluate(trained_run.path, new_image_directory)


def test_evaluate_rejects_unknown_class(bundle, new_image_directory, tmp_path):
    data = shutil.copytree(new_image_directory, tmp_path / "data")
    (data / CLASS_NAMES[2]).rename(data / "dog")
    with pytest.raises(pn.ProbeNASError, match="not trained on the class 'dog'"):
        pn.evaluate(bundle, data)
    with pytest.raises(pn.ProbeNASError, match="has no labels"):
        pn.evaluate(bundle, data / "dog")


def test_evaluate_rejects_truncated_model(bundle, new_image_directory, tmp_path):
    corrupt_bundle = shutil.copytree(bundle, tmp_path / "corrupt")
    (corrupt_bundle / "model.onnx").write_bytes(b"truncated")
    with pytest.raises(pn.ProbeNASError, match="Cannot load"):
        pn.evaluate(corrupt_bundle, new_image_directory)


def test_evaluate_does_not_overwrite_run_report(bundle, trained_run, new_image_directory):
    with pytest.raises(pn.ProbeNASError, match="is not an evaluation report"):
        pn.evaluate(bundle, new_image_directory, report=trained_run.path / "report.html")


def test_evaluate_accepts_a_single_class(bundle, new_image_directory, tmp_path):
    shutil.copytree(new_image_directory / CLASS_NAMES[2], tmp_path / CLASS_NAMES[2])
    assert len(pn.evaluate(bundle, tmp_path).answers) == 10


def test_evaluate_accepts_bundles_without_image_manifest(tmp_path, caplog):
    for bundle in STORED_RUNS_DIRECTORY.glob("format-*/models/trial-*"):
        data = tmp_path / bundle.parts[-3]
        class_directory = data / read_model_metadata(bundle).labels[0]
        class_directory.mkdir(parents=True)
        Image.new("RGB", (50, 30), "red").save(class_directory / "0.png")
        assert len(pn.evaluate(bundle, data).answers) == 1
    assert caplog.text.count("does not list its images") == 4
