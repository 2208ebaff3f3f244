"""A cost metric needs nothing but its entry in the registry."""

import csv
import json
import shutil
import subprocess
import sys

import optuna
import pytest
from torch import nn

import optuna_probenas as pn
from optuna_probenas.hardware.constraints import compute_violations
from optuna_probenas.hardware.metrics import COST_METRICS, ModelMetric
from optuna_probenas.storage.bundles import read_model_metadata
from optuna_probenas.storage.run_directory import RunDirectory
from tests.support.constants import STORED_RUNS_DIRECTORY
from tests.support.toy_spaces import ToySpace


def get_max_channels(model, input_shape):
    return max(layer.out_channels for layer in model.modules() if isinstance(layer, nn.Conv2d))


@pytest.fixture
def new_metric(monkeypatch):
    metric = ModelMetric(
        name="max_channels",
        label="Widest layer",
        unit="channels",
        help="Limit on the output channels of any convolution.",
        in_front_table=True,
        in_model_table=True,
        measure=get_max_channels,
    )
    monkeypatch.setitem(COST_METRICS, metric.name, metric)
    return metric


def test_new_metric_works_as_objective_and_limit(
    new_metric, labeled_directory, run_cli_in_process, tmp_path
):
    objective = pn.Objective(
        ToySpace(),
        labeled_directory,
        objectives=("score", "max_channels"),
        limits={"max_channels": 30},
        estimator="params",
        teacher="none",
    )
    run = RunDirectory(tmp_path)
    study = optuna.create_study(storage=run.open_storage(), directions=objective.directions)
    for width in (10, 20, 60):
        study.enqueue_trial({"width": width})
    study.optimize(objective, n_trials=3)

    assert [trial.values[1] for trial in study.trials[:2]] == [10, 20]
    stopped = study.trials[2]
    assert stopped.constraints == {"max_channels": 1.0}
    assert stopped.user_attrs["infeasible"] == "max_channels"
    assert "latency_ms" not in stopped.user_attrs

    entries = pn.export_front(study, run.front_directory)
    assert [entry["max_channels"] for entry in entries] == [10, 20]
    with (run.front_directory / "front.csv").open() as file:
        assert [row["max_channels"] for row in csv.DictReader(file)] == ["10", "20"]

    (bundle,) = pn.train(
        study,
        labeled_directory,
        run.models_directory,
        trial=1,
        epochs=1,
        limits={"max_channels": 15},
    )
    metadata = read_model_metadata(bundle)
    assert metadata.get_metric("max_channels") == 20
    assert metadata.violated_constraints == ["max_channels"]

    assert run_cli_in_process("report", run.path)[0] == 0
    assert new_metric.label in run.report_path.read_text()


def test_new_metric_does_not_break_export_or_report_of_stored_run(
    new_metric, run_cli_in_process, tmp_path
):
    run = RunDirectory(shutil.copytree(STORED_RUNS_DIRECTORY / "format-3", tmp_path / "run"))
    stored_entries = json.loads((run.front_directory / "front.json").read_text())["models"]

    expected = [entry | {"max_channels": None} for entry in stored_entries]
    assert pn.export_front(run.load_study(), run.front_directory) == expected
    for command in ("export", "report"):
        status, _, stderr = run_cli_in_process(command, run.path)
        assert status == 0, stderr
    assert "Deploy trial" in run.report_path.read_text()


def test_measure_reports_new_metric(new_metric):
    assert pn.measure(nn.Conv2d(3, 8, 3), 8).metrics["max_channels"] == 8


@pytest.mark.parametrize(
    ("values", "limits", "expected"),
    [
        ({"macs": 150}, {"macs": 100, "params": 1}, {"macs": 0.5}),
        ({"score": 1}, {"score": 4}, {"score": 0.75}),
        ({"score": 0.5}, {"score": 0}, {"score": -0.5}),
        ({"latency_ms": 3, "latency_p95_ms": None}, {"latency_p95_ms": 2}, {"latency_p95_ms": 0.5}),
    ],
)
def test_compute_violations_is_relative_to_limit(values, limits, expected):
    assert compute_violations(values, limits) == expected


def test_registry_imports_no_heavy_library():
    code = """
import sys
import optuna_probenas.hardware.constraints, optuna_probenas.hardware.providers
print(*sys.modules.keys() & {"torch", "optuna", "numpy", "onnx", "onnxruntime", "pydantic"})
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
