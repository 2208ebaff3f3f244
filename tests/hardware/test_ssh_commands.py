"""Searching, training and measuring with a remote target."""

import json
import shutil
import subprocess
import sys

import optuna
import pytest
from optuna.samplers import RandomSampler

import optuna_probenas as pn
from optuna_probenas.hardware import remote
from optuna_probenas.optimization.recorder import TrialRecorder
from optuna_probenas.storage.finalists import read_finalist_metadata
from optuna_probenas.storage.run_directory import RunDirectory
from tests.support import annotated_datasets
from tests.support.servers import wait_until
from tests.support.toy_spaces import ToySpace


@pytest.fixture(scope="module")
def device_runtime_version(device_python):
    command = [device_python, "-c", "import onnxruntime; print(onnxruntime.__version__)"]
    return subprocess.check_output(command, text=True).strip()


@pytest.fixture
def target_options(sshd, device_python):
    return ("--target", sshd.url, "--target-python", device_python)


def run_one_trial(objective, sampler=None):
    study = optuna.create_study(directions=objective.directions, sampler=sampler)
    study.optimize(objective, n_trials=1)
    return study


def test_search_uses_one_connection_and_leaves_no_files_on_device(
    sshd, target_options, device_runtime_version, run_forked_cli, tmp_path
):
    result = run_forked_cli(
        "search",
        "--space=tests.support.toy_spaces:create_small_cnn_space",
        "--trials=5",
        "--workers=2",
        "--threads=2",
        "--precision=int8",
        "--max-latency-p95-ms=500",
        "--max-size-bytes=9M",
        f"--out={tmp_path}",
        *target_options,
    )

    assert result.returncode == 0, result.stderr
    front = json.loads((tmp_path / "front" / "front.json").read_text())
    assert front["target"]["runtime"].endswith(device_runtime_version)
    assert front["target"]["threads"] == 2
    assert front["target"]["precision"] == "int8"
    assert set(front["limits"]) == {"latency_p95_ms", "size_bytes"}
    assert all("score" in trial.user_attrs for trial in RunDirectory(tmp_path).load_study().trials)
    assert sshd.count_logins() == 1
    assert [path.name for path in sshd.home.iterdir()] == [".bashrc"]
    wait_until(lambda: not sshd.process.children())


def test_search_exits_and_requeues_trial_when_device_is_lost(
    sshd, target_options, run_cli_in_process, tmp_path, monkeypatch
):
    record = TrialRecorder.record

    def stop_server_and_record(*arguments, **keywords):
        sshd.stop()
        return record(*arguments, **keywords)

    monkeypatch.setattr(remote, "RETRY_DELAYS_SECONDS", (0,))
    monkeypatch.setattr(TrialRecorder, "record", stop_server_and_record)

    status, _, stderr = run_cli_in_process(
        "search",
        "--space=tests.support.toy_spaces:ToySpace",
        "--workers=1",
        "--estimator=params",
        f"--out={tmp_path}",
        *target_options,
    )

    assert status == 1
    assert "Error: Lost ssh://board" in stderr
    states = [trial.state.name for trial in RunDirectory(tmp_path).load_study().trials]
    assert states == ["COMPLETE", "FAIL", "WAITING"]


@pytest.mark.parametrize("provider", ["CPUExecutionProvider", "CUDAExecutionProvider"])
def test_train_without_device_keeps_latency_of_search(sshd, labeled_directory, tmp_path, provider):
    target = pn.Target(sshd.url, python=sys.executable)  # It equals this machine but for the URL.
    objective = pn.Objective(ToySpace(), labeled_directory, estimator="params", target=target)
    study = run_one_trial(objective)
    stored = study.user_attrs["probenas"]
    study.set_user_attr("probenas", stored | {"target": stored["target"] | {"provider": provider}})

    pn.train(study, labeled_directory, tmp_path, epochs=1, teacher=None)

    (metadata,) = read_finalist_metadata(tmp_path)
    assert not metadata.timed_on_device
    assert metadata.target.provider == provider
    assert metadata.latency_ms == study.trials[0].user_attrs["latency_ms"]
    assert metadata.precisions["int8"].to_dict()["latency_ms"] is None


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_train_benchmarks_and_checks_dense_task_on_device(task, ssh_target, cnn_space, tmp_path):
    data = tmp_path / "data"
    images = annotated_datasets.generate_images(20)
    annotated_datasets.write_roboflow_coco(data, images, polygons=True)
    options = {"teacher": "none", "target": ssh_target}
    objective = pn.Objective(cnn_space, data, task=task, estimator="params", **options)
    study = run_one_trial(objective, RandomSampler(0))

    pn.train(study, data, tmp_path / "models", epochs=2, precision="fp32", **options)

    (metadata,) = read_finalist_metadata(tmp_path / "models")
    assert metadata.timed_on_device
    assert metadata.device_check.to_dict() == {"photos": 2, "changed": 0}


def test_train_deploys_fp32_if_int8_predictions_differ_on_device(
    ssh_target, labeled_directory, tmp_path, monkeypatch
):
    run_inference = remote.RemoteBackend.run_inference

    def negate_int8_outputs(backend, model_bytes, images):
        outputs = run_inference(backend, model_bytes, images)
        return -outputs if b"QuantizeLinear" in model_bytes else outputs

    monkeypatch.setattr(remote.RemoteBackend, "run_inference", negate_int8_outputs)
    objectives = ("score", "size_bytes")  # With these, INT8 would normally be deployed.
    study = run_one_trial(
        pn.Objective(ToySpace(), labeled_directory, objectives, estimator="params")
    )

    pn.train(study, labeled_directory, tmp_path, epochs=5, teacher=None, target=ssh_target)

    (metadata,) = read_finalist_metadata(tmp_path)
    assert metadata.precision == "fp32"
    assert "predictions" in metadata.precision_reason
    assert metadata.device_check.to_dict() == {"photos": 6, "changed": 0}


def test_measure_and_train_benchmark_on_device(
    target_options, device_runtime_version, trained_run, run_cli_in_process, tmp_path
):
    run = RunDirectory(shutil.copytree(trained_run.path, tmp_path / "run"))
    front_path = run.front_directory / "front.json"
    front_before = front_path.read_bytes()

    assert run_cli_in_process("measure", run.path, *target_options)[0] == 0
    assert run_cli_in_process("measure", run.path)[0] == 0

    records = [json.loads(path.read_text()) for path in run.measurements_directory.iterdir()]
    assert len({record["target"]["runtime"] for record in records}) == 2
    entries = records[0]["models"]
    untrained_numbers = [entry["trial"] for entry in entries if not entry["trained"]]
    assert untrained_numbers == [entry["trial"] for entry in json.loads(front_before)["models"]]
    assert len(entries) == len(untrained_numbers) + 2
    assert all(entry["latency_ms"] > 0 for entry in entries)
    assert front_path.read_bytes() == front_before

    status, _, stderr = run_cli_in_process(
        "train", run.path, *trained_run.arguments, *target_options
    )
    assert status == 0
    assert "Training" not in stderr
    recommended = read_finalist_metadata(run.models_directory)[0]
    assert recommended.target.runtime.endswith(device_runtime_version)
