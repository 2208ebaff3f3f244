"""`run` and `train` with a front: its files, its replacements, and a time limit that cuts it."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import pytest

import optuna_probenas as pn
from optuna_probenas.pipeline import bundle_builder
from optuna_probenas.pipeline.scheduler import TrainingScheduler
from optuna_probenas.storage.finalists import read_finalist_metadata
from tests.support.toy_spaces import ToySpace

WIDTHS = (8, 14, 24, 40, 64)
RUN_OPTIONS = {
    "space": ToySpace(width=WIDTHS),
    "objectives": ("score", "macs"),
    "estimator": "params",
    "trials": 20,
    "teacher": None,
    "front_size": 3,
    "epochs": 1,
    "workers": 1,
}


def read_models(path):
    return json.loads(path.read_text())["models"]


def list_widths(models_directory):
    bundles = [entry["bundle"] for entry in read_models(models_directory / "front.json")]
    paths = [models_directory / bundle / "model.json" for bundle in bundles]
    return [json.loads(path.read_text())["architecture"]["width"] for path in paths]


@pytest.fixture(scope="module", autouse=True)
def fixed_validation_results():
    """Make wider models better, except for the one of width 24, whatever their training gave."""
    build_model_metadata = bundle_builder.build_model_metadata

    def build_fixed_metadata(plan, *args, **kwargs):
        width = plan.architecture.width
        return build_model_metadata(plan, *args, **kwargs).replace(
            validation_loss=1.0 if width == 24 else 1 / width,
            validation_metric=0.9,
            beats_chance=True,
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundle_builder, "build_model_metadata", build_fixed_metadata)
        patch.setattr("optuna_probenas.pipeline.precision_selector.TIMING_ROUND_COUNT", 1)
        patch.setattr("optuna_probenas.optimization.front_benchmark.FRONT_ROUND_COUNT", 1)
        yield


@pytest.fixture(scope="module")
def short_run(labeled_directory, tmp_path_factory):
    """A run whose time sufficed for two of three models."""
    path = tmp_path_factory.mktemp("front")
    with pytest.MonkeyPatch.context() as patch:
        answers = iter([True])
        patch.setattr(TrainingScheduler, "has_time_for", lambda *_: next(answers, False))
        return path, pn.run(labeled_directory, path, **RUN_OPTIONS)


@pytest.fixture
def run_path(short_run, tmp_path):
    return shutil.copytree(short_run[0], tmp_path / "run")


def test_run_writes_front_with_test_metrics_fastest_first(short_run):
    path, result = short_run
    entries = read_models(path / "models" / "front.json")
    assert list_widths(path / "models") == [8, 64]
    assert json.loads((path / "models" / "front.json").read_text())["format"] == 1
    assert [entry["recommended"] for entry in entries] == [False, True]
    assert Path(result.front[-1]["bundle"]) == result.bundles[0]
    with (path / "models" / "front.csv").open() as file:
        rows = list(csv.DictReader(file))
    for entry, result_entry, row in zip(entries, result.front, rows, strict=True):
        metadata = json.loads((path / "models" / entry["bundle"] / "model.json").read_text())
        for key in ("trial", "accuracy", "accuracy_interval", "latency_ms", "macs", "size_bytes"):
            assert entry[key] == result_entry[key] == metadata[key]
        assert float(row["accuracy_high"]) == entry["accuracy_interval"][1]


def test_run_predicts_metric_of_each_untrained_entry(short_run):
    path, _ = short_run
    entries = read_models(path / "front" / "front.json")
    assert len(entries) == len(WIDTHS)
    for entry in entries:
        lower, upper = entry["predicted_accuracy_interval"]
        assert 0 <= lower <= entry["predicted_accuracy"] <= upper <= 1
    assert "predicted_accuracy_low" in (path / "front" / "front.csv").read_text()
    report = (path / "report.html").read_text()
    assert report.index("Pareto front of trained models") < report.index("Predicted accuracy")
    assert "has 2 of the 3 requested models, because the time limit" in report


def test_finished_run_does_not_extend_front(run_path, labeled_directory):
    expected = (run_path / "models" / "front.json").read_text()
    pn.run(labeled_directory, run_path, **RUN_OPTIONS)
    assert (run_path / "models" / "front.json").read_text() == expected


def test_printed_command_completes_front_and_replaces_dominated_model(run_path, run_cli_in_process):
    _, stdout, _ = run_cli_in_process("report", run_path)
    label, _, command = stdout.splitlines()[-2].partition(": ")
    assert label == "To complete the front"

    status, stdout, stderr = run_cli_in_process(*shlex.split(command)[1:])

    assert status == 0, stderr
    assert list_widths(run_path / "models") == [8, 40, 64]
    assert len(read_finalist_metadata(run_path / "models")) == 4
    assert stdout.index("front of trained models") < stdout.index("dominated\n")
    assert stdout.index("dominated\n") < stdout.index("Predicted accuracy")
    assert "complete the front" not in stdout
    assert "Training" not in run_cli_in_process(*shlex.split(command)[1:])[2]


@pytest.mark.parametrize(("seed", "expected_widths"), [(0, [8, 40, 64]), (1, [40])])
def test_train_of_one_trial_keeps_front_models_with_same_splits(
    short_run, run_path, labeled_directory, seed, expected_widths
):
    study = short_run[1].study
    number = next(trial.number for trial in study.trials if trial.params["width"] == 40)
    options = {"trial": number, "epochs": 1, "seed": seed}
    (bundle,) = pn.train(study, labeled_directory, run_path / "models", **options)
    assert bundle.name == f"trial-{number}"
    assert list_widths(run_path / "models") == expected_widths


@pytest.mark.parametrize("name", ["front.json", "front.csv", "trial-0-untrained.onnx"])
def test_train_does_not_replace_foreign_front(toy_study, labeled_directory, tmp_path, name):
    (tmp_path / name).write_text("A file of the user.")
    with pytest.raises(pn.ProbeNASError, match="another (program|directory)"):
        pn.train(toy_study, labeled_directory, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]
