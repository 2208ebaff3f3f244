"""`probenas train` and `pn.train`: which trials are trained, and what their bundles contain."""

import json
import shutil
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import optuna_probenas as pn
from optuna_probenas.storage.bundles import read_model_metadata
from optuna_probenas.storage.finalists import read_finalist_metadata
from optuna_probenas.storage.results import read_study_results
from optuna_probenas.storage.run_directory import RunDirectory
from tests.support.constants import CLASS_NAMES
from tests.support.images import make_splits
from tests.support.predict_script import run_predict_script, unescape_label


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run.path, tmp_path / "run")


def test_train_writes_bundles_and_recommends_one(trained_run, bundle):
    metadata = json.loads((bundle / "model.json").read_text())
    assert metadata["labels"] == sorted(CLASS_NAMES)
    assert set(metadata["precisions"]) == {"fp32", "int8"}
    assert metadata["accuracy"] > max(0.9, metadata["accuracy_interval"][0])
    assert metadata["size_bytes"] == (bundle / "model.onnx").stat().st_size
    assert f"Deploy trial {metadata['trial']}" in trained_run.result.stdout
    assert "epoch 20," in trained_run.result.stderr
    assert "Warning" not in trained_run.result.stderr


def test_train_stores_labels_and_preprocessing_in_onnx_file(bundle):
    properties = onnx.load(bundle / "model.onnx").metadata_props
    onnx_metadata = {entry.key: entry.value for entry in properties}
    metadata = json.loads((bundle / "model.json").read_text())
    for name in ("labels", "input_shape", "preprocessing"):
        assert json.loads(onnx_metadata[name]) == metadata[name]


def test_train_reports_accuracy_of_deployed_file(toy_study, labeled_directory, tmp_path):
    (bundle,) = pn.train(toy_study, labeled_directory, tmp_path, epochs=1, precision="int8")
    metadata = json.loads((bundle / "model.json").read_text())
    searched_hashes = set(toy_study.user_attrs["probenas_photos_used"])
    samples = make_splits(labeled_directory, searched_hashes).test
    assert len(searched_hashes) == 72
    assert len(samples) == 18

    rows, _ = run_predict_script(sys.executable, bundle, *(sample.image.name for sample in samples))
    confusion = np.zeros((3, 3), int)
    for sample, (_, label, _) in zip(samples, rows, strict=True):
        confusion[sample.target.class_id, metadata["labels"].index(unescape_label(label))] += 1
    assert metadata["confusion"] == confusion.tolist()
    assert metadata["accuracy"] == confusion.trace() / 18
    assert b"QuantizeLinear" in (bundle / "model.onnx").read_bytes()


def test_train_keeps_but_does_not_recommend_model_at_chance_level(
    run_copy, run_cli_in_process, tmp_path
):
    data = tmp_path / "data"
    rng = np.random.default_rng(0)
    for index in range(100):
        class_directory = data / ("rare" if index % 5 == 0 else "common")
        class_directory.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(rng.integers(0, 255, (8, 8, 3), np.uint8))
        image.save(class_directory / f"{index}.png")

    status, stdout, _ = run_cli_in_process(
        "train", run_copy, "--data", data, "--top=1", "--epochs=1"
    )

    assert status == 1
    assert "not clearly better than" in stdout
    assert "Balanced accuracy (95% CI)" in stdout
    report_body = (run_copy / "report.html").read_text().partition("<body>")[2]
    assert "Deploy" not in stdout + report_body
    assert pn.load(next((run_copy / "models").glob("trial-*"))).labels == ["common", "rare"]


def test_train_skips_or_archives_existing_bundle(toy_study, labeled_directory, tmp_path):
    (bundle,) = pn.train(toy_study, labeled_directory, tmp_path, epochs=1)
    (bundle / "notes.txt").write_text("A file of the user.")
    first_metadata = (bundle / "model.json").read_bytes()
    pn.train(toy_study, labeled_directory, tmp_path, epochs=1)
    assert (bundle / "model.json").read_bytes() == first_metadata

    pn.train(toy_study, labeled_directory, tmp_path, epochs=2)
    assert (tmp_path / "earlier" / "trial-0.1" / "model.json").read_bytes() == first_metadata
    assert read_finalist_metadata(tmp_path)[0].training.epochs == 2
    assert (bundle / "notes.txt").exists()

    (bundle / "model.json").unlink()
    with pytest.raises(pn.ProbeNASError, match="was not written by optuna-probenas"):
        pn.train(toy_study, labeled_directory, tmp_path, epochs=1)


@pytest.mark.parametrize(
    "options",
    [
        {"top": 0},
        {"front_size": 0},
        {"epochs": 1.5},
        {"select": "best"},
        {"precision": "fp16"},
        {"target": "x"},
    ],
)
def test_train_rejects_invalid_option_before_writing(
    toy_study, labeled_directory, tmp_path, options
):
    with pytest.raises(pn.ProbeNASError):
        pn.train(toy_study, labeled_directory, tmp_path / "models", **options)
    assert not list(tmp_path.iterdir())


def test_train_accepts_infeasible_trial_by_number(run_copy, labeled_directory, run_cli_in_process):
    number = read_study_results(RunDirectory(run_copy).load_study()).infeasible[0].number
    command = ("train", run_copy, "--data", labeled_directory, "--epochs", 1, "--trial")
    status, stdout, _ = run_cli_in_process(*command, number)
    assert status == 1
    assert f"trial {number}, violates the limit on macs" in stdout

    run_cli_in_process(*command, number, "--max-macs", "1G")
    (metadata,) = read_finalist_metadata(run_copy / "models")
    assert metadata.trial_number == number
    assert metadata.score is None
    assert metadata.violated_constraints == []

    status, _, stderr = run_cli_in_process(*command, 999)
    assert status == 1
    assert "no finished trial 999" in stderr


def test_train_with_tighter_limit_selects_best_feasible_trial(run_copy, labeled_directory):
    study = RunDirectory(run_copy).load_study()
    results = read_study_results(study)
    limit = results.get_best_trial().measurements.macs - 1
    feasible = [trial for trial in results.feasible if trial.measurements.macs <= limit]
    options = {"data": labeled_directory, "directory": run_copy / "models", "top": 1, "epochs": 1}

    (bundle,) = pn.train(study, limits={"macs": limit}, **options)

    metadata = read_model_metadata(bundle)
    assert metadata.trial_number == max(feasible, key=lambda trial: trial.score).number
    assert metadata.limits == {"macs": limit}
    with pytest.raises(pn.ProbeNASError, match=r"nearest miss.*limit of 10\b"):
        pn.train(study, limits={"macs": 10}, **options)
