"""Runs of earlier releases. Add one to tests/stored for each new format, and never change one."""

import dataclasses
import json
import shutil
import subprocess
import sys

import optuna
import pytest
import torch

import optuna_probenas as pn
from optuna_probenas.data.source import open_dataset
from optuna_probenas.exceptions import CannotResumeError
from optuna_probenas.export.onnx.conversion import validate_export
from optuna_probenas.export.onnx.session import load_session
from optuna_probenas.storage.bundles import read_model_metadata
from optuna_probenas.storage.run_directory import RunDirectory
from optuna_probenas.storage.study_attributes import read_pretrained_sources
from optuna_probenas.storage.study_record import read_study_record
from optuna_probenas.storage.used_images import read_used_image_hashes
from optuna_probenas.tasks.classification.task import Classification
from optuna_probenas.tasks.registry import get_task_descriptor
from tests.support import annotated_datasets
from tests.support.constants import CLASS_NAMES, STORED_RUNS_DIRECTORY
from tests.support.images import make_splits
from tests.support.toy_spaces import ToySpace

CLASSIFICATION_RUNS = sorted(path.name for path in STORED_RUNS_DIRECTORY.glob("format-*"))


@pytest.fixture
def run(request, tmp_path):
    return RunDirectory(shutil.copytree(STORED_RUNS_DIRECTORY / request.param, tmp_path / "run"))


def get_stored_bundle(run_name):
    (bundle,) = (STORED_RUNS_DIRECTORY / run_name / "models").glob("trial-*")
    return bundle


def create_matching_objective(study, monkeypatch, **options):
    """Create an objective with the space, limits and target of a stored study."""
    record = read_study_record(study)
    monkeypatch.setattr(pn.Target, "describe", lambda _: record.target)
    return pn.Objective(pn.CNNSpace(**record.space.values), limits=record.limits, **options)


@pytest.mark.parametrize("run", CLASSIFICATION_RUNS, indirect=True)
def test_stored_run_exports_reports_and_trains(run, run_cli_in_process, labeled_directory, request):
    study = run.load_study()
    if read_pretrained_sources(study):
        request.getfixturevalue("pretrained_name")
    stored_entries = json.loads((run.front_directory / "front.json").read_text())["models"]
    expected = [{"input_shape": [entry["input_size"]] * 2} | entry for entry in stored_entries]
    assert pn.export_front(study, run.front_directory) == expected

    assert run_cli_in_process("report", run.path)[0] == 0
    assert ("Deploy trial" in run.report_path.read_text()) == run.models_directory.exists()

    (bundle,) = pn.train(
        run.load_study(), labeled_directory, run.models_directory, top=1, epochs=1, teacher=None
    )
    assert len(pn.load(bundle).labels) == 3
    assert read_model_metadata(bundle).preprocessing.resize_mode == "stretch"


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        ("format-1", "has format 1"),
        ("format-2", "has format 2"),
        ("format-2-score-2", "has format 2"),
        ("format-3", "version 2 of 'default'"),
    ],
    indirect=["run"],
)
def test_study_with_earlier_format_or_estimator_version_cannot_resume(run, reason, monkeypatch):
    study = run.load_study()
    attributes_before = study.user_attrs
    trials_before = study.trials
    with pytest.raises(CannotResumeError, match=f"{reason}.*start a new study"):
        study.optimize(create_matching_objective(study, monkeypatch), n_trials=1)
    assert study.user_attrs == attributes_before
    assert study.trials[:-1] == trials_before


@pytest.mark.parametrize("run", ["format-3"], indirect=True)
def test_study_with_unchanged_estimator_resumes(run, labeled_directory, monkeypatch):
    study = run.load_study()
    attributes_before = study.user_attrs
    stored_trial = study.best_trials[0]
    other_activation = "relu" if stored_trial.params["activation"] == "swish" else "swish"
    study.enqueue_trial(stored_trial.params | {"activation": other_activation})
    estimator = dataclasses.replace(pn.ESTIMATORS["no_probes"], name="default", version=2)
    objective = create_matching_objective(
        study, monkeypatch, data=labeled_directory, estimator=estimator
    )

    study.optimize(objective, n_trials=1)

    results = study.trials[-1].user_attrs
    assert study.user_attrs == attributes_before
    assert results["score"] != stored_trial.user_attrs["score"]
    assert results["params"] == stored_trial.user_attrs["params"]
    assert results["macs"] == stored_trial.user_attrs["macs"]


def test_study_with_newer_estimator_version_cannot_resume():
    newer_estimator = dataclasses.replace(pn.ESTIMATORS["no_probes"], version=99)
    study = optuna.create_study(directions=["maximize", "minimize"])
    study.optimize(pn.Objective(ToySpace(), estimator=newer_estimator), n_trials=1)
    with pytest.raises(pn.ProbeNASError, match="version 99"):
        study.optimize(pn.Objective(ToySpace(), estimator="no_probes"), n_trials=1)


@pytest.mark.parametrize("run", ["format-2-score-2"], indirect=True)
def test_images_searched_as_center_crops_stay_out_of_test_set(run, labeled_directory):
    used_hashes = read_used_image_hashes(run.load_study())
    dataset = open_dataset(labeled_directory)
    splits = Classification().split_dataset(dataset, seed=0, used_hashes=used_hashes)
    samples = splits.training + splits.validation
    assert [sample.is_used_by_search for sample in samples] == [True] * 72
    assert splits.test != make_splits(labeled_directory).test


def test_stored_pruned_model_loads_without_timm_and_matches_its_onnx_file(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    bundle = get_stored_bundle("format-3-pretrained")
    model = pn.load(bundle)
    validate_export(model, model.input_shape, load_session((bundle / "model.onnx").read_bytes()))


@pytest.mark.parametrize("run", ["boxes-format-3", "masks-format-3"], indirect=True)
def test_stored_dense_run_evaluates_reports_and_exports(run, run_cli_in_process, tmp_path):
    (bundle,) = run.models_directory.glob("trial-*")
    metadata = read_model_metadata(bundle)
    images = annotated_datasets.generate_images(40)
    annotated_datasets.write_roboflow_coco(tmp_path / "data", images, polygons=True)
    metric_name = get_task_descriptor(metadata.task).primary_metric

    evaluation = pn.evaluate(bundle, tmp_path / "data")

    assert getattr(evaluation, metric_name) == pytest.approx(metadata.extras[metric_name], 0.01)
    assert run_cli_in_process("report", run.path)[0] == 0
    assert "Deploy trial" in run.report_path.read_text()
    assert len(pn.export_front(run.load_study(), tmp_path / "front")) == 1
    model = pn.load(bundle)
    assert model(torch.zeros(1, 3, *model.input_shape)).shape[2:] == (12, 16)


def test_stored_format_1_bundle_loads_and_classifies():
    model = pn.load(get_stored_bundle("format-2"))
    primary_colors = torch.eye(3)[:, :, None, None].expand(3, 3, *model.input_shape)
    class_ids = model(primary_colors * 1.4 - 0.55).argmax(1)
    assert [model.labels[class_id] for class_id in class_ids] == ["red", "green", "blue"]


@pytest.mark.parametrize(
    ("run_name", "resize_mode"), [("format-2-score-2", "centre"), ("format-3", "stretch")]
)
def test_stored_bundle_keeps_its_preprocessing(run_name, resize_mode, labeled_directory):
    bundle = get_stored_bundle(run_name)
    assert read_model_metadata(bundle).preprocessing.resize_mode == resize_mode
    command = [sys.executable, bundle / "predict.py", labeled_directory / CLASS_NAMES[0] / "0.png"]
    assert subprocess.check_output(command, text=True).split("\t")[1] == CLASS_NAMES[0]
