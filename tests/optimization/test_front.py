import csv
import itertools
import json
import re
import subprocess
import sys

import optuna
import pytest

import optuna_probenas as pn
from optuna_probenas.hardware.local import LocalBackend
from optuna_probenas.runtime.timing import Latency
from optuna_probenas.storage.run_directory import RunDirectory
from tests.support.toy_spaces import ToySpace

INFERENCE_SCRIPT = """
import json, sys, numpy, onnxruntime
for entry in json.load(open("front.json"))["models"]:
    session = onnxruntime.InferenceSession(entry["file"])
    image = numpy.ones((1, 3, *entry["input_shape"]), "float32")
    assert session.run(None, {"images": image})[0].shape == (1, 10)
    assert session.get_modelmeta().custom_metadata_map["trained"] == "false"
assert "torch" not in sys.modules
"""


def create_toy_study(*widths, limits=None, target=None):
    objective = pn.Objective(
        ToySpace(), objectives=["score"], estimator="params", limits=limits, target=target
    )
    study = optuna.create_study(directions=objective.directions)
    for width in widths:
        study.enqueue_trial({"width": width})
    study.optimize(objective, n_trials=len(widths))
    return study


def test_search_exports_front_that_runs_without_pytorch(finished_run):
    run_directory = RunDirectory(finished_run.path)
    directory = run_directory.front_directory
    index = json.loads((directory / "front.json").read_text())
    assert index["format"] == 2
    assert index["target"]["provider"] == "CPUExecutionProvider"
    models = index["models"]
    remeasured = run_directory.load_study().user_attrs["probenas_retimed"]
    for model in models:
        assert model["latency_ms"] == remeasured[str(model["trial"])]["latency_ms"]
        assert model["trained"] is False
        assert model["macs"] <= 1.5e6
    assert all(faster["score"] < slower["score"] for faster, slower in itertools.pairwise(models))

    with (directory / "front.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    expected = [(model["score"], model["architecture"]) for model in models]
    assert [(float(row["score"]), json.loads(row["architecture"])) for row in rows] == expected
    subprocess.run([sys.executable, "-c", INFERENCE_SCRIPT], cwd=directory, check=True)


@pytest.mark.all_timing_rounds
def test_export_front_drops_trial_with_underestimated_latency(tmp_path, monkeypatch):
    # The true latencies are 1, 2 and 3 ms. The search measures a tenth of the last one.
    search_latencies_ms = iter([1, 2, 0.3])
    remeasured_latencies_ms = []

    def benchmark_in_search(backend, session, config):
        latency_ms = next(search_latencies_ms)
        return Latency(latency_ms, latency_ms, 20)

    def benchmark_file(backend, model_bytes, config):
        latency_ms = int(re.search(rb'"width": (\d+)', model_bytes)[1]) / 8
        remeasured_latencies_ms.append(latency_ms)
        return Latency(latency_ms, latency_ms, 20)

    monkeypatch.setattr(LocalBackend, "benchmark_session", benchmark_in_search)
    monkeypatch.setattr(LocalBackend, "benchmark", benchmark_file)
    objective = pn.Objective(ToySpace(), limits={"latency_ms": 2.5}, estimator="params")
    study = optuna.create_study(directions=objective.directions)
    for width in (8, 16, 24):
        study.enqueue_trial({"width": width})
    study.optimize(objective, n_trials=3)
    assert [trial.number for trial in study.best_trials] == [2]
    for _ in range(2):
        entries = pn.export_front(study, tmp_path)
        assert [(entry["trial"], entry["latency_ms"]) for entry in entries] == [(0, 1), (1, 2)]
    assert remeasured_latencies_ms == [3, 3, 3, 1, 2, 1, 2, 1, 2]


def test_export_front_applies_limits_to_trials_added_from_another_study(tmp_path):
    study = create_toy_study(8, limits={"params": 1000})
    study.add_trials(create_toy_study(12, 100).trials)
    assert [entry["architecture"]["width"] for entry in pn.export_front(study, tmp_path)] == [12]


def test_export_front_replaces_only_previous_front(tmp_path):
    (tmp_path / "user.onnx").write_text("user data")
    pn.export_front(create_toy_study(8), tmp_path)
    pn.export_front(create_toy_study(8, 16, 16), tmp_path)
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {"front.json", "front.csv", "trial-1-untrained.onnx", "user.onnx"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("front.csv", "user data"),
        ("trial-0-untrained.onnx", "user data"),
        ("front.json", '{"format": 1, "models": []}'),
        ("front.json", '{"format": 3, "producer": "optuna-probenas", "models": []}'),
    ],
)
def test_export_front_keeps_foreign_or_newer_file(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(pn.ProbeNASError, match="another program|newer format"):
        pn.export_front(create_toy_study(8), tmp_path)
    assert (tmp_path / name).read_text() == content


def test_export_front_keeps_previous_model_that_user_overwrote(tmp_path):
    pn.export_front(create_toy_study(8), tmp_path)
    (tmp_path / "trial-0-untrained.onnx").write_text("user data")
    pn.export_front(create_toy_study(8, 16), tmp_path)
    assert (tmp_path / "trial-0-untrained.onnx").read_text() == "user data"


def test_export_front_of_int8_study_writes_benchmarked_graph(tmp_path):
    study = create_toy_study(150, target=pn.Target(precision="int8"))
    (entry,) = pn.export_front(study, tmp_path)
    model_bytes = (tmp_path / entry["file"]).read_bytes()
    assert b"QuantizeLinear" in model_bytes
    assert 0 < len(model_bytes) - entry["size_bytes"] < 200  # Only metadata was added.


def test_export_front_rejects_study_without_readable_front(tmp_path):
    newer_study = create_toy_study(8)
    newer_study.set_user_attr("probenas", {"format": 99})
    for study, message in (
        (optuna.create_study(), "no trials"),
        (create_toy_study(16, 8, limits={"params": 10}), "is trial 1, with params 554"),
        (newer_study, "Upgrade"),
    ):
        with pytest.raises(pn.ProbeNASError, match=message):
            pn.export_front(study, tmp_path / "front")
    assert not (tmp_path / "front").exists()
