"""Execution providers that leave work to the CPU, and their options.

The CPU build of ONNX Runtime includes the Azure provider, which starts and takes no node.
"""

import json
import shutil
import sys

import onnxruntime
import optuna
import pytest
from torch import nn

import optuna_probenas as pn
from optuna_probenas.exceptions import DeviceError
from optuna_probenas.export.onnx.conversion import convert_to_onnx
from optuna_probenas.runtime import predict, predictor, sessions
from optuna_probenas.runtime.timing import BenchmarkConfig
from tests.support.constants import CLASS_NAMES, TESTS_DIRECTORY

PROVIDER = "AzureExecutionProvider"
OPTION_ARGUMENTS = ("--provider-option", "mode=a=b")


class MockAccelerator:
    """Reassigns the profiled nodes to `PROVIDER`, if its session was created with `options`.

    Attributes:
        declined_substring: Nodes whose name contains it stay on the CPU.
    """

    options = {"mode": "a=b"}

    def __init__(self, monkeypatch):
        self.declined_substring = "nothing"
        self._profile_model = sessions._profile_model
        monkeypatch.setattr(sessions, "_profile_model", self.profile_model)

    def profile_model(self, model_bytes, config):
        session, nodes = self._profile_model(model_bytes, config)
        if config.provider_options != self.options:
            return session, nodes
        cpu_nodes = {node for node in nodes if self.declined_substring in node.name}
        return session, {sessions.ProfiledNode("subgraph", "Compiled", PROVIDER), *cpu_nodes}


@pytest.fixture
def accelerator(monkeypatch):
    return MockAccelerator(monkeypatch)


@pytest.fixture
def session_options(monkeypatch):
    """The provider options of each session that is created."""
    recorded_options = []
    create_session = onnxruntime.InferenceSession

    def record_options(*arguments, **keywords):
        recorded_options.append(keywords.get("provider_options"))
        return create_session(*arguments, **keywords)

    monkeypatch.setattr(onnxruntime, "InferenceSession", record_options)
    return recorded_options


def test_search_stops_before_any_trial_if_provider_takes_no_nodes(run_cli_in_process, tmp_path):
    status, _, stderr = run_cli_in_process(
        "search", "--provider", PROVIDER, "--out", tmp_path / "r"
    )
    assert status == 1
    assert f"{PROVIDER} runs no node" in stderr
    assert not (tmp_path / "r").exists()


def test_device_with_oldest_runtime_refuses_provider_that_takes_no_nodes(sshd, device_python):
    target = pn.Target(sshd.url, PROVIDER, python=device_python, provider_options={"a": 1})
    with pytest.raises(pn.ProbeNASError, match=f"{PROVIDER} runs no node"):
        target.connect()
    assert [path.name for path in sshd.home.iterdir()] == [".bashrc"]


def test_provider_may_leave_at_most_half_of_heavy_operators_to_cpu(accelerator):
    layers = nn.Sequential(*(nn.Conv2d(3, 3, 3) for _ in range(3)))
    model_bytes = convert_to_onnx(nn.Sequential(layers, nn.Linear(2, 2)), (8, 8))
    backend = pn.Target(provider=PROVIDER, provider_options=accelerator.options).connect()

    accelerator.declined_substring = "MatMul"
    assert backend.benchmark(model_bytes, BenchmarkConfig()).median_ms > 0
    accelerator.declined_substring = "Conv"
    with pytest.raises(DeviceError, match="leaves 3 of 4 convolutions and matrix products"):
        backend.benchmark(model_bytes, BenchmarkConfig())


def test_options_reach_the_session_and_are_stored_only_if_given(accelerator, session_options):
    target = pn.Target(provider=PROVIDER, provider_options=accelerator.options)
    stored_target = target.with_input("uint8").describe().to_dict()
    assert session_options == [[accelerator.options]]
    assert stored_target["provider_options"] == accelerator.options
    assert "provider_options" not in pn.Target(provider_options={}).describe().to_dict()


def test_measure_requires_stored_options_to_be_passed_again(
    accelerator, run_cli_in_process, tmp_path
):
    space = pn.CNNSpace(resolution=32, blocks=1, width_multiplier=0.5)
    target = pn.Target(provider=PROVIDER, provider_options=accelerator.options)
    objective = pn.Objective(space, estimator="params", target=target, teacher=None)
    storage = f"sqlite:///{tmp_path / 'study.db'}"
    study = optuna.create_study(
        study_name="probenas", storage=storage, directions=objective.directions
    )
    study.optimize(objective, 1)

    status, _, stderr = run_cli_in_process("measure", tmp_path)
    assert status == 1
    assert stderr.endswith(f"Pass them again: {' '.join(OPTION_ARGUMENTS)}\n")
    status, stdout, stderr = run_cli_in_process("measure", tmp_path, *OPTION_ARGUMENTS)
    assert status == 0, stderr
    assert f"{PROVIDER} (mode=a=b)" in stdout


@pytest.mark.parametrize(
    ("arguments", "expected_status", "message"),
    [
        (["--provider-option", "mode"], 2, "expected KEY=VALUE, but got 'mode'"),
        (OPTION_ARGUMENTS, 1, "CPUExecutionProvider takes no provider options"),
    ],
)
def test_search_rejects_invalid_options(
    run_cli_in_process, tmp_path, arguments, expected_status, message
):
    status, _, stderr = run_cli_in_process("search", *arguments, "--out", tmp_path)
    assert status == expected_status
    assert message in stderr


def test_predict_script_merges_stored_and_given_options(
    session_options, labeled_directory, tmp_path, monkeypatch
):
    stored_bundle = TESTS_DIRECTORY / "stored/classes-format-3/models/trial-0"
    bundle = shutil.copytree(stored_bundle, tmp_path / "bundle")
    metadata = json.loads((bundle / "model.json").read_text())
    metadata["target"] |= {"provider": PROVIDER, "provider_options": {"mode": "0", "kept": "1"}}
    (bundle / "model.json").write_text(json.dumps(metadata))
    image_path = labeled_directory / CLASS_NAMES[0] / "0.png"
    monkeypatch.setattr(predictor, "__file__", str(bundle / "predict.py"))
    monkeypatch.setattr(sys, "argv", ["predict.py", *OPTION_ARGUMENTS, str(image_path)])

    assert predict.main() == 0
    assert session_options == [[{"mode": "a=b", "kept": "1"}]]
