"""Detectors and segmenters, from a dataset to a bundle."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import optuna
import pytest
import torch
from PIL import Image

import optuna_probenas as pn
from optuna_probenas.runtime.predictor import Predictor
from tests.support.annotated_datasets import (
    CLASS_NAMES,
    generate_images,
    render_mask,
    write_cvat_masks,
    write_roboflow_coco,
    write_roboflow_yolo,
)
from tests.tasks.helpers import read_metadata, run_predict_script, save_large_rotated_image


@pytest.fixture(scope="module")
def detector(pretrained_name, tmp_path_factory):
    data = tmp_path_factory.mktemp("boxes")
    write_roboflow_yolo(data, generate_images(48))
    space = pn.PretrainedSpace(
        pretrained_name, depth=0.55, resolution=96, neck_width=32, neck_stride=8
    )
    run_directory = tmp_path_factory.mktemp("run")
    result = pn.run(data, run_directory, space=space, trials=2, top=1, epochs=12, workers=1)
    return SimpleNamespace(
        data=data, run_directory=run_directory, study=result.study, bundle=result.bundles[0]
    )


def test_detector_predicts_boxes_in_upright_image_pixels(detector, device_python, tmp_path):
    metadata = read_metadata(detector.bundle)
    assert metadata["task"] == "detect"
    assert metadata["map50"] > 0.8
    assert "accuracy" not in metadata
    item = generate_images(2, seed=1)[1]
    path = save_large_rotated_image(item, tmp_path / "new.jpg")

    result = run_predict_script(device_python, detector.bundle, "--draw", tmp_path / "drawn", path)

    assert result.status == 0
    objects = [
        (CLASS_NAMES.index(label), *(float(coordinate) / 8 for coordinate in box))
        for _, label, _, *box in result.rows
    ]
    assert np.array(sorted(objects)) == pytest.approx(np.array(sorted(item.objects)), abs=7)
    assert Image.open(tmp_path / "drawn/new.jpg").size == (1024, 768)

    all_rows = run_predict_script(device_python, detector.bundle, "--threshold", "0", path).rows
    assert [row for row in all_rows if float(row[2]) >= metadata["threshold"]] == result.rows
    assert all_rows != result.rows


def test_predict_script_does_not_draw_over_its_input(detector, device_python, tmp_path):
    path = save_large_rotated_image(generate_images(1)[0], tmp_path / "new.jpg")
    original_content = path.read_bytes()

    result = run_predict_script(device_python, detector.bundle, "--draw", tmp_path, path)

    assert result.status == 1
    assert "refusing to overwrite" in result.stderr
    assert path.read_bytes() == original_content


def test_detector_report_has_per_class_table_with_escaped_labels(detector):
    page = (detector.run_directory / "report.html").read_text()

    assert "AP50 (95% CI)" in page
    assert "square &lt;b&gt;" in page
    assert "square <b>" not in page


def test_evaluate_reproduces_stored_map50(detector):
    expected = read_metadata(detector.bundle)["map50"]

    assert pn.evaluate(detector.bundle, detector.data).map50 == pytest.approx(expected)


def test_evaluate_command_reports_false_detections(detector, run_cli_in_process, tmp_path):
    items = [item._replace(objects=item.objects[:1]) for item in generate_images(8, seed=2)]
    write_roboflow_coco(tmp_path / "new", items)

    status, stdout, _ = run_cli_in_process(
        *("evaluate", detector.bundle),
        *("--data", tmp_path / "new"),
        *("--against", detector.bundle),
        *("--report", tmp_path / "new.html"),
    )

    assert status == 0
    assert "Detected: 1 of 1. False positives: 1" in stdout
    assert "not statistically significant" in stdout
    assert (tmp_path / "new.html").read_text().count("data:image/jpeg") >= 6


def test_loaded_detector_has_decoder(detector):
    model = pn.load(detector.bundle)

    head_output = model(torch.zeros(1, 3, *model.input_shape))

    assert model.decoder(model.input_shape)(head_output).shape == (1, 100, 6)


def test_train_rejects_boxes_for_classification_study(cnn_space, tmp_path):
    write_roboflow_coco(tmp_path, generate_images(4))
    study = optuna.create_study(direction="maximize")
    study.optimize(pn.Objective(cnn_space, objectives=["score"], estimator="params"), 1)

    with pytest.raises(pn.ProbeNASError, match="labeled for 'detect'. Run a new search"):
        pn.train(study, tmp_path, tmp_path / "models", teacher="none")


def test_train_on_extended_dataset_starts_from_previous_detector(detector, tmp_path):
    data = shutil.copytree(detector.data, tmp_path / "more")
    write_roboflow_yolo(data, generate_images(4, seed=3))
    models_directory = shutil.copytree(detector.run_directory / "models", tmp_path / "models")
    trial_number = read_metadata(detector.bundle)["trial"]

    (bundle,) = pn.train(detector.study, data, models_directory, trial=trial_number, epochs=3)

    assert "started_from" in read_metadata(bundle)
    index = json.loads((models_directory / "finalists.json").read_text())
    assert "scores higher on" in index["beside_earlier"]


def test_int8_segmenter_from_scratch_writes_masks(cnn_space, device_python, tmp_path):
    data = tmp_path / "data"
    write_cvat_masks(data, generate_images(40))
    objective = pn.Objective(cnn_space, data, teacher="none", input_shape=(48, 64))
    study = optuna.create_study(directions=objective.directions)
    study.enqueue_trial({"norm": "batch", "activation": "relu", "neck_width": 32, "neck_stride": 4})
    study.optimize(objective, 1)

    (bundle,) = pn.train(study, data, tmp_path / "m", epochs=15, precision="int8", input="uint8")

    metadata = read_metadata(bundle)
    assert metadata["task"] == "segment"
    assert metadata["miou"] > 0.7
    assert metadata["precision"] == "int8"
    assert pn.evaluate(bundle, data).miou == pytest.approx(metadata["miou"])

    item = generate_images(2, seed=1)[1]
    path = save_large_rotated_image(item, tmp_path / "new.jpg")
    result = run_predict_script(device_python, bundle, "--out", tmp_path / "out", path)
    assert result.status == 0
    assert result.rows[0][1] == "background"
    mask = Image.open(tmp_path / "out/new.png")
    assert mask.size == (1024, 768)
    true_ids = np.asarray(render_mask(item))
    is_correct = np.asarray(mask)[4::8, 4::8] == true_ids
    assert is_correct[true_ids > 0].mean() > 0.7
    assert is_correct.mean() > 0.93
    assert Predictor(bundle)(item.image).shape == (96, 128)
    assert run_predict_script(device_python, bundle, "--threshold", "0.5", path).status == 2
